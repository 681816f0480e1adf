"""Runs of cycles that take an iteration to its tolerances, or as far as rounding allows.

The first round solves the system, and mostly it is the only one. If rounding in some rows hides
the residual of others, later rounds solve for the part that rounding does not explain. A solution
that passes only thanks to rounding might be a huge null vector, so another round solves with it
as the right-hand side, which a singular matrix seldom allows. Where it might have, further tests
follow.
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
_APART = 3 / 4  # of its size, between x and another solution
_NO_TEST, _WITH_X, _WITH_B, _WITH_PROBE = range(4)  # the right-hand side of a round's rank test
_LAST_PROBE = _WITH_PROBE + 2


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
    is_suspect: Array  # whether any cycle was nearly singular


def _in_own_norm(scales: Scales, b: Array, tolerance: Array, most_steps: Array) -> Task:
    is_own = np.arange(len(scales.weights)) == OWN_NORM
    return Task(b, jnp.zeros_like(b), jnp.where(is_own, tolerance, np.inf), most_steps)


def _rank_test(scales: Scales, scaled: Array, rtol: float | Array, most_steps: Array) -> Task:
    scaled *= unit_scale(largest_part(scaled))[0]
    return _in_own_norm(scales, scaled / scales.rows, rtol * norm(scaled), most_steps)


def _further_test(
    scales: Scales, task: Task, last: _State, of_test: Array, of_x: Array
) -> tuple[Array, Task]:
    """A null vector passes the first test if the left one is orthogonal to it.

    `of_test` and `of_x` are the rounding of that test's solution and of x, over their right-hand
    sides. With a normal matrix the former is no less. If it is, or if a cycle was nearly singular,
    scattered vectors are tried. Each has about 1 / sqrt(n) of itself along any other, but one in a
    hundred has too little, so rougher ones confirm the first. If `of_test` is so large that the
    pass took luck, `b` is solved again, only down to x's rounding: should the two solutions lie far
    apart, their difference is a null vector.
    """
    b, is_first = task.b, last.test == _WITH_X
    is_suspect = (_FAR_LESS * of_test < of_x) | last.is_suspect
    probes = jnp.where(is_first, is_suspect, (last.test >= _WITH_PROBE) & (last.test < _LAST_PROBE))
    kind = jnp.select(
        [probes, is_first & (of_test > _ROUGH_IF_GENERAL)],
        [jnp.maximum(last.test + 1, _WITH_PROBE), _WITH_B],
        _NO_TEST,
    )
    rtol = max(4 * _ROUGH_IF_GENERAL / max(b.size, 1) ** 0.5, float(np.finfo(b.dtype).eps) ** 0.5)
    probe = scattered_probe((kind - _WITH_PROBE).astype(np.uint32), scales.rows).astype(b.dtype)
    return kind, choose(
        probes,
        _rank_test(scales, probe, jnp.where(is_first, rtol, _FAR_LESS * rtol), task.most_steps),
        _in_own_norm(scales, b, last.outcome.rounding[OWN_NORM], task.most_steps),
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
        state = state._replace(is_suspect=state.is_suspect | (eps * run.condition > _ROUGH))
        x = jnp.where(is_testing_rank, 0, state.outcome.x) + run.x
        steps = state.outcome.steps + run.steps
        # Formed again it may round differently, to the other side of a tolerance.
        is_whole = (state.rounds == 0) | is_testing_rank
        residual = jnp.where(is_whole, run.residual, b - cycles.a @ x)
        # The test with `b` measures how far its solution lies from the first.
        measured = x - jnp.where(state.test == _WITH_B, state.outcome.x, 0)
        noise = eps * (sizes.rounding(measured) + jnp.where(is_testing_rank, 0, jnp.abs(b)))
        noise = jnp.where(jnp.isfinite(noise), noise, 0)
        rest = jnp.where(jnp.abs(residual) <= noise, 0, residual)
        norms, rounding, unexplained = scales.norms(jnp.stack([residual, noise, rest]))
        breakdown = first_failure(run.status, finiteness_status(norms))
        own_tolerance = state.task.tolerances[OWN_NORM]

        has_rank = jnp.maximum(norms, rounding / _LUCK)[OWN_NORM] <= own_tolerance
        first_rounding = state.outcome.rounding[OWN_NORM]
        differs = rounding[OWN_NORM] > _APART * first_rounding
        differs &= norms[OWN_NORM] <= own_tolerance
        has_rank = jnp.where(state.test == _WITH_B, ~differs, has_rank)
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
        # The other norms may have passed by a null vector's rounding.
        is_lucky |= cycles.is_scaled & (eps * run.condition > 1) & ~has_met.all()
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
            further, further_task = _further_test(scales, task, state, *growths)
            test = jnp.where(is_testing_rank & has_rank, further, test)
            following = choose(is_testing_rank, further_task, following)
        return _State(
            choose(is_testing_rank, tested, Outcome(x, norms, rounding, steps, status)),
            following,
            state.rounds + 1,
            unexplained,
            has_met,
            (test != _NO_TEST) | (corrects & ~is_testing_rank),
            test.astype(np.int32),
            state.is_suspect,
        )

    start = _State(
        outcome=Outcome.before(b, whole, status),
        task=task,
        rounds=jnp.int32(0),
        unexplained=whole,
        has_met=jnp.zeros_like(whole, bool),
        is_open=status == 0,
        test=jnp.int32(_NO_TEST),
        is_suspect=jnp.bool(False),
    )
    return lax.while_loop(lambda s: s.is_open, run_round, *_sharding.vary_together(start)).outcome  # type: ignore[no-any-return]


def solve_by_attempts(
    cycles: Cycles, sizes: Sizes, task: Task, whole: Array, status: Array, accepts_rounding: bool
) -> Outcome:
    """Try a few steps without the scales, then the scaled system, and last the plain one in full.

    Scaling spreads out a cluster of eigenvalues, as that of the identity plus a matrix of low rank,
    and so can turn a few steps into thousands. Each attempt is judged alike.

    If zero is a defective eigenvalue, GMRES's space may hold none of the solutions. Columns with
    scattered scales mostly break that defect, so they get a last try, which owes rounding nothing.
    """
    if cycles.preconditioner is not None:  # the scales then leave the eigenvalues alone
        return _solve_in_rounds(cycles, sizes, task, whole, status, accepts_rounding)
    trial, scaled, plain, scattered, end = range(5)
    rows, columns, _ = cycles.scales
    is_even = ((rows == 1) & (columns == columns[:1])).all()
    has_plain = ~is_even & (task.most_steps > _TRIAL_STEPS)
    scatter = jnp.abs(scattered_probe(jnp.uint32(_LAST_PROBE), columns))

    def run_attempt(state: tuple[Array, Outcome]) -> tuple[Array, Outcome]:
        attempt, old = state
        is_extra = attempt == scattered
        scales = cycles.scales._replace(columns=jnp.where(is_extra, scatter * columns, columns))
        # Without a solution the extra attempt would creep on to the limit.
        limit = jnp.where(is_extra, 4 * jnp.maximum(old.steps, _TRIAL_STEPS), task.most_steps)
        limit = jnp.where(attempt == trial, _TRIAL_STEPS, limit)
        new = _solve_in_rounds(
            dataclasses.replace(cycles, scales=scales, is_scaled=(attempt == scaled) | is_extra),
            sizes,
            task._replace(most_steps=jnp.minimum(limit, task.most_steps)),
            whole,
            status,
            accepts_rounding,
        )
        is_unconverged = new.status == Status.NOT_CONVERGED
        is_stuck = (new.status == Status.SINGULAR) | (is_unconverged & (new.steps < limit))
        following = jnp.select(
            [
                (new.status == 0) | is_extra,
                attempt == trial,
                (attempt == scaled) & is_unconverged & has_plain,
                is_stuck & (not cycles.cycle.is_hermitian),
            ],
            [end, scaled, plain, scattered],
            end,
        )
        is_clear = (jnp.maximum(new.norms, new.rounding) <= task.tolerances).all()
        return following, choose(~is_extra | ((new.status == 0) & is_clear), new, old)

    first = jnp.select([status != 0, is_even], [end, scaled], trial)
    start = _sharding.vary_together((first, Outcome.before(task.b, whole, status)))
    return lax.while_loop(lambda state: state[0] != end, run_attempt, *start)[1]  # type: ignore[no-any-return]
