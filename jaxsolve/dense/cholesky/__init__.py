"""Cholesky factorisation, and `posv`."""

from jaxsolve.dense.cholesky._posv import posv

__all__ = ["posv"]
