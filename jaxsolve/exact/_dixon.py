"""Solves an integer system eagerly: invert modulo a prime, lift, reconstruct and prove."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsolve.exact import _bareiss, _bounds, _footprint, _integers, _primes, _proof
from jaxsolve.exact._device import uses_gpu
from jaxsolve.exact._elimination import NO_PIVOT, invert
from jaxsolve.exact._errors import singular_matrix, unproved
from jaxsolve.exact._integers import WORD_BYTES, AnyIntegers, Integers
from jaxsolve.exact._lifting import affordable_steps, lift_routine, steps_per_call, to_planes
from jaxsolve.exact._product import Multiply, multiply
from jaxsolve.exact._progress import Progress
from jaxsolve.exact._reconstruction import Solution, are_too_few, reconstruct, steps_needed

_MANY_DIGITS = 1 << 18

# A proved solution: for the right-hand sides, or else for the column of `a` that has no pivot.
_Answer = tuple[Solution, int | None]


def most_steps(solution_bits: int, prime: int, per_call: int) -> int:
    return _integers.round_up(steps_needed(solution_bits, math.log2(prime)), per_call)


def next_checkpoint(steps: int, most: int) -> int:
    """Space the attempts at reconstruction so that a small answer is cheap, and failures too."""
    return 3 * steps if 6 * steps <= most else most


def proved_solution(
    a: Any, b: Integers, digits: AnyIntegers, prime: int, multiply: Multiply, progress: Progress
) -> Solution | None:
    solution = reconstruct(digits, prime, multiply, progress)
    if solution is None:
        return None
    progress.start("proving")
    if not _proof.satisfies(a, b, solution, multiply):
        return None
    return solution._replace(numerators=np.asarray(solution.numerators))


class _Lifter:
    def __init__(self, prime: int, a: jax.Array, inverse: Any, b: Integers) -> None:
        self._constants = jax.device_put(np.uint32(prime)), a, jnp.asarray(inverse)
        self._residual = to_planes(b)

    def next_digits(self, steps: int) -> Any:
        # A GPU stays one call behind the host, so that it never waits and Ctrl-C is soon seen.
        earlier_residual = self._residual
        digits, self._residual = lift_routine(*self._constants, self._residual, steps=steps)
        jax.block_until_ready(earlier_residual)
        return digits


@jax.jit
def _first_entry(blocks: list[jax.Array]) -> jax.Array:
    return jnp.concatenate([block[:, 0, 0] for block in blocks])


def _lift_until_proved(
    prime: int, a: jax.Array, inverse: Any, b: Integers, solution_bits: int, progress: Progress
) -> Solution | None:
    on_gpu = uses_gpu()
    per_call = steps_per_call(a, b, on_gpu)
    most = most_steps(solution_bits, prime, min(per_call, 16))
    stay_on_gpu = on_gpu and most * b.shape[0] * b.shape[1] >= _MANY_DIGITS
    if on_gpu and not stay_on_gpu and most <= 4 * per_call:
        per_call = most  # an attempt at reconstruction would cost more than it could save
    most = _integers.round_up(most, per_call)
    # A short call takes longer to dispatch than to run.
    long_call = per_call * (4 if on_gpu and 64 * per_call <= affordable_steps(a, b, True) else 1)
    lifter, known = _Lifter(prime, a, inverse, b), []
    done, checkpoint = 0, per_call
    while done < most:
        progress.start("lifting", most, done)
        while done < checkpoint:
            steps = long_call if done + long_call <= checkpoint else per_call
            digits = lifter.next_digits(steps)
            known.append(digits if stay_on_gpu else np.asarray(digits))
            done += steps
            progress.advance(steps)
        checkpoint = next_checkpoint(checkpoint, most)
        if stay_on_gpu and done < most and are_too_few(np.asarray(_first_entry(known)), prime):
            continue
        known = [jax.block_until_ready(_integers.join(known))]
        if solution := proved_solution(a, b, known[0], prime, multiply, progress):
            return solution
    return None


def _solve_by_lifting(a: Integers, b: Integers, progress: Progress) -> Iterator[_Answer]:
    """Yield an answer for each prime that gives one."""
    order, sides, _ = b.shape
    a = _integers.pad_matrix(a)
    b = _integers.pad_sides(b, a)
    progress.start("inverting modulo a prime")
    placed_a = jax.device_put(a)
    for prime in itertools.islice(_primes.random_primes(), _primes.MAX_ATTEMPTS):
        inverse, pivot_rows, _ = invert(prime, placed_a)
        # This also bounds a null vector, and is found while a GPU inverts.
        bits = _bounds.solution_bits(a, b)
        dependent = np.flatnonzero(np.asarray(pivot_rows)[:order] == NO_PIVOT)[:1]
        target = _integers.pad_sides(a[:, dependent], a) if len(dependent) else b
        if solution := _lift_until_proved(prime, placed_a, inverse, target, bits, progress):
            numerators = solution.numerators[:order, : len(dependent) or sides]
            yield solution._replace(numerators=numerators), next(iter(dependent), None)


def _solve_by_elimination(a: Integers, b: Integers, progress: Progress) -> Iterator[_Answer]:
    solution, dependent = _bareiss.eliminate(a, b, progress)
    progress.start("proving")
    if _proof.satisfies(a, b if dependent is None else a[:, [dependent]], solution, multiply):
        yield solution, dependent


def _measured_bits(a: Integers, b: Integers, progress: Progress) -> int:
    """Solve for one combination of the columns, whose answer is about as long as the longest."""
    weights = np.random.default_rng(0).integers(1, 2**15, (b.shape[1], 1))
    width = _integers.width_for(8 * b.shape[-1] + 16 + b.shape[1].bit_length())
    combined = multiply(b, _integers.from_machine(weights), _integers.round_up(width, WORD_BYTES))
    numerators, denominator = solve_integers(a, np.asarray(combined), progress)
    return int(max(np.abs(_integers.to_ints(numerators)).max(), denominator)).bit_length()


def solve_integers(a: Integers, b: Integers, progress: Progress) -> Solution:
    """Return the one solution, over a common denominator, or raise `SingularMatrixError`."""
    _footprint.check_order(len(a))
    _footprint.check_eager_solve(a, b, lambda: _measured_bits(a, b, progress))
    solve = _solve_by_elimination if _bareiss.is_faster_than_lifting(a, b) else _solve_by_lifting
    for solution, dependent in solve(a, b, progress):
        if dependent is None:
            return solution
        if (vector := _proof.null_vector(solution, dependent)) is not None:
            raise singular_matrix(vector)
    raise unproved("the solution")
