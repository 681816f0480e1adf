"""Scales a matrix by powers of two, so that its units choose no pivot and hide no error."""

from typing import NamedTuple

import numpy as np

from jaxsolve.sparse._portable import (
    AnyArray,
    Matrix,
    exponents,
    input_size,
    namespace,
    scale_input,
    take,
    update_if,
    while_loop,
)

# Sizes that differ by less than this factor are as good as equal.
_EVEN = 16
_UNIT_BITS = 8  # scales that together span no more than this hide little
_MOST_SWEEPS, _SETTLED_BITS = 32, 0.25


class Equilibrated(NamedTuple):
    """`a` is `diag(2^rows) original diag(2^columns)`."""

    a: Matrix
    rows: AnyArray
    columns: AnyArray

    def has_units(self) -> AnyArray:
        ptp = namespace(self.rows).ptp
        return ptp(self.rows, axis=-1) + ptp(self.columns, axis=-1) > _UNIT_BITS

    def scale_sides(self, b: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Scale each row of `b`. Also return the exponents that restore its solution."""
        xp, limits = namespace(b), np.finfo(b.dtype)
        magnitudes = input_size(b)
        sizes = exponents(magnitudes) + self.rows[None]
        largest = sizes.max(axis=-1, keepdims=True)
        spread = largest - xp.where(magnitudes == 0, largest, sizes).min(axis=-1, keepdims=True)
        # The largest entry becomes 1, unless the smallest one's residual would then underflow.
        room = xp.clip(spread + limits.minexp + 2 * limits.nmant, 0, 3 * limits.maxexp // 4)
        excess = largest - room
        return scale_input(b, self.rows[None] - excess), self.columns[None] + excess


def _reciprocal(sums: AnyArray) -> AnyArray:
    tiny = float(np.finfo(sums.dtype).tiny)
    return 1 / namespace(sums).clip(sums, tiny, 1 / tiny)


def _are_even(sizes: AnyArray) -> AnyArray:
    return sizes.max(axis=-1, keepdims=True) / _EVEN < sizes.min(axis=-1, keepdims=True)


def _geometric_columns(sizes: Matrix) -> AnyArray:
    """Return the scales that bring the entries' logarithms nearest to zero, or some way there."""
    xp, dtype = namespace(sizes.values), sizes.values.dtype
    sides = []
    for side in sizes, sizes.T:
        neighbours = side.with_values((side.values != 0).astype(dtype))
        logs = side.with_values(xp.log2(xp.where(side.values == 0, 1, side.values)))
        sides.append((neighbours, xp.maximum(neighbours.row_totals(), 1), logs.row_totals()))

    def sweep(state: tuple[AnyArray, AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray, AnyArray]:
        scales = old = state[0]
        for neighbours, counts, totals in sides:
            scales = -(totals + neighbours.times(scales)) / counts
        scales = xp.where(state[1] > _SETTLED_BITS, scales, old)
        return scales, abs(scales - old).max(axis=-1, keepdims=True), state[2] + 1

    zeros = xp.zeros_like(sides[1][1])
    scales, _, _ = while_loop(
        lambda state: (state[1] > _SETTLED_BITS).any() & (state[2] < _MOST_SWEEPS),
        sweep,
        (zeros, zeros[..., :1] + np.inf, xp.int32(0)),
    )
    return _reciprocal(xp.exp2(-scales))


def _column_scales(sizes: Matrix, column_sums: AnyArray) -> AnyArray:
    """Try the columns' units as they are, as if they alone were off, and as if the rows' were too.

    Scaling rows and then columns would not do: on a sparse matrix, a first step on the wrong side
    takes hundreds more to undo. The best units leave the entries largest beside their rows' sums.
    """
    xp, diagonal = namespace(sizes.values), sizes.diagonal()
    candidates = xp.stack(
        [
            xp.ones_like(column_sums),
            _reciprocal(column_sums),
            1 / xp.sqrt(xp.where(diagonal == 0, 1, diagonal)),
            _geometric_columns(sizes),
        ]
    )
    rows = _reciprocal(sizes.times(candidates))
    logs = take(xp.log2(rows), sizes.pattern.rows)
    logs += take(xp.log2(candidates), sizes.pattern.indices)
    gains = xp.where(sizes.values[None] == 0, 0, logs - logs[:1]).sum(axis=-1, keepdims=True)
    best = gains.argmax(axis=0, keepdims=True)
    columns = _reciprocal(sizes.T.times(xp.take_along_axis(rows, best, 0)[0]))
    return xp.where(_are_even(columns), 1, columns)


def equilibrate(a: Matrix, hermitian: bool) -> Equilibrated:
    xp = namespace(a.values)
    if hermitian:
        diagonal = input_size(a.diagonal())
        rows = columns = xp.where(diagonal == 0, 0, -(exponents(diagonal) // 2))
    else:
        sizes = a.with_values(input_size(a.values))
        column_sums = sizes.T.row_totals()
        is_uneven = ~(_are_even(sizes.row_totals()) & _are_even(column_sums))
        scales = update_if(
            is_uneven.any(),
            lambda ones: xp.where(is_uneven, _column_scales(sizes, column_sums), ones),
            xp.ones_like(column_sums),
        )
        rows, columns = exponents(_reciprocal(sizes.times(scales))), exponents(scales)
    shifts = take(rows, a.pattern.rows) + take(columns, a.pattern.indices)
    return Equilibrated(a.with_values(scale_input(a.values, shifts)), rows, columns)
