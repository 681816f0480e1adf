"""Keeps cuSOLVER's eigensolvers away from the inputs on which they fail.

Their Householder vectors go wrong, with no status, once a column's sum of squares underflows. That
happens on graded matrices, and on nearly constant ones, where each step leaves a constant block of
rounding errors eps times smaller than the last. The changes made here are all at rounding level.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve.dense._scaling import part_size


def guard(a: Array, nonzero: Array) -> tuple[Array, Array, Array]:
    """Return about `(a + shift I) / scale`, `scale` and `shift`, for an `a` of size about 1."""
    limits = np.finfo(a.dtype)
    eps = float(limits.eps)
    rows, columns = (lax.broadcasted_iota(np.uint32, a.shape, axis) for axis in (0, 1))

    # Moving entries by an ulp, in no pattern, stops their rounding errors from being equal.
    mixed = rows * np.uint32(0x9E3779B1) ^ columns * np.uint32(0x85EBCA6B)
    steps = ((mixed * np.uint32(0xC2B2AE35)) >> 16) % 3
    dithered = a * (1 + eps * (steps.astype(limits.dtype) - 1)).astype(a.dtype)

    # With the shift, rounding errors stay above eps^2, so smaller entries are as good as zero.
    shift = jnp.where(nonzero, 4 * eps, 0).astype(limits.dtype)
    guarded = jnp.where(rows == columns, a + shift.astype(a.dtype), dithered)
    guarded = jnp.where(part_size(guarded) < eps**2, 0, guarded)
    headroom = 2.0 ** (limits.maxexp // 6)
    return guarded * headroom, jnp.full_like(shift, 1 / headroom), shift
