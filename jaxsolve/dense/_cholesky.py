"""Cholesky factorisation, and the routines that solve with it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._info import Status, finiteness_status, first_failure, status_if
from jaxsolve._linear_solve import hermitian_solve
from jaxsolve._primitive import solution_results
from jaxsolve._routine import Routine
from jaxsolve._scaling import (
    exponents,
    safe_scale,
    scale_columns,
    scale_rows,
    solve_in_range,
)
from jaxsolve.dense import _limits, _systems
from jaxsolve.dense._hermitian import TRIANGLES, adjoint, entries_read, hermitian_view
from jaxsolve.dense._square_operator import SquareOperator
from jaxsolve.dense._substitution import Reading, solve_upper


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CholeskyFactors(_systems.Factors):
    """A = U^H U. Only the upper triangle of `upper` counts."""

    upper: Array
    status: Array

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return hermitian_solve(
            lambda r: _cholesky_solve(self.upper, self.status, r)[0], b, transpose
        )

    def slogdet(self) -> tuple[Array, Array]:
        sign, logarithm = _systems.slogdet_of_diagonal(jnp.diagonal(self.upper).real)
        return sign.astype(self.upper.dtype), 2 * logarithm


@dataclasses.dataclass(frozen=True)
class Cholesky:
    """The `SquareMethod` of `posv`."""

    triangle: int

    @property
    def operator(self) -> SquareOperator:
        return SquareOperator(self.triangle)

    def exact_terms(self, a: Array) -> list[Array]:
        if self.triangle == TRIANGLES[None]:
            return [a * 0.5, adjoint(a) * 0.5]
        return [hermitian_view(a, self.triangle)]

    def equilibration(self, a: Array) -> tuple[Array, Array]:
        halves = -(exponents(jnp.diagonal(a).real) // 2)
        # Only an indefinite matrix has entries that dwarf its diagonal, and they must not overflow.
        largest = (
            exponents(entries_read(a, self.triangle)) + halves[:, None] + halves[None, :]
        ).max()
        halves = jnp.where(largest < np.finfo(a.dtype).maxexp // 2, halves, 0)
        return halves, halves

    def factor(self, a: Array) -> CholeskyFactors:
        return CholeskyFactors(*_cholesky(a, triangle=self.triangle))

    def largest_small_order(self, dtype: np.dtype) -> int:
        return 64 if dtype.itemsize == 4 else 32

    def solve_fused(
        self, a: Array, b: Array, transpose: bool, *, small: bool, with_status: bool
    ) -> list[Array]:
        routine = _small_posv if small else _chip_posv
        conjugated = b.conj() if transpose else b
        x, *status = routine(a, conjugated, triangle=self.triangle, with_status=with_status)
        return [x.conj() if transpose else x, *status]


def _has_bad_pivot(lower: Array) -> Array:
    diagonal = jnp.diagonal(lower).real
    return jnp.logical_not(jnp.isfinite(diagonal) & (diagonal > 0)).any()


def _failing_pivot(a: Array, failed: Array) -> Array:
    """Bisect for the smallest leading block that fails, since JAX does not tell it."""
    n = a.shape[-1]

    def bisect(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        passes, fails = bounds
        order = (passes + fails) // 2
        inside = jnp.arange(n) < order
        block = jnp.where(inside[:, None] & inside[None, :], a, jnp.eye(n, dtype=a.dtype))
        failed = _has_bad_pivot(lax.linalg.cholesky(block, symmetrize_input=False))
        return jnp.where(failed, passes, order), jnp.where(failed, order, fails)

    fails = failed.astype(jnp.int32) * n
    return lax.while_loop(lambda b: b[1] - b[0] > 1, bisect, (fails * 0, fails))[1]


def _cholesky_twin(a: Array, *, triangle: int) -> list[Array]:
    down, up = safe_scale(jnp.sqrt(jnp.abs(jnp.diagonal(a).real)))
    # Once scaled, the mean of the triangles cannot overflow, and XLA forms it in one pass.
    matrix = hermitian_view(scale_columns(scale_rows(a, down), down), triangle)
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)  # NaN cannot hang it
    status = finiteness_status(entries_read(a, triangle))
    failed = _has_bad_pivot(lower) & (status == 0)
    indefinite = status_if(failed, Status.NOT_POSITIVE_DEFINITE, _failing_pivot(matrix, failed))
    return [scale_columns(adjoint(lower), up), first_failure(status, indefinite)]


def _cholesky_solve_twin(upper: Array, status: Array, b: Array) -> list[Array]:
    x = solve_in_range(lambda r: solve_upper(upper, solve_upper(upper, r, Reading.ADJOINT)), b)
    return list(_systems.checked_solution(x, status))


def _posv_twin(a: Array, b: Array, *, triangle: int, with_status: bool) -> list[Array]:
    return _cholesky_solve(*_cholesky(a, triangle=triangle), b)[: 1 + with_status]


_cholesky = Routine(
    "cholesky",
    [2],
    lambda shape, dtype, **_: [(shape, dtype), ((), np.int32)],
    _cholesky_twin,
    takes=lambda _: True,
)
_cholesky_solve = Routine(
    "cholesky_solve",
    [2, 0, 2],
    functools.partial(solution_results, with_status=True),
    _cholesky_solve_twin,
    layout="joined",
    takes=_limits.solves_in_one_launch,
)
_small_posv = Routine(
    "small_posv", [2, 2], solution_results, _posv_twin, python_options=["with_status"]
)
_chip_posv = Routine(
    "chip_posv",
    [2, 2],
    solution_results,
    _posv_twin,
    layout="joined",
    python_options=["with_status"],
    takes=_limits.fits_on_chip,
)
