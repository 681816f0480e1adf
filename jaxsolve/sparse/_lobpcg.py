"""Knyazev's locally optimal block iteration, for a few eigenpairs of a Hermitian pencil.

Each step takes the best pairs in the span of the present vectors, of their last changes, and of
their preconditioned residuals. With the inverse of a shifted matrix as the preconditioner, that is
shift and invert. The pairs are always the pencil's own, so the shift may be an eigenvalue.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import scale_columns, scale_rows
from jaxsolve._core._status import Status, first_failure, status_if
from jaxsolve._jax import _sharding
from jaxsolve._jax._batches import any_member
from jaxsolve.sparse._hermitian_inverse import HermitianInverse
from jaxsolve.sparse._pencil import Problem, lengths, overlaps
from jaxsolve.sparse._ritz import (
    complement,
    inner_products,
    reciprocal_root,
    ritz_pairs,
    scale_both,
)
from jaxsolve.sparse._selection import Selection
from jaxsolve.sparse._sizes import are_uneven

_MOST_DOMINANCE, _STIFF = 64, 2**12
_ROUNDING = 8  # of a residual, in eps of its terms
_LEAST_STEPS = 2  # a random block may hold exact eigenvectors, of a value that is much repeated
_CROWD, _CONFIRMING_STEPS = 2, 3  # spare copies of a value, and the fewest steps they call for
_LONG_STANDING = 50  # in place of those, while the block does not pass
_PAUSE = 3  # steps without progress, after which the inverse chooses the vectors
_STALL, _STALLED_ROUNDING = 8, 16  # steps without progress, and the rounding that passes then
_PATIENCE = 100  # steps without progress that end it, beyond as many as went before
_PATIENCE_IN_A_CROWD = 1000  # where rounding decides at which step the copies pass


class Pairs(NamedTuple):
    """A block of Ritz pairs, the wanted ones first."""

    values: Array
    sided: Array  # the values, as the selection sees them
    vectors: Array
    errors: Array  # |A v - w M v| / |M v|
    rounding: Array  # what of that is to be expected
    is_live: Array


class _State(NamedTuple):
    pairs: Pairs
    changes: Array
    residuals: Array
    steps: Array
    best: Array  # the least multiple of their tolerances that the errors have been
    best_step: Array
    held: Pairs  # the answer so far
    standing: Array  # the steps for which it has passed
    is_firm: Array  # whether all of its rivals passed too
    is_done: Array
    status: Array


def _rounding(problem: Problem, w: Array, v: Array) -> Array:
    """A pair is judged by the rows that its vector lies in."""
    a_terms, m_terms = (lengths(scale_rows(v, x)) for x in (problem.a_sizes, problem.m_sizes))
    return _ROUNDING * float(np.finfo(w.dtype).eps) * (a_terms + jnp.abs(w) * m_terms)


def _best_pairs(
    problem: Problem, selection: Selection, basis: Array, block: int
) -> tuple[Pairs, Array, Array]:
    """Return the pairs, their residuals, and their coefficients in the basis."""
    images, masses = problem.pencil.a @ basis, problem.pencil.mass(basis)
    w, turns, is_live = ritz_pairs(inner_products(basis, images), inner_products(basis, masses))
    sided = w
    if selection.has_sides:
        v = matmul(basis, turns)
        sided = selection.sided(w, _rounding(problem, w, v) * lengths(v))
    kept = selection.order(sided, is_live)[:block]
    w, turns = w[kept], turns[:, kept]
    v, av, mv = (matmul(x, turns) for x in (basis, images, masses))
    residuals, scales = av - scale_columns(mv, w), reciprocal_root(overlaps(mv, mv))
    errors, rounding = lengths(residuals) * scales, _rounding(problem, w, v) * scales
    pairs = Pairs(w, sided[kept], v, errors, rounding, is_live[kept])
    return pairs, residuals, turns


def _interior_pairs(
    problem: Problem, selection: Selection, inverse: Any, basis: Array, block: int
) -> tuple[Pairs, Array, Array]:
    """Do the same inside the spectrum, where the pencil has false Ritz values and the inverse none.

    So the inverse chooses the vectors, and the pairs come from their images.
    """
    masses = problem.pencil.mass(basis)
    images = inverse @ masses
    small = inner_products(masses, images)
    # A value next to the shift would drown the others in its rounding. Its vector is as good as
    # exact, so to shrink its row and column changes no other.
    sizes = jnp.abs(jnp.diagonal(small))
    limit = _MOST_DOMINANCE * jnp.sort(sizes)[-min(selection.count + 1, sizes.size)]
    shrinking = jnp.where((sizes > limit) & (limit > 0), jnp.sqrt(limit / sizes), 1)
    keys, turns, is_live = ritz_pairs(scale_both(small, shrinking), inner_products(basis, masses))
    turns = turns[:, selection.order_keys(keys, is_live)[:block]]
    chosen, _ = complement(problem.pencil, basis[:, :0], matmul(images, turns))
    return *_best_pairs(problem, selection, chosen, block)[:2], turns


def _excess(selection: Selection, pairs: Pairs, tolerances: Array) -> Array:
    """Return the largest error that matters, as a multiple of its tolerance."""
    is_wanted = jnp.arange(pairs.values.size) < selection.count
    matters = is_wanted | (pairs.is_live & selection.rivals(pairs.sided, pairs.errors))
    return jnp.where(matters, jnp.where(pairs.is_live, pairs.errors / tolerances, np.inf), 0).max()


def _aims(pairs: Pairs, rtol: float) -> Array:
    """Beside a value alone, any vector would pass for a matrix near a multiple of the identity."""
    spread = jnp.ptp(jnp.where(pairs.is_live, pairs.values, pairs.values[0]))
    return rtol * jnp.minimum(jnp.abs(pairs.values), spread) + pairs.rounding


def _is_crowded(selection: Selection, pairs: Pairs, aims: Array) -> Array:
    """Tell whether spare pairs repeat a value that may hide a better one.

    Among n copies, a lone value shows only in a residual that is sqrt(n) times less than its lead.
    """
    are_copies = jnp.abs(pairs.values[:, None] - pairs.values[None, :]) <= aims[None, :]
    is_repeated = (are_copies & pairs.is_live[None, :]).sum(axis=1) > _CROWD
    reach = len(pairs.vectors) ** 0.5 * jnp.maximum(aims, pairs.errors)
    may_hide = is_repeated & pairs.is_live & selection.rivals(pairs.sided, reach)
    return may_hide[selection.count :].sum() >= _CROWD


def _has_moved(selection: Selection, old: Pairs, new: Pairs, rtol: float) -> Array:
    """Tell whether a wanted value has changed by more than its own tolerance."""
    order = jnp.argsort(selection.levels(old.values[: selection.count]))
    changes = selection.standings(new.values) - selection.standings(old.values)
    return (jnp.abs(changes) > limits(old, rtol)[order]).any()


def _passes_but_for_copies(selection: Selection, pairs: Pairs, aims: Array) -> Array:
    """Rounding mixes the copies of a value at each step, so they may never all pass at once."""
    count, levels = selection.count, selection.levels(pairs.values)
    is_copy = (jnp.abs(levels[:, None] - levels[None, :count]) <= aims[None, :count]).any(axis=1)
    is_excused = is_copy & (jnp.arange(levels.size) >= count)
    return _excess(selection, pairs, jnp.where(is_excused, np.inf, aims)) <= 1


def _stalls_near_shift(selection: Selection, state: _State) -> Array:
    """Ritz values cannot tell a copy's error of sqrt(eps) from none, but a near shift damps it."""
    is_near = jnp.abs(state.pairs.values[: selection.count] - selection.shift).max() < 1
    return is_near & (state.steps >= state.best_step + _PAUSE) & (selection.ends in ("LM", "LA"))


