"""The eigenvalues and eigenvectors of one matrix or pencil, without derivatives."""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core._scaling import largest_part, scale_columns, scale_rows, unit_scale
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve.dense.cholesky._factors import Cholesky
from jaxsolve.dense.common._hermitian import (
    TRIANGLES,
    adjoint,
    entries_read,
    hermitian_matrix,
    symmetry_status,
)
from jaxsolve.dense.common._operation import Outcome
from jaxsolve.dense.common._solutions import after_verdict
from jaxsolve.dense.eigh._routes import decompose_fully
from jaxsolve.dense.eigh._routines import decompose_by_vendor, pick
from jaxsolve.dense.eigh._shortcuts import decompose_by_shortcut, may_take_shortcut
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.triangular._routines import Reading, solve_upper

FullMethod = Literal["auto", "cusolver"]
Method = FullMethod | Literal["lowrank", "involution"]


class Request(NamedTuple):
    triangle: int
    subset: range | None = None
    method: Method = "auto"
    rtol: float | None = None
    vectors: bool = True
    with_status: bool = True


@functools.partial(jax.jit, static_argnums=0)
def decompose(request: Request, a: Array, b: Array | None = None) -> Outcome:
    a, b = lax.stop_gradient((a, b))
    if a.size == 0:
        outputs, status = [a.real.sum(axis=0), a][: 1 + request.vectors], finiteness_status(a)
        return outputs, status if request.with_status else None
    found = _decompose_matrix(request, a) if b is None else _decompose_pencil(request, a, b)
    return found if request.with_status else (found[0], None)


def decompose_whole(
    request: Request, a: Array, b: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return what a derivative needs, whatever was asked for: all pairs, and the status."""
    whole = request._replace(subset=None, vectors=True, with_status=True)
    (w, v), status = decompose(whole, a, b)
    return w, v, status


def _decompose_matrix(request: Request, a: Array) -> Outcome:
    triangle, subset, method, rtol, vectors, with_status = request
    if method == "cusolver":
        return pick(subset, decompose_by_vendor(a, triangle, vectors))
    if rtol and may_take_shortcut(method, a, subset):
        return pick(subset, decompose_by_shortcut(a, triangle, method, rtol))
    return decompose_fully(a, triangle, vectors, with_status, subset)


def _decompose_pencil(request: Request, a: Array, b: Array) -> Outcome:
    """With B = U^H U, the matrix U^-H A U^-1 has the same eigenvalues, and the vectors U V."""
    fresh = Cholesky(request.triangle).factor(b, Checks.ALL)
    factors = fresh.checked()
    # The diagonal of B gives the units, in which A may have any size.
    units = jnp.where(factors.status == 0, 1 / fresh.lengths, 0)
    reduced = after_verdict(factors.status, hermitian_matrix(a, request.triangle))
    size = largest_part(scale_columns(scale_rows(entries_read(a, request.triangle), units), units))
    weights = units * jnp.sqrt(unit_scale(size)[0])
    status = first_failure(
        finiteness_status(size), symmetry_status(a, request.triangle, weights, reduced)
    )
    status = first_failure(status, factors.status)
    for _ in range(2):
        reduced = adjoint(solve_upper(factors.upper, reduced, Reading.ADJOINT))
    # With a poor `b`, its triangles may differ by more than those of a caller's matrix may.
    reduced = hermitian_matrix(reduced, TRIANGLES[None])
    standard = request._replace(triangle=TRIANGLES["L"], rtol=None, with_status=True)
    (w, *rotations), solved = _decompose_matrix(standard, jnp.where(status == 0, reduced, 0))
    assert solved is not None
    outputs = [w, *(solve_upper(factors.upper, y) for y in rotations)]
    status = first_failure(first_failure(status, solved), finiteness_status(outputs[-1]))
    return [nan_if_failed(status, x) for x in outputs], status
