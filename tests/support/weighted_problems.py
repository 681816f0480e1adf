"""Least-squares problems with heavy rows, and their exact solutions."""

from fractions import Fraction

import numpy as np


def errors(x, expected):
    return np.abs(np.asarray(x) - expected).max(axis=-1) / np.abs(expected).max(axis=-1)


def exact_fit(left, right, b):
    """Return `pinv(left @ right) @ b`, for real factors of full rank, without rounding errors."""
    left, right, b = (np.vectorize(Fraction, "O")(x.astype(float)) for x in (left, right, b))

    def solve(gram, sides):
        table = np.column_stack([gram, sides])
        for k in range(len(table)):
            row = table[k] / table[k, k]
            table -= np.outer(table[:, k], row)
            table[k] = row
        return table[:, -1]

    return (right.T @ solve(right @ right.T, solve(left.T @ left, left.T @ b))).astype(float)


def _weighted(rng, weight):
    """Return six 12 x 4 matrices, and weights for their rows."""
    a, weights = rng.normal(size=(6, 12, 4)), np.ones((6, 12))
    weights[:4, 7] = weights[4, 4:] = weight
    a[1, 7] = [0, 0, 1, 0]
    a[2, 7, [0, 1, 3]] /= weight  # a penalty that is added to one entry
    a[3, 7] = [0, 1, -1, 0]
    a[4, 4:, 0] = 0
    weights[5] = weight ** rng.uniform(-0.5, 0.5, 12)
    return a, weights


def weighted_problems(rng, heaviest, dtype):
    """Return `a` and `b`, with six members for each of the weights."""
    a, weights = map(np.concatenate, zip(*(_weighted(rng, w) for w in heaviest), strict=True))
    b = rng.normal(size=weights.shape) * weights
    return (a * weights[..., None]).astype(dtype), b.astype(dtype)
