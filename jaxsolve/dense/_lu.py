"""LU factorisation with partial pivoting, and the routines that solve with it."""

import dataclasses
import functools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._checks import Shape
from jaxsolve._info import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve._members import squares
from jaxsolve._primitive import Result, solution_results, status_result
from jaxsolve._routine import Routine
from jaxsolve._scaling import solve_shifted, times_power_of_two
from jaxsolve.dense import _limits, _systems
from jaxsolve.dense._equilibration import equilibration, is_even
from jaxsolve.dense._factor_checks import Checks, judge_lu
from jaxsolve.dense._lu_refinement import refine_if_needed
from jaxsolve.dense._square_method import FreshFactors, SquareFactors
from jaxsolve.dense._square_operator import SquareOperator
from jaxsolve.dense._substitution import Reading, solve_unit_lower, solve_upper

_SHIFT_BITS = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LuFactors(SquareFactors):
    """S[order] = L U, where S is A with its rows and columns scaled by powers of two.

    Entry i of `shifts` packs the exponents of row i and column i, as `LineShifts` does in
    csrc/kernels/dense/dense.h. A solve needs A too, to refine against.
    """

    a: Array | None
    triangles: Array
    order: Array
    shifts: Array
    status: Array

    def _operands(self) -> tuple[Array, ...]:
        return self.triangles, self.order, self.shifts, self.status

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return _lu_solve(self.a, *self._operands(), b, transpose=transpose)[0]

    def checked(self, lengths: Array, checks: Checks) -> Self:
        [status] = _check(*self._operands(), lengths, checks=checks.value)
        return dataclasses.replace(self, status=status)

    def checked_solve(self, lengths: Array, checks: Checks, b: Array) -> _systems.Solution:
        x, status = _checked_solve(self.a, *self._operands(), lengths, b, checks=checks.value)
        return x, status

    def with_matrix(self, a: Array | None) -> Self:
        return dataclasses.replace(self, a=a)

    def slogdet(self) -> tuple[Array, Array]:
        sign, logarithm = _systems.slogdet_of_diagonal(jnp.diagonal(self.triangles))
        rows, columns = _unpack(self.shifts)
        logarithm -= (rows + columns).sum().astype(logarithm.dtype) * math.log(2)
        inversions = jnp.triu(self.order[:, None] > self.order[None, :]).sum(dtype=jnp.uint32)
        return jnp.where(inversions % 2 == 0, sign, -sign), logarithm


def _pack(rows: Array, columns: Array) -> Array:
    return rows & ((1 << _SHIFT_BITS) - 1) | columns << _SHIFT_BITS


def _unpack(shifts: Array) -> tuple[Array, Array]:
    return shifts << _SHIFT_BITS >> _SHIFT_BITS, shifts >> _SHIFT_BITS


@dataclasses.dataclass(frozen=True)
class Lu:
    """The `SquareMethod` of `gesv`."""

    operator = SquareOperator(None)

    def exact_terms(self, a: Array) -> list[Array]:
        return [a]

    def equilibration(self, a: Array) -> tuple[Array, Array]:
        return equilibration(a)

    def factor(self, a: Array, checks: Checks) -> FreshFactors[LuFactors]:
        *factors, lengths = _lu(a)
        return FreshFactors(LuFactors(a, *factors), lengths, checks)

    def largest_small_order(self, dtype: np.dtype) -> int:
        return 32

    def solve_fused(
        self, a: Array, b: Array, transpose: bool, checks: Checks, *, small: bool, with_status: bool
    ) -> list[Array]:
        options = {"checks": checks.value, "with_status": with_status}
        if small:
            return _small_gesv(a, b, transpose=transpose, **options)
        if transpose:
            return _gesv_twin(a, b, transpose=True, checks=checks, with_status=with_status)
        return _chip_gesv(a, b, **options)


