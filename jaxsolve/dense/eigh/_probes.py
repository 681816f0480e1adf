"""Guesses, from a few rows, at whether a shortcut suits a matrix. A wrong one costs time only."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._matrices import scattered_values, squares
from jaxsolve._core._scaling import largest_part, part_size, scale_columns, unit_scale
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint
from jaxsolve.dense.lu._routines import lu

# The shortcut keeps a direction for each of so many rows, and a probe reads one of them.
ROWS_PER_DIRECTION = 4
# A late pivot of the sketch is typically this times the shortcut's residual, over the root of n.
_PIVOT_SIZE = 0.7
# Among rows that differ more than this in size, small pivots show the grading, and not the rank.
_MOST_GRADING = 32


def _sample(a: Array, triangle: int, chosen: slice | np.ndarray) -> Array:
    """Return some rows of the Hermitian matrix, at unit size."""
    rows = a[chosen]
    if triangle != TRIANGLES[None]:
        places = jnp.arange(len(a))
        is_lower = places[chosen, None] >= places[None, :]
        rows = jnp.where(is_lower == (triangle == TRIANGLES["L"]), rows, adjoint(a[:, chosen]))
    return rows * unit_scale(largest_part(rows))[0].astype(a.dtype)


def looks_lowrank(a: Array, triangle: int, rtol: float) -> Array:
    """Tell whether the sample has few rows that count, or else a rank below their number."""
    rows = _sample(a, triangle, slice(None, None, ROWS_PER_DIRECTION))
    (k, n), sizes = rows.shape, part_size(rows).sum(axis=1)
    allowed = rtol * sizes.max()
    mixed = scale_columns(rows, scattered_values(n, a.dtype))
    sketch = jnp.pad(mixed, ((0, 0), (0, k * ROWS_PER_DIRECTION - n))).reshape(k, k, -1).sum(axis=2)
    pivots = jnp.abs(jnp.diagonal(lu(sketch, may_scale=False)[0]))

    def share(flags: Array) -> Array:
        return flags.mean(dtype=np.float32)

    is_even = share(_MOST_GRADING * sizes >= sizes.max()) >= 7 / 8
    is_deficient = share(pivots > _PIVOT_SIZE / n**0.5 * allowed) <= 7 / 8
    return (share(sizes > allowed) <= 1 / ROWS_PER_DIRECTION) | (is_even & is_deficient)


def looks_involutory(a: Array, triangle: int, rtol: float) -> Array:
    """Tell whether the sample's rows are orthogonal, and of one length."""
    # Distant rows of a lattice's matrix are so, and neighbours are not.
    chosen = np.union1d(np.arange(4), np.arange(1, 5) * len(a) // 4 - 1)
    rows = _sample(a, triangle, chosen)
    gram = (rows[:, None, :] * rows.conj()[None, :, :]).sum(axis=2)
    defect = gram - gram[0, 0] * jnp.eye(len(gram), dtype=a.dtype)
    return squares(defect).sum() * len(a) <= (2 * rtol * len(gram)) ** 2 * squares(gram[0, 0])
