"""The SVD of a tall matrix of unit size, from the routines that take a whole batch at once.

V and S are the eigenpairs of (A^H A)^(1/2). With S descending, the QR factors of A V are then U
and, but for rounding errors, S. That keeps U orthonormal at any rank.
"""

import math
from collections.abc import Iterator
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._autodiff._rules import nan_where
from jaxsolve._core._arguments import is_known
from jaxsolve._core._matrices import matmul, one_norm, scattered_values, squares
from jaxsolve._core._scaling import scale_columns
from jaxsolve.dense.cholesky._cholesky import cholesky_factor
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint, hermitian_matrix
from jaxsolve.dense.eigh._routes import decompose_fully
from jaxsolve.dense.qr._qr import constant_factors
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.triangular._routines import Reading, solve_upper

# S alone; S and V; or those and U, in one of the shapes of Q.
Wanted = Literal["values", "right", "reduced", "complete"]

_MOST_CHOLESKY_WEIGHT = 100  # the condition number that a step may square
_MOST_FUSED_ORDER = 8  # cuBLAS pads smaller products to many times their size


def _halley_weights(eps: float) -> Iterator[tuple[float, float, float]]:
    """Yield a, b and c for steps x (a + b x^2) / (1 + c x^2) that take [eps, 1] to 1 soonest."""
    least = eps
    while least < 1 - 4 * eps:
        d = (4 * (1 - least**2) / least**4) ** (1 / 3)
        root = (1 + d) ** 0.5
        a = root + (8 - 4 * d + 8 * (2 - least**2) / (least**2 * root)) ** 0.5 / 2
        b = (a - 1) ** 2 / 4
        c = a + b - 1
        yield a, b, c
        least *= (a + b * least**2) / (1 + c * least**2)


def _damped(x: Array, weight: float) -> Array:
    """Return X (I + weight X^H X)^-1."""
    n = x.shape[0]
    identity = jnp.eye(n, dtype=x.dtype)
    if weight > _MOST_CHOLESKY_WEIGHT:
        (q, _), _ = constant_factors(jnp.concatenate([weight**0.5 * x, identity]), "reduced")
        return matmul(q[:n], adjoint(q[n:])) / math.sqrt(weight)
    gram = identity + weight * _gram(x)
    upper, _ = cholesky_factor(
        gram, triangle=TRIANGLES["L"], checks=Checks.NONE.value, upper=True, masks=False
    )
    return adjoint(solve_upper(upper, solve_upper(upper, adjoint(x), Reading.ADJOINT)))


def _mixing(n: int) -> Array:
    """Return an orthogonal matrix with no pattern, from cosine transforms and rotations."""
    odd = 2 * jnp.arange(n, dtype=np.float64) + 1
    phases = jnp.outer(odd, odd) % (8 * n) * (np.pi / 4) / n
    cosines = jnp.cos(phases) * jnp.sqrt(2 / jnp.asarray(n, np.float64))
    angles = 3 * scattered_values(2 * n, odd.dtype).reshape(2, n, 1)
    turned = [
        jnp.cos(x) * cosines + jnp.sin(x) * jnp.flip(cosines, 0)
        for x in angles - jnp.flip(angles, 1)
    ]
    return matmul(*turned)


def _modulus(tall: Array) -> Array:
    """Return (A^H A)^(1/2), by the QDWH iteration of Nakatsukasa, Bai and Gygi.

    A singular value that it leaves short of 1 is below the rounding errors. Its QR steps would need
    to pivot, but for a mixing of the columns. The result is NaN if that has not sufficed.
    """
    (m, n), eps = tall.shape, float(np.finfo(tall.dtype).eps)
    square = tall if m == n else constant_factors(tall, "r")[0][0]
    mixing = _mixing(n).astype(tall.dtype)
    x = matmul(square, mixing) / jnp.sqrt(jnp.maximum(squares(square).sum(), 1)).astype(tall.dtype)
    for a, b, c in _halley_weights(eps):
        x = b / c * x + (a - b / c) * _damped(x, c)
    product = matmul(adjoint(matmul(x, adjoint(mixing))), square)
    modulus = hermitian_matrix(product, TRIANGLES[None])
    bound = 4 * jax.core.max_dim(m, 16) * eps * jnp.maximum(one_norm(modulus), one_norm(square))
    return nan_where(one_norm(product - modulus) > bound, modulus)


def _gram(tall: Array) -> Array:
    if not is_known(tall.shape) or tall.shape[1] > _MOST_FUSED_ORDER:
        return matmul(adjoint(tall), tall)
    return (tall.conj()[:, :, None] * tall[:, None, :]).sum(axis=0)


def _right_pairs(tall: Array, vectors: bool) -> tuple[Array, ...]:
    """Return S, and perhaps V. In twice the precision, the Gram matrix loses only noise."""
    wide = tall.astype(np.result_type(tall.dtype, np.float64))
    is_squared = wide.dtype != tall.dtype
    matrix = _gram(wide) if is_squared else _modulus(tall)
    (w, *v), _ = decompose_fully(matrix, TRIANGLES["L"], vectors, with_status=False)
    w = jnp.maximum(jnp.flip(w), 0)
    values = (jnp.sqrt(w) if is_squared else w).astype(tall.real.dtype)
    return values, *(jnp.flip(x, 1).astype(tall.dtype) for x in v)


def svd_from_eigh(tall: Array, *, wanted: Wanted) -> list[Array]:
    values, *v = _right_pairs(tall, vectors=wanted != "values")
    if wanted == "values" or wanted == "right":
        return [values, *v]
    (q, r), _ = constant_factors(matmul(tall, *v), wanted)
    diagonal = jnp.pad(jnp.diagonal(r), (0, q.shape[1] - values.size))
    # Our reflectors leave the diagonal real.
    return [values, *v, scale_columns(q, jnp.where(diagonal.real < 0, -1, 1))]
