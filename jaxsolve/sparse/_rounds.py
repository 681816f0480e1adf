"""Runs of cycles that take an iteration to its tolerances, or as far as rounding allows.

The first round solves the system, and mostly it is the only one. If rounding in some rows hides
the residual of others, later rounds solve for the part that rounding does not explain. A solution
that passes only thanks to rounding might be a huge null vector, so a last round solves with it as
the right-hand side, which a singular matrix does not allow.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve._core._status import Status, finiteness_status, first_failure, status_if
from jaxsolve._jax import _sharding
from jaxsolve.sparse._cycles import Cycles, Task, choose, norm
from jaxsolve.sparse._krylov_scales import OWN_NORM, PLAIN_NORM, Scales
from jaxsolve.sparse._sizes import Sizes

_MOST_ROUNDS = 8
_TRIAL_STEPS = 64
# Relative residuals that only a condition number near 1 / eps rules out. A null vector leaves all
# of itself if the matrix is Hermitian, but otherwise only its part along the left null vector.
_ROUGH, _ROUGH_IF_GENERAL = 1 / 16, 1 / 256
_LUCK = 64  # a residual this far below the bound on its rounding is small by accident


class Outcome(NamedTuple):
    x: Array
    norms: Array
    rounding: Array  # what it may add to each norm
    steps: Array
    status: Array

    @classmethod
    def before(cls, b: Array, whole: Array, status: Array) -> "Outcome":
        return cls(jnp.zeros_like(b), whole, jnp.zeros_like(whole), jnp.int32(0), status)


class _State(NamedTuple):
    outcome: Outcome
    task: Task
    rounds: Array
    unexplained: Array  # the norms of the residual, without its entries at rounding level
    has_met: Array  # for each norm, whether it was ever within its tolerance alone
    is_open: Array
    is_testing_rank: Array


def _rank_test(scales: Scales, x: Array, rtol: float, most_steps: Array) -> Task:
    scaled = x / scales.columns
    scaled *= unit_scale(largest_part(scaled))[0]
    is_own = np.arange(len(scales.weights)) == OWN_NORM
    tolerances = jnp.where(is_own, rtol * norm(scaled), np.inf)
    return Task(scaled / scales.rows, jnp.zeros_like(x), tolerances, most_steps)


def _solve_in_rounds(
    cycles: Cycles, sizes: Sizes, task: Task, whole: Array, status: Array, accepts_rounding: bool
) -> Outcome:
    """Every norm must be within its tolerance, give or take rounding. `whole` are those of `b`.

    Unless it `accepts_rounding`, the plain norm or the iteration's own must be so outright.
    """
    scales, b, tolerances = cycles.scales, task.b, task.tolerances
    eps = float(np.finfo(b.dtype).eps)
    rough = _ROUGH if cycles.cycle.is_hermitian else _ROUGH_IF_GENERAL

    def run_round(state: _State) -> _State:
        # One call for every kind of round, so that the cycle is compiled once.
        run = cycles.run(state.task)
        x = jnp.where(state.is_testing_rank, 0, state.outcome.x) + run.x
        steps = state.outcome.steps + run.steps
        # Formed again it may round differently, to the other side of a tolerance.
        is_whole = (state.rounds == 0) | state.is_testing_rank
        residual = jnp.where(is_whole, run.residual, b - cycles.a @ x)
        noise = eps * (sizes.rounding(x) + jnp.where(state.is_testing_rank, 0, jnp.abs(b)))
        noise = jnp.where(jnp.isfinite(noise), noise, 0)
        rest = jnp.where(jnp.abs(residual) <= noise, 0, residual)
        norms, rounding, unexplained = scales.norms(jnp.stack([residual, noise, rest]))
        breakdown = first_failure(run.status, finiteness_status(norms))
        own_tolerance = state.task.tolerances[OWN_NORM]

        has_rank = jnp.maximum(norms, rounding / _LUCK)[OWN_NORM] <= own_tolerance
        cause = jnp.where(run.steps < task.most_steps, Status.SINGULAR, Status.NOT_CONVERGED)
        tested = state.outcome._replace(status=jnp.where(has_rank, 0, cause).astype(np.int32))

        has_met = state.has_met | (norms <= tolerances)
        is_settled = (norms <= tolerances + rounding).all()
        is_enough = has_met[OWN_NORM] | has_met[PLAIN_NORM] | accepts_rounding
        is_enough &= has_met[OWN_NORM] | (norms[OWN_NORM] <= _ROUGH * whole[OWN_NORM])
        status = first_failure(
            breakdown, status_if(~(is_settled & is_enough), Status.NOT_CONVERGED)
        )
        is_lucky = (rounding > _LUCK * jnp.maximum(tolerances, eps * whole))[OWN_NORM]
        tests_rank = (status == 0) & (~has_met[OWN_NORM] | is_lucky)
        corrects = (breakdown == 0) & ~is_settled & (2 * unexplained < state.unexplained).any()
        corrects &= (steps < task.most_steps) & (state.rounds + 1 < _MOST_ROUNDS)
        correction = Task(
            rest, jnp.zeros_like(b), (tolerances + rounding) / 4, task.most_steps - steps
        )
        return _State(
            choose(state.is_testing_rank, tested, Outcome(x, norms, rounding, steps, status)),
            choose(tests_rank, _rank_test(scales, x, rough, task.most_steps), correction),
            state.rounds + 1,
            unexplained,
            has_met,
            (tests_rank | corrects) & ~state.is_testing_rank,
            tests_rank,
        )

    start = _State(
        outcome=Outcome.before(b, whole, status),
        task=task,
        rounds=jnp.int32(0),
        unexplained=whole,
        has_met=jnp.zeros_like(whole, bool),
        is_open=status == 0,
        is_testing_rank=jnp.bool(False),
    )
    return lax.while_loop(lambda s: s.is_open, run_round, *_sharding.vary_together(start)).outcome  # type: ignore[no-any-return]


def solve_by_attempts(
    cycles: Cycles, sizes: Sizes, task: Task, whole: Array, status: Array, accepts_rounding: bool
) -> Outcome:
    """Try a few steps without the scales, then the scaled system, and last the plain one in full.

    Scaling spreads out a cluster of eigenvalues, as that of the identity plus a matrix of low rank,
    and so can turn a few steps into thousands. Each attempt is judged alike.
    """
    if cycles.preconditioner is not None:  # the scales then leave the eigenvalues alone
        return _solve_in_rounds(cycles, sizes, task, whole, status, accepts_rounding)
    trial, scaled, plain = range(3)
    rows, columns, _ = cycles.scales
    is_even = ((rows == 1) & (columns == columns[:1])).all()
    last = jnp.where(is_even | (task.most_steps <= _TRIAL_STEPS), scaled, plain)

    def is_open(state: tuple[Array, Outcome]) -> Array:
        attempt, outcome = state
        may_mend = (attempt <= scaled) | (outcome.status == Status.NOT_CONVERGED)
        return (outcome.status != 0) & (status == 0) & (attempt <= last) & may_mend

    def run_attempt(state: tuple[Array, Outcome]) -> tuple[Array, Outcome]:
        attempt = state[0]
        limit = jnp.where(attempt == trial, _TRIAL_STEPS, task.most_steps)
        return attempt + 1, _solve_in_rounds(
            dataclasses.replace(cycles, is_scaled=attempt == scaled),
            sizes,
            task._replace(most_steps=jnp.minimum(limit, task.most_steps)),
            whole,
            status,
            accepts_rounding,
        )

    nothing = Outcome.before(task.b, whole, first_failure(status, jnp.int32(Status.NOT_CONVERGED)))
    start = _sharding.vary_together((jnp.where(is_even, scaled, trial), nothing))
    return lax.while_loop(is_open, run_attempt, *start)[1]  # type: ignore[no-any-return]
