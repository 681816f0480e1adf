"""Cholesky factorisation, and the solves that rest on it."""

from jaxsolve.dense.cholesky._cholesky import cho_solve, cholesky
from jaxsolve.dense.cholesky._posv import posv

__all__ = ["cho_solve", "cholesky", "posv"]
