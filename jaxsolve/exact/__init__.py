"""Linear algebra over the rationals, with every answer proved."""

from jaxsolve.exact._det import exact_det
from jaxsolve.exact._errors import InconsistentSystemError, SingularMatrixError
from jaxsolve.exact._matmul import exact_matmul
from jaxsolve.exact._nullspace import exact_nullspace, exact_rank
from jaxsolve.exact._rational_array import RationalArray
from jaxsolve.exact._solve import exact_inverse, exact_solve

__all__ = [
    "InconsistentSystemError",
    "RationalArray",
    "SingularMatrixError",
    "exact_det",
    "exact_inverse",
    "exact_matmul",
    "exact_nullspace",
    "exact_rank",
    "exact_solve",
]