def limits(pairs: Pairs, rtol: float) -> Array:
    """Return the errors that pass once the iteration gains no more."""
    return rtol * jnp.abs(pairs.values) + _STALLED_ROUNDING * pairs.rounding


def iterate(
    problem: Problem,
    selection: Selection,
    corrector: Any,
    start: Array,
    rtol: float,
    max_steps: int,
) -> tuple[Pairs, Array, Array]:
    """Return the pairs, the number of steps, and a status."""
    pencil, block = problem.pencil, start.shape[1]
    needs_inverse = jnp.array(True)
    if isinstance(corrector, HermitianInverse):
        # Errors in the stiffest rows hardly move a Ritz value, so only the inverse removes them.
        needs_inverse = ~corrector.is_definite | are_uneven(problem.a_sizes, _STIFF)

    def extract(basis: Array, old: _State) -> tuple[Pairs, Array, Array]:
        at_an_end = functools.partial(_best_pairs, problem, selection, basis, block)
        inside = functools.partial(_interior_pairs, problem, selection, corrector, basis, block)
        if not selection.is_inverted:
            return at_an_end()
        if not isinstance(corrector, HermitianInverse):
            return inside()
        # Each member of a batch chooses for itself: a far shift's inverse would cost it digits.
        is_inside = needs_inverse | _stalls_near_shift(selection, old)
        turns = jnp.zeros_like(basis, shape=(basis.shape[1], block))
        found = lax.cond(any_member(is_inside), inside, lambda: (old.pairs, old.residuals, turns))
        plain = lax.cond(any_member(~is_inside), at_an_end, lambda: found)
        return jax.tree.map(functools.partial(jnp.where, is_inside), found, plain)  # type: ignore[no-any-return]

    def step(old: _State) -> _State:
        x = old.pairs.vectors
        directions = corrector @ jnp.where(old.pairs.is_live[None, :], old.residuals, start)
        added, is_indefinite = complement(pencil, x, jnp.hstack([directions, old.changes]))
        pairs, residuals, turns = extract(jnp.hstack([x, added]), old)
        changes = matmul(added, turns[block:])

        aims, steps = _aims(pairs, rtol), old.steps + 1
        excess = _excess(selection, pairs, aims)
        is_better = excess < 0.9 * old.best
        # Early on, an error may fall no faster than its value, and so than its tolerance.
        # The largest tolerance counts, or the rounding of a large value would pass for progress.
        before, now = (selection.standings(x.values) for x in (old.pairs, pairs))
        is_moving = jnp.abs(now - before).max() > limits(pairs, rtol)[: selection.count].max()
        best_step = jnp.where(is_better | is_moving, steps, old.best_step)
        is_enough = (steps >= best_step + _STALL) & (
            _excess(selection, pairs, limits(pairs, rtol)) <= 1
        )
        has_passed = ((excess <= 1) & (steps >= _LEAST_STEPS)) | is_enough
        # Pairs that passed are held until others beat them: among copies, steps add only noise.
        stands = (old.standing > 0) & ~_has_moved(selection, old.held, pairs, rtol)
        stands &= old.is_firm | ~has_passed
        held = jax.tree.map(functools.partial(jnp.where, stands), old.held, pairs)
        may_stand = _passes_but_for_copies(selection, pairs, aims) & (steps >= _LEAST_STEPS)
        standing = jnp.where(stands, old.standing + 1, may_stand | has_passed)
        is_firm = jnp.where(stands, old.is_firm, has_passed)
        is_crowded = _is_crowded(selection, pairs, aims)
        is_plain = has_passed & ~stands & ~is_crowded
        # A hidden value may need as many steps again to show, and on the way it raises the errors.
        wait = steps - standing + jnp.where(has_passed, _CONFIRMING_STEPS, _LONG_STANDING)
        is_done = is_plain | (standing > wait)
        patience = jnp.where(is_crowded, _PATIENCE_IN_A_CROWD, _PATIENCE)
        is_stuck = (steps > 2 * best_step + patience) & (standing == 0)
        is_lost = ~jnp.isfinite(turns).all() | is_stuck
        status = first_failure(
            status_if(is_indefinite, Status.NOT_POSITIVE_DEFINITE),
            status_if(is_lost, Status.NOT_CONVERGED),
        )
        best = jnp.where(is_better, excess, old.best)
        return _State(
            pairs,
            changes,
            residuals,
            steps,
            best,
            best_step,
            held,
            standing,
            is_firm,
            is_done,
            status,
        )

    zeros, row, zero = jnp.zeros_like(start), jnp.zeros_like(start[0].real), jnp.int32(0)
    nothing, unknown = Pairs(row, row, zeros, row, row, row != 0), jnp.array(np.inf, row.dtype)
    no = jnp.array(False)
    first = _State(
        nothing, zeros, zeros, zero, unknown, zero, nothing, zero, no, no, problem.status
    )
    end = lax.while_loop(
        lambda state: ~state.is_done & (state.status == 0) & (state.steps < max_steps),
        step,
        _sharding.vary_together(first, problem, selection)[0],
    )
    is_found = end.is_done
    if selection.has_sides:
        # The inverse damps the far end away, so pairs short of it would pass for the last.
        is_whole = end.held.is_live.sum() == len(start)
        is_found &= is_whole | ~needs_inverse | ~selection.wraps(end.held.sided)
    status = first_failure(end.status, status_if(~is_found, Status.NOT_CONVERGED))
    return end.held, end.steps, status
