"""The reciprocal condition number in the 1-norm, by Hager's and Higham's estimator."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import Solver
from jaxsolve._core._arguments import is_known
from jaxsolve._core._matrices import one_norm, scattered_values
from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve._core._status import Status, first_failure, status_if
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.systems._method import SquareMethod
from jaxsolve.dense.systems._operator import SquareOperator

# Up to this many rows, one solve for the whole inverse is cheaper than the estimator's five.
_MAX_EXACT_ROWS = 32
_ROUNDS = 2


def _promising_columns(solve: Callable[[Array, bool], Array], a: Array, size: Array) -> Array:
    """Return multiples of two unit vectors that the inverse stretches most, or nearly so."""
    place = jnp.arange(a.shape[0])
    # A start with a pattern is orthogonal to e_i - e_j, and so blind to two equal rows.
    starts = [jnp.ones(a.shape[0], a.dtype), scattered_values(a.shape[0], a.dtype)]
    columns = size * jnp.stack(starts, axis=1)
    for _ in range(_ROUNDS):
        image = solve(columns, False)
        signs = jnp.where(image == 0, 1, jnp.sign(image))
        gains = jnp.abs(solve(size * signs.conj(), True))
        columns = size * (place[:, None] == gains.argmax(axis=0)[None, :]).astype(a.dtype)
        columns = jnp.where(jnp.isfinite(gains).all(), columns, jnp.nan)
    return columns


def reciprocal_condition(
    a: Array,
    matrix_of: Callable[[Array], Array],
    solve: Callable[[Array, bool], Array],
    solve_differentiably: Callable[[Array], Array],
) -> Array:
    """Return an estimate that is not too small, or 0 if the inverse overflows or `solve` fails.

    `matrix_of` is linear. `solve(b, transpose)` applies its inverse or pseudo-inverse.
    """
    constant = lax.stop_gradient(a)
    down, up = unit_scale(largest_part(matrix_of(constant * 0.5)))
    size = up.astype(a.dtype)
    if is_known(a.shape) and len(a) <= _MAX_EXACT_ROWS:
        columns = size * jnp.eye(len(a), dtype=a.dtype)
    else:
        columns = _promising_columns(solve, constant, size)
    norm = one_norm(matrix_of(a * down.astype(a.dtype)))
    condition = norm * one_norm(solve_differentiably(columns))
    return jnp.where(jnp.isfinite(condition), 1 / condition, 0)


def condition_status(a: Array, operator: SquareOperator, solver: Solver, rcond: float) -> Array:
    estimate = reciprocal_condition(a, operator.matrix, solver.solve, solver.solve)
    return status_if(estimate < rcond, Status.SINGULAR)


def checked_factors(method: SquareMethod, a: Array, rcond: float | None) -> Any:
    """Return the method's factors, with a status that includes the test that `rcond` asks for."""
    factors = method.factor(a, Checks.beside(rcond)).checked()
    if not rcond:
        return factors
    verdict = condition_status(a, method.operator, factors, rcond)
    return dataclasses.replace(factors, status=first_failure(factors.status, verdict))
