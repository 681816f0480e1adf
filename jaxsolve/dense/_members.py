"""Operations are written for one matrix: their common parts, and the way to a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve import _sharding
from jaxsolve._info import finiteness_status, first_failure, nan_if_failed

# The largest order that the fused kernels take: kMaxSmallOrder in csrc/kernels/small.h.
MAX_SMALL_ORDER = 32


def is_small(a: Array) -> bool:
    return not jax.export.is_symbolic_dim(a.shape[-1]) and a.shape[-1] <= MAX_SMALL_ORDER


def matmul(a: Array, b: Array) -> Array:
    """Multiply in full precision, whatever JAX's default is."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


@jax.custom_batching.custom_vmap
def any_member(flag: Array) -> Array:
    """Return one flag for the whole batch, so that `lax.cond` on it skips work under `vmap`."""
    return flag


@any_member.def_vmap
def _any_mapped_member(size: int, mapped: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return any_member(flags.any()), False


def map_members(function: Callable[..., Any], *stacks: Array) -> Any:
    """Apply a function of matrices over broadcast leading axes, without copying any of them."""
    rank = max(x.ndim for x in stacks)
    if rank == 2:
        return function(*stacks)
    size = next((x.shape[0] for x in stacks if x.ndim == rank and x.shape[0] != 1), 1)
    mapped = [x.ndim == rank and x.shape[0] == size for x in stacks]
    in_axes = tuple(0 if is_mapped else None for is_mapped in mapped)
    with _sharding.mesh_context(*stacks):
        operands = [x[0] if x.ndim == rank and x.shape[0] != size else x for x in stacks]
        operands = _sharding.shard_together(operands, mapped)
        return jax.vmap(lambda *rest: map_members(function, *rest), in_axes)(*operands)


def narrow(
    outputs: Sequence[Array], status: Array | None, dtype: np.dtype
) -> tuple[Sequence[Array], Array | None]:
    """Cast one member's outputs back to half precision, if that is `dtype`; they may overflow."""
    if dtype.itemsize > 2:
        return outputs, status
    outputs = [x.astype(dtype) for x in outputs]
    overflow = jnp.max(jnp.stack([finiteness_status(x) for x in outputs]))
    outputs = [nan_if_failed(overflow, x) for x in outputs]
    return outputs, None if status is None else first_failure(status, overflow)
