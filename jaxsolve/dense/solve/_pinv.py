"""Pseudo-inverses."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, succeeded
from jaxsolve.dense.solve._gels import solve_by_svd


@functools.partial(jax.jit, static_argnums=(1, 2))
def _pinv(a: Array, rcond: float | None, return_info: bool) -> Any:
    def member(a: Array) -> Outcome:
        is_adjoint = a.shape[0] > a.shape[1]  # so that the identity is the smaller one
        wide = adjoint(a) if is_adjoint else a
        identity = jnp.eye(wide.shape[0], dtype=a.dtype) + jnp.zeros_like(a, shape=())
        x, status = solve_by_svd(wide, identity, rcond=rcond, is_adjoint=is_adjoint)
        return [adjoint(x) if is_adjoint else x], status

    return run_operation(member, [a], if_empty=lambda a: succeeded(a, a.T), return_info=return_info)


@reporting(Array)
def pinv(a: Operand, rcond: float | None = None, *, return_info: bool = False) -> Any:
    """Return the Moore-Penrose pseudo-inverse. Its derivatives are those at a constant rank.

    Args:
        a: Matrices of shape `(..., m, n)`, of any rank.
        rcond: Decides the rank, as in `gels` with `method="svd"`.
        return_info: Whether to return `(result, info)`.

    Returns:
        Matrices of shape `(..., n, m)`. One is NaN for a member that fails.
    """
    matrices = checked_matrices(a, return_info, square=False)
    return _pinv(matrices, _arguments.as_tolerance("rcond", rcond), bool(return_info))
