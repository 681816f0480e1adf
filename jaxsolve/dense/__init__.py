"""Dense solvers and eigensolvers."""

from jaxsolve.dense._eigh import EighResult, eigh, eigvalsh
from jaxsolve.dense._factorization import Factorization, factorize
from jaxsolve.dense._gels import gels
from jaxsolve.dense._gesv import gesv
from jaxsolve.dense._matrix_functions import hermitian_function, hermitian_power, spectral_projector
from jaxsolve.dense._posv import posv
from jaxsolve.dense._solve import solve

__all__ = [
    "EighResult",
    "Factorization",
    "eigh",
    "eigvalsh",
    "factorize",
    "gels",
    "gesv",
    "hermitian_function",
    "hermitian_power",
    "posv",
    "solve",
    "spectral_projector",
]
