"""Systems of any shape and rank: solve an invertible submatrix, and check the other rows.

A row that fails, and is a combination of rows that hold, proves that there is no solution.
"""

import itertools

import gmpy2
import numpy as np

from jaxsolve.exact import _footprint, _integers, _primes, _proof
from jaxsolve.exact._dixon import solve_integers
from jaxsolve.exact._errors import inconsistent_system, unproved
from jaxsolve.exact._integers import WORD_BYTES, Integers
from jaxsolve.exact._nullspace import find_pivots, proved_combinations
from jaxsolve.exact._operands import ScaledRows
from jaxsolve.exact._product import multiply
from jaxsolve.exact._progress import Progress
from jaxsolve.exact._reconstruction import Solution


def _first_independent(
    a: Integers, prime: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first rows and the first columns that are independent modulo the prime."""
    _, columns = find_pivots(a, prime, progress)
    if len(columns) == len(a):
        return np.arange(len(a)), columns
    # A GPU picks its pivot rows in no particular order.
    return find_pivots(a[:, columns].swapaxes(0, 1), prime, progress)[1], columns


def _skipped(pivots: np.ndarray) -> np.ndarray:
    """Return the indices before the last pivot that are not pivots."""
    return np.setdiff1d(np.arange(pivots.max(initial=0)), pivots)


def _solve_submatrix(
    a: Integers, b: Integers, rows: np.ndarray, columns: np.ndarray, progress: Progress
) -> tuple[Solution, np.ndarray]:
    """Return the solution for these rows and columns, and the other rows that it fails."""
    solution = Solution(np.zeros((len(columns), b.shape[1], WORD_BYTES), np.uint8), 1)
    if solution.numerators.size:
        solution = solve_integers(a[np.ix_(rows, columns)], b[rows], progress)
    width = solution.numerators.shape[-1] + max(a.shape[-1], b.shape[-1])
    _footprint.check_any_solution(len(a), a.shape[1], b.shape[1], width)
    progress.start("proving")
    others = np.delete(np.arange(len(a)), rows)
    failed = _proof.unsatisfied_rows(a[np.ix_(others, columns)], b[others], solution, multiply)
    return solution, others[failed]


def _left_null_vector(
    a: Integers, rows: np.ndarray, columns: np.ndarray, row: int, progress: Progress
) -> np.ndarray | None:
    """Return a proved y with y @ a == 0 that ends at `row`, or None if the prime was unlucky."""
    # With the skipped rows proved dependent too, every prime gives the same y.
    free = np.append(_skipped(rows[rows < row]), row)
    combinations = proved_combinations(a.swapaxes(0, 1), columns, rows, free, progress)
    if combinations is None:
        return None
    vector = np.zeros(len(a), object)
    vector[rows] = -_integers.to_ints(combinations.numerators[:, -1])
    vector[row] = combinations.denominator
    return vector


def _raise_if_inconsistent(vector: np.ndarray, b: Integers, row_scales: list[int]) -> None:
    used = np.flatnonzero(vector)
    if len(sides := np.flatnonzero(vector[used] @ _integers.to_ints(b[used]))):
        certificate = vector * np.array(row_scales, object)  # for the rows as they were given
        certificate //= int(gmpy2.gcd(*certificate[used]))
        raise inconsistent_system(certificate, int(sides[0]) if b.shape[1] > 1 else None)


def solve_any(scaled: ScaledRows, b: Integers, progress: Progress) -> Solution:
    """Return the solution whose free variables are zero, or raise `InconsistentSystemError`.

    The rows of `b` are scaled as those of the matrix are.
    """
    a = scaled.integers
    for prime in itertools.islice(_primes.random_primes(), _primes.MAX_ATTEMPTS):
        rows, columns = _first_independent(a, prime, progress)
        (numerators, denominator), failed = _solve_submatrix(a, b, rows, columns, progress)
        if len(failed):
            if (vector := _left_null_vector(a, rows, columns, failed[0], progress)) is not None:
                _raise_if_inconsistent(vector, b, scaled.denominators)
            continue
        # An unlucky prime skips a column that is not free. Past the last one used, that is no harm.
        last_used = columns[numerators.any(axis=(1, 2))].max(initial=0)
        free = _skipped(columns[columns <= last_used])
        if proved_combinations(a, rows, columns, free, progress):
            with_zeros = np.zeros((a.shape[1], *numerators.shape[1:]), np.uint8)
            with_zeros[columns] = numerators
            return Solution(with_zeros, denominator)
    raise unproved("the solution")
