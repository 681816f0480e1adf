"""Determinants."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._rules import OwnDerivative, nan_if_failed
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve._core._scaling import times_power_of_two
from jaxsolve._core._status import Status, finiteness_status, first_failure, unpack_status
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, succeeded
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.lu._cofactors import cofactors
from jaxsolve.dense.lu._factors import Lu, LuFactors
from jaxsolve.dense.systems._condition import checked_factors


@OwnDerivative
def _determinant(a: Array, factors: LuFactors, status: Array, value: Array) -> Array:
    return value


@_determinant.defjvp
def _determinant_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    a, factors, status, _ = primals
    factors = dataclasses.replace(factors, status=first_failure(status, factors.status))
    gradient = cofactors(identity_if_failed(status, a), factors)
    return _determinant(*primals), (gradient * tangents[0]).sum()


def factors_for_determinant(a: Array) -> tuple[Array, LuFactors]:
    """Return `a` or its transpose, and the factors of that.

    The determinant of a triangle is exact however ill conditioned that is, unless pivoting mixes
    its rows, as it would those of a lower one.
    """
    a = jnp.where((jnp.triu(a, 1) == 0).all(), a.T, a)
    factors = checked_factors(Lu(), lax.stop_gradient(a), None).with_matrix(None)
    is_exact = (jnp.tril(a, -1) == 0).all() & (factors.status == Status.SINGULAR)
    return a, dataclasses.replace(factors, status=jnp.where(is_exact, 0, factors.status))


def _member(a: Array) -> Outcome:
    a, factors = factors_for_determinant(a)
    is_singular = unpack_status(factors.status).code == Status.SINGULAR
    value = jnp.where(is_singular, 0, times_power_of_two(*factors.determinant()))
    status = first_failure(jnp.where(is_singular, 0, factors.status), finiteness_status(value))
    return [nan_if_failed(status, _determinant(a, factors, status, value))], status


@functools.partial(jax.jit, static_argnums=1)
def _det(a: Array, return_info: bool) -> Any:
    def of_empty(a: Array) -> Outcome:
        return succeeded(a, a.prod())

    return run_operation(_member, [a], if_empty=of_empty, return_info=return_info)


@reporting(Array)
def det(a: Operand, *, return_info: bool = False) -> Any:
    """Return the determinant, which has derivatives at a matrix of any rank.

    Args:
        a: Matrices of shape `(..., n, n)`.
        return_info: Whether to return `(determinant, info)`.

    Returns:
        The determinants. One is 0 for a member that is singular to working precision, and NaN for
        one that fails, as it does if it overflows; `slogdet` does not.
    """
    return _det(checked_matrices(a, return_info, square=True), bool(return_info))
