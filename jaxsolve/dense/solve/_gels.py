"""Least-squares and least-norm solutions, damped or not, and at any rank."""

import functools
import numbers
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._matrices import matmul
from jaxsolve._core._reporting import reporting
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve._jax import _sharding
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._sides import checked_operands, solve_batch
from jaxsolve.dense.common._solutions import Solution
from jaxsolve.dense.qr._derivative import as_tall, is_tall, solve_with_qr
from jaxsolve.dense.qr._factors import QrFactors
from jaxsolve.dense.qr._rank import default_tolerance
from jaxsolve.dense.svd._any_rank import solve_at_any_rank
from jaxsolve.dense.svd._truncation import kept_projector

Method = Literal["qr", "svd"]


def _solve_full_rank(a: Array, b: Array, tolerance: float) -> Solution:
    a, b = _sharding.vary_together(a, b)
    qr = QrFactors.for_one_solve(lax.stop_gradient(as_tall(a)), b.shape[1], tolerance)
    return solve_with_qr(qr, a, b)


def _solve_damped(a: Array, b: Array, damping: Array, tolerance: float) -> Solution:
    """Give a tall matrix more rows, or a wide one more unknowns.

    They come first, which keeps x accurate even when the damping dwarfs the matrix.
    """
    size = damping.shape[0]
    if is_tall(a):
        sides = jnp.pad(b, ((size, 0), (0, 0)))
        return _solve_full_rank(jnp.concatenate([damping, a]), sides, tolerance)
    x, status = _solve_full_rank(jnp.concatenate([adjoint(damping), a], axis=1), b, tolerance)
    return x[size:], status


def _solve_by_qr(a: Array, b: Array, damp: Array | None = None, *, rcond: float | None) -> Solution:
    tolerance = default_tolerance(a.dtype) if rcond is None else rcond
    if damp is None:
        return _solve_full_rank(a, b, tolerance)
    identity = jnp.eye(as_tall(a).shape[1], dtype=a.dtype)
    return _solve_damped(a, b, damp.astype(a.dtype) * identity, tolerance)


def solve_by_svd(
    a: Array, b: Array, damp: Array | None = None, *, rcond: float | None, is_adjoint: bool = False
) -> Solution:
    """Project the dropped directions out, and damp those alone, which leaves full rank."""
    if rcond is None:
        return solve_at_any_rank(a, b, damp, has_tall_rank=is_tall(a) or is_adjoint)
    projector, size, status = kept_projector(as_tall(a), rcond)
    identity = jnp.eye(projector.shape[0], dtype=a.dtype)
    damping = size.astype(a.dtype) * (identity - projector)
    if damp is not None:
        damping += jnp.abs(damp).astype(a.dtype) * identity
    if is_tall(a):
        x, solved = _solve_damped(matmul(a, projector), b, damping, 0.0)
    else:
        # NaN in b must not reach the projector's gradient, in case this member goes unused.
        given = finiteness_status(b)
        sides = nan_if_failed(given, matmul(projector, jnp.where(given == 0, b, 0)))
        x, solved = _solve_damped(matmul(projector, a), sides, damping, 0.0)
    return nan_if_failed(status, x), first_failure(status, solved)


def _damping_stack(damp: Array, a: Array, b: Array, vector: bool | None) -> Array:
    _arguments.check_matrices(a, square=False)
    sides = b.shape[: -1 if _arguments.reads_as_vectors(a.shape, b.shape, vector) else -2]
    batch = jnp.broadcast_shapes(a.shape[:-2], sides)
    return _arguments.member_numbers("damp", damp, batch, _arguments.floating_dtypes(a, b)[1])


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _gels(
    a: Array,
    b: Array,
    damp: Array | None,
    method: Method,
    vector: bool | None,
    rcond: float | None,
    return_info: bool,
) -> Any:
    member = functools.partial(_solve_by_qr if method == "qr" else solve_by_svd, rcond=rcond)
    others = [] if damp is None else [_damping_stack(damp, a, b, vector)]
    return solve_batch(member, a, b, *others, square=False, vector=vector, return_info=return_info)


@reporting(Array)
def gels(
    a: Operand,
    b: Operand,
    *,
    damp: Operand = 0.0,
    method: Method = "qr",
    vector: bool | None = None,
    rcond: float | None = None,
    return_info: bool = False,
) -> Any:
    """Minimise `|a @ x - b|^2 + damp^2 |x|^2`. Among several solutions, find that of least norm.

    Args:
        a: Matrices of shape `(..., m, n)`.
        b: Vectors `(..., m)` or matrices `(..., m, k)`. The leading axes broadcast.
        damp: A real number, or an array of them that broadcasts against the leading axes.
        method: "qr" needs full rank, or damping. "svd" takes any rank.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        rcond: For "qr", the tolerance of the rank test, 16 eps by default. For "svd", singular
            values up to this fraction of the largest count as zero. By default that is
            `max(min(m, n), 16) eps`, and they are those of `a` with its units scaled away.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`, of shape `(..., n)` or `(..., n, k)`. It is NaN for a member that fails, as one that
        is `RANK_DEFICIENT` does.
    """
    _arguments.check_option("method", method, ("qr", "svd"))
    operands = checked_operands(a, b, vector, return_info)
    is_undamped = isinstance(damp, numbers.Real) and damp == 0
    damping = None if is_undamped else _arguments.as_operand("damp", damp)
    tolerance = _arguments.as_tolerance("rcond", rcond)
    return _gels(*operands, damping, method, vector, tolerance, bool(return_info))
