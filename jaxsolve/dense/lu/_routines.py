"""The targets of LU factorisation with partial pivoting, and their twins."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._arguments import Shape
from jaxsolve._core._matrices import squares
from jaxsolve._core._scaling import solve_shifted, times_power_of_two
from jaxsolve._core._status import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve._jax._primitive import Result, solution_results, status_result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._solutions import (
    after_verdict,
    checked_solution,
    identity_if_failed,
)
from jaxsolve.dense.lu._equilibration import equilibration, is_even
from jaxsolve.dense.lu._pivots import in_order
from jaxsolve.dense.lu._refinement import refine_if_needed
from jaxsolve.dense.lu._routes import ROUTES
from jaxsolve.dense.systems._factor_checks import Checks, judge_lu
from jaxsolve.dense.triangular._routines import Reading, solve_unit_lower, solve_upper

_SHIFT_BITS = 16


def _pack_shifts(rows: Array, columns: Array) -> Array:
    return rows & ((1 << _SHIFT_BITS) - 1) | columns << _SHIFT_BITS


def unpack_shifts(shifts: Array) -> tuple[Array, Array]:
    return shifts << _SHIFT_BITS >> _SHIFT_BITS, shifts >> _SHIFT_BITS


def _pivot_status(packed: Array) -> Array:
    """Judge by the first pivot that is zero or has overflowed. The latter would zero part of x."""
    diagonal = jnp.diagonal(packed)
    zero = jnp.abs(diagonal) < jnp.finfo(packed.dtype).tiny
    first_bad = first_true(zero | ~jnp.isfinite(diagonal))
    singular = (first_bad > 0) & (first_bad == first_true(zero))
    return first_failure(
        status_if(singular, Status.SINGULAR, first_bad), finiteness_status(diagonal)
    )


def _lu_twin(a: Array, *, may_scale: bool) -> list[Array]:
    status = finiteness_status(a)
    rows, columns = (
        jnp.where(not may_scale or is_even(a), 0, shifts) for shifts in equilibration(a)
    )
    scaled = times_power_of_two(a, rows[:, None] + columns[None, :])
    packed, _, order = lax.linalg.lu(identity_if_failed(status, scaled))
    lengths = jnp.sqrt(squares(scaled).sum(axis=0))
    return [
        packed,
        order,
        _pack_shifts(rows, columns),
        first_failure(status, _pivot_status(packed)),
        lengths,
    ]


def substitute_factors(packed: Array, order: Array, b: Array, transpose: bool = False) -> Array:
    if not transpose:
        return solve_upper(packed, solve_unit_lower(packed, in_order(b, order)))
    y = solve_unit_lower(packed, solve_upper(packed, b, Reading.TRANSPOSED), Reading.TRANSPOSED)
    return y[jnp.argsort(order)]


def _lu_solve_twin(
    a: Array,
    packed: Array,
    order: Array,
    shifts: Array,
    status: Array,
    b: Array,
    *,
    transpose: bool,
) -> list[Array]:
    solve = functools.partial(substitute_factors, packed, order, transpose=transpose)
    b = after_verdict(status, b)
    rows, columns = unpack_shifts(shifts)
    a, before, after = (a.T, columns, rows) if transpose else (a, rows, columns)
    solution = checked_solution(solve_shifted(solve, b, before, after), status)
    return list(refine_if_needed(solve, a, b, solution, [before, after]))


def _check_twin(
    packed: Array, order: Array, shifts: Array, status: Array, lengths: Array, *, checks: int
) -> list[Array]:
    return [first_failure(status, judge_lu(packed, lengths, checks))]


def _checked_solve_twin(a: Array, *operands: Array, checks: int) -> list[Array]:
    *factors, status, lengths, b = operands
    [verdict] = lu_check(*factors, status, lengths, checks=checks)
    return lu_solve(a, *factors, verdict, b, transpose=False)


def gesv_by_factors(
    a: Array, b: Array, *, checks: int, with_status: bool, transpose: bool = False
) -> list[Array]:
    *factors, status, lengths = lu(a, may_scale=True)
    if checks != Checks.NONE and not transpose:
        return lu_checked_solve(a, *factors, status, lengths, b, checks=checks)[: 1 + with_status]
    if checks != Checks.NONE:
        [status] = lu_check(*factors, status, lengths, checks=checks)
    return lu_solve(a, *factors, status, b, transpose=transpose)[: 1 + with_status]


def _lu_results(shape: Shape, dtype: np.dtype, **_: bool) -> list[Result]:
    lines, real = shape[:1], np.finfo(dtype).dtype
    return [(shape, dtype), (lines, np.int32), (lines, np.int32), ((), np.int32), (lines, real)]


lu = Routine("lu", [2], _lu_results, _lu_twin, takes=ROUTES["lu"])


def _stored_solve(name: str, twin: Callable[..., list[Array]]) -> Routine:
    results = functools.partial(solution_results, with_status=True)
    return Routine(name, [2, 2, 1, 1, 0, 2], results, twin, layout="joined", takes=ROUTES[name])


lu_solve = _stored_solve("lu_solve", _stored_solve("lu_blocked_solve", _lu_solve_twin))


lu_check = Routine(
    "lu_check", [2, 1, 1, 0, 1], status_result, _check_twin, takes=ROUTES["lu_check"]
)


lu_checked_solve = Routine(
    "lu_checked_solve",
    [2, 2, 1, 1, 0, 1, 2],
    functools.partial(solution_results, with_status=True),
    _checked_solve_twin,
    layout="joined",
    takes=ROUTES["lu_checked_solve"],
)


small_gesv = Routine(
    "small_gesv", [2, 2], solution_results, gesv_by_factors, python_options=["with_status"]
)


chip_gesv = Routine(
    "chip_gesv",
    [2, 2],
    solution_results,
    gesv_by_factors,
    layout="joined",
    python_options=["with_status"],
    takes=ROUTES["chip_gesv"],
)


def _inverse_twin(a: Array, *, checks: int) -> list[Array]:
    return gesv_by_factors(a, jnp.eye(a.shape[0], dtype=a.dtype), checks=checks, with_status=True)


inverse = Routine(
    "inverse",
    [2],
    functools.partial(solution_results, with_status=True),
    _inverse_twin,
    takes=ROUTES["inverse"],
)
