"""The calls that choose among the families."""

from jaxsolve.dense.solve._factorization import Factorization, factorize
from jaxsolve.dense.solve._gels import gels
from jaxsolve.dense.solve._inverse import inv
from jaxsolve.dense.solve._pinv import pinv
from jaxsolve.dense.solve._slogdet import slogdet
from jaxsolve.dense.solve._solve import solve

__all__ = ["Factorization", "factorize", "gels", "inv", "pinv", "slogdet", "solve"]
