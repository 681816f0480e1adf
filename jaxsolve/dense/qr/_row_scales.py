"""Powers of two for the rows of a matrix, which undo the units of both rows and columns."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._matrices import matmul, squares
from jaxsolve._core._scaling import exponents, times_power_of_two
from jaxsolve.dense.lu import gesv

# Makes the fit's normal equations regular, and keeps its shifts from drifting along a band.
_REGULARISATION = 2.0**-8


def _to_unit_size(levels: Array, present: Array, axis: int) -> Array:
    return jnp.where(present.any(axis=axis), -levels.max(axis=axis), 0)


def _fitted_shifts(levels: Array, present: Array) -> Array:
    """Return the columns' part of Curtis and Reid's scaling: a least-squares fit of the levels."""
    pattern = present.astype(jnp.float32)
    heights = pattern * levels.astype(jnp.float32)
    shares = pattern / jnp.maximum(pattern.sum(axis=1, keepdims=True), 1)
    counts = jnp.maximum(pattern.sum(axis=0), 1) * (1 + _REGULARISATION)
    laplacian = jnp.eye(counts.size, dtype=jnp.float32) * counts[None, :]
    laplacian -= matmul(pattern.T, shares)
    excess = (shares * heights.sum(axis=1, keepdims=True) - heights).sum(axis=0)
    return jnp.round(gesv(laplacian, excess)).astype(levels.dtype)


def equilibrating_rows(a: Array) -> Array:
    """Return scales that leave `a` well conditioned, if any do, once its columns have unit size.

    Which entry of a row is the largest depends on the units of the columns. So there are three
    guesses at those: as they are, which undoes any scaling of the rows alone; of unit size, which
    undoes any of the columns alone; and a fit, which undoes both but which tiny entries mislead.
    The one that gives a square matrix the largest determinant, with columns of length 1, wins.
    """
    a = jnp.where(jnp.isfinite(a), a, 0)
    levels, present = exponents(a), a != 0
    (m, n), limit = a.shape, -np.finfo(a.dtype).minexp

    def from_guess(columns: Array) -> tuple[Array, Array, Array]:
        rows = _to_unit_size(levels + columns[None, :], present, axis=1)
        # The columns keep their sizes during the scaling, so centre those in the range.
        columns = _to_unit_size(levels + rows[:, None], present, axis=0)
        rows = jnp.clip(rows + (columns.max() + columns.min()) // 2, -limit, limit)
        columns = _to_unit_size(levels + rows[:, None], present, axis=0)
        scaled = times_power_of_two(a, rows[:, None] + columns[None, :])
        lengths = jnp.log2(jnp.maximum(squares(scaled).sum(axis=0), 1)) / 2
        gain = (rows.astype(lengths.dtype).mean() + columns.astype(lengths.dtype) - lengths).sum()
        spread = (columns.max() - columns.min()).astype(gain.dtype)
        return rows, jnp.where(jnp.abs(columns).max() <= limit, gain, -jnp.inf), spread

    unit = _to_unit_size(levels, present, axis=0)
    guesses = [0 * unit, unit, *([_fitted_shifts(levels, present)] if m == n else [])]
    rows, gains, spreads = jax.vmap(from_guess)(jnp.stack(guesses))
    best = jnp.where(gains[1] > gains[0], rows[1], rows[0])
    if m == n:
        # The fit may grade a banded matrix's unknowns steeply, so it must gain in proportion.
        best = jnp.where(gains[2] > gains[:2].max() + spreads[2] / 4, rows[2], best)
    return times_power_of_two(jnp.ones_like(best, a.real.dtype), best)
