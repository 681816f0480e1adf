"""JAX's primitives for one member, on our routines. They keep JAX's meaning, and test nothing."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxsolve.dense.cholesky._cholesky import cholesky_factor
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint
from jaxsolve.dense.eigh._routes import decompose_fully
from jaxsolve.dense.lu._pivots import exchanges_of
from jaxsolve.dense.lu._routines import lu
from jaxsolve.dense.qr._householder import Reflectors
from jaxsolve.dense.qr._qr import constant_factors, packed_qr
from jaxsolve.dense.svd._routines import constant_triplets
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.triangular._routines import Reading, substitute


def _cholesky(a: Array) -> list[Array]:
    options = {"triangle": TRIANGLES["L"], "checks": Checks.NONE.value}
    return cholesky_factor(a, upper=False, masks=True, **options)[:1]


def _lu(a: Array) -> list[Array]:
    packed, order, *_ = lu(a, may_scale=False)
    return [packed, exchanges_of(order), order]


def _qr(a: Array, *, pivoting: bool, full_matrices: bool, use_magma: Any) -> list[Array]:
    return list(constant_factors(a, "complete" if full_matrices else "reduced")[0])


def _geqrf(a: Array) -> list[Array]:
    return packed_qr(a)


def _ormqr(a: Array, taus: Array, c: Array, *, left: bool, transpose: bool) -> list[Array]:
    reflectors = Reflectors.from_lapack(a, taus)
    if left:
        return [reflectors.apply(c, bool(transpose))]
    return [adjoint(reflectors.apply(adjoint(c), not transpose))]


def _householder_product(a: Array, taus: Array) -> list[Array]:
    return [Reflectors.from_lapack(a, taus).times_diagonal(jnp.ones(a.shape[1], a.dtype))]


def _eigh(
    a: Array, *, lower: bool, sort_eigenvalues: bool, subset_by_index: Any, algorithm: Any
) -> list[Array]:
    (w, v), _ = decompose_fully(
        a, TRIANGLES["L" if lower else "U"], vectors=True, with_status=False
    )
    return [v, w]


def _svd(
    a: Array, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any, algorithm: Any
) -> list[Array]:
    if not compute_uv:
        return list(constant_triplets(a, "values")[0])
    (u, values, vh), _ = constant_triplets(a, "complete" if full_matrices else "reduced")
    return [values, u, vh]


def _triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> list[Array]:
    # X M = B is M^T X^T = B^T, and conj(M) X = B is M conj(X) = conj(B).
    def turned(x: Array) -> Array:
        x = x if left_side else x.T
        return jnp.conj(x) if conjugate_a else x

    reading = Reading.TRANSPOSED if bool(transpose_a) == bool(left_side) else Reading.PLAIN
    return [turned(substitute(a, turned(b), lower, reading, bool(unit_diagonal)))]


# Each has the parameters of the primitive of that name.
OPERATIONS: dict[str, Callable[..., list[Array]]] = {
    "cholesky": _cholesky,
    "lu": _lu,
    "qr": _qr,
    "geqrf": _geqrf,
    "ormqr": _ormqr,
    "householder_product": _householder_product,
    "eigh": _eigh,
    "svd": _svd,
    "triangular_solve": _triangular_solve,
}
