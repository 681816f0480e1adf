"""The projector onto the right singular vectors that a truncated SVD keeps, and its derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._info import Status, finiteness_status, first_failure, status_if
from jaxsolve.dense import _systems
from jaxsolve.dense._hermitian import adjoint
from jaxsolve.dense._members import matmul
from jaxsolve.dense._qr import QrFactors
from jaxsolve.dense._scaling import largest_part, scale_columns, unit_scale


def _singular_pairs(tall: Array) -> tuple[Array, Array]:
    qr = QrFactors.of(tall, 0.0)
    r = scale_columns(qr.tree.root.r(), 1 / qr.scales)
    _, values, rows = jnp.linalg.svd(r)
    return values, adjoint(rows)


def kept_projector(tall: Array, rcond: float | None) -> tuple[Array, Array, Array]:
    """Return the projector, a positive number near the matrix's norm, and a status."""
    size = largest_part(lax.stop_gradient(tall))
    status = finiteness_status(size)
    down, up = unit_scale(size)
    unit = _systems.identity_if_failed(status, tall * down.astype(tall.dtype))
    values, vectors = _singular_pairs(lax.stop_gradient(unit))
    if rcond is None:
        rcond = jax.core.max_dim(tall.shape[1], 16) * float(np.finfo(tall.dtype).eps)
    projector = _projector(unit, values, vectors, values > rcond * values[0])
    lost = ~(jnp.isfinite(values).all() & jnp.isfinite(vectors).all())
    norm = jnp.minimum(up * jnp.maximum(values[0], 1), jnp.finfo(up.dtype).max / 4)
    return projector, norm, first_failure(status, status_if(lost, Status.NOT_CONVERGED))


@jax.custom_jvp
def _projector(tall: Array, values: Array, vectors: Array, kept: Array) -> Array:
    # From the dropped vectors, so that at full rank it is exactly the identity.
    dropped = jnp.where(kept[None, :], 0, vectors)
    return jnp.eye(vectors.shape[0], dtype=vectors.dtype) - matmul(dropped, adjoint(dropped))


@_projector.defjvp
def _projector_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    """With G = T^H T and Q = I - P, dP = Y + Y^H, where Y = P Y Q and G Y - Y G = P dG Q.

    Only gaps between a kept and a dropped value divide, so ties among either do no harm.
    """
    tall, (values, vectors, kept) = primals[0], lax.stop_gradient(primals[1:])
    projector = _projector(tall, values, vectors, kept)
    rest = jnp.eye(projector.shape[0], dtype=projector.dtype) - projector
    gram, gram_tangent = jax.jvp(lambda t: matmul(adjoint(t), t), (tall,), tangents[:1])

    def corner(y: Array) -> Array:
        return matmul(matmul(projector, y), rest)

    def multiply(y: Array) -> Array:
        return corner(matmul(gram, y) - matmul(y, gram)) + (y - corner(y))

    def solve(y: Array) -> Array:
        gaps = (values[:, None] - values[None, :]) * (values[:, None] + values[None, :])
        divisors = jnp.where(kept[:, None] & ~kept[None, :], gaps, 1).astype(y.dtype)
        rotated = matmul(matmul(adjoint(vectors), y), vectors)
        return matmul(matmul(vectors, rotated / divisors), adjoint(vectors))

    y = lax.custom_linear_solve(
        multiply,
        corner(gram_tangent),
        lambda _, r: solve(r),
        lambda _, r: _systems.hermitian_solve(solve, r, True),
    )
    return projector, y + adjoint(y)
