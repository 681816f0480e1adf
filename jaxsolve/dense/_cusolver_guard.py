"""Protects against the ways in which cuSOLVER's eigensolvers go wrong with no status."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve.dense._hermitian import adjoint
from jaxsolve.dense._members import any_member, matmul
from jaxsolve.dense._scaling import part_size


def _hash_of_place(shape: tuple[int, ...]) -> Array:
    rows, columns = (lax.broadcasted_iota(np.uint32, shape, axis) for axis in (0, 1))
    mixed = rows * np.uint32(0x9E3779B1) ^ columns * np.uint32(0x85EBCA6B)
    return (mixed * np.uint32(0xC2B2AE35)) >> 16


def guard(a: Array, nonzero: Array) -> tuple[Array, Array, Array]:
    """Return about `(a + shift I) / scale`, `scale` and `shift`, for an `a` of size about 1.

    The Householder vectors go wrong once a column's sum of squares underflows. That happens on
    graded matrices, and on nearly constant ones, where each step leaves a constant block of
    rounding errors eps times smaller than the last. The changes made here are at rounding level.
    """
    limits = np.finfo(a.dtype)
    eps = float(limits.eps)
    rows, columns = (lax.broadcasted_iota(np.uint32, a.shape, axis) for axis in (0, 1))

    # Moving entries by an ulp, in no pattern, stops their rounding errors from being equal.
    steps = _hash_of_place(a.shape) % 3
    dithered = a * (1 + eps * (steps.astype(limits.dtype) - 1)).astype(a.dtype)

    # With the shift, rounding errors stay above eps^2, so smaller entries are as good as zero.
    shift = jnp.where(nonzero, 4 * eps, 0).astype(limits.dtype)
    guarded = jnp.where(rows == columns, a + shift.astype(a.dtype), dithered)
    guarded = jnp.where(part_size(guarded) < eps**2, 0, guarded)
    headroom = 2.0 ** (limits.maxexp // 6)
    return guarded * headroom, jnp.full_like(shift, 1 / headroom), shift


def _is_skewed(v: Array) -> Array:
    """Test the columns' orthogonality on one irregular vector, in two passes over them."""
    bits = _hash_of_place((2, v.shape[0]))[1]
    probe = (jnp.where(bits % 2 == 0, 1, -1) * (1 + bits / np.float32(2**16))).astype(v.dtype)
    error = ((v * probe[None, :]).sum(axis=1)[:, None] * v.conj()).sum(axis=0) - probe
    return jnp.greater(
        jnp.abs(error).max(), 3 * jnp.maximum(v.shape[0], 16) * np.finfo(v.dtype).eps
    )


def _newton_schulz_step(v: Array) -> Array:
    return v + matmul(v, jnp.eye(v.shape[0], dtype=v.dtype) - matmul(adjoint(v), v)) / 2


def restore_orthogonality(v: Array) -> Array:
    """Return orthonormal eigenvectors, or NaN if they are too far from that.

    On matrices such as those of bipartite graphs, the vectors of close eigenvalues overlap. Only
    such vectors can, so Newton-Schulz steps part them without raising their residuals.
    """
    is_skewed = _is_skewed(v)

    def mend() -> Array:
        mended = lax.fori_loop(0, 3, lambda _, x: _newton_schulz_step(x), v)
        is_mended = jnp.isfinite(mended).all() & ~_is_skewed(mended)
        return jnp.where(is_skewed, jnp.where(is_mended, mended, np.nan), v)

    return jnp.asarray(lax.cond(any_member(is_skewed), mend, lambda: v))
