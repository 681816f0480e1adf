"""Positive definite systems, by Cholesky factorisation."""

import functools
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _checks
from jaxsolve._checks import Operand
from jaxsolve._info import Info, Status, finiteness_status, first_failure, status_if
from jaxsolve._primitive import Routine
from jaxsolve.dense import _systems
from jaxsolve.dense._hermitian import (
    TRIANGLES,
    Uplo,
    entries_read,
    hermitian_view,
)
from jaxsolve.dense._members import is_small, matmul
from jaxsolve.dense._scaling import safe_scale, scale_columns, scale_rows, solve_in_range
from jaxsolve.dense._systems import Solution, Solver


def _potrf_twin(a: Array) -> list[Array]:
    lower = lax.linalg.cholesky(a, symmetrize_input=False)
    n = a.shape[-1]

    # JAX does not tell the failing pivot, so bisect for the smallest leading block that fails.
    def bisect(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        passes, fails = bounds
        order = (passes + fails) // 2
        inside = jnp.arange(n) < order
        block = jnp.where(inside[:, None] & inside[None, :], a, jnp.eye(n, dtype=a.dtype))
        failed = _bad_pivots(lax.linalg.cholesky(block, symmetrize_input=False)).any()
        return jnp.where(failed, passes, order), jnp.where(failed, order, fails)

    fails = _bad_pivots(lower).any().astype(jnp.int32) * n
    _, pivot = lax.while_loop(lambda b: b[1] - b[0] > 1, bisect, (fails * 0, fails))
    return [lower, pivot]


def _potrs_twin(lower: Array, b: Array) -> list[Array]:
    solve = functools.partial(lax.linalg.triangular_solve, lower, left_side=True, lower=True)
    return [solve(solve(b), transpose_a=True, conjugate_a=True)]


def _small_posv_twin(a: Array, b: Array, *, triangle: int, with_status: bool) -> list[Array]:
    return _systems.as_results(_factored_solver(a, triangle)(b), with_status)


_potrf = Routine(
    "potrf", [2], lambda shape, dtype: [(shape, dtype), ((), np.int32)], _potrf_twin, in_place=True
)
_potrs = Routine("potrs", [2, 2], _systems.solution_results, _potrs_twin, in_place=True)
_small_posv = Routine(
    "small_posv",
    [2, 2],
    _systems.solution_results,
    _small_posv_twin,
    in_place=False,
    python_options=["with_status"],
)


def _bad_pivots(lower: Array) -> Array:
    diagonal = jnp.diagonal(lower).real
    return jnp.logical_not(jnp.isfinite(diagonal) & (diagonal > 0))


def _factored_solver(a: Array, triangle: int) -> Solver:
    diagonal = jnp.diagonal(a)
    scales, _ = safe_scale(jnp.sqrt(jnp.abs(diagonal.real)))
    # Once scaled, the mean of the triangles cannot overflow, and XLA forms it in one pass.
    matrix = hermitian_view(scale_columns(scale_rows(a, scales), scales), triangle)
    lower, reported = _potrf(matrix)  # NaN cannot hang it, and comes out as a bad pivot
    bad = _bad_pivots(lower) | ~jnp.isfinite(diagonal)
    failed = status_if(bad.any(), Status.NOT_POSITIVE_DEFINITE)

    # x does not depend on these, so XLA drops them unless the status is asked for.
    pivot = jnp.where(reported > 0, reported, _systems.first_true(bad))
    cause = first_failure(
        finiteness_status(entries_read(a, triangle)),
        status_if(bad.any(), Status.NOT_POSITIVE_DEFINITE, pivot),
    )

    def solve(b: Array) -> Solution:
        x = solve_in_range(lambda r: _potrs(lower, r)[0], b, scales, scales)
        x, status = _systems.checked_solution(x, failed)
        return x, first_failure(cause, status)

    return solve


def _solve_member(a: Array, b: Array, *, triangle: int, with_status: bool) -> Solution:
    constant = lax.stop_gradient(a)
    solve: Solver
    if is_small(a):
        # Factoring again costs no more than reading a stored factor would.
        def solve(b: Array) -> Solution:
            results = _small_posv(constant, b, triangle=triangle, with_status=with_status)
            return _systems.as_solution(results)
    else:
        solve = _factored_solver(constant, triangle)

    multiply = functools.partial(matmul, hermitian_view(a, triangle))
    return _systems.differentiable_solve(multiply, b, solve, _systems.hermitian_transpose(solve))


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _posv(a: Array, b: Array, uplo: Uplo, vector: bool | None, return_info: bool) -> Any:
    member = functools.partial(_solve_member, triangle=TRIANGLES[uplo], with_status=return_info)
    return _systems.solve_batch(member, a, b, square=True, vector=vector, return_info=return_info)


@overload
def posv(
    a: Operand,
    b: Operand,
    *,
    uplo: Uplo = ...,
    vector: bool | None = ...,
    return_info: Literal[False] = ...,
) -> Array: ...
@overload
def posv(
    a: Operand,
    b: Operand,
    *,
    uplo: Uplo = ...,
    vector: bool | None = ...,
    return_info: Literal[True],
) -> tuple[Array, Info]: ...
@overload
def posv(
    a: Operand, b: Operand, *, uplo: Uplo = ..., vector: bool | None = ..., return_info: bool
) -> Array | tuple[Array, Info]: ...
def posv(
    a: Operand,
    b: Operand,
    *,
    uplo: Uplo = None,
    vector: bool | None = None,
    return_info: bool = False,
) -> Any:
    """Solve `a @ x = b` for a Hermitian positive definite `a`, by Cholesky factorisation.

    Args:
        a: Matrices of shape `(..., n, n)`.
        b: Vectors `(..., n)` or matrices `(..., n, k)`. The leading axes broadcast.
        uplo: None uses the Hermitian part of `a`; "L" or "U" reads that triangle alone.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`. It is NaN for a member that is `NOT_FINITE` or `NOT_POSITIVE_DEFINITE`.
    """
    _checks.check_option("uplo", uplo, TRIANGLES)
    operands = _systems.checked_operands(a, b, vector, return_info)
    return _posv(*operands, uplo, vector, bool(return_info))
