"""LU's factors as arrays in LAPACK's form, and solves with those."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed, nan_where, with_derivatives_of
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand, Shape
from jaxsolve._core._reporting import reporting
from jaxsolve._core._scaling import (
    exponents,
    largest_part,
    part_size,
    safe_scale,
    scale_columns,
    times_power_of_two,
)
from jaxsolve._core._status import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, succeeded
from jaxsolve.dense.common._sides import checked_operands, solve_batch
from jaxsolve.dense.common._solutions import Solution, identity_if_failed
from jaxsolve.dense.lu._derivative import packed_factors
from jaxsolve.dense.lu._factors import Lu
from jaxsolve.dense.lu._pivots import exchanges_of, in_order
from jaxsolve.dense.lu._routes import ROUTES
from jaxsolve.dense.lu._routines import unpack_shifts
from jaxsolve.dense.systems._condition import checked_factors
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.triangular._routines import Reading
from jaxsolve.dense.triangular._solve import Trans, as_reading, solve_in_turn
from jaxsolve.dense.triangular._triangular import Triangular


def _square_factors(a: Array, rcond: float | None, stored: np.dtype) -> list[Array]:
    """Undo the scales of `gesv`'s factors, which fails if the units do not fit in that dtype."""
    factors = checked_factors(Lu(), a, rcond)
    rows, columns = unpack_shifts(factors.shifts)
    rows, scaled = rows[factors.order], factors.triangles
    in_lower = jnp.tri(len(scaled), k=-1, dtype=bool)
    shifts = jnp.where(in_lower, rows[None, :], -columns[None, :]) - rows[:, None]
    packed = times_power_of_two(scaled, shifts)
    # A multiplier counts beside 1, and an entry of U beside the pivot of its row.
    beside = jnp.where(in_lower, 1, part_size(jnp.diagonal(scaled))[:, None])
    limits, sizes = jnp.finfo(stored), part_size(packed)
    is_lost = (sizes < float(limits.tiny)) & (part_size(scaled) > float(limits.eps) * beside)
    misfit = status_if((is_lost | (sizes > float(limits.max))).any(), Status.UNSTABLE)
    status = first_failure(factors.status, misfit)
    order = jnp.where(status == 0, factors.order, jnp.arange(len(a), dtype=jnp.int32))
    return [nan_where(status != 0, packed), exchanges_of(order), status, order]


def _results(shape: Shape, dtype: np.dtype, checks: int, with_order: bool) -> list[Result]:
    rows: Result = shape[:1], np.int32
    return [(shape, dtype), rows, ((), np.int32), *[rows] * with_order]


def _twin(a: Array, *, checks: int, with_order: bool) -> list[Array]:
    return _square_factors(a, None if checks == Checks.ALL else 0, a.dtype)[: 3 + with_order]


_finished_lu = Routine(
    "lu_factor", [2], _results, _twin, takes=ROUTES["lu_factor"], python_options=["with_order"]
)


def _rectangular_factors(a: Array, stored: np.dtype) -> list[Array]:
    """Scaling the columns changes no pivot, and keeps their reciprocals in range."""
    limits, sizes, levels = jnp.finfo(stored), largest_part(a, axis=0), exponents(a)
    status = finiteness_status(sizes)
    down, up = safe_scale(sizes)
    scaled, pivots, order = lax.linalg.lu(identity_if_failed(status, scale_columns(a, down)))
    packed = jnp.tril(scaled, -1) + scale_columns(jnp.triu(scaled), up)
    # The multiplier of such an entry would underflow, and take its row's digits with it.
    underflows = (a != 0) & (levels - exponents(sizes)[None, :] < limits.minexp)
    counts = levels >= levels.max(axis=1, keepdims=True) - limits.nmant
    status = first_failure(status, status_if((underflows & counts).any(), Status.UNSTABLE))
    status = first_failure(status, finiteness_status(packed))
    return [nan_where(status != 0, packed), pivots, status, order]


def _factor_member(a: Array, rcond: float | None, stored: np.dtype) -> Outcome:
    def constants(a: Array, with_order: bool) -> list[Array]:
        if a.shape[0] != a.shape[1]:
            return _rectangular_factors(a, stored)
        if rcond or stored != a.dtype:
            return _square_factors(a, rcond, stored)
        return _finished_lu(a, checks=Checks.beside(rcond).value, with_order=with_order)

    def plain(a: Array) -> Outcome:
        packed, pivots, status, *_ = constants(a, with_order=False)
        return [packed, pivots], status

    def differentiable(a: Array) -> Outcome:
        packed, pivots, status, order = constants(lax.stop_gradient(a), with_order=True)
        packed = packed_factors(a[order], identity_if_failed(status, packed))
        return [nan_if_failed(status, packed), pivots], status

    outputs, status = with_derivatives_of(differentiable, plain, a)
    return outputs, status


