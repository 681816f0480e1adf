"""The derivative of the factors in A = L U, where the rows of A are in their final order."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import OwnDerivative, nan_tangent_where
from jaxsolve._core._matrices import matmul
from jaxsolve.dense.triangular._triangular import UNIT_LOWER, divide_by_upper


@OwnDerivative
def packed_factors(a: Array, packed: Array) -> Array:
    """Return the constant `packed`, as a function of the matrix `a` that it factors."""
    return packed


@packed_factors.defjvp
def _packed_factors_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    """In the first k = min(m, n) rows, L^-1 dA = X U + dU, with X = L^-1 dL strictly lower.

    So X is the strictly lower part of L^-1 dA U^-1. The other rows have dA = dL U + L dU.
    """
    result, da = packed_factors(*primals), tangents[0]
    k = min(result.shape)
    has_zero_pivot = (jnp.diagonal(result) == 0).any()
    packed = jnp.where(
        has_zero_pivot, jnp.eye(len(result), result.shape[1], dtype=result.dtype), result
    )
    square = packed[:k, :k]
    top = UNIT_LOWER.solve(square, da[:k])
    x = jnp.tril(divide_by_upper(top[:, :k], square), -1)
    du = jnp.triu(top - matmul(x, jnp.triu(packed[:k])))
    dl = UNIT_LOWER.multiply(square, x)
    tangent = du + jnp.pad(jnp.tril(dl, -1), ((0, 0), (0, du.shape[1] - k)))
    if len(packed) > k:
        below = divide_by_upper(da[k:] - matmul(packed[k:], du), square)
        tangent = jnp.concatenate([tangent, below])
    return result, nan_tangent_where(has_zero_pivot, tangent)
