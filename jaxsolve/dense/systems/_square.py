"""What `posv` and `gesv` share: from their options to the solver that serves them."""

import dataclasses
import functools
from typing import Any

import jax
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import Solver, differentiable_solve
from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._status import first_failure
from jaxsolve.dense.common._sides import checked_operands, solve_batch
from jaxsolve.dense.common._solutions import Solution
from jaxsolve.dense.systems._condition import condition_status
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.systems._method import SquareMethod
from jaxsolve.dense.systems._refinement import Equilibrated


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Fused(Solver):
    """Factors anew for each solve, which in registers costs little more than reading factors."""

    a: Array
    method: SquareMethod = jax.tree.static()
    checks: Checks = jax.tree.static()
    small: bool = jax.tree.static()
    factors_anew: bool = jax.tree.static()
    with_status: bool = jax.tree.static()

    def _run(self, b: Array, transpose: bool, checks: Checks, with_status: bool) -> list[Array]:
        return self.method.solve_fused(
            self.a,
            b,
            transpose,
            checks,
            small=self.small,
            with_status=with_status or not self.small,
        )

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return self._run(b, transpose, Checks.NONE, with_status=False)[0]

    def solve_and_report(self, b: Array, transpose: bool) -> tuple[Array, Array | None]:
        x, *status = self._run(b, transpose, self.checks, self.with_status)
        return x, status[0] if status else None

    def for_reuse(self) -> Solver:
        return self if self.factors_anew else self.method.factor(self.a, self.checks)


def _fastest_solver(
    method: SquareMethod, a: Array, b: Array, checks: Checks, with_status: bool
) -> Solver:
    if method.may_fuse(b):
        return _Fused(a, method, checks, method.is_small(b), method.factors_anew(b), with_status)
    return method.factor(a, checks)


def solve_member(
    a: Array,
    b: Array,
    *,
    method: SquareMethod,
    rcond: float | None,
    refine: bool,
    with_status: bool,
) -> Solution:
    constant = lax.stop_gradient(a)
    solve = functools.partial(differentiable_solve, method.operator, a)
    checks = Checks.beside(rcond)
    if not rcond and not refine:
        return solve(_fastest_solver(method, constant, b, checks, with_status), b)

    factors = (
        Equilibrated.factor(method, constant, checks)
        if refine
        else method.factor(constant, checks).checked()
    )
    solver = factors.refining() if isinstance(factors, Equilibrated) else factors
    if not rcond:
        return solve(solver, b)
    verdict = first_failure(
        factors.status, condition_status(constant, method.operator, factors, rcond)
    )
    x, status = solve(solver, nan_if_failed(verdict, b))
    return x, first_failure(verdict, status)


@functools.partial(jax.jit, static_argnums=(0, 3, 4, 5, 6))
def _solve(
    method: SquareMethod,
    a: Array,
    b: Array,
    vector: bool | None,
    rcond: float | None,
    refine: bool,
    return_info: bool,
) -> Any:
    member = functools.partial(
        solve_member, method=method, rcond=rcond, refine=refine, with_status=return_info
    )
    return solve_batch(member, a, b, square=True, vector=vector, return_info=return_info)


def solve_square(
    method: SquareMethod,
    a: Operand,
    b: Operand,
    vector: bool | None,
    rcond: float | None,
    refine: bool,
    return_info: bool,
) -> Any:
    _arguments.check_flag("refine", refine)
    operands = checked_operands(a, b, vector, return_info)
    threshold = _arguments.as_tolerance("rcond", rcond)
    return _solve(method, *operands, vector, threshold, bool(refine), bool(return_info))
