"""Substitution with a triangle of the caller's, which may be singular or have any units."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._arguments import is_known
from jaxsolve._core._limits import limit
from jaxsolve._core._scaling import (
    column_excess,
    exponents,
    largest_part,
    part_size,
    times_power_of_two,
)
from jaxsolve._core._status import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve._jax._primitive import solution_results
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._sizes import always
from jaxsolve.dense.common._solutions import Solution, checked_solution
from jaxsolve.dense.triangular._routines import Reading
from jaxsolve.dense.triangular._triangular import Triangular

_HEADROOM = 8  # in bits, so that the reciprocal of a pivot is a normal number


def _twin(a: Array, b: Array, *, upper: bool, reading: int, unit_diagonal: bool) -> list[Array]:
    entries = Triangular(not upper, Reading(reading), unit_diagonal).entries(a)
    sizes = largest_part(entries, axis=1)
    status, shifts = finiteness_status(sizes), jnp.zeros(1, jnp.int32)
    if not unit_diagonal:
        limits, levels = np.finfo(a.dtype), exponents(sizes)
        zero = first_true(part_size(jnp.diagonal(a)) < limits.tiny)
        status = first_failure(status, status_if(zero > 0, Status.SINGULAR, zero))
        # A light row rises clear of underflow. A heavy one hardly moves: it may hold tiny entries.
        shifts = jnp.clip(levels, -limits.maxexp // 4, limits.maxexp - _HEADROOM) - levels
        if jnp.iscomplexobj(a):
            # A CPU would flush the reciprocal's smaller part, which must by then be negligible.
            highest = limits.maxexp - _HEADROOM - limits.nmant
            shifts = jnp.minimum(shifts, highest - exponents(jnp.diagonal(a)))
        entries = times_power_of_two(entries, shifts[:, None])
    plain = Triangular(upper != (reading == Reading.PLAIN), Reading.PLAIN, unit_diagonal)
    # A column never shrinks: in L y = b, a tiny entry may stand for a large unknown of U x = y.
    excess = jnp.minimum(column_excess(b, shifts[:, None], -1 / 4, 1), 0)
    x = plain.substitute(entries, times_power_of_two(b, shifts[:, None] - excess))
    x = times_power_of_two(x, excess)
    return list(checked_solution(x, status))


_results = functools.partial(solution_results, with_status=True)
_small = Routine("small_solve_triangle", [2, 2], _results, _twin)
_large = Routine("solve_triangle", [2, 2], _results, _twin, layout="joined", takes=always)


def checked_substitution(form: Triangular, a: Array, b: Array) -> Solution:
    routine = _small if is_known(a.shape) and len(a) <= limit("SmallWideOrder") else _large
    x, status = routine(
        a, b, upper=not form.lower, reading=form.reading.value, unit_diagonal=form.unit_diagonal
    )
    return x, status
