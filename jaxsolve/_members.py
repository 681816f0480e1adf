"""Operations are written for one matrix: their common parts, and the way to a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve import _sharding
from jaxsolve._info import finiteness_status, first_failure, nan_if_failed


def matmul(a: Array, b: Array) -> Array:
    """Multiply in full precision, whatever JAX's default is."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def squares(x: Array) -> Array:
    """Return the square of each entry's modulus."""
    return (x * x.conj()).real


def one_norm(a: Array) -> Array:
    return jnp.abs(a).sum(axis=0).max()


def zero_if_failed(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, x)


@jax.custom_batching.custom_vmap
def any_member(flag: Array) -> Array:
    """Return one flag for the whole batch, so that `lax.cond` on it skips work under `vmap`."""
    return flag


@any_member.def_vmap
def _any_mapped_member(size: int, mapped: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return any_member(flags.any()), False


def scattered_values(count: int, dtype: np.dtype) -> Array:
    """Return numbers in [-1, 1] with no pattern that a null vector might be orthogonal to."""
    return jnp.sin(jnp.arange(1, count + 1, dtype=np.finfo(dtype).dtype) ** 2).astype(dtype)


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
