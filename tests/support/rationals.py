"""Random integer matrices, and python-flint's answers as Python numbers."""

from fractions import Fraction

import flint
import numpy as np


def integers(rng, shape, bits=8):
    """Return an object array of ints that fill `bits` bits of two's complement."""
    size = (bits + 7) // 8
    values = [
        int.from_bytes(rng.bytes(size), "little", signed=True) >> 8 * size - bits
        for _ in range(int(np.prod(shape)))
    ]
    return np.array(values, object).reshape(shape)


def of_rank(rng, rows, columns, rank, bits=4):
    """Return a matrix of at most this rank, whose dependent columns are scattered."""
    mixing = integers(rng, (rank, columns), bits)
    leading = np.sort(rng.choice(columns, rank, replace=False))
    mixing[np.arange(columns)[None, :] < leading[:, None]] = 0
    return integers(rng, (rows, rank), bits) @ mixing


def exactly(values):
    """Return an object array of `Fraction`s."""
    return np.frompyfunc(Fraction, 1, 1)(np.array(values, object))


def to_flint(matrix):
    matrix = exactly(matrix)
    entries = [flint.fmpq(x.numerator, x.denominator) for x in matrix.flat]
    return flint.fmpq_mat(*matrix.shape, entries)


def from_flint(matrix):
    entries = [Fraction(int(x.p), int(x.q)) for x in matrix.entries()]
    return np.array(entries, object).reshape(matrix.nrows(), matrix.ncols())


def flint_solve(a, b):
    b = np.array(b, object)
    sides = b[:, None] if b.ndim == 1 else b
    return from_flint(to_flint(a).solve(to_flint(sides))).reshape(b.shape)


def flint_nullspace(a):
    """Return the reduced row echelon form's basis, with coprime columns."""
    echelon, rank = to_flint(a).rref()
    echelon = from_flint(echelon)[:rank]
    pivots = [np.flatnonzero(row)[0] for row in echelon]
    free = [j for j in range(echelon.shape[1]) if j not in pivots]
    basis = np.zeros((echelon.shape[1], len(free)), object)
    for vector, column in zip(basis.T, free, strict=True):
        vector[pivots], vector[column] = -echelon[:, column], 1
        vector *= np.lcm.reduce(np.array([x.denominator for x in vector], object))
    return basis


def assert_same(actual, expected):
    """Compare without printing, since Python refuses to write out long ints."""
    actual, expected = np.asarray(actual, object), np.asarray(expected, object)
    assert actual.shape == expected.shape
    wrong = np.argwhere(np.atleast_1d(actual != expected))[:5].tolist()
    assert not wrong


def assert_is_solution(solution, expected):
    """Check the value in each of its forms, their types, and that the denominator is the least."""
    expected = exactly(expected)
    least = np.lcm.reduce(np.array([1, *(x.denominator for x in expected.flat)], object))
    assert_same(solution.denominator, least)
    assert_same(solution.numerators, expected * least)
    assert {type(x) for x in (*solution.numerators.flat, solution.denominator)} == {int}
    fractions = solution.to_fractions()
    assert all(type(x) is Fraction for x in fractions.flat)
    assert_same(fractions, expected)  # Fractions are equal only if their terms are
    assert solution.info.ok
