"""Fraction-free elimination with GMP, for a few rows of very long integers.

Lifting takes time quadratic in the entries' length, where GMP's products are nearly linear.
"""

import gmpy2
import numpy as np

from jaxsolve.exact import _integers
from jaxsolve.exact._integers import WORD_BYTES, Integers
from jaxsolve.exact._progress import Progress
from jaxsolve.exact._reconstruction import Solution

_LEAST_WIDTH = 64

_divide_exactly = np.frompyfunc(gmpy2.divexact, 2, 1)


def is_faster_than_lifting(a: Integers, b: Integers) -> bool:
    return len(a) > 0 and max(a.shape[-1], b.shape[-1]) >= max(len(a) ** 2, _LEAST_WIDTH)


def eliminate(a: Integers, b: Integers, progress: Progress) -> tuple[Solution, int | None]:
    """Solve for `b`, or else for the first column of `a` that depends on others, and name it."""
    order, dependent = len(a), None
    rows, determinant = np.hstack([_integers.to_gmp(a), _integers.to_gmp(b)]), gmpy2.mpz(1)
    progress.start("eliminating", order)
    for k in range(order):
        if not len(candidates := k + np.flatnonzero(rows[k:, k])):
            dependent = k
            break
        rows[[k, candidates[0]]] = rows[[candidates[0], k]]
        others, rest = np.arange(order) != k, slice(k + 1, None)
        minors = rows[others, rest] * rows[k, k : k + 1] - np.outer(rows[others, k], rows[k, rest])
        rows[others, rest] = _divide_exactly(minors, np.array(determinant, object))
        determinant = rows[k, k]
        progress.advance()
    numerators = rows[:, order:] if dependent is None else rows[:, [dependent]]
    narrowest = _integers.from_ints(-numerators if determinant < 0 else numerators)
    width = _integers.round_up(narrowest.shape[-1], WORD_BYTES)
    widened = np.ascontiguousarray(_integers.resize(narrowest, order, narrowest.shape[1], width))
    return Solution(widened, int(abs(determinant))), dependent
