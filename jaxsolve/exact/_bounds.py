"""Hadamard's bounds on determinants, and so on solutions, in bits."""

import math

import numpy as np

from jaxsolve.exact._integers import Integers


def _row_norm_bits(a: Integers) -> np.ndarray:
    """Return log2 of each row's Euclidean norm, but for rounding; 0 for a row of zeros."""
    width = a.shape[-1]
    if width <= 8:
        values = a.view(f"<i{width}")[..., 0]
        squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
        return np.asarray(np.log2(np.maximum(squares, 1)) / 2)
    words = a.view("<u4")
    magnitudes = words ^ (words[..., -1:] >> 31) * np.uint32(0xFFFFFFFF)  # 1 short if negative
    used = magnitudes.any(axis=1)
    top = (used * np.arange(used.shape[1])).max(axis=1, initial=1)
    rows = np.arange(len(a))
    values = magnitudes[rows, :, top] * 2.0**32 + magnitudes[rows, :, top - 1] + 1
    return np.asarray(np.log2((values**2).sum(axis=1)) / 2 + 32 * (top - 1))


def ceiling(bits: float) -> int:
    return math.ceil(bits * (1 + 1e-9)) + 1  # far more than rounding can have taken


def determinant_bits(a: Integers) -> int:
    return ceiling(min(_row_norm_bits(a).sum(), _row_norm_bits(a.swapaxes(0, 1)).sum()))


def solution_bits(a: Integers, b: Integers) -> int:
    """Bound the numerators and denominator of a solution with any square submatrix of `a`.

    By Cramer's rule they are determinants, in which at most one column is from `b`.
    """
    columns = _row_norm_bits(a.swapaxes(0, 1))
    return ceiling(columns.sum() + max(_row_norm_bits(b.swapaxes(0, 1)).max() - columns.min(), 0))


def solution_bits_for_widths(order: int, a_width: int, b_width: int) -> int:
    """Return the most that `solution_bits` gives for entries of these widths."""
    column = 8 * a_width + math.log2(max(order, 1)) / 2
    return ceiling(max(order, 1) * column + 8 * max(b_width - a_width, 0))
