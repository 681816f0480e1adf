"""The order in which an incomplete factorisation can take its rows, many at a time."""

import itertools
from typing import NamedTuple

import numpy as np

from jaxsolve.sparse import _pattern
from jaxsolve.sparse._pattern import Pattern

# A level with more rows than a block has threads gets a launch of its own.
_WIDE_LEVEL = 1024


@_pattern.derived
def row_levels(pattern: Pattern) -> np.ndarray:
    """Put each row one level above all earlier rows that an entry joins it to, in either triangle.

    So one schedule serves both substitutions, the factorisation, and the transposed matrix.
    """
    both = _pattern.union(pattern, _pattern.transposition(pattern).pattern)
    is_below = both.indices < both.rows
    levels = [0] * pattern.shape[0]
    for row, column in zip(
        both.rows[is_below].tolist(), both.indices[is_below].tolist(), strict=True
    ):
        if levels[row] <= levels[column]:
            levels[row] = levels[column] + 1
    return np.array(levels, np.int32)


class Schedule(NamedTuple):
    """The arguments of csrc/sparse/incomplete_lu.cu."""

    offsets: np.ndarray
    rows: np.ndarray
    diagonal: np.ndarray
    runs: np.ndarray  # the first level, the end and the largest width of each launch


@_pattern.derived
def schedule(pattern: Pattern) -> Schedule:
    levels = row_levels(pattern)
    widths = np.bincount(levels)
    [wide] = np.nonzero(widths > _WIDE_LEVEL)
    bounds = np.unique(np.concatenate([[0, widths.size], wide, wide + 1]))
    runs = [(first, end, widths[first:end].max()) for first, end in itertools.pairwise(bounds)]
    return Schedule(
        np.append(0, widths.cumsum()).astype(np.int32),
        np.argsort(levels, kind="stable").astype(np.int32),
        _pattern.diagonal_places(pattern),
        np.array(runs, np.int32).ravel(),
    )


def in_steps(levels: np.ndarray, filler: int, *lists: np.ndarray) -> np.ndarray:
    """Arrange lists of updates as (steps, lists, width), for a loop that takes a step at a time.

    A step holds updates of one level, and the levels ascend. Places left over hold `filler`.
    """
    order = np.argsort(levels, kind="stable")
    counts = np.unique(levels, return_counts=True)[1]
    width = -(-levels.size // max(counts.size, 1)) or 1
    padding = -counts % width
    places = np.arange(levels.size) + np.repeat(padding.cumsum() - padding, counts)
    table = np.full((len(lists), levels.size + padding.sum()), filler, np.int32)
    table[:, places] = np.stack(lists)[:, order]
    return table.reshape(len(lists), table.shape[1] // width, width).swapaxes(0, 1)
