"""Solutions that keep their digits when both the rows and the columns of a matrix have units.

No cheap scaling undoes both for a matrix that is mostly zeros. What is left of them misleads the
pivoting, and the errors of large equations drown small ones. But whether an equation holds to the
precision of its own terms does not depend on units, so x is corrected until each does.
csrc/systems/lu_refinement.h does the same.

Such units show in the scales of the factors, unless the matrix came with its rows or columns
already normalised. Then they show as a graded solution. But so does the eigenvector that inverse
iteration seeks, and no correction can help that, so a member that stalls keeps its x.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import column_excess, exponents, part_size, times_power_of_two
from jaxsolve._core._status import Status, first_failure, status_if
from jaxsolve._jax import _sharding
from jaxsolve._jax._batches import any_member
from jaxsolve.dense.common._solutions import Solution, checked_solution

# Each makes up for a factor of up to 1 / eps between the sizes of the equations.
_CORRECTIONS = 8
# The noise in x's zeros shrinks by fits and starts, so progress is judged over so many steps.
_RECENT = 4
_TINY_BITS = 12


class _Progress(NamedTuple):
    y: Array
    steps: Array
    missed: Array  # the residuals that are more than rounding errors
    worst: Array  # of each column's that are far more
    earlier_worst: Array


def _has_units_on_both_sides(rows: Array, columns: Array) -> Array:
    spreads = jnp.ptp(rows), jnp.ptp(columns)
    return (jnp.minimum(*spreads) > 1) & (spreads[0] + spreads[1] > 8)


def _is_graded(levels: Array) -> Array:
    """Tell which columns have more tiny entries than chance would give them."""
    is_tiny = levels < levels.max(axis=0, keepdims=True) - _TINY_BITS
    return is_tiny.sum(axis=0) >= 2 + levels.shape[0] // 64


def _corrected(solve: Callable[[Array], Array], a: Array, b: Array, y: Array) -> _Progress:
    limits = np.finfo(a.dtype)
    eps = float(limits.eps)
    tolerance = (4 + jnp.sqrt(jnp.asarray(a.shape[0], limits.dtype)) / 2) * eps

    def measure(y: Array) -> tuple[Array, Array]:
        residual = b - matmul(a, y)
        size = part_size(residual)
        terms = part_size(b) + matmul(part_size(a), part_size(y)) + float(limits.tiny) / eps**2
        # Correcting a large equation's rounding error would only spread it again.
        missed = jnp.where(size > tolerance * terms, residual, 0)
        return missed, jnp.where(size > eps**0.5 * terms, size, 0).max(axis=0)

    def correct(progress: _Progress) -> _Progress:
        is_missed = (progress.missed != 0).any(axis=0, keepdims=True)
        y = jnp.where(is_missed, progress.y + solve(progress.missed), progress.y)
        recent = jnp.where(progress.steps >= _CORRECTIONS - _RECENT, progress.worst, 0)
        earlier_worst = jnp.maximum(progress.earlier_worst, recent)
        return _Progress(y, progress.steps + 1, *measure(y), earlier_worst)

    def goes_on(progress: _Progress) -> Array:
        return jnp.asarray(
            any_member((progress.missed != 0).any() & (progress.steps < _CORRECTIONS))
        )

    start = _Progress(y, jnp.int32(0), *measure(y), jnp.zeros(y.shape[1], limits.dtype))
    start, _ = _sharding.vary_together(start, a)
    return _Progress(*lax.while_loop(goes_on, correct, start))


def refine_if_needed(
    solve: Callable[[Array], Array], a: Array, b: Array, solution: Solution, shifts: list[Array]
) -> Solution:
    """`solve` is for `a` with its rows and its columns scaled by two to the power of `shifts`."""
    x, status = solution
    rows, columns = (exponent[:, None] for exponent in shifts)
    levels, has_units = exponents(x) - columns, _has_units_on_both_sides(*shifts)
    is_wanted = (status == 0) & (has_units | _is_graded(levels))

    def refine() -> Solution:
        # As much room as possible below, for the small equations.
        excess = column_excess(x, -columns, 3 / 4, 3 / 4)
        start = times_power_of_two(jnp.where(is_wanted[None, :], x, jnp.nan), -columns - excess)
        scaled = times_power_of_two(a, rows + columns.T)
        found = _corrected(solve, scaled, times_power_of_two(b, rows - excess), start)
        refined = times_power_of_two(found.y, columns + excess)
        has_changed = is_wanted & (found.y != start).any(axis=0)
        has_stalled = (found.earlier_worst > 0) & (2 * found.worst > found.earlier_worst)
        is_lost = has_stalled | (has_changed & ~jnp.isfinite(refined).all(axis=0))
        verdict = first_failure(status, status_if(has_units & is_lost.any(), Status.UNSTABLE))
        return checked_solution(jnp.where((has_changed & ~is_lost)[None, :], refined, x), verdict)

    x, status = lax.cond(any_member(is_wanted.any()), refine, lambda: solution)
    return x, status
