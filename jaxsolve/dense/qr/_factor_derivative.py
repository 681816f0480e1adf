"""The derivatives of Q and R."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._rules import OwnDerivative, nan_tangent_where
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import largest_part, scale_columns, unit_scale
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.lu import gesv
from jaxsolve.dense.qr._rank import default_tolerance, rank_status
from jaxsolve.dense.triangular._triangular import divide_by_upper


def _divisor(r: Array, is_tall: bool) -> tuple[Array, Array]:
    """Return the square of R that the rule divides by, and whether its columns are dependent."""
    k = len(r)
    square = r[:, :k]
    if not is_tall and not jnp.iscomplexobj(r):
        # The other columns of a real square Q leave the last no freedom.
        square = jnp.where(jnp.arange(k)[None, :] == k - 1, jnp.eye(k, dtype=r.dtype), square)
    constant = lax.stop_gradient(square)
    scales, _ = unit_scale(largest_part(constant, axis=0))
    status = rank_status(
        constant, scales, scale_columns(constant, scales), default_tolerance(r.dtype)
    )
    return identity_if_failed(status, square), status != 0


@OwnDerivative
def reduced_factors(a: Array, q: Array, r: Array) -> tuple[Array, Array]:
    """Return the constants `q` and `r`, as functions of the matrix `a` that they factor."""
    return q, r


@reduced_factors.defjvp
def _reduced_factors_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    """Q^H dA = W R + dR, where W = Q^H dQ is skew-Hermitian.

    dR R^-1 is upper triangular with a real diagonal, so the rest of Q^H dA R^-1 gives W. What dA
    has outside the span of a tall Q goes to dQ alone.
    """
    (q, r), da = reduced_factors(*primals), tangents[0]
    m, k = q.shape
    square, is_dependent = _divisor(r, is_tall=m > k)
    c = divide_by_upper(da[:, :k], square)
    inside = matmul(adjoint(q), c)
    lower = jnp.where(jnp.eye(k, dtype=bool), inside * 0.5, jnp.tril(inside))
    w = lower - adjoint(lower)
    dr = jnp.triu(matmul(adjoint(q), da) - matmul(w, r))
    if jnp.iscomplexobj(r):
        dr = jnp.where(jnp.eye(k, r.shape[1], dtype=bool), dr.real.astype(r.dtype), dr)
    dq = matmul(q, w - inside) + c if m > k else matmul(q, w)
    return (q, r), (nan_tangent_where(is_dependent, dq), nan_tangent_where(is_dependent, dr))


@OwnDerivative
def complement(reflected: Array, rest: Array) -> Array:
    """Return the constant `rest` of a product of n reflectors, as a function of its first columns.

    None of the reflectors may be the identity.
    """
    return rest


@complement.defjvp
def _complement_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    """With Y = Q[:, :n] - I, whose top square is T, the whole product is I + Y T^-H Y^H."""

    def varying_part(reflected: Array) -> Array:
        m, n = reflected.shape
        y = reflected - jnp.eye(m, n, dtype=reflected.dtype)
        return matmul(y, gesv(adjoint(y[:n]), adjoint(y[n:]), vector=False))

    return complement(*primals), jax.jvp(varying_part, primals[:1], tangents[:1])[1]
