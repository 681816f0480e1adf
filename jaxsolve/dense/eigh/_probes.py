"""Guesses, from a few rows, at whether a shortcut suits a matrix. A wrong one costs time only."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._matrices import squares
from jaxsolve._core._scaling import largest_part, part_size, unit_scale
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint
from jaxsolve.dense.eigh._subspaces import product, random_directions
from jaxsolve.dense.lu._routines import lu

# The shortcut keeps a direction for each of so many rows, and a probe reads one of them.
ROWS_PER_DIRECTION = 4
# How far a sketch's rows and its late pivots typically overstate the shortcut's residual.
_ROW_EXCESS, _PIVOT_EXCESS = 2, 6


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
    sketch = product(rows, random_directions(len(a), len(rows), a.dtype))
    allowed = rtol / len(a) ** 0.5 * part_size(rows).sum(axis=1).max()

    def count(sizes: Array, excess: int) -> Array:
        return (sizes > excess * allowed).sum(dtype=np.int32)

    sizes = largest_part(sketch, axis=1)
    pivots = jnp.abs(jnp.diagonal(lu(sketch, may_scale=False)[0]))
    has_few_rows = ROWS_PER_DIRECTION * count(sizes, _ROW_EXCESS) <= len(rows)
    rank, most_rank = (count(x, _PIVOT_EXCESS) for x in (pivots, sizes))
    return has_few_rows | (8 * rank <= 7 * most_rank)


def looks_involutory(a: Array, triangle: int, rtol: float) -> Array:
    """Tell whether the sample's rows are orthogonal, and of one length."""
    # Distant rows of a lattice's matrix are so, and neighbours are not.
    chosen = np.union1d(np.arange(4), np.arange(1, 5) * len(a) // 4 - 1)
    rows = _sample(a, triangle, chosen)
    gram = (rows[:, None, :] * rows.conj()[None, :, :]).sum(axis=2)
    defect = gram - gram[0, 0] * jnp.eye(len(gram), dtype=a.dtype)
    return squares(defect).sum() * len(a) <= (2 * rtol * len(gram)) ** 2 * squares(gram[0, 0])
