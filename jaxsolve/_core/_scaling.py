"""Exact scaling by powers of two.

Near the ends of the float range the vendors' routines go wrong without saying so: sums of squares
and complex division overflow, and XLA's CPU back end flushes subnormal numbers to zero.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def part_size(x: Array) -> Array:
    """Return the size of each entry's larger part, which unlike its modulus cannot overflow."""
    return jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)) if jnp.iscomplexobj(x) else jnp.abs(x)


def largest_part(x: Array, axis: int | None = None) -> Array:
    """Return the largest `part_size`, or infinity if an entry is not finite."""
    return jnp.max(jnp.where(jnp.isfinite(x), part_size(x), jnp.inf), axis=axis, initial=0)


def _exponent(size: Array) -> Array:
    limits = np.finfo(size.dtype)
    biased = lax.bitcast_convert_type(size, np.dtype(f"int{limits.bits}")) >> limits.nmant
    return biased - (limits.maxexp - 1)


def _power_of_two(exponent: Array, dtype: np.dtype) -> Array:
    limits = np.finfo(dtype)
    exponent = jnp.clip(exponent, limits.minexp, -limits.minexp)
    return lax.bitcast_convert_type((exponent + (limits.maxexp - 1)) << limits.nmant, dtype)


def unit_scale(size: Array) -> tuple[Array, Array]:
    """Return a power of two near `1 / size`, and its inverse. Both are normal numbers."""
    exponent = _exponent(size)
    return _power_of_two(-exponent, size.dtype), _power_of_two(exponent, size.dtype)


def _excess(exponent: Array, dtype: np.dtype) -> Array:
    slack = np.finfo(dtype).maxexp // 4
    return exponent - jnp.clip(exponent, -slack, slack)


def safe_scale(size: Array) -> tuple[Array, Array]:
    """Like `unit_scale`, but only as far as the middle of the range: it is 1 for most sizes.

    That leaves room for much smaller entries beside the largest.
    """
    excess = _excess(_exponent(size), size.dtype)
    return _power_of_two(-excess, size.dtype), _power_of_two(excess, size.dtype)


def scale_rows(x: Array, scales: Array) -> Array:
    return x * scales[:, None].astype(x.dtype)


def scale_columns(x: Array, scales: Array) -> Array:
    return x * scales[None, :].astype(x.dtype)


def exponents(x: Array) -> Array:
    """Return each entry's binary exponent. That of zero is far below all others."""
    size = part_size(x)
    return jnp.where(size == 0, -(2**20), _exponent(size).astype(jnp.int32))


def times_power_of_two(x: Array, exponent: Array) -> Array:
    """Return `x 2^exponent`, in three steps because that power may be out of range."""
    real = np.finfo(x.dtype).dtype
    reach = -3 * np.finfo(real).minexp
    exponent = jnp.clip(exponent, -reach, reach).astype(jnp.int32)
    # A third, rounded towards zero. XLA would visit every entry to compile `lax.div`.
    third = ((exponent * (2**16 // 3 + 1)) >> 16) - (exponent >> 31)
    for part in third, third, exponent - 2 * third:
        x = x * _power_of_two(part.astype(f"int{8 * real.itemsize}"), real).astype(x.dtype)
    return x


def split_product(values: Array) -> tuple[Array, Array]:
    """Return the product of a vector as a number near 1, or zero, and an exponent of two."""

    def split(x: Array, exponent: Array) -> tuple[Array, Array]:
        level = jnp.where(x == 0, 0, exponents(x))
        return times_power_of_two(x, -level), exponent + level

    one, zero = jnp.ones_like(values, shape=()), jnp.zeros_like(values, jnp.int32, shape=())
    size, exponent = lax.reduce(
        split(values, zero), (one, zero), lambda x, y: split(x[0] * y[0], x[1] + y[1]), (0,)
    )
    return size, exponent


def column_excess(b: Array, shifts: Array | int, lowest: float, highest: float) -> Array:
    """Return the exponent of two by which each column of `b 2^shifts` lies outside a range.

    The range is in fractions of the largest exponent, and a column counts by its largest entry.
    """
    level, most = (exponents(b) + shifts).max(axis=0, keepdims=True), np.finfo(b.dtype).maxexp
    return level - jnp.clip(level, int(lowest * most), int(highest * most))


def solve_in_range(solve: Callable[[Array], Array], b: Array, after: Array | None = None) -> Array:
    """Return `diag(after) solve(b)`, with each column in range during the solve."""
    down, up = safe_scale(largest_part(b, axis=0))
    x = solve(scale_columns(b, down))
    return x * (up[None, :] if after is None else after[:, None] * up[None, :]).astype(x.dtype)


def solve_scaled_rows(solve: Callable[[Array], Array], b: Array, scales: Array) -> Array:
    """Likewise return `solve(diag(scales) b)`. An entry's size counts only once it is scaled."""
    shifts = exponents(scales)[:, None]
    excess = column_excess(b, shifts, -1 / 4, 1 / 4)
    return times_power_of_two(solve(times_power_of_two(b, shifts - excess)), excess)


def solve_shifted(solve: Callable[[Array], Array], b: Array, before: Array, after: Array) -> Array:
    """Return `diag(2^after) solve(diag(2^before) b)`, with each column in range during the solve.

    A large column shrinks no more than it must, which spares its smallest entries.
    """
    excess = column_excess(b, before[:, None], -1 / 4, 3 / 4)
    x = solve(times_power_of_two(b, before[:, None] - excess))
    return times_power_of_two(x, after[:, None] + excess)


def divide_by_real(x: Array, divisors: Array) -> Array:
    """Divide each part, since a complex division squares the divisor, which may overflow."""
    if jnp.iscomplexobj(x):
        return lax.complex(x.real / divisors, x.imag / divisors)
    return x / divisors
