"""What GMRES and CG share: cycles, each of which starts from the true residual."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _sharding
from jaxsolve._info import finiteness_status, first_failure
from jaxsolve._members import squares
from jaxsolve.sparse._krylov_scales import OWN_NORM, Scales


class Goal(NamedTuple):
    """A cycle solves a y = residual, until what is left is within `tolerance`.

    Its norm is that of the scaled rows. The columns' scales serve if there is no preconditioner.
    """

    residual: Array
    norm: Array
    tolerance: Array
    most_steps: Array
    scales: Scales


class Cycle(Protocol):
    def __call__(self, a: Any, preconditioner: Any, goal: Goal) -> tuple[Array, Array, Array]:
        """Return y, the number of steps, and a status that is set only by a breakdown."""


def norm(x: Array) -> Array:
    return jnp.sqrt(squares(x).sum())


class Task(NamedTuple):
    b: Array
    guess: Array
    tolerances: Array  # one for each norm
    most_steps: Array


class Progress(NamedTuple):
    x: Array
    residual: Array
    norms: Array
    steps: Array
    status: Array  # of a breakdown or an overflow
    has_stalled: Array


@dataclasses.dataclass(frozen=True)
class Cycles:
    a: Any
    preconditioner: Any
    cycle: Cycle
    scales: Scales

    def run(self, task: Task) -> Progress:
        """Go on until every norm is within its tolerance, or a cycle gains nothing."""
        eps = float(np.finfo(task.b.dtype).eps)
        # A cycle sees only its own norm, and the others may lag.
        margin = jnp.where((self.scales.weights == 1).all(), 1.0, 0.25)

        def is_open(last: Progress) -> Array:
            can_go_on = (last.status == 0) & ~last.has_stalled & (last.steps < task.most_steps)
            return can_go_on & (last.norms > task.tolerances).any()

        def run_cycle(last: Progress) -> Progress:
            fractions = jnp.where(last.norms > task.tolerances, task.tolerances / last.norms, 1)
            size = last.norms[OWN_NORM]
            tolerance = size * jnp.maximum(margin * fractions.min(), eps)
            goal = Goal(last.residual, size, tolerance, task.most_steps - last.steps, self.scales)
            step, steps, status = self.cycle(self.a, self.preconditioner, goal)
            x = last.x + step
            residual = task.b - self.a @ x
            norms = self.scales.norms(residual)
            status = first_failure(status, finiteness_status(norms))
            return Progress(
                x, residual, norms, last.steps + steps, status, norms[OWN_NORM] >= size
            )

        # The solution would drown in the rounding of a guess that is far too large.
        residual = task.b - self.a @ task.guess
        first, limit = (self.scales.norms(r)[OWN_NORM] for r in (residual, task.b / eps**0.5))
        x = jnp.where(first <= limit, task.guess, 0)
        residual = jnp.where(first <= limit, residual, task.b)
        norms = self.scales.norms(residual)
        start = Progress(
            x, residual, norms, jnp.int32(0), finiteness_status(norms), jnp.bool(False)
        )
        return lax.while_loop(is_open, run_cycle, *_sharding.vary_together(start))
