"""Triangular solves."""

from jaxsolve.dense.triangular._solve import solve_triangular

__all__ = ["solve_triangular"]
