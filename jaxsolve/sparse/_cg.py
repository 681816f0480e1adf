"""Conjugate gradients, until the residual of its recurrence is small."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._core._scaling import divide_by_real
from jaxsolve._core._status import Status, status_if
from jaxsolve._jax import _sharding
from jaxsolve.sparse._cycles import Goal, Step, norm


class _State(NamedTuple):
    steps: Array
    x: Array
    residual: Array
    direction: Array
    energy: Array  # r^H M r of the step before
    is_indefinite: Array


def _inner(x: Array, y: Array) -> Array:
    return (x.conj() * y).real.sum()


@dataclasses.dataclass(frozen=True)
class CgCycle:
    is_hermitian: ClassVar[bool] = True

    def __call__(self, a: Any, preconditioner: Any, goal: Goal) -> Step:
        rows, columns = goal.rows, goal.columns

        def is_open(state: _State) -> Array:
            is_large = goal.norm * norm(rows * state.residual) > goal.tolerance
            return is_large & (state.steps < goal.most_steps) & ~state.is_indefinite

        def step(state: _State) -> _State:
            if preconditioner is None:
                z = columns * (rows * state.residual)
            else:
                z = preconditioner @ state.residual
            energy = _inner(state.residual, z)
            direction = z + (energy / state.energy) * state.direction
            image = a @ direction
            curvature = _inner(direction, image)
            is_indefinite = (curvature <= 0) | (energy <= 0)
            length = jnp.where(is_indefinite, 0, energy / curvature)
            x, residual = state.x + length * direction, state.residual - length * image
            return _State(state.steps + 1, x, residual, direction, energy, is_indefinite)

        zero, one = jnp.zeros_like(goal.residual), jnp.ones_like(goal.norm)
        unit = divide_by_real(goal.residual, goal.norm)
        start = _State(jnp.int32(0), zero, unit, zero, one, jnp.bool(False))
        end = lax.while_loop(is_open, step, *_sharding.vary_together(start))
        status = status_if(end.is_indefinite, Status.NOT_POSITIVE_DEFINITE)
        return Step(goal.norm * end.x, end.steps, status, one)
