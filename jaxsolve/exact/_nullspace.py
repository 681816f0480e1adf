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


def _echelon_form(a: Integers, progress: Progress) -> _Echelon:
    _footprint.check_elimination(*a.shape)
    padded = _integers.pad_matrix(a)
    for prime in itertools.islice(_primes.random_primes(), _primes.MAX_ATTEMPTS):
        progress.start("finding pivots modulo a prime")
        pivot_rows = np.asarray(invert(prime, padded).pivot_rows)[: a.shape[1]]
        has_pivot = pivot_rows != NO_PIVOT
        pivots, free = np.flatnonzero(has_pivot), np.flatnonzero(~has_pivot)
        if len(pivots) == 0 or len(free) == 0:
            if not a[:, free].any():
                nothing = np.zeros((len(pivots), len(free), WORD_BYTES), np.uint8)
                return _Echelon(pivots, free, Solution(nothing, 1))
            continue
        chosen, others = a[pivot_rows[pivots]], np.delete(a, pivot_rows[pivots], axis=0)
        solution = solve_integers(chosen[:, pivots], chosen[:, free], progress)
        progress.start("proving")
        # An unlucky prime can also give the right rank with later pivots, and so another basis.
        is_echelon = not solution.numerators.any(where=(pivots[:, None] > free)[..., None])
        if is_echelon and _proof.satisfies(others[:, pivots], others[:, free], solution, multiply):
            return _Echelon(pivots, free, solution)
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
