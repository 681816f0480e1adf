"""What GMRES and CG share: cycles, each of which starts from the true residual."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _sharding
from jaxsolve._info import Status, first_failure, status_if
from jaxsolve._members import squares
from jaxsolve._scaling import largest_part, unit_scale
from jaxsolve.sparse._implicit import Report, ReportingSolver

_SLACK = 2  # a residual that is formed again may round differently


class Goal(NamedTuple):
    """A cycle solves a y = residual, until what is left is within `tolerance`."""

    residual: Array
    norm: Array
    tolerance: Array
    most_steps: Array


class Cycle(Protocol):
    def __call__(self, a: Any, preconditioner: Any, goal: Goal) -> tuple[Array, Array, Array]:
        """Return y, the number of steps, and a status that is set only by a breakdown."""


def norm(x: Array) -> Array:
    return jnp.sqrt(squares(x).sum())


def default_rtol(dtype: np.dtype) -> float:
    return 1e-8 if np.finfo(dtype).bits == 64 else 1e-4


class _Progress(NamedTuple):
    x: Array
    residual: Array
    norm: Array
    steps: Array
    status: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Iteration(ReportingSolver):
    """`a` and the preconditioner, unless that is None, are pytrees with `@` and `T`."""

    a: Any
    preconditioner: Any
    first_status: Array
    guess: Array | None
    rtol: Array
    atol: Array
    cycle: Cycle = jax.tree.static()
    max_steps: int = jax.tree.static()
    may_be_nonlinear: bool = jax.tree.static(default=False)

    def for_derivative(self) -> "Iteration":
        """A tangent has any size, so only a relative tolerance means something for it."""
        is_attainable = self.rtol > np.finfo(self.rtol.dtype).eps
        rtol = jnp.where(is_attainable, self.rtol, default_rtol(self.rtol.dtype))
        return dataclasses.replace(self, guess=None, rtol=rtol, atol=jnp.zeros_like(self.atol))

    def solve_columns(self, b: Array, transpose: bool) -> tuple[Array, Report]:
        if transpose:
            preconditioner = None if self.preconditioner is None else self.preconditioner.T
            transposed = dataclasses.replace(self, a=self.a.T, preconditioner=preconditioner)
            return transposed.for_derivative().solve_columns(b, False)
        guess = jnp.zeros_like(b) if self.guess is None else self.guess.reshape(b.shape)
        if b.shape[1] != 1:
            return jax.vmap(self._solve_vector, 1, (1, 0))(b, guess)
        x, report = self._solve_vector(b[:, 0], guess[:, 0])
        return x[:, None], report

    def _solve_vector(self, b: Array, guess: Array) -> tuple[Array, Report]:
        # At unit size, since norms square their entries.
        size = largest_part(b)
        down, up = unit_scale(size)
        b, guess = b * down, jnp.where(size == 0, 0, guess * down)
        tolerance = jnp.maximum(self.rtol * norm(b), self.atol * down)

        def assess(x: Array, steps: Array, status: Array) -> _Progress:
            residual = b - self.a @ x
            left = norm(residual)
            status = first_failure(status, status_if(~jnp.isfinite(left), Status.NOT_FINITE))
            return _Progress(x, residual, left, steps, status)

        def run_cycle(last: _Progress) -> _Progress:
            goal = Goal(last.residual, last.norm, tolerance, self.max_steps - last.steps)
            step, steps, status = self.cycle(self.a, self.preconditioner, goal)
            new = assess(last.x + step, last.steps + steps, status)
            # The next cycle would repeat this one.
            has_stalled = status_if(new.norm >= last.norm, Status.NOT_CONVERGED)
            return new._replace(status=first_failure(new.status, has_stalled))

        end = lax.while_loop(
            lambda p: (p.status == 0) & (p.norm > tolerance) & (p.steps < self.max_steps),
            run_cycle,
            *_sharding.vary_together(assess(guess, jnp.int32(0), self.first_status)),
        )
        if self.may_be_nonlinear:
            # Not at x's own size, where a finite difference or half precision would give noise.
            left = norm(b + self.a @ (-2 * end.x) / 2)
            end = end._replace(norm=jnp.where(left <= _SLACK * tolerance, end.norm, left))
        x = end.x * up
        status = first_failure(
            end.status, status_if(~(end.norm <= tolerance), Status.NOT_CONVERGED)
        )
        status = first_failure(status, status_if(~jnp.isfinite(x).all(), Status.NOT_FINITE))
        return x, Report(status, end.steps, jnp.where(end.norm == 0, 0, end.norm / norm(b)))
