"""`exact_rank` and `exact_nullspace`.

A submatrix that is invertible modulo a prime bounds the rank from below. A proved null vector for
each other column bounds it from above.
"""

import itertools
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from jaxsolve.exact import _footprint, _integers, _operands, _primes, _proof
from jaxsolve.exact._dixon import solve_integers
from jaxsolve.exact._elimination import NO_PIVOT, invert
from jaxsolve.exact._errors import unproved
from jaxsolve.exact._integers import WORD_BYTES, Integers
from jaxsolve.exact._product import multiply
from jaxsolve.exact._progress import Progress, eager_call
from jaxsolve.exact._reconstruction import Solution


class _Echelon(NamedTuple):
    """a[:, free] == a[:, pivots] @ combinations, where each column uses only earlier ones."""

    pivots: np.ndarray
    free: np.ndarray
    combinations: Solution


def find_pivots(a: Integers, prime: int, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """Return rows, and the first independent columns, that are invertible modulo the prime."""
    _footprint.check_elimination(*a.shape)
    progress.start("finding pivots modulo a prime")
    pivot_rows = np.asarray(invert(prime, _integers.pad_matrix(a)).pivot_rows)[: a.shape[1]]
    pivots = np.flatnonzero(pivot_rows != NO_PIVOT)
    return pivot_rows[pivots], pivots


def proved_combinations(
    a: Integers, rows: np.ndarray, pivots: np.ndarray, free: np.ndarray, progress: Progress
) -> Solution | None:
    """Make each free column from the pivots before it, which fails if the prime was unlucky."""
    if len(pivots) == 0 or len(free) == 0:
        nothing = np.zeros((len(pivots), len(free), WORD_BYTES), np.uint8)
        return None if a[:, free].any() else Solution(nothing, 1)
    chosen, others = a[rows], np.delete(a, rows, axis=0)
    solution = solve_integers(chosen[:, pivots], chosen[:, free], progress)
    progress.start("proving")
    # An unlucky prime can also give the right rank with later pivots, and so another basis.
    is_echelon = not solution.numerators.any(where=(pivots[:, None] > free)[..., None])
    if is_echelon and _proof.satisfies(others[:, pivots], others[:, free], solution, multiply):
        return solution
    return None


def _echelon_form(a: Integers, progress: Progress) -> _Echelon:
    for prime in itertools.islice(_primes.random_primes(), _primes.MAX_ATTEMPTS):
        rows, pivots = find_pivots(a, prime, progress)
        free = np.delete(np.arange(a.shape[1]), pivots)
        if combinations := proved_combinations(a, rows, pivots, free, progress):
            return _Echelon(pivots, free, combinations)
    raise unproved("the rank")


def exact_rank(a: Any, *, progress: bool = False) -> int:
    """Return the rank of a matrix.

    Entries and `progress` are as in `exact_solve`. It cannot be traced.
    """
    _operands.check_size(a, _footprint.check_elimination)
    integers = _operands.concrete_matrix("exact_rank", a, square=False).integers
    rows, columns, _ = integers.shape
    # The tall form has fewer null vectors to prove.
    tall = integers if rows >= columns else integers.swapaxes(0, 1)
    with eager_call(progress) as bar:
        return len(_echelon_form(tall, bar).pivots)


def exact_nullspace(a: Any, *, progress: bool = False) -> np.ndarray:
    """Return a basis of the solutions of `a @ x = 0`, as columns of Python ints.

    It is the basis that the reduced row echelon form gives, with each column scaled to coprime
    entries of which the last nonzero one is positive. Entries and `progress` are as in
    `exact_solve`. It cannot be traced.
    """
    _operands.check_size(a, _footprint.check_nullspace_shape)
    integers = _operands.concrete_matrix("exact_nullspace", a, square=False).integers
    with eager_call(progress) as bar:
        pivots, free, (numerators, denominator) = _echelon_form(integers, bar)
    shape = integers.shape[1], len(free)
    _footprint.check_basis(*shape)
    basis = np.zeros(shape, object)
    basis[pivots] = -_integers.to_ints(numerators)
    basis[free, np.arange(len(free))] = denominator
    for vector in basis.T:
        if (content := int(gmpy2.gcd(denominator, *vector[pivots]))) != 1:
            vector //= content
    return basis
