"""Guesses, from a few rows, at whether a shortcut suits a matrix. A wrong one costs time only."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._matrices import squares
from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint
from jaxsolve.dense.eigh._subspaces import product, random_directions
from jaxsolve.dense.lu._routines import lu

# The shortcut keeps a direction for each of so many rows, and a probe reads one of them.
ROWS_FOR_A_RANK = 4
_ROWS_FOR_INVOLUTION = 8


def _sample(a: Array, triangle: int, step: int) -> Array:
    """Return every `step`-th row of the Hermitian matrix, at unit size."""
    rows = a[::step]
    if triangle != TRIANGLES[None]:
        places = jnp.arange(len(a))
        is_lower = places[::step, None] >= places[None, :]
        rows = jnp.where(is_lower == (triangle == TRIANGLES["L"]), rows, adjoint(a[:, ::step]))
    return rows * unit_scale(largest_part(rows))[0].astype(a.dtype)


def looks_lowrank(a: Array, triangle: int, rtol: float) -> Array:
    """Tell whether the sample has few rows that count, or else a rank below their number."""
    rows = _sample(a, triangle, ROWS_FOR_A_RANK)
    sketch = product(rows, random_directions(len(a), len(rows), a.dtype))
    sizes = largest_part(sketch, axis=1)
    pivots = jnp.abs(jnp.diagonal(lu(sketch, may_scale=False)[0]))
    count, rank = ((x > rtol * sizes.max()).sum(dtype=np.int32) for x in (sizes, pivots))
    return (ROWS_FOR_A_RANK * count <= len(rows)) | (8 * rank <= 7 * count)


def looks_involutory(a: Array, triangle: int, rtol: float) -> Array:
    """Tell whether the sample's rows are orthogonal, and of one length."""
    rows = _sample(a, triangle, max(len(a) // _ROWS_FOR_INVOLUTION, 1))
    gram = (rows[:, None, :] * rows.conj()[None, :, :]).sum(axis=2)
    defect = gram - gram[0, 0] * jnp.eye(len(gram), dtype=a.dtype)
    return squares(defect).sum() * len(a) <= (2 * rtol * len(gram)) ** 2 * squares(gram[0, 0])
