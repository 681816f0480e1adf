"""From a function of one matrix to one of a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsolve._jax import _sharding


@jax.custom_batching.custom_vmap
def any_member(flag: Array) -> Array:
    """Return one flag for the whole batch, so that `lax.cond` on it skips work under `vmap`."""
    return flag


@any_member.def_vmap
def _any_mapped_member(size: int, mapped: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return any_member(flags.any()), False


@jax.custom_batching.custom_vmap
def count_members(flag: Array) -> Array:
    """Return how many members of the whole batch have the flag set."""
    return flag.astype(np.int32)


@count_members.def_vmap
def _count_mapped_members(size: int, mapped: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return count_members(flags.sum(dtype=np.int32)), False


def map_members(function: Callable[..., Any], *stacks: Any) -> Any:
    """Apply a function of matrices over broadcast leading axes, without copying any of them.

    A stack may be a pytree whose first leaf holds matrices, and whose others have its leading axes.
    """
    heads = [jax.tree.leaves(stack)[0] for stack in stacks]
    rank = max(x.ndim for x in heads)
    with _sharding.mesh_context(*heads):
        if rank == 2:
            return function(*_sharding.on_one_mesh(*stacks))
        size = next((x.shape[0] for x in heads if x.ndim == rank and x.shape[0] != 1), 1)
        mapped = [x.ndim == rank and x.shape[0] == size for x in heads]
        in_axes = tuple(0 if is_mapped else None for is_mapped in mapped)
        operands = [
            jax.tree.map(lambda x: x[0], stack) if head.ndim == rank and not is_mapped else stack
            for stack, head, is_mapped in zip(stacks, heads, mapped, strict=True)
        ]
        leaves, structure = jax.tree.flatten(operands)
        leaves = _sharding.shard_together(
            leaves, jax.tree.leaves(jax.tree.broadcast(mapped, operands))
        )
        return jax.vmap(lambda *rest: map_members(function, *rest), in_axes)(
            *jax.tree.unflatten(structure, leaves)
        )
