"""Singular values and vectors."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import nan_if_failed, undifferentiable_where, with_derivatives_of
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, succeeded
from jaxsolve.dense.qr._derivative import as_tall, is_tall
from jaxsolve.dense.svd._decomposition import decompose
from jaxsolve.dense.svd._derivative import triplets
from jaxsolve.dense.svd._routines import Wanted, constant_triplets


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


jax.export.register_namedtuple_serialization(SVDResult, serialized_name="jaxsolve.SVDResult")


def _differentiable_triplets(a: Array, wanted: Wanted) -> Outcome:
    tall = as_tall(a)
    found = decompose(tall, "reduced" if wanted == "values" else wanted)
    status = first_failure(found.status, finiteness_status(found.restored(found.values)))
    v, u = found.vectors
    left, values, right = undifferentiable_where(
        status != 0, lambda x: triplets(found.scaled(x), u, found.values, v), tall
    )
    outputs = [found.restored(values)]
    if wanted != "values":
        u, v = (left, right) if is_tall(a) else (right, left)
        outputs = [u, *outputs, adjoint(v)]
    return [nan_if_failed(status, x) for x in outputs], status


def _of_empty(a: Array, wanted: Wanted) -> Outcome:
    values = jnp.zeros_like(a.real, shape=0)
    if wanted == "values":
        return succeeded(a, values)
    u, v = (
        jnp.eye(size, size if wanted == "complete" else 0, dtype=a.dtype) + a.sum()
        for size in a.shape
    )
    return succeeded(a, u, values, v.T)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _svd(a: Array, wanted: Wanted, return_info: bool) -> Any:
    ways = (
        functools.partial(f, wanted=wanted) for f in (_differentiable_triplets, constant_triplets)
    )
    return run_operation(
        functools.partial(with_derivatives_of, *ways),
        [a],
        if_empty=functools.partial(_of_empty, wanted=wanted),
        result=lambda outputs: outputs[0] if wanted == "values" else SVDResult(*outputs),
        return_info=return_info,
    )


def svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, *, return_info: bool = False
) -> Any:
    """Decompose `a = u @ diag(s) @ vh`, where `u` and `vh^H` have orthonormal columns.

    The derivatives of the vectors of a repeated value are NaN, as are some of a zero's. `polar`,
    `pinv` and `low_rank` have derivatives at repeated values.

    Args:
        a: Matrices of shape `(..., m, n)`, of any rank.
        full_matrices: Whether `u` and `vh` are square, or else have min(m, n) vectors.
        compute_uv: If not, only `s` is returned.
        return_info: Whether to return `(result, info)`.

    Returns:
        `SVDResult(U, S, Vh)`, with `S` descending. All are NaN for a member that fails.
    """
    _arguments.check_flag("full_matrices", full_matrices)
    _arguments.check_flag("compute_uv", compute_uv)
    wanted = "values" if not compute_uv else "complete" if full_matrices else "reduced"
    return _svd(checked_matrices(a, return_info, square=False), wanted, bool(return_info))


@reporting(Array)
def svdvals(a: Operand, *, return_info: bool = False) -> Any:
    """Compute the singular values of matrices of shape `(..., m, n)`, descending."""
    return svd(a, compute_uv=False, return_info=return_info)
