"""b - A x in twice the working precision.

Compilers fuse a product with a sum, which breaks the usual error-free product. Here every product
is of half-length numbers and so is exact, fused or not, and the halves are cut by masking bits,
which leaves nothing to simplify.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._arguments import is_known

# A number as an unevaluated sum, with the larger part first.
Pair = tuple[Array, Array]

# XLA may store a product for each entry of the matrix and each of these columns.
_COLUMNS_AT_ONCE = 4


def _halves(x: Array) -> Pair:
    limits = np.finfo(x.dtype)
    dropped = (limits.nmant + 2) // 2
    bits = lax.bitcast_convert_type(x, np.dtype(f"int{limits.bits}"))
    high = lax.bitcast_convert_type(bits & -(1 << dropped), x.dtype)
    return high, x - high


def _ordered_sum(larger: Array, smaller: Array) -> Pair:
    total = larger + smaller
    return total, smaller - (total - larger)


def _product(a: Array, x: Array) -> Pair:
    (a_high, a_low), (x_high, x_low) = _halves(a), _halves(x)
    partial, first_error = _ordered_sum(a_high * x_high, a_high * x_low)
    total, second_error = _ordered_sum(partial, a_low * x_high)
    return total, a_low * x_low + (first_error + second_error)


def _add(x: Pair, y: Pair) -> Pair:
    total = x[0] + y[0]
    share = total - x[0]
    error = (x[0] - (total - share)) + (y[0] - share)
    return _ordered_sum(total, error + (x[1] + y[1]))


def _real_residual(a: Array, x: Array, b: Array) -> Array:
    def of_column(column: Pair) -> Array:
        unknowns, sides = column
        zero = jnp.zeros_like(sides, shape=())
        products = lax.reduce(_product(a, -unknowns[None, :]), (zero, zero), _add, (1,))
        return _add(products, (sides, jnp.zeros_like(sides)))[0]

    at_once = _COLUMNS_AT_ONCE if is_known(b.shape) else None
    return jnp.transpose(lax.map(of_column, (x.T, b.T), batch_size=at_once))


def precise_residual(terms: Sequence[Array], x: Array, b: Array) -> Array:
    """Return `b - sum(terms) @ x`, rounded once. Entries are far from the ends of the range."""
    a, x = jnp.concatenate(terms, axis=1), jnp.concatenate([x] * len(terms))
    if not jnp.iscomplexobj(a):
        return _real_residual(a, x, b)
    parts = jnp.concatenate([x.real, x.imag])
    real = _real_residual(jnp.concatenate([a.real, -a.imag], axis=1), parts, b.real)
    imaginary = _real_residual(jnp.concatenate([a.imag, a.real], axis=1), parts, b.imag)
    return lax.complex(real, imaginary)
