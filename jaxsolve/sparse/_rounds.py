"""Runs of cycles that take an iteration to its tolerances, or as far as rounding allows.

The first round solves the system, and mostly it is the only one. If rounding in some rows hides
the residual of others, later rounds solve for the part that rounding does not explain. A solution
that passes only thanks to rounding might be a huge null vector, so another round solves with it
as the right-hand side, which a singular matrix seldom allows. Where it might have, a second test
follows.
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
from jaxsolve.sparse._sizes import Sizes, scattered_probe

_MOST_ROUNDS = 8
_TRIAL_STEPS = 64
# Relative residuals that only a condition number near 1 / eps rules out. A null vector leaves all
# of itself if the matrix is Hermitian, but otherwise only its part along the left null vector.
_ROUGH, _ROUGH_IF_GENERAL = 1 / 16, 1 / 256
_LUCK = 64  # a residual this far below the bound on its rounding is small by accident
_FAR_LESS = 4
_NO_TEST, _WITH_X, _WITH_PROBE, _WITH_B = range(4)  # the right-hand side of a round's rank test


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
    test: Array


def _in_own_norm(scales: Scales, b: Array, tolerance: Array, most_steps: Array) -> Task:
    is_own = np.arange(len(scales.weights)) == OWN_NORM
    return Task(b, jnp.zeros_like(b), jnp.where(is_own, tolerance, np.inf), most_steps)


def _rank_test(scales: Scales, scaled: Array, rtol: float, most_steps: Array) -> Task:
    scaled *= unit_scale(largest_part(scaled))[0]
    return _in_own_norm(scales, scaled / scales.rows, rtol * norm(scaled), most_steps)


def _second_test(
    scales: Scales, task: Task, growths: tuple[Array, Array], rounding: Array
) -> tuple[Array, Task]:
    """A null vector passes the first test if the left one is orthogonal to it.

    The `growths` are the rounding of that test's solution and of x, over their right-hand sides.
    With a normal matrix the former is no less. If it is, a scattered vector is tried, which has
    about 1 / sqrt(n) of itself along any other. If it is so large that the pass took luck, `b` is
    solved again, only down to x's `rounding`: a far smaller solution shows x to be a null vector.
    """
    b, (of_test, of_x) = task.b, growths
    has_shrunk = _FAR_LESS * of_test < of_x
    rtol = max(4 * _ROUGH_IF_GENERAL / max(b.size, 1) ** 0.5, float(np.finfo(b.dtype).eps) ** 0.5)
    probe = scattered_probe(jnp.uint32(0), scales.rows).astype(b.dtype)
    kind = jnp.select([has_shrunk, of_test > _ROUGH_IF_GENERAL], [_WITH_PROBE, _WITH_B], _NO_TEST)
    return kind, choose(
        has_shrunk,
        _rank_test(scales, probe, rtol, task.most_steps),
        _in_own_norm(scales, b, rounding, task.most_steps),
    )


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
        is_testing_rank = state.test != _NO_TEST
        # One call for every kind of round, so that the cycle is compiled once.
        run = cycles.run(state.task)
        x = jnp.where(is_testing_rank, 0, state.outcome.x) + run.x
        steps = state.outcome.steps + run.steps
        # Formed again it may round differently, to the other side of a tolerance.
        is_whole = (state.rounds == 0) | is_testing_rank
        residual = jnp.where(is_whole, run.residual, b - cycles.a @ x)
        noise = eps * (sizes.rounding(x) + jnp.where(is_testing_rank, 0, jnp.abs(b)))
        noise = jnp.where(jnp.isfinite(noise), noise, 0)
        rest = jnp.where(jnp.abs(residual) <= noise, 0, residual)
        norms, rounding, unexplained = scales.norms(jnp.stack([residual, noise, rest]))
        breakdown = first_failure(run.status, finiteness_status(norms))
        own_tolerance = state.task.tolerances[OWN_NORM]

        has_rank = jnp.maximum(norms, rounding / _LUCK)[OWN_NORM] <= own_tolerance
        first_rounding = state.outcome.rounding[OWN_NORM]
        is_smaller = _FAR_LESS * rounding[OWN_NORM] < first_rounding
        is_smaller &= norms[OWN_NORM] <= own_tolerance
        has_rank = jnp.where(state.test == _WITH_B, ~is_smaller, has_rank)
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
        test = jnp.where(is_testing_rank | ~tests_rank, _NO_TEST, _WITH_X)
        following = choose(
            tests_rank, _rank_test(scales, x / scales.columns, rough, task.most_steps), correction
        )
        if not cycles.cycle.is_hermitian:
            growths = rough * rounding[OWN_NORM] / own_tolerance, first_rounding / whole[OWN_NORM]
            second, second_task = _second_test(scales, task, growths, first_rounding)
            test = jnp.where((state.test == _WITH_X) & has_rank, second, test)
            following = choose(is_testing_rank, second_task, following)
        return _State(
            choose(is_testing_rank, tested, Outcome(x, norms, rounding, steps, status)),
            following,
            state.rounds + 1,
            unexplained,
            has_met,
            (test != _NO_TEST) | (corrects & ~is_testing_rank),
            test.astype(np.int32),
        )

    start = _State(
        outcome=Outcome.before(b, whole, status),
        task=task,
        rounds=jnp.int32(0),
        unexplained=whole,
        has_met=jnp.zeros_like(whole, bool),
        is_open=status == 0,
        test=jnp.int32(_NO_TEST),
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
