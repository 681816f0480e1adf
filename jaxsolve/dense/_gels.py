"""Least-squares and least-norm solutions, by QR factorisation."""

import functools
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve import _checks
from jaxsolve._checks import Operand
from jaxsolve._info import Info, finiteness_status, first_failure
from jaxsolve.dense import _systems
from jaxsolve.dense._hermitian import adjoint
from jaxsolve.dense._members import matmul
from jaxsolve.dense._qr import Qr, factorize_tall
from jaxsolve.dense._scaling import scale_columns, scale_rows, solve_in_range
from jaxsolve.dense._systems import Solution


def _is_tall(a: Array) -> bool:
    return a.shape[0] >= a.shape[1]


@jax.custom_jvp
def _solve_member(a: Array, b: Array) -> Solution:
    m, n = a.shape
    qr, scales = factorize_tall(a if _is_tall(a) else adjoint(a))

    def least_squares(b: Array) -> Array:
        return qr.solve_r(qr.apply_q(b, adjoint=True)[:n])

    def least_norm(b: Array) -> Array:
        return qr.apply_q(jnp.pad(qr.solve_r(b, adjoint=True), ((0, n - m), (0, 0))))

    ones = jnp.ones_like(scales, shape=max(m, n))
    if _is_tall(a):
        x = solve_in_range(least_squares, b, ones, scales)
    else:
        x = solve_in_range(least_norm, b, scales, ones)
    # b is tested itself, because a row of it that meets only zeros in `a` may never reach x.
    return _systems.checked_solution(x, first_failure(qr.status, finiteness_status(b)))


def _solve_augmented(qr: Qr, sides: Array) -> Solution:
    """Solve [[I, T], [T^H, 0]] y = sides, where T = QR."""
    rows, columns = qr.reflectors.shape
    head = qr.solve_r(sides[rows:], adjoint=True)
    rotated = qr.apply_q(sides[:rows], adjoint=True)
    top = qr.apply_q(jnp.concatenate([head, rotated[columns:]]))
    bottom = qr.solve_r(rotated[:columns] - head)
    return _systems.checked_solution(jnp.concatenate([top, bottom]), qr.status)


def _solve_member_as_linear_system(a: Array, b: Array) -> Solution:
    """Get the same x from a square system, whose derivatives of every order reuse the factors.

    With T = A, the augmented system for [b; 0] gives the residual and x. With T = A^H, that for
    [0; b] gives x and the Lagrange multipliers.
    """
    m, n = a.shape
    tall = a if _is_tall(a) else adjoint(a)
    qr, scales = factorize_tall(lax.stop_gradient(tall))
    scaled = scale_columns(tall, scales)

    def multiply(y: Array) -> Array:
        top, bottom = y[: len(tall)], y[len(tall) :]
        return jnp.concatenate([top + matmul(scaled, bottom), matmul(adjoint(scaled), top)])

    solve = functools.partial(_solve_augmented, qr)
    sides = (
        jnp.pad(b, ((0, n), (0, 0)))
        if _is_tall(a)
        else jnp.pad(scale_rows(b, scales), ((n, 0), (0, 0)))
    )
    y, status = _systems.differentiable_solve(
        multiply, sides, solve, _systems.hermitian_transpose(solve)
    )
    assert status is not None
    return _systems.checked_solution(scale_rows(y[m:], scales) if _is_tall(a) else y[:n], status)


@_solve_member.defjvp
def _solve_member_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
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
