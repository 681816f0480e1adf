"""The best approximation of a given rank."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import nan_if_failed, undifferentiable_where, with_derivatives_of
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._matrices import matmul
from jaxsolve._core._reporting import reporting
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, unchanged
from jaxsolve.dense.qr._derivative import as_tall, is_tall
from jaxsolve.dense.svd._decomposition import Decomposition, decompose
from jaxsolve.dense.svd._derivative import doubts_of, ties_with_next
from jaxsolve.dense.svd._truncation import projector_onto


def _outcome(a: Array, found: Decomposition, unit: Array) -> Outcome:
    tall = found.restored(unit)
    status = first_failure(found.status, finiteness_status(tall))
    return [nan_if_failed(status, tall if is_tall(a) else adjoint(tall))], status


def _plain(a: Array, rank: int) -> Outcome:
    found = decompose(as_tall(a), "right")
    kept = found.vectors[0][:, :rank]
    return _outcome(a, found, matmul(matmul(found.scaled(as_tall(a)), kept), adjoint(kept)))


def _differentiable(a: Array, rank: int) -> Outcome:
    found = decompose(as_tall(a), "reduced")
    values, (v, u) = found.values, found.vectors
    ties = ties_with_next(values, doubts_of(found.scaled(as_tall(a)), u, values, v))

    def truncated(tall: Array) -> Array:
        unit = found.scaled(tall)
        return matmul(unit, projector_onto(unit, values, v, jnp.arange(values.size) < rank))

    is_loose = ties[rank - 1] | (found.status != 0)
    return _outcome(a, found, undifferentiable_where(is_loose, truncated, as_tall(a)))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _low_rank(a: Array, rank: int, return_info: bool) -> Any:
    def member(a: Array) -> Outcome:
        if 0 < rank < min(a.shape):
            ways = (functools.partial(f, rank=rank) for f in (_differentiable, _plain))
            return with_derivatives_of(*ways, a)  # type: ignore[no-any-return]
        status = finiteness_status(a)
        return [nan_if_failed(status, a if rank else 0 * a)], status

    return run_operation(member, [a], if_empty=unchanged, return_info=return_info)


@reporting(Array)
def low_rank(a: Operand, k: int, *, return_info: bool = False) -> Any:
    """Return the nearest matrices of rank `k` or less, in the 2-norm and the Frobenius norm.

    Args:
        a: Matrices of shape `(..., m, n)`.
        k: The rank, known at trace time.
        return_info: Whether to return `(result, info)`.

    Returns:
        Matrices of the shape of `a`. They have derivatives of every order, unless the cut parts
        equal singular values: the approximation is then one of many, and its derivative is NaN.
    """
    rank = _arguments.as_count("k", k, least=0)
    return _low_rank(checked_matrices(a, return_info, square=False), rank, bool(return_info))
