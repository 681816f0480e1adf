"""Dense solvers and eigensolvers."""

from jaxsolve.dense._eigh import EighResult, eigh, eigvalsh
from jaxsolve.dense._gels import gels
from jaxsolve.dense._gesv import gesv
from jaxsolve.dense._posv import posv
from jaxsolve.dense._solve import solve

__all__ = ["EighResult", "eigh", "eigvalsh", "gels", "gesv", "posv", "solve"]
