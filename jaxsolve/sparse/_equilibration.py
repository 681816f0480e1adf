"""Scales a matrix by powers of two, so that its units choose no pivot and hide no error."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _sharding
from jaxsolve._scaling import exponents, part_size, times_power_of_two
from jaxsolve.sparse._csr import CSR, row_sums
from jaxsolve.sparse._products import multiply_vectors
from jaxsolve.sparse._routine import take

# Sizes that differ by less than this factor are as good as equal.
_EVEN = 16
_MOST_SWEEPS, _SETTLED_BITS = 32, 0.25


class Equilibrated(NamedTuple):
    """`a` is `diag(2^rows) original diag(2^columns)`."""

    a: CSR
    rows: Array
    columns: Array

    def scale_sides(self, b: Array) -> tuple[Array, Array]:
        """Scale each row of `b`. Also return the exponents that restore its solution."""
        limits = np.finfo(b.dtype)
        sizes = exponents(b) + self.rows[None]
        largest = sizes.max(axis=1, keepdims=True)
        spread = largest - jnp.where(b == 0, largest, sizes).min(axis=1, keepdims=True)
        # The largest entry becomes 1, unless the smallest one's residual would then underflow.
        room = jnp.clip(spread + limits.minexp + 2 * limits.nmant, 0, 3 * limits.maxexp // 4)
        excess = largest - room
        return times_power_of_two(b, self.rows[None] - excess), self.columns[None] + excess


def _times(a: CSR, x: Array) -> Array:
    return multiply_vectors(a.pattern, a.values, x)


def _reciprocal(sums: Array) -> Array:
    tiny = float(np.finfo(sums.dtype).tiny)
    return 1 / jnp.clip(sums, tiny, 1 / tiny)


def _are_even(sizes: Array) -> Array:
    return sizes.max() / _EVEN < sizes.min()


def _geometric_columns(sizes: CSR) -> Array:
    """Return the scales that bring the entries' logarithms nearest to zero, or some way there."""
    is_entry = sizes.values != 0
    logs = jnp.log2(jnp.where(is_entry, sizes.values, 1))
    both = sizes.with_values(jnp.stack([is_entry.astype(sizes.dtype), logs]))
    ones = jnp.ones((2, sizes.shape[0]), sizes.dtype)
    sides = [(x.with_values(x.values[0]), _times(x, ones)) for x in (both, both.T)]

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        scales = old = state[0]
        for neighbours, (counts, totals) in sides:
            scales = -(totals + _times(neighbours, scales)) / jnp.maximum(counts, 1)
        return scales, jnp.abs(scales - old).max(), state[2] + 1

    start = jnp.zeros(sizes.shape[1], sizes.dtype), jnp.array(np.inf, sizes.dtype), jnp.int32(0)
    scales, _, _ = lax.while_loop(
        lambda state: (state[1] > _SETTLED_BITS) & (state[2] < _MOST_SWEEPS),
        sweep,
        tuple(_sharding.vary_together(sizes, *start)[1:]),
    )
    return _reciprocal(jnp.exp2(-scales))


def _column_scales(sizes: CSR, column_sums: Array) -> Array:
    """Try the columns' units as they are, as if they alone were off, and as if the rows' were too.

    Scaling rows and then columns would not do: on a sparse matrix, a first step on the wrong side
    takes hundreds more to undo. The best units leave the entries largest beside their rows' sums.
    """
    diagonal = sizes.diagonal()
    candidates = jnp.stack(
        [
            jnp.ones_like(column_sums),
            _reciprocal(column_sums),
            lax.rsqrt(jnp.where(diagonal == 0, 1, diagonal)),
            _geometric_columns(sizes),
        ]
    )
    rows = _reciprocal(_times(sizes, candidates))
    logs = take(jnp.log2(rows), sizes.pattern.rows)
    logs += take(jnp.log2(candidates), sizes.pattern.indices)
    best = jnp.where(sizes.values[None] == 0, 0, logs - logs[:1]).sum(axis=1).argmax()
    columns = _reciprocal(_times(sizes.T, rows[best]))
    return jnp.where(_are_even(columns), 1, columns)


def equilibrate(a: CSR, hermitian: bool) -> Equilibrated:
    if hermitian:
        diagonal = a.diagonal()
        rows = columns = jnp.where(diagonal == 0, 0, -(exponents(diagonal) // 2))
    else:
        sizes = a.with_values(part_size(a.values))
        column_sums = row_sums(sizes.T)
        scales = lax.cond(
            _are_even(row_sums(sizes)) & _are_even(column_sums),
            lambda: jnp.ones_like(column_sums),
            lambda: _column_scales(sizes, column_sums),
        )
        rows, columns = exponents(_reciprocal(_times(sizes, scales))), exponents(scales)
    shifts = take(rows, a.pattern.rows) + take(columns, a.pattern.indices)
    return Equilibrated(a.with_values(times_power_of_two(a.values, shifts)), rows, columns)
