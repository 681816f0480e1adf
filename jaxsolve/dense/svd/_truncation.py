"""The projector onto the right singular vectors that a truncated SVD keeps."""

import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import with_value
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import scale_columns
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.eigh._projector import projector_of
from jaxsolve.dense.svd._decomposition import decompose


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


def projector_onto(tall: Array, values: Array, vectors: Array, kept: Array) -> Array:
    """Return it as a function of `tall`, which is of unit size. The others are constants.

    The derivatives are taken in the basis of the vectors, where the small values keep their digits.
    """
    gaps = (values[:, None] - values[None, :]) * (values[:, None] + values[None, :])
    rotated, identity = matmul(tall, vectors), jnp.eye(values.size, dtype=tall.dtype)
    gram = with_value(scale_columns(identity, values**2), matmul(adjoint(rotated), rotated))
    diagonal = projector_of(gram, scale_columns(identity, kept), identity, kept, gaps)
    return with_value(
        _onto_kept(vectors, kept), matmul(matmul(vectors, diagonal), adjoint(vectors))
    )


def kept_projector(tall: Array, rcond: float) -> tuple[Array, Array, Array]:
    """Return the projector, a positive number near the matrix's norm, and a status."""
    found = decompose(tall, "right")
    values, [vectors] = found.values, found.vectors
    projector = projector_onto(found.scaled(tall), values, vectors, values > rcond * values[0])
    norm = jnp.minimum(found.restored(jnp.maximum(values[0], 1)), jnp.finfo(values.dtype).max / 4)
    return projector, norm, found.status
