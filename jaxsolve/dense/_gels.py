"""Least-squares and least-norm solutions, by QR factorisation."""

import functools
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve import _checks
from jaxsolve._checks import Operand
from jaxsolve._info import Info, finiteness_status, first_failure, nan_if_failed
from jaxsolve.dense import _systems
from jaxsolve.dense._hermitian import adjoint
from jaxsolve.dense._qr import Qr, factorize_tall
from jaxsolve.dense._systems import Solution

Pair = tuple[Array, Array]


def _is_tall(a: Array) -> bool:
    return a.shape[0] >= a.shape[1]


@jax.custom_jvp
def _solve_member(a: Array, b: Array) -> Solution:
    m, n = a.shape
    if _is_tall(a):
        qr = factorize_tall(a)
        x = qr.solve_r(qr.apply_q(b, adjoint=True)[:n])
    else:
        qr = factorize_tall(adjoint(a))
        x = qr.apply_q(jnp.pad(qr.solve_r_adjoint(b), ((0, n - m), (0, 0))))
    # b is tested itself, because a row of it that meets only zeros in `a` may never reach x.
    return _systems.checked_solution(x, first_failure(qr.status, finiteness_status(b)))


def _solve_augmented(qr: Qr, top: Array, bottom: Array) -> tuple[Pair, Array]:
    """Solve [[I, T], [T^H, 0]] [u; v] = [top; bottom], where T = QR."""
    n = bottom.shape[0]
    head = qr.solve_r_adjoint(bottom)
    rotated = qr.apply_q(top, adjoint=True)
    u = qr.apply_q(jnp.concatenate([head, rotated[n:]]))
    v = qr.solve_r(rotated[:n] - head)
    status = first_failure(qr.status, finiteness_status(jnp.concatenate([u, v])))
    return (nan_if_failed(status, u), nan_if_failed(status, v)), status


def _solve_member_as_linear_system(a: Array, b: Array) -> Solution:
    """Get the same x from a square system, whose derivatives of every order reuse the factors.

    With T = A, the augmented system for [b; 0] gives the residual and x. With T = A^H, that for
    [0; b] gives x and the Lagrange multipliers.
    """
    tall = a if _is_tall(a) else adjoint(a)
    qr = factorize_tall(lax.stop_gradient(tall))
    matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)

    def solve_transposed(_: Any, sides: Pair) -> tuple[Pair, Array]:
        (u, v), status = _solve_augmented(qr, sides[0].conj(), sides[1].conj())
        return (u.conj(), v.conj()), status

    zeros = jnp.zeros_like(b, shape=(a.shape[1], b.shape[1]))
    (u, v), status = lax.custom_linear_solve(
        lambda uv: (uv[0] + matmul(tall, uv[1]), matmul(adjoint(tall), uv[0])),
        (b, zeros) if _is_tall(a) else (zeros, b),
        lambda _, sides: _solve_augmented(qr, *sides),
        solve_transposed,
        has_aux=True,
    )
    return v if _is_tall(a) else u, status


@_solve_member.defjvp
def _solve_member_jvp(primals: Pair, tangents: Pair) -> Any:
    return jax.jvp(_solve_member_as_linear_system, primals, tangents)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gels(a: Array, b: Array, vector: bool | None, return_info: bool) -> Any:
    return _systems.solve_batch(
        _solve_member, a, b, square=False, vector=vector, return_info=return_info
    )


@overload
def gels(
    a: Operand,
    b: Operand,
    *,
    method: Literal["qr"] = ...,
    vector: bool | None = ...,
    return_info: Literal[False] = ...,
) -> Array: ...
@overload
def gels(
    a: Operand,
    b: Operand,
    *,
    method: Literal["qr"] = ...,
    vector: bool | None = ...,
    return_info: Literal[True],
) -> tuple[Array, Info]: ...
@overload
def gels(
    a: Operand,
    b: Operand,
    *,
    method: Literal["qr"] = ...,
    vector: bool | None = ...,
    return_info: bool,
) -> Array | tuple[Array, Info]: ...
def gels(
    a: Operand,
    b: Operand,
    *,
    method: Literal["qr"] = "qr",
    vector: bool | None = None,
    return_info: bool = False,
) -> Any:
    """Minimise `|a @ x - b|`; for a wide `a`, find the solution of least norm.

    Args:
        a: Matrices of shape `(..., m, n)` and full rank.
        b: Vectors `(..., m)` or matrices `(..., m, k)`. The leading axes broadcast.
        method: "qr", Householder QR factorisation.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`, of shape `(..., n)` or `(..., n, k)`. It is NaN for a member that is `NOT_FINITE` or
        `RANK_DEFICIENT`.
    """
    _checks.check_option("method", method, ("qr",))
    return _gels(*_systems.checked_operands(a, b, vector, return_info), vector, bool(return_info))