def _pivot_status(lu: Array) -> Array:
    """Judge by the first pivot that is zero or has overflowed. The latter would zero part of x."""
    diagonal = jnp.diagonal(lu)
    zero = jnp.abs(diagonal) < jnp.finfo(lu.dtype).tiny
    first_bad = first_true(zero | ~jnp.isfinite(diagonal))
    singular = (first_bad > 0) & (first_bad == first_true(zero))
    return first_failure(
        status_if(singular, Status.SINGULAR, first_bad), finiteness_status(diagonal)
    )


def _lu_twin(a: Array) -> list[Array]:
    status = finiteness_status(a)
    rows, columns = (jnp.where(is_even(a), 0, shifts) for shifts in equilibration(a))
    scaled = times_power_of_two(a, rows[:, None] + columns[None, :])
    lu, _, order = lax.linalg.lu(_systems.identity_if_failed(status, scaled))
    lengths = jnp.sqrt(squares(scaled).sum(axis=0))
    return [lu, order, _pack(rows, columns), first_failure(status, _pivot_status(lu)), lengths]


def _lu_solve_twin(
    a: Array, lu: Array, order: Array, shifts: Array, status: Array, b: Array, *, transpose: bool
) -> list[Array]:
    def solve(r: Array) -> Array:
        if not transpose:
            return solve_upper(lu, solve_unit_lower(lu, r[order]))
        y = solve_unit_lower(lu, solve_upper(lu, r, Reading.TRANSPOSED), Reading.TRANSPOSED)
        return y[jnp.argsort(order)]

    b = _systems.after_verdict(status, b)
    rows, columns = _unpack(shifts)
    a, before, after = (a.T, columns, rows) if transpose else (a, rows, columns)
    solution = _systems.checked_solution(solve_shifted(solve, b, before, after), status)
    return list(refine_if_needed(solve, a, b, solution, [before, after]))


def _check_twin(
    lu: Array, order: Array, shifts: Array, status: Array, lengths: Array, *, checks: int
) -> list[Array]:
    return [first_failure(status, judge_lu(lu, lengths, checks))]


def _checked_solve_twin(a: Array, *operands: Array, checks: int) -> list[Array]:
    *factors, status, lengths, b = operands
    [verdict] = _check(*factors, status, lengths, checks=checks)
    return _lu_solve(a, *factors, verdict, b, transpose=False)


def _gesv_twin(
    a: Array, b: Array, *, checks: int, with_status: bool, transpose: bool = False
) -> list[Array]:
    return list(Lu().factor(a, Checks(checks)).solve_and_report(b, transpose)[: 1 + with_status])


def _lu_results(shape: Shape, dtype: np.dtype) -> list[Result]:
    lines, real = shape[:1], np.finfo(dtype).dtype
    return [(shape, dtype), (lines, np.int32), (lines, np.int32), ((), np.int32), (lines, real)]


_lu = Routine("lu", [2], _lu_results, _lu_twin, takes=_limits.takes_panels)
_lu_solve = Routine(
    "lu_solve",
    [2, 2, 1, 1, 0, 2],
    functools.partial(solution_results, with_status=True),
    _lu_solve_twin,
    layout="joined",
    takes=_limits.solves_in_one_launch,
)
_check = Routine("lu_check", [2, 1, 1, 0, 1], status_result, _check_twin, takes=lambda _: True)
_checked_solve = Routine(
    "lu_checked_solve",
    [2, 2, 1, 1, 0, 1, 2],
    functools.partial(solution_results, with_status=True),
    _checked_solve_twin,
    layout="joined",
    takes=_limits.checks_while_solving,
)
_small_gesv = Routine(
    "small_gesv", [2, 2], solution_results, _gesv_twin, python_options=["with_status"]
)
_chip_gesv = Routine(
    "chip_gesv",
    [2, 2],
    solution_results,
    _gesv_twin,
    layout="joined",
    python_options=["with_status"],
    takes=_limits.fits_on_chip,
)