@functools.partial(jax.jit, static_argnums=(1, 2))
def _lu_factor(a: Array, rcond: float | None, return_info: bool) -> Any:
    def of_empty(a: Array) -> Outcome:
        return succeeded(a, a, jnp.zeros_like(a, jnp.int32, shape=(0,)))

    member = functools.partial(_factor_member, rcond=rcond, stored=_arguments.floating_dtypes(a)[0])
    return run_operation(member, [a], if_empty=of_empty, result=tuple, return_info=return_info)


@reporting(tuple[Array, Array])
def lu_factor(a: Operand, *, rcond: float | None = None, return_info: bool = False) -> Any:
    """Factorise `a` with partial pivoting, into SciPy's `(lu, piv)`.

    Args:
        a: Matrices of shape `(..., m, n)`. The pivots of square ones are chosen as by `gesv`,
            whatever the units of their rows and columns.
        rcond: For square matrices, as in `gesv`. Others may have any rank.
        return_info: Whether to return `((lu, piv), info)`.

    Returns:
        `lu`, with U in its upper triangle and L, less its unit diagonal, below; and `piv`, where
        row i was exchanged with row `piv[i]`. `lu` is NaN for a member that fails.
    """
    threshold = _arguments.as_tolerance("rcond", rcond)
    matrices = checked_matrices(a, return_info, square=False)
    if threshold and matrices.shape[-2] != matrices.shape[-1]:
        raise ValueError(f"`rcond` needs square matrices, but `a` has shape {matrices.shape}")
    return _lu_factor(matrices, threshold, bool(return_info))


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _lu_solve(
    lu: Array, piv: Array, b: Array, reading: Reading, vector: bool | None, return_info: bool
) -> Any:
    forms = Triangular(True, reading, unit_diagonal=True), Triangular(False, reading)

    def member(lu: Array, b: Array, column: Array) -> Solution:
        pivots = column[:, 0]
        invalid = first_true((pivots < 0) | (pivots > len(lu) - 1))
        status = status_if(invalid > 0, Status.SINGULAR, invalid)
        pivots = jnp.where(invalid > 0, 0, pivots.astype(jnp.int32))
        order = lax.linalg.lu_pivots_to_permutation(pivots, len(lu))
        b = nan_if_failed(status, b)
        if reading == Reading.PLAIN:
            x, of_solve = solve_in_turn(forms, lu, in_order(b, order))
            return x, first_failure(status, of_solve)
        x, of_solve = solve_in_turn(forms[::-1], lu, b)
        return x[jnp.argsort(order)], first_failure(status, of_solve)

    return solve_batch(
        member, lu, b, piv[..., None], square=True, vector=vector, return_info=return_info
    )


def _checked_pivots(piv: Operand, lu: Array | np.ndarray) -> Array | np.ndarray:
    pivots = _arguments.as_operand("piv", piv)
    if pivots.size and not jnp.issubdtype(pivots.dtype, jnp.integer):
        raise TypeError(f"`piv` must hold integers, but its dtype is {pivots.dtype}")
    if pivots.shape != lu.shape[:-1]:
        raise ValueError(
            f"`piv` must have shape {lu.shape[:-1]} for `lu` of shape {lu.shape}, but its shape is "
            f"{pivots.shape}"
        )
    if isinstance(pivots, np.ndarray) and ((pivots < 0) | (pivots >= lu.shape[-1])).any():
        raise ValueError(f"`piv` must hold rows from 0 to {lu.shape[-1] - 1}, as SciPy counts them")
    return pivots


@reporting(Array)
def lu_solve(
    lu_and_piv: tuple[Operand, Operand],
    b: Operand,
    trans: Trans = 0,
    *,
    vector: bool | None = None,
    return_info: bool = False,
) -> Any:
    """Solve `a @ x = b`, given what `lu_factor` returned for a square `a`.

    Args:
        lu_and_piv: The factors `(..., n, n)` and their pivots `(..., n)`.
        b: Vectors `(..., n)` or matrices `(..., n, k)`. The leading axes broadcast.
        trans: 1 or "T" solves with the transpose of `a`, and 2 or "C" with its adjoint.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`. It is NaN for a member that fails, as one with a zero on its diagonal does.
    """
    lu, piv = _arguments.as_pair("(lu, piv)", lu_and_piv)
    lu = checked_matrices(lu, return_info, square=True, name="lu")
    lu, sides = checked_operands(lu, b, vector, return_info)
    pivots = _checked_pivots(piv, lu)
    return _lu_solve(lu, pivots, sides, as_reading(trans), vector, bool(return_info))
