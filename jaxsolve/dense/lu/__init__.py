"""LU factorisation, and the solves and the determinant that rest on it."""

from jaxsolve.dense.lu._det import det
from jaxsolve.dense.lu._gesv import gesv
from jaxsolve.dense.lu._packed import lu_factor, lu_solve

__all__ = ["det", "gesv", "lu_factor", "lu_solve"]
