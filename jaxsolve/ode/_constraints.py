"""How a step keeps to algebraic equations, without knowing which they are."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._scaling import largest_part
from jaxsolve._jax._batches import any_member
from jaxsolve.ode._mass import Mass, times_mass
from jaxsolve.ode._stage_systems import Function, Solve

_MOST_NEWTON_STEPS = 24


def settled_start(
    is_needed: Array,
    field: Function,
    y: Array,
    mass: Mass,
    solver: Callable[[Function, Array], Solve],
) -> tuple[Array, Array]:
    """Return a state on the algebraic equations, and the fraction of the step that this used up.

    It is an implicit Euler step, so short that its error is rounding. If it is not needed, or
    Newton's method fails, the fraction is zero.
    """
    fraction = float(np.finfo(y.dtype).eps) ** 0.5

    def improve(move: Array, is_active: Array, has_settled: Array) -> tuple[Array, Array, Array]:
        value, jacobian = jax.linearize(field, y + move)
        solve = solver(lambda v: fraction * jacobian(v), fraction * value)
        correction, solved = solve(fraction * value - times_mass(mass, move))
        move += jnp.where(is_active, correction, 0)
        sizes = jnp.abs(y) + jnp.abs(move)
        is_small = (
            jnp.abs(correction) <= fraction * (sizes + fraction * largest_part(sizes))
        ).all()
        return move, is_active & solved & ~is_small, has_settled | (is_active & solved & is_small)

    # Not a `while_loop`, which has no gradient.
    @jax.checkpoint
    def attempt(
        state: tuple[Array, Array, Array], _: None
    ) -> tuple[tuple[Array, Array, Array], None]:
        return lax.cond(any_member(state[1]), improve, lambda *same: same, *state), None

    def settle(*state: Array) -> tuple[Array, ...]:
        return lax.scan(attempt, state, length=_MOST_NEWTON_STEPS)[0]

    start = jnp.zeros_like(y), is_needed, jnp.zeros_like(is_needed)
    move, _, has_settled = lax.cond(any_member(is_needed), settle, lambda *same: same, *start)
    return y + jnp.where(has_settled, move, 0), jnp.where(has_settled, fraction, 0)


def error_with_constraints(
    error: Array, mismatch: Array, mass: Mass, solve: Solve
) -> tuple[Array, Array]:
    """Judge the algebraic unknowns by their equations' `mismatch` at the step's end.

    Their part of `error` comes from the mismatch at its start, which no shorter step would lessen.
    W^-1 M removes that part, and leaves the rest as it is but for terms of higher order.
    """
    correction, solved_first = solve(mismatch)
    smooth, solved_second = solve(times_mass(mass, error - correction))
    return smooth + correction, solved_first & solved_second
