"""A portable Cholesky factorisation that tells which pivot failed, as JAX's does not."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import mlir
from jaxlib import lapack

from jaxsolve._core._status import first_true
from jaxsolve._jax import _sharding
from jaxsolve._jax._primitive import BatchedPrimitive


class _Potrf(BatchedPrimitive):
    """The LAPACK call behind JAX's `cholesky`, whose name exported programs keep stable."""

    def _lower(self, ctx: mlir.LoweringRuleContext, *values: Any, **_: Any) -> Any:
        matrices: Any = ctx.avals_in[0]
        rank = matrices.ndim - 2
        by_columns = (rank, rank + 1, *reversed(range(rank)))
        rule = jax.ffi.ffi_lowering(
            lapack.prepare_lapack_call("potrf_ffi", matrices.dtype),
            operand_layouts=[by_columns],
            result_layouts=[by_columns, by_columns[2:]],
            operand_output_aliases={0: 0},
            extra_attributes=_sharding.batch_partitioning_attributes(ctx, rank),
        )
        return rule(ctx, *values, uplo=np.uint8(ord("L")))


_potrf = _Potrf("potrf", [2], lambda shape, dtype: [(shape, dtype), ((), np.int32)])


def _bad_pivots(lower: Array) -> Array:
    diagonal = jnp.diagonal(lower).real
    return jnp.logical_not(jnp.isfinite(diagonal) & (diagonal > 0))


def _by_lapack(a: Array) -> tuple[Array, Array]:
    lower, reported = _potrf(a)
    is_reported = jnp.arange(1, a.shape[0] + 1, dtype=jnp.int32) == reported
    return jnp.tril(lower), first_true(_bad_pivots(lower) | is_reported)


def _by_bisection(a: Array) -> tuple[Array, Array]:
    """Find the smallest leading block that fails."""
    n = a.shape[0]
    identity = jnp.eye(n, dtype=a.dtype)

    def bisect(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        passes, fails, best = state
        order = (passes + fails) // 2
        inside = jnp.arange(n, dtype=order.dtype) < order
        block = jnp.where(inside[:, None] & inside[None, :], a, identity)
        lower = lax.linalg.cholesky(block, symmetrize_input=False)
        failed = _bad_pivots(lower).any()
        return (
            jnp.where(failed, passes, order),
            jnp.where(failed, order, fails),
            jnp.where(failed, best, lower),
        )

    lower = lax.linalg.cholesky(a, symmetrize_input=False)  # NaN cannot hang it
    fails = _bad_pivots(lower).any().astype(jnp.int32) * n
    _, fails, lower = lax.while_loop(lambda s: s[1] - s[0] > 1, bisect, (fails * 0, fails, lower))
    return lower, fails


def partial_cholesky(a: Array) -> tuple[Array, Array]:
    """Return L, and the failing pivot from 1, or 0. The block of L before that pivot is right."""
    lower, pivot = lax.platform_dependent(a, cpu=_by_lapack, default=_by_bisection)
    return lower, pivot
