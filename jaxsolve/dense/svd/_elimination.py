"""Gaussian elimination with complete pivoting, for the order that it finds and the basis."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._scaling import divide_by_real, exponents, part_size, times_power_of_two
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.svd._routes import suits_one_block

_Pair = tuple[Array, Array]


def echelon_form(a: Array, shifts: Array, noise: Array) -> tuple[Array, Array]:
    """Return a basis L of the span of a square matrix's columns, and an order for its rows.

    In that order L is unit lower triangular, but for its last columns, which are zero.

    Args:
        a: The matrix.
        shifts: The exponents of two by which its rows are weighted in the choice of pivots.
        noise: The error in each row. A row that falls to it counts as zero from then on.
    """
    basis, order = _echelon_form(shifts.astype(np.int32), noise, a)
    return basis, order


def _twin(shifts: Array, noise: Array, a: Array) -> list[Array]:
    size = a.shape[0]
    places = jnp.arange(size)
    # So that no column is lost, if they are orthonormal.
    most_noise = 1 / (4 * jnp.asarray(size, noise.dtype))

    def eliminate(state: _Pair, _: Array) -> tuple[_Pair, _Pair]:
        rest, noise = state
        sizes = part_size(rest).max(axis=1)
        counts = sizes > jnp.minimum(noise, most_noise)
        levels = jnp.log2(sizes) + shifts.astype(sizes.dtype)
        is_pivot_row = counts & (places == jnp.where(counts, levels, -jnp.inf).argmax())
        row = jnp.where(is_pivot_row[:, None], rest, 0).sum(axis=0)
        is_pivot_column = places == part_size(row).argmax()
        column = jnp.where(counts[:, None] & is_pivot_column[None, :], rest, 0).sum(axis=1)
        pivot = jnp.where(counts.any(), jnp.where(is_pivot_column, row, 0).sum(), 1)
        column = divide_by_real(column * jnp.sign(pivot).conj(), jnp.abs(pivot))
        remains = (counts & ~is_pivot_row)[:, None] & ~is_pivot_column[None, :]
        rest = jnp.where(remains, rest - column[:, None] * row[None, :], 0)
        noise = jnp.maximum(noise, jnp.abs(column) * jnp.where(is_pivot_row, noise, 0).sum())
        return (rest, noise), (column, is_pivot_row)

    stacked: _Pair = lax.scan(eliminate, (a, noise), places)[1]
    columns, pivots = stacked
    steps = jnp.where(pivots, places[:, None], size).min(axis=0)
    return [columns.T, jnp.argsort(steps).astype(np.int32)]


_echelon_form = Routine(
    "echelon_form",
    [1, 1, 2],
    lambda shape, dtype: [(shape, dtype), (shape[:1], np.int32)],
    _twin,
    takes=suits_one_block,
)


def pivot_orders(tall: Array) -> tuple[Array, Array]:
    """Return orders for the rows and the columns in which QR keeps the digits of small rows."""
    n = tall.shape[1]
    rows = jnp.argsort(-exponents(tall).max(axis=1))
    top = tall[rows[:n]].T
    levels = exponents(top).max(axis=1)
    unit = times_power_of_two(top, -levels[:, None])
    return rows, echelon_form(unit, levels, (0 * levels).astype(tall.real.dtype))[1]
