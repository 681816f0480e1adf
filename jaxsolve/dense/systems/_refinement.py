"""Iterative refinement, on a system scaled so that no residual is lost to underflow."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import Solver
from jaxsolve._core._matrices import max_or_nan, scattered_values
from jaxsolve._core._scaling import column_excess, part_size, times_power_of_two
from jaxsolve._core._status import Status, finiteness_status, first_failure, status_if
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.systems._method import SquareFactors, SquareMethod
from jaxsolve.dense.systems._residual import precise_residual


class _Progress(NamedTuple):
    x: Array
    last_steps: Array  # of each column
    active: Array
    failed: Array


def _refine(solve: Callable[[Array], Array], terms: list[Array], b: Array, weights: Array) -> Array:
    """Correct x until the corrections are rounding errors, with and without the `weights`.

    x is NaN if they stop halving first. Small corrections mean a small error only if the factors
    can correct every direction, so one more column must find its way from a scattered start to 0.
    """
    eps = jnp.finfo(b.dtype).eps
    sides = jnp.pad(b, ((0, 0), (0, 1)))
    is_probe = jnp.arange(sides.shape[1]) == b.shape[1]

    def size(x: Array, weights: Array | float = 1.0) -> Array:
        return max_or_nan(part_size(x) * weights)

    def correct(progress: _Progress) -> _Progress:
        step = solve(precise_residual(terms, progress.x, sides))
        x = jnp.where(progress.active[None, :], progress.x + step, progress.x)
        settled = (size(step) <= eps * size(x)) & (size(step, weights) <= eps * size(x, weights))
        active = progress.active & ~jnp.where(is_probe, size(x) <= eps**0.5, settled)
        stalled = active & ~(size(step) < 0.5 * progress.last_steps)
        return _Progress(x, size(step), active, stalled.any())

    start = scattered_values(b.shape[0], b.dtype)[:, None]
    x = jnp.where(is_probe[None, :], start, solve(sides))
    unlimited = jnp.full_like(size(x), jnp.inf)
    progress = _Progress(x, unlimited, unlimited > 0, ~jnp.isfinite(x).all())
    progress = lax.while_loop(lambda p: p.active.any() & ~p.failed, correct, progress)
    return jnp.where(progress.failed, jnp.nan, progress.x[:, :-1])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Equilibrated(Solver):
    """Solves with A through the factors of diag(2^rows) A diag(2^columns), the sum of `terms`."""

    factors: SquareFactors
    terms: list[Array]
    rows: Array
    columns: Array
    refines: bool = jax.tree.static(default=False)

    @classmethod
    def factor(cls, method: SquareMethod, a: Array, checks: Checks) -> "Equilibrated":
        rows, columns = method.equilibration(a)
        scaled = times_power_of_two(a, rows[:, None] + columns[None, :])
        factors = method.factor(scaled, checks).checked()
        # Refinement finds out for itself whether it can make up for growth.
        status = jnp.where(factors.status == Status.UNSTABLE, 0, factors.status)
        return cls(
            dataclasses.replace(factors, status=status), method.exact_terms(scaled), rows, columns
        )

    @property
    def status(self) -> Array:
        return self.factors.status

    def refining(self) -> "Equilibrated":
        return dataclasses.replace(self, refines=True)

    def solve(self, b: Array, transpose: bool = False) -> Array:
        before, after = (self.columns, self.rows) if transpose else (self.rows, self.columns)
        # Room for much smaller entries beside the largest.
        sizes = column_excess(b, before[:, None], 1 / 2, 1 / 2)
        b = times_power_of_two(b, before[:, None] - sizes)
        if self.refines:
            terms = [term.T if transpose else term for term in self.terms]
            weights = times_power_of_two(jnp.ones((), b.real.dtype), after - after.max())
            x = _refine(lambda r: self.factors.solve(r, transpose), terms, b, weights[:, None])
        else:
            x = self.factors.solve(b, transpose)
        x = times_power_of_two(x, after[:, None] + sizes)
        return jnp.where(jnp.isfinite(x).all(), x, jnp.nan)

    def judge(self, b: Array, x: Array) -> Array:
        failed = ~jnp.isfinite(x).all()
        unrefined = dataclasses.replace(self, refines=False).solve(jnp.where(failed, b, 0))
        cause = first_failure(self.status, finiteness_status(unrefined))
        return first_failure(cause, status_if(failed, Status.NOT_CONVERGED))
