"""Eigenvalues and eigenvectors of Hermitian matrices."""

import functools
from typing import Any, Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve import _checks
from jaxsolve._checks import Operand
from jaxsolve._info import Info, finiteness_status, unpack_status
from jaxsolve.dense._eigh_routes import Decomposition, decompose_by_vendor, decompose_fully
from jaxsolve.dense._eigh_shortcuts import SHORTCUTS, decompose_by_shortcut, shortcuts_for
from jaxsolve.dense._hermitian import TRIANGLES, Uplo, adjoint, hermitian_view
from jaxsolve.dense._members import map_members, matmul, narrow

FullMethod = Literal["auto", "cusolver"]
Method = FullMethod | Literal["lowrank", "involution"]


class EighResult(NamedTuple):
    """Eigenvalues in ascending order, and the eigenvectors that go with them, in columns."""

    eigenvalues: Array
    eigenvectors: Array


class _Request(NamedTuple):
    triangle: int
    method: Method
    rtol: float | None
    vectors: bool
    with_status: bool


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _decompose(request: _Request, a: Array) -> Decomposition:
    triangle, method, rtol, vectors, with_status = request
    if a.size == 0:
        return [a.real.sum(axis=0), a][: 1 + vectors], finiteness_status(a)
    if method == "cusolver":
        return decompose_by_vendor(a, triangle, vectors)
    if rtol and (shortcuts := shortcuts_for(method, a)):
        return decompose_by_shortcut(a, triangle, shortcuts, rtol, probe=method == "auto")
    return decompose_fully(a, triangle, vectors, with_status)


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


def _checked_call(
    a: Operand, uplo: Uplo, method: Method, rtol: float | None, vectors: bool, return_info: bool
) -> Any:
    _checks.check_option("uplo", uplo, TRIANGLES)
    _checks.check_option("method", method, ["auto", "cusolver", *(SHORTCUTS if vectors else ())])
    _checks.check_flag("return_info", return_info)
    rtol = _checks.as_tolerance("rtol", rtol)
    if method in SHORTCUTS and rtol is None:
        raise ValueError(f"method={method!r} needs `rtol`, the relative residual that you accept")
    request = _Request(TRIANGLES[uplo], method, rtol, vectors, bool(return_info))
    return _eigh(_checks.as_operand("a", a), request)


@overload
def eigh(
    a: Operand,
    *,
    uplo: Uplo = ...,
    method: Method = ...,
    rtol: float | None = ...,
    return_info: Literal[False] = ...,
) -> EighResult: ...
@overload
def eigh(
    a: Operand,
    *,
    uplo: Uplo = ...,
    method: Method = ...,
    rtol: float | None = ...,
    return_info: Literal[True],
) -> tuple[EighResult, Info]: ...
@overload
def eigh(
    a: Operand,
    *,
    uplo: Uplo = ...,
    method: Method = ...,
    rtol: float | None = ...,
    return_info: bool,
) -> EighResult | tuple[EighResult, Info]: ...
def eigh(
    a: Operand,
    *,
    uplo: Uplo = None,
    method: Method = "auto",
    rtol: float | None = None,
    return_info: bool = False,
) -> Any:
    """Compute the eigenvalues and eigenvectors of Hermitian matrices.

    Args:
        a: Matrices of shape `(..., n, n)`.
        uplo: None uses the Hermitian part of `a`; "L" or "U" reads that triangle alone.
        method: "cusolver" forces the vendor's routine on a GPU. "lowrank" and "involution" are
            shortcuts, for a numerical rank below n / 4 and for `a @ a` near the identity.
        rtol: Accepts `|a v - v w| <= rtol |a|`, in the 1-norm, in return for time. A shortcut needs
            it. Its result is checked, and a member that fails is solved in full.
        return_info: Whether to return `((eigenvalues, eigenvectors), info)`.

    Returns:
        `(eigenvalues, eigenvectors)`: ascending, with the vectors in columns. Both are NaN for a
        member that is `NOT_FINITE` or `NOT_CONVERGED`.
    """
    return _checked_call(a, uplo, method, rtol, True, return_info)


@overload
def eigvalsh(
    a: Operand, *, uplo: Uplo = ..., method: FullMethod = ..., return_info: Literal[False] = ...
) -> Array: ...
@overload
def eigvalsh(
    a: Operand, *, uplo: Uplo = ..., method: FullMethod = ..., return_info: Literal[True]
) -> tuple[Array, Info]: ...
@overload
def eigvalsh(
    a: Operand, *, uplo: Uplo = ..., method: FullMethod = ..., return_info: bool
) -> Array | tuple[Array, Info]: ...
def eigvalsh(
    a: Operand, *, uplo: Uplo = None, method: FullMethod = "auto", return_info: bool = False
) -> Any:
    """Compute the eigenvalues of Hermitian matrices, ascending. See `eigh` for the arguments."""
    return _checked_call(a, uplo, method, None, False, return_info)
