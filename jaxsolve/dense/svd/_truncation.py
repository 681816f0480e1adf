"""The projector onto the right singular vectors that a truncated SVD keeps."""

import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import largest_part, scale_columns, unit_scale
from jaxsolve._core._status import Status, finiteness_status, first_failure, status_if
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.eigh._projector import projector_of
from jaxsolve.dense.qr._stored import StoredQr


def _singular_pairs(tall: Array) -> tuple[Array, Array]:
    qr = StoredQr.of(tall, 0.0)
    r = scale_columns(qr.tree.root.r(), 1 / qr.scales)
    _, values, rows = jnp.linalg.svd(r)
    return values, adjoint(rows)


def _onto_kept(vectors: Array, kept: Array) -> Array:
    """Sum over the kept or the dropped vectors, whichever are fewer, as their errors add up.

    At full rank that gives exactly the identity.
    """
    keeps_most = 2 * kept.sum() > kept.size
    fewer = jnp.where((kept != keeps_most)[None, :], vectors, 0)
    rough = matmul(fewer, adjoint(fewer))
    # This squares the vectors' departure from orthonormality, which would otherwise reach x.
    onto = 2 * rough - matmul(rough, rough)
    return jnp.where(keeps_most, jnp.eye(kept.size, dtype=vectors.dtype) - onto, onto)


def kept_projector(tall: Array, rcond: float) -> tuple[Array, Array, Array]:
    """Return the projector, a positive number near the matrix's norm, and a status."""
    size = largest_part(lax.stop_gradient(tall))
    status = finiteness_status(size)
    down, up = unit_scale(size)
    unit = identity_if_failed(status, tall * down.astype(tall.dtype))
    values, vectors = _singular_pairs(lax.stop_gradient(unit))
    kept = values > rcond * values[0]
    gaps = (values[:, None] - values[None, :]) * (values[:, None] + values[None, :])
    gram = matmul(adjoint(unit), unit)
    projector = projector_of(gram, _onto_kept(vectors, kept), vectors, kept, gaps)
    lost = ~(jnp.isfinite(values).all() & jnp.isfinite(vectors).all())
    norm = jnp.minimum(up * jnp.maximum(values[0], 1), jnp.finfo(up.dtype).max / 4)
    return projector, norm, first_failure(status, status_if(lost, Status.NOT_CONVERGED))
