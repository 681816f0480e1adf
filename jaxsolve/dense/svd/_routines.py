"""The SVD of one tall matrix, without derivatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._arguments import Shape
from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve._core._status import Status, finiteness_status, first_failure, status_if
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.svd._from_eigh import Wanted, svd_from_eigh


def _results(shape: Shape, dtype: np.dtype, wanted: Wanted) -> list[Result]:
    m, n = shape
    left = (m, m if wanted == "complete" else n)
    results: list[Result] = [((n,), np.finfo(dtype).dtype), ((n, n), dtype), (left, dtype)]
    return results[: {"values": 1, "right": 2}.get(wanted, 3)]


def _twin(tall: Array, *, wanted: Wanted) -> list[Array]:
    if wanted == "values":
        return [lax.linalg.svd(tall, compute_uv=False)]
    u, values, rows = lax.linalg.svd(tall, full_matrices=wanted == "complete")
    return [values, adjoint(rows), *([] if wanted == "right" else [u])]


_svd = Routine("svd", [2], _results, _twin, twin_needs_x64=True, on_gpu=svd_from_eigh)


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
    status = finiteness_status(size)
    down, up = unit_scale(jnp.where(status == 0, size, 1))
    found = _svd(identity_if_failed(status, tall * down.astype(tall.dtype)), wanted=wanted)
    # A routine that fails spoils all of a result.
    is_lost = jnp.stack([jnp.isnan(x.ravel()[0]) for x in found]).any()
    return Decomposition(
        values=jnp.where(is_lost, 1, found[0]),
        vectors=[identity_if_failed(is_lost.astype(np.int32), x) for x in found[1:]],
        down=down,
        up=up,
        status=first_failure(status, status_if(is_lost, Status.NOT_CONVERGED)),
    )
