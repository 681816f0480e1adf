"""Checks a guessed solution in integer arithmetic that shares nothing with the lifting."""

from typing import Any

import gmpy2
import jax
import numpy as np

from jaxsolve.exact import _integers
from jaxsolve.exact._integers import WORD_BYTES, Integers
from jaxsolve.exact._product import FEW_BYTES, Multiply, product_width
from jaxsolve.exact._reconstruction import Solution


@jax.jit
def _same_bytes(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left.ravel() == right.ravel()).all()


def _both_sides(a: Any, b: Integers, solution: Solution, multiply: Multiply) -> tuple[Any, Any]:
    numerators, denominator = solution
    entries = b.reshape(-1, 1, b.shape[-1])
    scale = _integers.from_ints([[denominator]])
    width = max(product_width(a, numerators), product_width(entries, scale))
    return multiply(a, numerators, width), multiply(entries, scale, width)


def satisfies(a: Any, b: Integers, solution: Solution, multiply: Multiply) -> bool:
    """Tell whether a @ numerators == denominator * b, exactly."""
    left, right = _both_sides(a, b, solution, multiply)
    if isinstance(left, jax.Array) and left.size >= FEW_BYTES:
        return bool(_same_bytes(left, right))
    return np.array_equal(left, np.asarray(right).reshape(left.shape))


def unsatisfied_rows(a: Any, b: Integers, solution: Solution, multiply: Multiply) -> np.ndarray:
    """Return the rows in which a @ numerators != denominator * b."""
    left, right = map(np.asarray, _both_sides(a, b, solution, multiply))
    return np.flatnonzero((left != right.reshape(left.shape)).any(axis=(1, 2)))


def with_least_denominator(solution: Solution) -> Solution:
    common = gmpy2.mpz(solution.denominator)
    for numerator in _integers.iterate(solution.numerators, gmpy2.mpz):
        if common == 1:
            break
        common = gmpy2.gcd(common, numerator)
    if common == 1:
        return solution
    reduced = _integers.to_ints(solution.numerators) // int(common)
    width = _integers.round_up(solution.numerators.shape[-1], WORD_BYTES)
    return Solution(_integers.from_ints(reduced, width), solution.denominator // int(common))


def null_vector(solution: Solution, column: int) -> np.ndarray | None:
    """Turn a proved solution of a @ x = a[:, column] into a null vector that ends at `column`.

    If the solution uses later columns, then `column` was dependent only modulo the prime.
    """
    if solution.numerators[column:].any():
        return None
    numerators, denominator = with_least_denominator(solution)
    vector = -_integers.to_ints(numerators[:, 0])
    vector[column] = denominator
    return vector
