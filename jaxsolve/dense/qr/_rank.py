"""The test of a tall matrix's rank."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._matrices import scattered_values
from jaxsolve._core._scaling import scale_columns
from jaxsolve._core._status import Status, first_true, status_if
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.qr._routes import ROUTES
from jaxsolve.dense.triangular._routines import Reading, solve_upper


def default_tolerance(dtype: np.dtype) -> float:
    """Rounding leaves a dependent column up to a few eps from the others' span."""
    return 16 * float(np.finfo(dtype).eps)


def rank_status(tall: Array, scales: Array, packed: Array, tolerance: float) -> Array:
    """Judge `tall`, given the R of its columns times `scales`."""
    return _rank(tall, scales, packed, tolerance=tolerance)[0]


def _twin(tall: Array, scales: Array, packed: Array, *, tolerance: float) -> list[Array]:
    """Test the least singular value with unit columns, through three upper bounds on it."""
    a, r = scale_columns(tall, scales), jnp.triu(packed[: tall.shape[1]])
    lengths = jnp.linalg.norm(r, axis=0)

    def size(z: Array) -> Array:
        return jnp.linalg.vector_norm(jnp.abs(z) * lengths)

    def solve(b: Array, reading: Reading = Reading.PLAIN) -> Array:
        return solve_upper(packed, b[:, None], reading)[:, 0]

    def times_a(z: Array) -> Array:
        return (a * z[None, :]).sum(axis=1)

    # First, each column's distance from the span of those before it.
    distances = jnp.where(lengths > 0, jnp.abs(jnp.diagonal(r)) / lengths, 0)
    deficient = ~(distances > tolerance).all()
    suspect = jnp.maximum(distances.min(), jnp.finfo(r.dtype).eps ** 0.5)
    column = first_true(~(distances > suspect))
    if tolerance <= 0:
        return [status_if(deficient, Status.RANK_DEFICIENT, column)]

    # That misses a small difference of large columns, which a step of inverse iteration finds.
    start = scattered_values(r.shape[0], lengths.dtype) * lengths
    image = solve(start.astype(r.dtype), Reading.ADJOINT)
    weak = image / jnp.linalg.norm(image).astype(image.dtype)
    z = solve(weak)
    deficient |= ~((tolerance * size(z) < 1) & (size(z) > 0))

    # The error in R grows with the rows and can hide both, so refine z and try it on `a` itself.
    # The correction leaves out the weak direction, which is z.
    z = z / size(z).astype(z.dtype)
    error = solve((a.conj() * times_a(z)[:, None]).sum(axis=0), Reading.ADJOINT)
    z = z - solve(error - weak * (weak.conj() * error).sum())
    deficient |= jnp.linalg.norm(times_a(z)) < tolerance * size(z)
    return [status_if(deficient, Status.RANK_DEFICIENT, column)]


_rank = Routine(
    "rank",
    [2, 1, 2],
    lambda *_, **__: [((), np.int32)],
    _twin,
    takes=ROUTES["rank"],
)
