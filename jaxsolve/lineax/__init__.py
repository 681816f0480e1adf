"""Our solvers as lineax solvers, which optimistix and diffrax take as `linear_solver`."""

try:
    import lineax as _lineax  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "`jaxsolve.lineax` needs lineax: install the extra `jaxsolve[lineax]`", name=error.name
    ) from error

from jaxsolve.lineax._dense import LU, QR, SVD, Cholesky
from jaxsolve.lineax._direct import SparseCholesky, SparseLU
from jaxsolve.lineax._iterative import CG, GMRES
from jaxsolve.lineax._operator import SparseOperator

__all__ = [
    "CG",
    "GMRES",
    "LU",
    "QR",
    "SVD",
    "Cholesky",
    "SparseCholesky",
    "SparseLU",
    "SparseOperator",
]
