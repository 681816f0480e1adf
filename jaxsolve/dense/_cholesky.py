"""Cholesky factorisation, and the routines that solve with it."""

import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._info import Status, finiteness_status, first_failure, status_if
from jaxsolve._linear_solve import hermitian_solve
from jaxsolve._primitive import solution_results, status_result
from jaxsolve._routine import Routine
from jaxsolve._scaling import exponents, safe_scale, scale_columns, scale_rows, solve_shifted
from jaxsolve.dense import _limits, _systems
from jaxsolve.dense._factor_checks import Checks, judge_cholesky
from jaxsolve.dense._hermitian import (
    TRIANGLES,
    adjoint,
    entries_read,
    hermitian_view,
    symmetry_status,
)
from jaxsolve.dense._partial_cholesky import partial_cholesky
from jaxsolve.dense._square_method import FreshFactors, SquareFactors
from jaxsolve.dense._square_operator import SquareOperator
from jaxsolve.dense._substitution import Reading, solve_upper


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CholeskyFactors(SquareFactors):
    """A = U^H U. Only the upper triangle of `upper` counts."""

    upper: Array
    status: Array

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return hermitian_solve(
            lambda r: _cholesky_solve(self.upper, self.status, r)[0], b, transpose
        )

    def checked(self, lengths: Array, checks: Checks) -> Self:
        [status] = _check(self.upper, self.status, lengths, checks=checks.value)
        return dataclasses.replace(self, status=status)

    def checked_solve(self, lengths: Array, checks: Checks, b: Array) -> _systems.Solution:
        x, status = _checked_solve(self.upper, self.status, lengths, b, checks=checks.value)
        return x, status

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

    def factor(self, a: Array, checks: Checks) -> FreshFactors[CholeskyFactors]:
        factors = CholeskyFactors(*_cholesky(a, triangle=self.triangle))
        return FreshFactors(factors, _diagonal_roots(a), _relevant(checks))

    def largest_small_order(self, dtype: np.dtype) -> int:
        return 64 if dtype.itemsize == 4 else 32

    def solve_fused(
        self, a: Array, b: Array, transpose: bool, checks: Checks, *, small: bool, with_status: bool
    ) -> list[Array]:
        routine = _small_posv if small else _chip_posv
        conjugated = b.conj() if transpose else b
        x, *status = routine(
            a,
            conjugated,
            triangle=self.triangle,
            checks=_relevant(checks).value,
            with_status=with_status,
        )
        return [x.conj() if transpose else x, *status]


def _relevant(checks: Checks) -> Checks:
    """The entries of a positive definite matrix cannot grow."""
    return Checks.ALL if checks == Checks.ALL else Checks.NONE


def _diagonal_roots(a: Array) -> Array:
    return jnp.sqrt(jnp.abs(jnp.diagonal(a).real))


def _cholesky_twin(a: Array, *, triangle: int) -> list[Array]:
    roots = _diagonal_roots(a)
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

    b = _systems.after_verdict(status, b)
    unshifted = jnp.zeros(1, jnp.int32)
    return list(_systems.checked_solution(solve_shifted(solve, b, unshifted, unshifted), status))


def _check_twin(upper: Array, status: Array, lengths: Array, *, checks: int) -> list[Array]:
    return [first_failure(status, judge_cholesky(upper, lengths))]


def _checked_solve_twin(
    upper: Array, status: Array, lengths: Array, b: Array, *, checks: int
) -> list[Array]:
    return _cholesky_solve(upper, *_check(upper, status, lengths, checks=checks), b)


def _posv_twin(a: Array, b: Array, *, triangle: int, checks: int, with_status: bool) -> list[Array]:
    factors = Cholesky(triangle).factor(a, Checks(checks))
    return list(factors.solve_and_report(b, transpose=False)[: 1 + with_status])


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
_check = Routine("cholesky_check", [2, 0, 1], status_result, _check_twin, takes=lambda _: True)
_checked_solve = Routine(
    "cholesky_checked_solve",
    [2, 0, 1, 2],
    functools.partial(solution_results, with_status=True),
    _checked_solve_twin,
    layout="joined",
    takes=_limits.checks_while_solving,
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
