"""A bound on a determinant that is close to it, where Hadamard's has 0.72 bits to spare a row.

It is Hadamard's bound on det(M a), over det(M), for a triangular M that makes the rows nearly
orthogonal. M is only a guess. The bound holds for any M, since the product is exact.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve.dense.cholesky import cholesky
from jaxsolve.dense.triangular._routines import Reading, solve_upper
from jaxsolve.exact import _bounds, _integers
from jaxsolve.exact._product import multiply_in_jax, product_width

_MULTIPLIER_BITS = 30
_MOST_WIDTH = 8


def _as_floats(integers: Array) -> Array:
    """Horner's rule is exact until the sum is far larger than the bytes that remain."""
    values = lax.bitcast_convert_type(integers[..., -1], jnp.int8).astype(jnp.float64)
    for place in reversed(range(integers.shape[-1] - 1)):
        values = 256 * values + integers[..., place].astype(jnp.float64)
    return values


def _orthogonaliser(rows: Array) -> Array:
    is_padding = ~rows.any(axis=1)
    upper = cholesky(rows @ rows.T + jnp.diag(is_padding.astype(rows.dtype)), upper=True, rcond=0)
    inverse = solve_upper(upper, jnp.eye(len(rows), dtype=rows.dtype), Reading.ADJOINT)
    scaled = inverse * (2.0**_MULTIPLIER_BITS / jnp.abs(inverse).max(axis=1, keepdims=True))
    return jnp.nan_to_num(scaled).astype(jnp.int32)


@jax.jit
def _squares_and_diagonal(a: Array) -> tuple[Array, Array]:
    multiplier = jnp.tril(_orthogonaliser(_as_floats(a)))
    left = _integers.from_traced(multiplier)
    product = _as_floats(multiply_in_jax(left, a, product_width(left, a)))
    return (product**2).sum(axis=1), multiplier.diagonal()


def tight_determinant_bits(padded: Any, order: int, plain_bits: int) -> int:
    """Return the better of this bound and the plain one, which stands if floats find no M."""
    if padded.shape[-1] > _MOST_WIDTH:
        return plain_bits
    with jax.enable_x64(True):
        squares, diagonal = (x[:order] for x in jax.device_get(_squares_and_diagonal(padded)))
    if not diagonal.all():
        return plain_bits
    bits = np.log2(np.maximum(squares, 1) / diagonal.astype(np.float64) ** 2) / 2
    return min(plain_bits, _bounds.ceiling(max(bits.sum(), 0)))
