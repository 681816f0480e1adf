"""Householder QR of a tall matrix, with a test of its rank."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._info import Status, finiteness_status, first_failure, status_if
from jaxsolve._primitive import Routine
from jaxsolve.dense import _systems
from jaxsolve.dense._scaling import largest_part, scale_columns, unit_scale

# In units of eps. Rounding leaves a dependent column up to a few of them from the others' span.
_RANK_TOLERANCE = 16


def _geqrf_twin(a: Array) -> list[Array]:
    transposed, scales = jnp.linalg.qr(a, mode="raw")
    return [transposed.mT, scales]


def _ormqr_twin(qr: Array, scales: Array, b: Array, *, adjoint: bool) -> list[Array]:
    return [lax.linalg.ormqr(qr, scales, b, transpose=adjoint) if b.size else b]


def _trsm_twin(upper: Array, b: Array, *, adjoint: bool) -> list[Array]:
    x = lax.linalg.triangular_solve(
        upper, b, left_side=True, transpose_a=adjoint, conjugate_a=adjoint
    )
    return [x]


_geqrf = Routine(
    "geqrf",
    [2],
    lambda shape, dtype: [(shape, dtype), (shape[1:], dtype)],
    _geqrf_twin,
    in_place=True,
)
_ormqr = Routine("ormqr", [2, 1, 2], _systems.solution_results, _ormqr_twin, in_place=True)
_trsm = Routine("trsm", [2, 2], _systems.solution_results, _trsm_twin, in_place=True)


@dataclasses.dataclass(frozen=True)
class Qr:
    """A = Q [R; 0]."""

    reflectors: Array
    reflector_scales: Array
    r: Array
    status: Array

    def apply_q(self, b: Array, *, adjoint: bool = False) -> Array:
        return _ormqr(self.reflectors, self.reflector_scales, b, adjoint=adjoint)[0]

    def solve_r(self, b: Array, *, adjoint: bool = False) -> Array:
        return _trsm(self.r, b, adjoint=adjoint)[0]


def factorize_tall(a: Array) -> tuple[Qr, Array]:
    """Scale the columns of `a` to about unit size. Return the factors of that, and the scales."""
    sizes = largest_part(a, axis=0)
    status = finiteness_status(sizes)
    column_scales, _ = unit_scale(sizes)
    scaled = scale_columns(a, column_scales)
    reflectors, scales = _geqrf(_systems.identity_if_failed(status, scaled))
    r = jnp.triu(reflectors[: a.shape[1]])
    return Qr(reflectors, scales, r, first_failure(status, _rank_status(scaled, r))), column_scales


def _rank_status(a: Array, r: Array) -> Array:
    """Test the least singular value of `a` with unit columns, through three upper bounds on it."""
    eps = jnp.finfo(r.dtype).eps
    tolerance = _RANK_TOLERANCE * eps
    lengths = jnp.linalg.norm(r, axis=0)

    def size(z: Array) -> Array:
        return jnp.linalg.vector_norm(jnp.abs(z) * lengths)

    def solve(b: Array, *, adjoint: bool) -> Array:
        return _trsm(r, b[:, None], adjoint=adjoint)[0][:, 0]

    def times_a(z: Array) -> Array:
        return (a * z[None, :]).sum(axis=1)

    # First, each column's distance from the span of those before it.
    distances = jnp.where(lengths > 0, jnp.abs(jnp.diagonal(r)) / lengths, 0)
    deficient = ~(distances > tolerance).all()

    # That misses a small difference of large columns, which a step of inverse iteration finds.
    # Its start has no pattern that a null vector might be orthogonal to.
    start = jnp.sin(jnp.arange(1, r.shape[0] + 1, dtype=lengths.dtype) ** 2) * lengths
    image = solve(start.astype(r.dtype), adjoint=True)
    z = solve(image, adjoint=False)
    deficient |= ~(jnp.linalg.norm(image) > tolerance * size(z))

    # The error in R grows with the rows and can hide both, so refine z and try it on `a` itself.
    # The correction leaves out the weak direction, which is z.
    z = z / size(z).astype(z.dtype)
    weak = image / jnp.linalg.norm(image).astype(z.dtype)
    error = solve((a.conj() * times_a(z)[:, None]).sum(axis=0), adjoint=True)
    z = z - solve(error - weak * (weak.conj() * error).sum(), adjoint=False)
    deficient |= jnp.linalg.norm(times_a(z)) < tolerance * size(z)

    column = _systems.first_true(~(distances > jnp.maximum(distances.min(), eps**0.5)))
    return status_if(deficient, Status.RANK_DEFICIENT, column)
