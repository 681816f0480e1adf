"""Whether a Cholesky factorisation failed because its matrix is singular.

Rounding decides whether such a matrix gets a last pivot that is tiny, zero or negative. In each
case the factor before that pivot gives a vector z that the leading block nearly annuls. The matrix
is singular if its other rows annul z too.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import matmul, squares
from jaxsolve._core._scaling import scale_rows
from jaxsolve._core._status import Status, unpack_status
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.cholesky._routes import ROUTES
from jaxsolve.dense.common._hermitian import hermitian_matrix
from jaxsolve.dense.systems._factor_checks import least_singular_value


def _solve(upper: Array, b: Array) -> Array:
    """Return (U^H U)^-1 b without LAPACK, whose calls must not run beside those of a solve."""
    n, place = upper.shape[0], jnp.arange(upper.shape[0])[:, None]

    def forward(k: Array, x: Array) -> Array:
        known = x[k] / upper[k, k]
        return jnp.where(
            place == k, known[0], x - jnp.where(place > k, upper[k].conj()[:, None] * known[0], 0)
        )

    def backward(done: Array, x: Array) -> Array:
        k = n - 1 - done
        rest = jnp.where(place > k, upper[k][:, None] * x, 0).sum()
        return jnp.where(place == k, (x - rest) / upper[k, k], x)

    return jnp.asarray(lax.fori_loop(0, n, backward, lax.fori_loop(0, n, forward, b)))


def _twin(upper: Array, status: Array, a: Array, *, triangle: int) -> list[Array]:
    info, matrix = unpack_status(status), hermitian_matrix(a, triangle)
    place = jnp.arange(1, a.shape[0] + 1, dtype=jnp.int32)[:, None]
    sizes = jnp.sqrt(jnp.abs(jnp.diagonal(a).real))
    last = scale_rows((place == info.index).astype(a.dtype), 1 / jnp.where(sizes > 0, sizes, 1))
    is_known = place < info.index
    known = jnp.where(is_known & is_known.T, upper, jnp.eye(a.shape[0], dtype=a.dtype))
    column = jnp.where(is_known, matmul(matrix, last), 0)
    z = last - _solve(known, column)
    length = jnp.sqrt(squares(scale_rows(z, sizes)).sum())
    # A long z magnifies the noise in the pivot by its length once more.
    allowed = 4 * least_singular_value(sizes) * length * jnp.minimum(length, 256) * sizes[:, None]
    is_null = (jnp.abs(matmul(matrix, z)) <= allowed).all() & jnp.isfinite(length)
    return [
        (info.code == Status.SINGULAR) | ((info.code == Status.NOT_POSITIVE_DEFINITE) & is_null)
    ]


is_singular = Routine(
    "cholesky_is_singular",
    [2, 0, 2],
    lambda *_, **__: [((), np.bool_)],
    _twin,
    takes=ROUTES["cholesky_is_singular"],
)
