"""The targets of Cholesky factorisation, and their twins."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._scaling import safe_scale, scale_columns, scale_rows, solve_shifted
from jaxsolve._core._status import Status, finiteness_status, first_failure, status_if
from jaxsolve._jax._primitive import solution_results, status_result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.cholesky._partial import partial_cholesky
from jaxsolve.dense.cholesky._routes import ROUTES
from jaxsolve.dense.common._hermitian import (
    adjoint,
    entries_read,
    hermitian_view,
    symmetry_status,
)
from jaxsolve.dense.common._solutions import (
    after_verdict,
    checked_solution,
)
from jaxsolve.dense.systems._factor_checks import Checks, judge_cholesky
from jaxsolve.dense.triangular._routines import Reading, solve_upper


def diagonal_roots(a: Array) -> Array:
    return jnp.sqrt(jnp.abs(jnp.diagonal(a).real))


def _cholesky_twin(a: Array, *, triangle: int) -> list[Array]:
    roots = diagonal_roots(a)
    down, up = safe_scale(roots)
    # Once scaled, the mean of the triangles cannot overflow, and XLA forms it in one pass.
    lower, pivot = partial_cholesky(
        hermitian_view(scale_columns(scale_rows(a, down), down), triangle)
    )
    weights = 1 / jnp.maximum(roots, np.finfo(a.dtype).tiny ** 0.5)
    status = first_failure(
        finiteness_status(entries_read(a, triangle)), symmetry_status(a, triangle, weights)
    )
    indefinite = status_if(pivot > 0, Status.NOT_POSITIVE_DEFINITE, pivot)
    return [scale_columns(adjoint(lower), up), first_failure(status, indefinite)]


def _cholesky_solve_twin(upper: Array, status: Array, b: Array) -> list[Array]:
    def solve(r: Array) -> Array:
        return solve_upper(upper, solve_upper(upper, r, Reading.ADJOINT))

    b = after_verdict(status, b)
    unshifted = jnp.zeros(1, jnp.int32)
    return list(checked_solution(solve_shifted(solve, b, unshifted, unshifted), status))


def _check_twin(upper: Array, status: Array, lengths: Array, *, checks: int) -> list[Array]:
    return [first_failure(status, judge_cholesky(upper, lengths))]


def _checked_solve_twin(
    upper: Array, status: Array, lengths: Array, b: Array, *, checks: int
) -> list[Array]:
    return cholesky_solve(upper, *cholesky_check(upper, status, lengths, checks=checks), b)


def _posv_twin(a: Array, b: Array, *, triangle: int, checks: int, with_status: bool) -> list[Array]:
    factors = cholesky(a, triangle=triangle)
    if checks == Checks.NONE:
        return cholesky_solve(*factors, b)[: 1 + with_status]
    return cholesky_checked_solve(*factors, diagonal_roots(a), b, checks=checks)[: 1 + with_status]


cholesky = Routine(
    "cholesky",
    [2],
    lambda shape, dtype, **_: [(shape, dtype), ((), np.int32)],
    _cholesky_twin,
    takes=ROUTES["cholesky"],
)


cholesky_solve = Routine(
    "cholesky_solve",
    [2, 0, 2],
    functools.partial(solution_results, with_status=True),
    _cholesky_solve_twin,
    layout="joined",
    takes=ROUTES["cholesky_solve"],
)


cholesky_check = Routine(
    "cholesky_check", [2, 0, 1], status_result, _check_twin, takes=ROUTES["cholesky_check"]
)


cholesky_checked_solve = Routine(
    "cholesky_checked_solve",
    [2, 0, 1, 2],
    functools.partial(solution_results, with_status=True),
    _checked_solve_twin,
    layout="joined",
    takes=ROUTES["cholesky_checked_solve"],
)


small_posv = Routine(
    "small_posv", [2, 2], solution_results, _posv_twin, python_options=["with_status"]
)


chip_posv = Routine(
    "chip_posv",
    [2, 2],
    solution_results,
    _posv_twin,
    layout="joined",
    python_options=["with_status"],
    takes=ROUTES["chip_posv"],
)
