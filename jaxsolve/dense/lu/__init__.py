"""LU factorisation, and `gesv`."""

from jaxsolve.dense.lu._gesv import gesv

__all__ = ["gesv"]
