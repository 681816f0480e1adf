"""Protects against the ways in which cuSOLVER's eigensolvers go wrong with no status."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import part_size
from jaxsolve._jax._batches import any_member
from jaxsolve.dense.common._hermitian import adjoint

_MOST_STEPS = 4
_SLICES = 8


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
    sizes = 1 + bits.astype(np.float32) / 2**16
    probe = jnp.where(bits % 2 == 0, sizes, -sizes).astype(v.dtype)
    error = ((v * probe[None, :]).sum(axis=1)[:, None] * v.conj()).sum(axis=0) - probe
    bound = 3 * jnp.maximum(v.shape[0], 16) * np.finfo(v.dtype).eps
    return jnp.logical_not((jnp.abs(error) <= bound).all())


def _newton_schulz_step(v: Array, is_wanted: Array) -> Array:
    """Return `v + v (I - v^H v) / 2`, if that is wanted.

    It takes a slice of columns at a time. Though it seldom runs, XLA reserves its memory in every
    call, and tunes its products on several copies of their operands.
    """
    n = v.shape[0]
    width = jax.core.min_dim(n // _SLICES + 1, n)

    def step_in_slice(index: Array, stepped: Array) -> Array:
        # 64-bit indices would fail to lower if the caller enabled them only around the call.
        start = jnp.minimum(index * width, n - width).astype(np.int32)
        columns = lax.dynamic_slice_in_dim(v, start, width, axis=1)
        rows, places = (lax.broadcasted_iota(np.int32, columns.shape, axis) for axis in (0, 1))
        defect = (rows == start + places).astype(v.dtype) - adjoint(matmul(adjoint(columns), v))
        columns += matmul(v, jnp.where(is_wanted, defect / 2, 0))
        return lax.dynamic_update_slice_in_dim(stepped, columns, start, axis=1)

    return lax.fori_loop(0, _SLICES, step_in_slice, v)  # type: ignore[no-any-return]


def in_order(w: Array, v: Array) -> tuple[Array, Array]:
    """Sort the eigenpairs, which do not always come sorted."""
    order = jnp.argsort(w).astype(np.int32)
    return jnp.take_along_axis(w, order, 0), jnp.take_along_axis(v, order[None, :], 1)


def restore_orthogonality(v: Array) -> tuple[Array, Array]:
    """Return orthonormal eigenvectors, and whether they were too far from that to be mended.

    On matrices such as those of bipartite graphs, the vectors of close eigenvalues overlap. Only
    such vectors can, so Newton-Schulz steps part them without raising their residuals.
    """

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        steps, v, is_skewed = state
        v = _newton_schulz_step(v, is_skewed)
        return steps + 1, v, _is_skewed(v)

    _, v, is_skewed = lax.while_loop(
        lambda state: (state[0] < _MOST_STEPS) & any_member(state[2]),
        improve,
        (jnp.int32(0), v, _is_skewed(v)),
    )
    return v, is_skewed
