"""Orthonormal bases in a pencil's inner product, and the Ritz pairs in them.

A direction that depends on the others is dropped. It stays in the basis as a column of zeros.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import (
    divide_by_real,
    largest_part,
    scale_columns,
    scale_rows,
    unit_scale,
)
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint, hermitian_matrix
from jaxsolve.dense.eigh import eigh
from jaxsolve.sparse._pencil import Pencil, overlaps

_DEPENDENT = 2.0**-10  # the square of the length that a unit direction must keep in a projection


class _Grade(NamedTuple):
    values: Array
    turns: Array
    largest: Array  # of the values that were found last
    is_minor: Array  # those to find again


def reciprocal_root(x: Array) -> Array:
    return jnp.where(x > np.finfo(x.dtype).tiny, lax.rsqrt(x), 0)


def scale_both(a: Array, scales: Array) -> Array:
    return scale_columns(scale_rows(a, scales), scales)


def inner_products(x: Array, y: Array) -> Array:
    """Return `x^H y`, which must be Hermitian but for rounding."""
    return hermitian_matrix(matmul(adjoint(x), y), TRIANGLES["L"])


def complement(pencil: Pencil, x: Array, z: Array) -> tuple[Array, Array]:
    """Return an orthonormal basis of what `z` adds to `x`, and whether M showed itself indefinite.

    Unlike QR it only combines columns, so a row that is tiny, as under a penalty, keeps its digits.
    """
    mx, eps = pencil.mass(x), float(np.finfo(x.dtype).eps)
    z -= matmul(x, matmul(adjoint(mx), z))
    z = scale_columns(z, unit_scale(largest_part(z, axis=0))[0])  # or its squares may underflow
    gram = matmul(adjoint(z), pencil.mass(z))
    scales = reciprocal_root(jnp.abs(jnp.diagonal(gram)))
    sizes, turns = eigh(scale_both(gram, scales), uplo="L")
    is_indefinite = sizes[0] < -_DEPENDENT * sizes[-1]
    z = matmul(z, scale_columns(scale_rows(turns, scales), lax.rsqrt(jnp.maximum(sizes, eps))))

    # Once more, for what rounding has left. A direction that shrinks now was nothing else.
    scales = reciprocal_root(overlaps(z, z))
    z -= matmul(x, matmul(adjoint(mx), z))
    sizes, turns = eigh(scale_both(matmul(adjoint(z), pencil.mass(z)), scales), uplo="L")
    kept = jnp.where(sizes > _DEPENDENT, lax.rsqrt(sizes), 0)
    return matmul(z, scale_columns(scale_rows(turns, scales), kept)), is_indefinite


def _graded_eigh(h: Array, live: Array) -> tuple[Array, Array]:
    """Where a few values dwarf the rest, find those again, or rounding would drown them."""
    eps, identity = float(np.finfo(h.dtype).eps), jnp.eye(len(h), dtype=h.dtype)

    def graded(w: Array, turns: Array, largest: Array) -> _Grade:
        is_minor = jnp.abs(w) < 16 * eps**0.5 * largest  # keeps rounding within the default rtol
        return _Grade(w, turns, largest, is_minor & (2 * is_minor.sum() > live))

    def again(grade: _Grade) -> _Grade:
        w, turns, largest, is_minor = grade
        turned = inner_products(turns, matmul(h, turns))
        are_minor = is_minor[:, None] & is_minor[None, :]
        minor = jnp.where(are_minor, turned, 0)
        # Stand-ins just beyond the minor values keep the others' places.
        stand_ins = jnp.where(is_minor, 0, jnp.sign(w) * _beyond(minor))
        values, vectors = eigh(minor + scale_columns(identity, stand_ins), uplo="L")
        # A slight rotation frees the minor vectors of what they hold of the largest.
        crosses = (jnp.abs(w) > eps**0.25 * largest)[:, None] & is_minor[None, :]
        tilts = jnp.where(crosses, divide_by_real(turned, w[None, :] - w[:, None]), 0)
        freed = turns + matmul(turns, tilts - adjoint(tilts))
        mended = matmul(freed, jnp.where(are_minor, vectors, identity))
        # The cap ends the loop even if these values are all rounding.
        largest = jnp.minimum(jnp.where(is_minor, jnp.abs(values), 0).max(), largest / 2)
        return graded(jnp.where(is_minor, values, w), mended, largest)

    w, turns = eigh(h, uplo="L")
    end = lax.while_loop(lambda x: x.is_minor.any(), again, graded(w, turns, jnp.abs(w).max()))
    return end.values, end.turns


def _beyond(h: Array) -> Array:
    """Return a positive number that exceeds the size of every eigenvalue."""
    size = 2 * jnp.abs(h).sum(axis=0).max()
    return jnp.where(size > 0, size, 1)


def ritz_pairs(small: Array, gram: Array) -> tuple[Array, Array, Array]:
    """Return the values, the vectors' coefficients, and which pairs are not of dropped columns."""
    is_kept, identity = jnp.diagonal(gram).real > 0.5, jnp.eye(len(gram), dtype=gram.dtype)
    # The basis is so nearly orthonormal that one of Newton's steps gives the inverse root.
    root = 1.5 * identity - 0.5 * gram
    small = matmul(matmul(root, small), root)
    beyond = jnp.where(is_kept, 0, _beyond(small))
    w, turns = _graded_eigh(small + scale_columns(identity, beyond), is_kept.sum())
    is_live = jnp.arange(w.size) < is_kept.sum()
    return jnp.where(is_live, w, 0), scale_columns(matmul(root, turns), is_live), is_live
