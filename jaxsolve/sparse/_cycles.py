"""What GMRES and CG share: cycles, each of which starts from the true residual."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import squares
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve._jax import _sharding
from jaxsolve.sparse._krylov_scales import OWN_NORM, PLAIN_NORM, Scales

Tree = TypeVar("Tree")


class Goal(NamedTuple):
    """A cycle solves a y = residual, until what is left is within `tolerance`.

    Its norm is that of `rows * residual`. The `columns` serve if there is no preconditioner.
    """

    residual: Array
    norm: Array
    tolerance: Array
    most_steps: Array
    rows: Array
    columns: Array


class Step(NamedTuple):
    y: Array
    steps: Array
    status: Array  # set only by a breakdown
    condition: Array  # a lower bound on that of the preconditioned matrix


class Cycle(Protocol):
    is_hermitian: ClassVar[bool]

    def __call__(self, a: Any, preconditioner: Any, goal: Goal) -> Step: ...


def norm(x: Array) -> Array:
    return jnp.sqrt(squares(x).sum())


def choose(flag: Array, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda x, y: jnp.where(flag, x, y), chosen, other)  # type: ignore[no-any-return]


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
    condition: Array  # the largest of any cycle
    has_stalled: Array


@dataclasses.dataclass(frozen=True)
class Cycles:
    a: Any
    preconditioner: Any
    cycle: Cycle
    scales: Scales
    is_scaled: Array | bool = True  # if not, the scales serve only to judge

    def run(self, task: Task) -> Progress:
        """Go on until every norm is within its tolerance, or a cycle gains nothing."""
        eps = float(np.finfo(task.b.dtype).eps)
        # A cycle sees only its own norm, and the others may lag.
        margin = jnp.where((self.scales.weights == 1).all(), 1.0, 0.25)
        rows, columns = (jnp.where(self.is_scaled, x, 1) for x in self.scales[:2])

        def own(norms: Array) -> Array:
            return jnp.where(self.is_scaled, norms[OWN_NORM], norms[PLAIN_NORM])

        def assess(x: Array, steps: Array, status: Array, condition: Array) -> Progress:
            residual = task.b - self.a @ x
            norms = self.scales.norms(residual)
            status = first_failure(status, finiteness_status(norms))
            return Progress(x, residual, norms, steps, status, condition, jnp.bool(False))

        def is_open(last: Progress) -> Array:
            can_go_on = (last.status == 0) & ~last.has_stalled & (last.steps < task.most_steps)
            return can_go_on & (last.norms > task.tolerances).any()

        def run_cycle(last: Progress) -> Progress:
            fractions = jnp.where(last.norms > task.tolerances, task.tolerances / last.norms, 1)
            size = own(last.norms)
            tolerance = size * jnp.maximum(margin * fractions.min(), eps)
            goal = Goal(last.residual, size, tolerance, task.most_steps - last.steps, rows, columns)
            y, steps, status, condition = self.cycle(self.a, self.preconditioner, goal)
            new = assess(
                last.x + y, last.steps + steps, status, jnp.fmax(last.condition, condition)
            )
            # The next cycle would repeat this one.
            stalled = last._replace(steps=new.steps, status=new.status, has_stalled=jnp.bool(True))
            has_gained = (own(new.norms) < size) | (new.norms <= task.tolerances).all()
            return choose(has_gained, new, stalled)

        start = assess(task.guess, jnp.int32(0), jnp.int32(0), jnp.ones_like(margin, rows.dtype))
        return lax.while_loop(is_open, run_cycle, *_sharding.vary_together(start))  # type: ignore[no-any-return]
