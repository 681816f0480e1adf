"""Runs of cycles that take an iteration to its tolerances, or as far as rounding allows.

The first round solves the system, and mostly it is the only one. If rounding in some rows hides
the residual of others, later rounds solve for the part that rounding does not explain. A solution
that passes only thanks to rounding might be a huge null vector, so a last round solves with it as
the right-hand side, which a singular matrix does not allow.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _sharding
from jaxsolve._info import Status, finiteness_status, first_failure, status_if
from jaxsolve._scaling import largest_part, unit_scale
from jaxsolve.sparse._cycles import Cycles, Progress, Task
from jaxsolve.sparse._krylov_scales import OWN_NORM, PLAIN_NORM, Scales
from jaxsolve.sparse._sizes import Sizes

Tree = TypeVar("Tree")

_MOST_ROUNDS = 8
_ROUGH = 1 / 16  # a relative residual that only a condition number near 1 / eps rules out


class Outcome(NamedTuple):
    x: Array
    norms: Array
    rounding: Array  # what it may add to each norm
    steps: Array
    status: Array


class _State(NamedTuple):
    outcome: Outcome
    task: Task
    rounds: Array
    unexplained: Array  # the norms of the residual, without its entries at rounding level
    has_met: Array  # for each norm, whether it was ever within its tolerance alone
    is_open: Array
    is_testing_rank: Array


def _choose(flag: Array, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda x, y: jnp.where(flag, x, y), chosen, other)  # type: ignore[no-any-return]


def _rank_test(scales: Scales, x: Array, most_steps: Array) -> Task:
    scaled = x / scales.columns
    b = scaled * unit_scale(largest_part(scaled))[0] / scales.rows
    norms = scales.norms(b)
    tolerances = jnp.where(jnp.arange(norms.size) == OWN_NORM, _ROUGH * norms, np.inf)
    return Task(b, jnp.zeros_like(b), tolerances, most_steps)


def _after_rank_test(state: _State, run: Progress) -> _State:
    cause = jnp.where(run.steps < state.task.most_steps, Status.SINGULAR, Status.NOT_CONVERGED)
    status = jnp.where((run.norms <= state.task.tolerances).all(), 0, cause).astype(np.int32)
    return state._replace(outcome=state.outcome._replace(status=status), is_open=jnp.bool(False))


def solve_in_rounds(
    cycles: Cycles, sizes: Sizes, task: Task, status: Array, accepts_rounding: bool
) -> Outcome:
    """Every norm must be within its tolerance, give or take rounding.

    Unless it `accepts_rounding`, the plain norm or the iteration's own must be so outright.
    """
    scales, b, tolerances = cycles.scales, task.b, task.tolerances
    eps, whole = float(np.finfo(b.dtype).eps), scales.norms(b)

    def after_solve(state: _State, run: Progress) -> _State:
        x, steps = state.outcome.x + run.x, state.outcome.steps + run.steps
        residual = b - cycles.a @ x
        breakdown = first_failure(run.status, finiteness_status(residual))
        # Formed again it may round differently, to the other side of a tolerance.
        residual = jnp.where(state.rounds == 0, run.residual, residual)
        noise = eps * (sizes.rounding(x) + jnp.abs(b))
        noise = jnp.where(jnp.isfinite(noise), noise, 0)
        rest = jnp.where(jnp.abs(residual) <= noise, 0, residual)
        norms, rounding, unexplained = map(scales.norms, (residual, noise, rest))

        has_met = state.has_met | (norms <= tolerances)
        is_settled = (norms <= tolerances + rounding).all()
        is_enough = has_met[OWN_NORM] | has_met[PLAIN_NORM] | accepts_rounding
        is_enough &= has_met[OWN_NORM] | (norms[OWN_NORM] <= _ROUGH * whole[OWN_NORM])
        status = first_failure(
            breakdown, status_if(~(is_settled & is_enough), Status.NOT_CONVERGED)
        )
        is_suspect = ~has_met[OWN_NORM] | (rounding[OWN_NORM] > whole[OWN_NORM])
        tests_rank = (status == 0) & is_suspect
        corrects = (breakdown == 0) & ~is_settled & (2 * unexplained < state.unexplained).any()
        corrects &= (steps < task.most_steps) & (state.rounds + 1 < _MOST_ROUNDS)
        correction = Task(
            rest, jnp.zeros_like(b), (tolerances + rounding) / 4, task.most_steps - steps
        )
        return _State(
            Outcome(x, norms, rounding, steps, status),
            _choose(tests_rank, _rank_test(scales, x, task.most_steps), correction),
            state.rounds + 1,
            unexplained,
            has_met,
            tests_rank | corrects,
            tests_rank,
        )

    def run_round(state: _State) -> _State:
        # One call for every kind of round, so that the cycle is compiled once.
        run = cycles.run(state.task)
        return _choose(state.is_testing_rank, _after_rank_test(state, run), after_solve(state, run))

    nothing = Outcome(jnp.zeros_like(b), whole, jnp.zeros_like(whole), jnp.int32(0), status)
    start = _State(
        nothing, task, jnp.int32(0), whole, jnp.zeros_like(whole, bool), status == 0, jnp.bool(False)
    )
    return lax.while_loop(
        lambda state: state.is_open, run_round, *_sharding.vary_together(start)
    ).outcome
