"""Matrices too large to make on the host."""

import functools

import jax
import jax.numpy as jnp
import numpy as np


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def generated(shape, dtype, definite=False):
    """Entries are hashes of their places, which takes no memory beyond the result."""
    member, i, j = (jax.lax.broadcasted_iota(np.uint32, shape, axis) for axis in range(3))
    first, second = (jnp.minimum(i, j), jnp.maximum(i, j)) if definite else (i, j)
    bits = (
        member * np.uint32(0x9E3779B1)
        + first * np.uint32(0x85EBCA6B)
        + second * np.uint32(0xC2B2AE35)
    )
    for _ in range(3):
        bits = (bits ^ bits >> 15) * np.uint32(0x2C1B3C6D)
    entries = (bits.astype(np.float32) / 2.0**31 - 1).astype(dtype)
    if np.dtype(dtype).kind == "c":
        entries += 0.5j * entries**2 * jnp.sign(i.astype(np.int32) - j.astype(np.int32))
    return entries + (i == j) * jnp.asarray(2 * shape[-1] ** 0.5 + 2 if definite else 0, dtype)
