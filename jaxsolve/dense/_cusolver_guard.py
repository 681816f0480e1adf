"""Protects against the ways in which cuSOLVER's eigensolvers go wrong with no status."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._members import any_member, matmul
from jaxsolve._scaling import part_size
from jaxsolve.dense._hermitian import adjoint

_MOST_STEPS = 4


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
    bound = 3 * jnp.maximum(v.shape[0], 16) * np.finfo(v.dtype).eps
    return jnp.logical_not(jnp.abs(error).max() <= bound)


def restore_orthogonality(v: Array) -> tuple[Array, Array]:
    """Return orthonormal eigenvectors, and whether they were too far from that to be mended.

    On matrices such as those of bipartite graphs, the vectors of close eigenvalues overlap. Only
    such vectors can, so Newton-Schulz steps part them without raising their residuals.
    """

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        steps, v, is_skewed = state
        defect = jnp.eye(v.shape[0], dtype=v.dtype) - matmul(adjoint(v), v)
        v += matmul(v, jnp.where(is_skewed, defect / 2, 0))
        return steps + 1, v, _is_skewed(v)

    _, v, is_skewed = lax.while_loop(
        lambda state: (state[0] < _MOST_STEPS) & any_member(state[2]),
        improve,
        (jnp.int32(0), v, _is_skewed(v)),
    )
    return v, is_skewed
