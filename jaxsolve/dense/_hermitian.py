"""The Hermitian matrix that `a` and `uplo` stand for."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
from jax import Array

Uplo = Literal["L", "U"] | None

# The values of `Triangle` in csrc/kernels/small.h.
TRIANGLES: dict[Uplo, int] = {None: 0, "L": 1, "U": 2}


def adjoint(a: Array) -> Array:
    return a.mT.conj()


def entries_read(a: Array, triangle: int) -> Array:
    """Return `a` with zeros in the triangle that is not read."""
    if triangle == TRIANGLES[None]:
        return a
    return jnp.tril(a) if triangle == TRIANGLES["L"] else jnp.triu(a)


def hermitian_view(a: Array, triangle: int) -> Array:
    """Return the Hermitian matrix as a linear function of `a`. It may overflow."""
    return _symmetrize(a, triangle, lambda x, y: (x + y) * 0.5)


def hermitian_matrix(a: Array, triangle: int) -> Array:
    """Return the Hermitian matrix, without overflow."""
    return _symmetrize(a, triangle, _safe_mean)


def _symmetrize(a: Array, triangle: int, mean: Callable[[Array, Array], Array]) -> Array:
    if triangle != TRIANGLES[None]:
        lower = a if triangle == TRIANGLES["L"] else adjoint(a)
        a = jnp.where(jnp.tri(a.shape[-1], dtype=bool), lower, adjoint(lower))
        if not jnp.iscomplexobj(a):
            return a
    return mean(a, adjoint(a))


def _safe_mean(x: Array, y: Array) -> Array:
    # Not x / 2 + y / 2, which XLA rewrites as (x + y) / 2.
    total = x + y
    return jnp.where(jnp.isfinite(total), total * 0.5, x + (y * 0.5 - x * 0.5))
