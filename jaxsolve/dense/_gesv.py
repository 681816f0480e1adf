"""General square systems, by LU factorisation with partial pivoting."""

import functools
from collections.abc import Callable
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._checks import Operand
from jaxsolve._info import Info, Status, finiteness_status, first_failure, status_if
from jaxsolve._primitive import Routine
from jaxsolve.dense import _systems
from jaxsolve.dense._members import is_small, matmul
from jaxsolve.dense._scaling import largest_part, safe_scale, scale_columns, solve_in_range
from jaxsolve.dense._systems import Solution


def _getrf_twin(a: Array) -> list[Array]:
    lu, pivots, _ = lax.linalg.lu(a)
    return [lu, pivots + 1]


def _getrs_twin(lu: Array, pivots: Array, b: Array, *, transpose: bool) -> list[Array]:
    order = lax.linalg.lu_pivots_to_permutation(pivots - 1, lu.shape[-1])
    solve = functools.partial(
        lax.linalg.triangular_solve, lu, left_side=True, transpose_a=transpose
    )
    if transpose:
        return [solve(solve(b), lower=True, unit_diagonal=True)[jnp.argsort(order)]]
    return [solve(solve(b[order], lower=True, unit_diagonal=True))]


def _small_gesv_twin(a: Array, b: Array, *, transpose: bool, with_status: bool) -> list[Array]:
    return _systems.as_results(_factored_solver(a)(b, transpose), with_status)


_getrf = Routine(
    "getrf",
    [2],
    lambda shape, dtype: [(shape, dtype), (shape[:1], np.int32)],
    _getrf_twin,
    in_place=True,
)
_getrs = Routine("getrs", [2, 1, 2], _systems.solution_results, _getrs_twin, in_place=True)
_small_gesv = Routine(
    "small_gesv",
    [2, 2],
    _systems.solution_results,
    _small_gesv_twin,
    in_place=False,
    python_options=["with_status"],
)


def _pivot_status(lu: Array) -> Array:
    """Judge by the first pivot that is zero or has overflowed. The latter would zero part of x."""
    diagonal = jnp.diagonal(lu)
    zero = jnp.abs(diagonal) < jnp.finfo(lu.dtype).tiny
    first_bad = _systems.first_true(zero | ~jnp.isfinite(diagonal))
    singular = (first_bad > 0) & (first_bad == _systems.first_true(zero))
    return first_failure(
        status_if(singular, Status.SINGULAR, first_bad), finiteness_status(diagonal)
    )


def _factored_solver(a: Array) -> Callable[[Array, bool], Solution]:
    sizes = largest_part(a, axis=0)
    status = finiteness_status(sizes)
    scales, _ = safe_scale(sizes)  # scaling columns does not change the pivots
    lu, pivots = _getrf(_systems.identity_if_failed(status, scale_columns(a, scales)))
    status = first_failure(status, _pivot_status(lu))

    def solve(b: Array, transpose: bool) -> Solution:
        ones = jnp.ones_like(scales)
        before, after = (scales, ones) if transpose else (ones, scales)
        x = solve_in_range(
            lambda r: _getrs(lu, pivots, r, transpose=transpose)[0], b, before, after
        )
        return _systems.checked_solution(x, status)

    return solve


def _solve_member(a: Array, b: Array, *, with_status: bool) -> Solution:
    constant = lax.stop_gradient(a)
    solve: Callable[[Array, bool], Solution]
    if is_small(a):
        # Factoring again costs about as much as reading a stored factor would.
        def solve(b: Array, transpose: bool) -> Solution:
            results = _small_gesv(constant, b, transpose=transpose, with_status=with_status)
            return _systems.as_solution(results)
    else:
        solve = _factored_solver(constant)
    return _systems.differentiable_solve(
        functools.partial(matmul, a), b, lambda rhs: solve(rhs, False), lambda rhs: solve(rhs, True)
    )


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gesv(a: Array, b: Array, vector: bool | None, return_info: bool) -> Any:
    member = functools.partial(_solve_member, with_status=return_info)
    return _systems.solve_batch(member, a, b, square=True, vector=vector, return_info=return_info)


@overload
def gesv(
    a: Operand, b: Operand, *, vector: bool | None = ..., return_info: Literal[False] = ...
) -> Array: ...
@overload
def gesv(
    a: Operand, b: Operand, *, vector: bool | None = ..., return_info: Literal[True]
) -> tuple[Array, Info]: ...
@overload
def gesv(
    a: Operand, b: Operand, *, vector: bool | None = ..., return_info: bool
) -> Array | tuple[Array, Info]: ...
def gesv(a: Operand, b: Operand, *, vector: bool | None = None, return_info: bool = False) -> Any:
    """Solve `a @ x = b` for a square `a`, by LU factorisation with partial pivoting.

    Args:
        a: Matrices of shape `(..., n, n)`.
        b: Vectors `(..., n)` or matrices `(..., n, k)`. The leading axes broadcast.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`. It is NaN for a member that is `NOT_FINITE` or has a zero pivot (`SINGULAR`).
    """
    return _gesv(*_systems.checked_operands(a, b, vector, return_info), vector, bool(return_info))
