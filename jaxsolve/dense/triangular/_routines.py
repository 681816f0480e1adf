"""Triangular solves of any size."""

import enum

from jax import Array, lax

from jaxsolve._jax._primitive import solution_results
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._sizes import always


class Reading(enum.IntEnum):
    """The values of `Reading` in csrc/device/stack.h."""

    PLAIN = 0
    TRANSPOSED = 1
    ADJOINT = 2


def _twin(a: Array, b: Array, *, upper: bool, reading: int, unit_diagonal: bool) -> list[Array]:
    x = lax.linalg.triangular_solve(
        a[: a.shape[1]],
        b,
        left_side=True,
        lower=not upper,
        transpose_a=reading != Reading.PLAIN,
        conjugate_a=reading == Reading.ADJOINT,
        unit_diagonal=unit_diagonal,
    )
    return [x]


_substitute = Routine(
    "substitute",
    [2, 2],
    solution_results,
    _twin,
    layout="joined",
    in_place=True,
    takes=always,
)


def substitute(a: Array, b: Array, lower: bool, reading: Reading, unit_diagonal: bool) -> Array:
    return _substitute(a, b, upper=not lower, reading=reading.value, unit_diagonal=unit_diagonal)[0]


def solve_upper(a: Array, b: Array, reading: Reading = Reading.PLAIN) -> Array:
    """Solve with the upper triangle of a square or tall `a`."""
    return substitute(a, b, False, reading, unit_diagonal=False)


def solve_unit_lower(a: Array, b: Array, reading: Reading = Reading.PLAIN) -> Array:
    return substitute(a, b, True, reading, unit_diagonal=True)
