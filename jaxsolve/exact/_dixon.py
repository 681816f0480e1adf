"""Solves an integer system eagerly: invert modulo a prime, lift, reconstruct and prove."""

import itertools
import math
from typing import Any

import jax
import numpy as np

from jaxsolve.exact import _bounds, _integers, _primes, _proof
from jaxsolve.exact._device import uses_gpu
from jaxsolve.exact._elimination import NO_PIVOT, invert
from jaxsolve.exact._errors import singular_matrix, unproved
from jaxsolve.exact._integers import Integers
from jaxsolve.exact._lifting import MAX_ORDER, lift_routine, steps_per_call, to_planes
from jaxsolve.exact._product import Multiply, multiply
from jaxsolve.exact._progress import Progress
from jaxsolve.exact._reconstruction import Solution, reconstruct, steps_needed


def check_order(order: int) -> None:
    if order > MAX_ORDER:
        raise ValueError(f"the system has order {order}, but the limit is {MAX_ORDER}")


def most_steps(a: Integers, b: Integers, prime: int, per_call: int) -> int:
    return _integers.round_up(steps_needed(_bounds.solution_bits(a, b), math.log2(prime)), per_call)


def next_checkpoint(steps: int, most: int) -> int:
    """Double the steps between attempts at reconstruction, so that a small answer is cheap."""
    return 2 * steps if 3 * steps <= most else most


def proved_solution(
    a: Any, b: Integers, digits: np.ndarray, prime: int, multiply: Multiply, progress: Progress
) -> Solution | None:
    solution = reconstruct(digits, prime, multiply, progress)
    if solution is None:
        return None
    progress.start("proving")
    return solution if _proof.satisfies(a, b, solution, multiply) else None


class _Digits:
    """The digits found so far, on the host."""

    def __init__(self, prime: int, a: jax.Array, inverse: Any, b: Integers) -> None:
        self.per_call = steps_per_call(a, b, uses_gpu())
        self.known = np.empty((0, *b.shape[:2]), np.uint32)
        self._operands = jax.device_put(np.uint32(prime)), a, jax.device_put(inverse)
        self._residual = to_planes(b)
        self._queued = self._start_call()

    def _start_call(self) -> jax.Array:
        digits, self._residual = lift_routine(*self._operands, self._residual, steps=self.per_call)
        digits.copy_to_host_async()
        return digits

    def extend_to(self, steps: int, most: int, progress: Progress) -> None:
        done = len(self.known)
        progress.start("lifting", most, done)
        known = np.empty((steps, *self.known.shape[1:]), np.uint32)
        known[:done] = self.known
        for start in range(done, steps, self.per_call):
            stop, finished = start + self.per_call, self._queued
            if stop < most:  # the device stays a call ahead of the host
                self._queued = self._start_call()
            known[start:stop] = finished
            progress.advance(self.per_call)
        self.known = known


def _lift_until_proved(
    prime: int, a: Integers, placed_a: jax.Array, inverse: Any, b: Integers, progress: Progress
) -> Solution | None:
    digits = _Digits(prime, placed_a, inverse, b)
    steps, most = digits.per_call, most_steps(a, b, prime, digits.per_call)
    while len(digits.known) < most:
        digits.extend_to(steps, most, progress)
        if solution := proved_solution(placed_a, b, digits.known, prime, multiply, progress):
            return solution
        steps = next_checkpoint(steps, most)
    return None


def solve_integers(a: Integers, b: Integers, progress: Progress) -> Solution:
    """Return the one solution, over a common denominator, or raise `SingularMatrixError`."""
    order, sides, _ = b.shape
    check_order(order)
    a = _integers.pad_matrix(a)
    progress.start("inverting modulo a prime")
    placed_a = jax.device_put(a)
    for prime in itertools.islice(_primes.random_primes(), _primes.MAX_ATTEMPTS):
        inverse, pivot_rows, _ = invert(prime, placed_a)
        dependent = np.flatnonzero(pivot_rows[:order] == NO_PIVOT)[:1]
        target = _integers.pad_sides(a[:, dependent] if len(dependent) else b, a)
        solution = _lift_until_proved(prime, a, placed_a, inverse, target, progress)
        if solution is None:
            continue
        if len(dependent) == 0:
            return Solution(solution.numerators[:order, :sides], solution.denominator)
        if (vector := _proof.null_vector(solution, dependent[0])) is not None:
            raise singular_matrix(vector[:order])
    raise unproved("the solution")
