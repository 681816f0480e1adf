"""The SVD that other operations build on: of unit size, and finite even if it failed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.svd._routines import Wanted, tall_svd


class Decomposition(NamedTuple):
    """That of `down` times a tall matrix, which is of unit size; or, if it failed, of I."""

    values: Array
    vectors: list[Array]  # V and U, as far as they are wanted
    down: Array
    up: Array
    status: Array

    def scaled(self, tall: Array) -> Array:
        """Return the matrix that was decomposed, as a function of `tall`."""
        return identity_if_failed(self.status, tall * self.down.astype(tall.dtype))

    def restored(self, x: Array) -> Array:
        return x * self.up.astype(x.dtype)


@jax.jit(static_argnums=1)
def decompose(tall: Array, wanted: Wanted) -> Decomposition:
    tall = lax.stop_gradient(tall)
    size = largest_part(tall)
    down, up = unit_scale(jnp.where(jnp.isfinite(size), size, 1))
    values, status, vh, *u = tall_svd(tall * down.astype(tall.dtype), wanted)
    vectors = [identity_if_failed(status, x) for x in (adjoint(vh), *u)]
    return Decomposition(jnp.where(status == 0, values, 1), vectors, down, up, status)
