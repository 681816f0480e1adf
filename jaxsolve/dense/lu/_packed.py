"""LU's factors as arrays in LAPACK's form, and solves with those."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve._core._scaling import part_size, times_power_of_two
from jaxsolve._core._status import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, unchanged
from jaxsolve.dense.common._sides import checked_operands, solve_batch
from jaxsolve.dense.common._solutions import Solution, identity_if_failed
from jaxsolve.dense.lu._derivative import packed_factors
from jaxsolve.dense.lu._factors import Lu, LuFactors
from jaxsolve.dense.lu._pivots import exchanges_of, in_order
from jaxsolve.dense.lu._routines import unpack_shifts
from jaxsolve.dense.systems._condition import checked_factors
from jaxsolve.dense.triangular._derivative import Triangular
from jaxsolve.dense.triangular._routines import Reading
from jaxsolve.dense.triangular._solve import Trans, as_reading, solve_in_turn


def without_scales(factors: LuFactors) -> tuple[Array, Array]:
    """Return the factors of the matrix itself, and their status: the units may not fit in them."""
    rows, columns = unpack_shifts(factors.shifts)
    rows, scaled = rows[factors.order], factors.triangles
    in_lower = jnp.tri(len(scaled), k=-1, dtype=bool)
    shifts = jnp.where(in_lower, rows[None, :], -columns[None, :]) - rows[:, None]
    packed = times_power_of_two(scaled, shifts)
    # A multiplier counts beside 1, and an entry of U beside the pivot of its row.
    sizes = jnp.where(in_lower, 1, part_size(jnp.diagonal(scaled))[:, None])
    limits = np.finfo(scaled.dtype)
    is_lost = (part_size(packed) < limits.tiny) & (part_size(scaled) > limits.eps * sizes)
    out_of_range = (is_lost | ~jnp.isfinite(packed)).any()
    return packed, first_failure(factors.status, status_if(out_of_range, Status.UNSTABLE))


def _factor_member(a: Array, rcond: float | None) -> Outcome:
    constant = lax.stop_gradient(a)
    if a.shape[0] == a.shape[1]:
        factors = checked_factors(Lu(), constant, rcond)
        packed, status = without_scales(factors)
        order = jnp.where(status == 0, factors.order, jnp.arange(len(a), dtype=jnp.int32))
        pivots = exchanges_of(order)
    else:
        status = finiteness_status(constant)
        packed, pivots, order = lax.linalg.lu(identity_if_failed(status, constant))
        status = first_failure(status, finiteness_status(packed))
    packed = packed_factors(a[order], identity_if_failed(status, packed))
    return [nan_if_failed(status, packed), pivots], status


@functools.partial(jax.jit, static_argnums=(1, 2))
def _lu_factor(a: Array, rcond: float | None, return_info: bool) -> Any:
    def of_empty(a: Array) -> Outcome:
        return [a, jnp.zeros_like(a, jnp.int32, shape=(0,))], unchanged(a)[1]

    member = functools.partial(_factor_member, rcond=rcond)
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
        if reading == Reading.PLAIN:
            return solve_in_turn(forms, lu, in_order(b, order), status)
        x, status = solve_in_turn(forms[::-1], lu, b, status)
        return x[jnp.argsort(order)], status

    return solve_batch(
        member, lu, b, piv[..., None], square=True, vector=vector, return_info=return_info
    )


def _checked_pivots(piv: Operand, lu: Array | np.ndarray) -> Array | np.ndarray:
    pivots = _arguments.as_operand("piv", piv)
    _arguments.check_matrices(lu, square=True)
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
    lu, sides = checked_operands(lu, b, vector, return_info)
    pivots = _checked_pivots(piv, lu)
    return _lu_solve(lu, pivots, sides, as_reading(trans), vector, bool(return_info))
