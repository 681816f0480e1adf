"""LU factorisation with partial pivoting, and the routines that solve with it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._checks import Shape
from jaxsolve._info import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve._primitive import Result, solution_results
from jaxsolve._routine import Routine
from jaxsolve._scaling import (
    exponents,
    largest_part,
    safe_scale,
    scale_columns,
    solve_in_range,
    solve_scaled_rows,
)
from jaxsolve.dense import _limits, _systems
from jaxsolve.dense._square_operator import SquareOperator
from jaxsolve.dense._substitution import Reading, solve_unit_lower, solve_upper


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LuFactors(_systems.Factors):
    """A[order] diag(scales) = L U. Scaling columns does not change the pivots."""

    triangles: Array
    order: Array
    scales: Array
    status: Array

    def solve(self, b: Array, transpose: bool = False) -> Array:
        operands = self.triangles, self.order, self.scales, self.status
        return _lu_solve(*operands, b, transpose=transpose)[0]

    def slogdet(self) -> tuple[Array, Array]:
        sign, logarithm = _systems.slogdet_of_diagonal(jnp.diagonal(self.triangles), self.scales)
        inversions = jnp.triu(self.order[:, None] > self.order[None, :]).sum(dtype=jnp.uint32)
        return jnp.where(inversions % 2 == 0, sign, -sign), logarithm


@dataclasses.dataclass(frozen=True)
class Lu:
    """The `SquareMethod` of `gesv`."""

    operator = SquareOperator(None)

    def exact_terms(self, a: Array) -> list[Array]:
        return [a]

    def equilibration(self, a: Array) -> tuple[Array, Array]:
        rows = -exponents(a).max(axis=1)
        return rows, -(exponents(a) + rows[:, None]).max(axis=0)

    def factor(self, a: Array) -> LuFactors:
        return LuFactors(*_lu(a))

    def largest_small_order(self, dtype: np.dtype) -> int:
        return 32

    def solve_fused(
        self, a: Array, b: Array, transpose: bool, *, small: bool, with_status: bool
    ) -> list[Array]:
        if small:
            return _small_gesv(a, b, transpose=transpose, with_status=with_status)
        if transpose:
            # Factoring the transpose would turn the scales of columns into those of rows.
            return _gesv_twin(a, b, transpose=True, with_status=with_status)
        return _chip_gesv(a, b, with_status=with_status)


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
    sizes = largest_part(a, axis=0)
    status = finiteness_status(sizes)
    scales, _ = safe_scale(sizes)
    lu, _, order = lax.linalg.lu(_systems.identity_if_failed(status, scale_columns(a, scales)))
    return [lu, order, scales, first_failure(status, _pivot_status(lu))]


def _lu_solve_twin(
    lu: Array, order: Array, scales: Array, status: Array, b: Array, *, transpose: bool
) -> list[Array]:
    def solve(r: Array) -> Array:
        return solve_upper(lu, solve_unit_lower(lu, r[order]))

    def solve_transposed(r: Array) -> Array:
        y = solve_unit_lower(lu, solve_upper(lu, r, Reading.TRANSPOSED), Reading.TRANSPOSED)
        return y[jnp.argsort(order)]

    if transpose:
        x = solve_scaled_rows(solve_transposed, b, scales)
    else:
        x = solve_in_range(solve, b, after=scales)
    return list(_systems.checked_solution(x, status))


def _gesv_twin(a: Array, b: Array, *, with_status: bool, transpose: bool = False) -> list[Array]:
    return _lu_solve(*_lu(a), b, transpose=transpose)[: 1 + with_status]


def _lu_results(shape: Shape, dtype: np.dtype) -> list[Result]:
    rows = shape[:1]
    return [(shape, dtype), (rows, np.int32), (rows, np.finfo(dtype).dtype), ((), np.int32)]


_lu = Routine("lu", [2], _lu_results, _lu_twin, takes=_limits.takes_panels)
_lu_solve = Routine(
    "lu_solve",
    [2, 1, 1, 0, 2],
    functools.partial(solution_results, with_status=True),
    _lu_solve_twin,
    layout="joined",
    takes=_limits.solves_in_one_launch,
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
