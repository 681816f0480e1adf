"""Eigenvalues and eigenvectors of Hermitian matrices."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _checks
from jaxsolve._checks import Operand, Shape
from jaxsolve._info import (
    Info,
    Status,
    finiteness_status,
    first_failure,
    nan_if_failed,
    status_if,
    unpack_status,
)
from jaxsolve._primitive import Result, Routine
from jaxsolve.dense._cusolver_guard import guard
from jaxsolve.dense._hermitian import TRIANGLES, Uplo, adjoint, hermitian_matrix, hermitian_view
from jaxsolve.dense._members import is_small, map_members, matmul, narrow
from jaxsolve.dense._scaling import largest_part, unit_scale

Method = Literal["auto", "cusolver"]
# The eigenvalues and perhaps the eigenvectors, and the packed status if that was asked for.
Decomposition = tuple[Sequence[Array], Array | None]


class EighResult(NamedTuple):
    """Eigenvalues in ascending order, and the eigenvectors that go with them, in columns."""

    eigenvalues: Array
    eigenvectors: Array


class _Request(NamedTuple):
    triangle: int
    method: Method
    vectors: bool
    with_status: bool


def _syevd_twin(a: Array, *, vectors: bool) -> list[Array]:
    return list(lax.linalg.eigh(a, symmetrize_input=False))


def _small_eigh_twin(a: Array, *, triangle: int, vectors: bool, with_status: bool) -> list[Array]:
    outputs, status = _decompose_by_vendor(a, triangle, vectors)
    return [*outputs, status] if with_status else outputs


def _small_eigh_results(
    shape: Shape, dtype: np.dtype, *, triangle: int, vectors: bool, with_status: bool
) -> list[Result]:
    results: list[Result] = [(shape[:1], np.finfo(dtype).dtype)]
    if vectors:
        results.append((shape, dtype))
    if with_status:
        results.append(((), np.int32))
    return results


_syevd = Routine(
    "syevd",
    [2],
    lambda shape, dtype, vectors: [(shape, dtype), (shape[:1], np.finfo(dtype).dtype)],
    _syevd_twin,
    in_place=True,
)
_small_eigh = Routine(
    "small_eigh",
    [2],
    _small_eigh_results,
    _small_eigh_twin,
    in_place=False,
    python_options=["with_status"],
)


def _decompose_by_vendor(a: Array, triangle: int, vectors: bool) -> tuple[list[Array], Array]:
    matrix = hermitian_matrix(a, triangle)
    size = largest_part(matrix)
    status = finiteness_status(size)
    down, up = unit_scale(size)
    matrix, scale, shift = lax.platform_dependent(
        jnp.where(status == 0, matrix * down.astype(a.dtype), 0),
        size,
        cuda=lambda m, size: guard(m, size > 0),
        default=lambda m, size: (m, jnp.ones_like(size), jnp.zeros_like(size)),
    )
    v, w = _syevd(matrix, vectors=vectors)
    status = first_failure(status, status_if(jnp.isnan(w).any(), Status.NOT_CONVERGED))
    w = (w * scale - shift) * up
    status = first_failure(status, finiteness_status(w))
    return [nan_if_failed(status, x) for x in ([w, v] if vectors else [w])], status


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _decompose(request: _Request, a: Array) -> Decomposition:
    triangle, method, vectors, with_status = request
    if a.size == 0:
        return [a.real.sum(axis=0), a][: 1 + vectors], finiteness_status(a)
    if method == "cusolver" or not is_small(a):
        return _decompose_by_vendor(a, triangle, vectors)
    results = _small_eigh(a, triangle=triangle, vectors=vectors, with_status=with_status)
    return (results[:-1], results[-1]) if with_status else (results, None)


@_decompose.defjvp
def _decompose_jvp(request: _Request, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    # With P = V^H dA V: dw = diag(P), and dV = V C, where C_ij = P_ij / (w_j - w_i) and C_ii = 0.
    (w, v), status = _decompose(request._replace(vectors=True), *primals)
    no_tangent = jax.custom_derivatives.zero_from_primal(status)
    moved = matmul(hermitian_view(tangents[0], request.triangle), v)
    dw = (v.conj() * moved).sum(axis=0).real
    if not request.vectors:
        return ([w], status), ([dw], no_tangent)
    diagonal = jnp.eye(w.size, dtype=bool)
    inverse_gaps = jnp.where(diagonal, 0, 1 / jnp.where(diagonal, 1, w[None, :] - w[:, None]))
    dv = matmul(v, inverse_gaps.astype(v.dtype) * matmul(adjoint(v), moved))
    return ([w, v], status), ([dw, dv], no_tangent)


@functools.partial(jax.jit, static_argnums=1)
def _eigh(a: Array, request: _Request) -> Any:
    _checks.check_matrices(a, square=True)
    dtype, working_dtype = _checks.floating_dtypes(a)
    outputs, status = map_members(
        lambda member: narrow(*_decompose(request, member), dtype), a.astype(working_dtype)
    )
    result = EighResult(*outputs) if request.vectors else outputs[0]
    return (result, unpack_status(status)) if request.with_status else result


def _checked_call(a: Operand, uplo: Uplo, method: Method, vectors: bool, return_info: bool) -> Any:
    _checks.check_option("uplo", uplo, TRIANGLES)
    _checks.check_option("method", method, ("auto", "cusolver"))
    _checks.check_flag("return_info", return_info)
    request = _Request(TRIANGLES[uplo], method, vectors, bool(return_info))
    return _eigh(_checks.as_operand("a", a), request)


@overload
def eigh(
    a: Operand, *, uplo: Uplo = ..., method: Method = ..., return_info: Literal[False] = ...
) -> EighResult: ...
@overload
def eigh(
    a: Operand, *, uplo: Uplo = ..., method: Method = ..., return_info: Literal[True]
) -> tuple[EighResult, Info]: ...
@overload
def eigh(
    a: Operand, *, uplo: Uplo = ..., method: Method = ..., return_info: bool
) -> EighResult | tuple[EighResult, Info]: ...
def eigh(
    a: Operand, *, uplo: Uplo = None, method: Method = "auto", return_info: bool = False
) -> Any:
    """Compute the eigenvalues and eigenvectors of Hermitian matrices.

    Args:
        a: Matrices of shape `(..., n, n)`.
        uplo: None uses the Hermitian part of `a`; "L" or "U" reads that triangle alone.
        method: "cusolver" forces the vendor's routine on a GPU.
        return_info: Whether to return `((eigenvalues, eigenvectors), info)`.

    Returns:
        `(eigenvalues, eigenvectors)`: ascending, with the vectors in columns. Both are NaN for a
        member that is `NOT_FINITE` or `NOT_CONVERGED`.
    """
    return _checked_call(a, uplo, method, True, return_info)


@overload
def eigvalsh(
    a: Operand, *, uplo: Uplo = ..., method: Method = ..., return_info: Literal[False] = ...
) -> Array: ...
@overload
def eigvalsh(
    a: Operand, *, uplo: Uplo = ..., method: Method = ..., return_info: Literal[True]
) -> tuple[Array, Info]: ...
@overload
def eigvalsh(
    a: Operand, *, uplo: Uplo = ..., method: Method = ..., return_info: bool
) -> Array | tuple[Array, Info]: ...
def eigvalsh(
    a: Operand, *, uplo: Uplo = None, method: Method = "auto", return_info: bool = False
) -> Any:
    """Compute the eigenvalues of Hermitian matrices, ascending. The arguments are `eigh`'s."""
    return _checked_call(a, uplo, method, False, return_info)
