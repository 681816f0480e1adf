"""Determinants."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import OwnDerivative, nan_if_failed, nan_where, with_derivatives_of
from jaxsolve._core._arguments import Operand, Shape
from jaxsolve._core._reporting import reporting
from jaxsolve._core._scaling import times_power_of_two
from jaxsolve._core._status import (
    Status,
    finiteness_status,
    first_failure,
    first_true,
    status_if,
    unpack_status,
)
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, succeeded
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.lu._cofactors import cofactors
from jaxsolve.dense.lu._factors import Lu, LuFactors
from jaxsolve.dense.lu._routes import ROUTES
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

    A triangle is its own factor, so its determinant is exact however ill conditioned it is.
    """
    a = jnp.where((jnp.triu(a, 1) == 0).all(), a.T, a)
    constant = lax.stop_gradient(a)
    factors = checked_factors(Lu(), constant, None).with_matrix(None)
    is_triangle = (jnp.tril(constant, -1) == 0).all() & jnp.isfinite(constant).all()
    zero, order = first_true(jnp.diagonal(constant) == 0), jnp.arange(a.shape[0], dtype=jnp.int32)
    own = LuFactors(None, constant, order, 0 * order, status_if(zero > 0, Status.SINGULAR, zero))
    return a, jax.tree.map(functools.partial(jnp.where, is_triangle), own, factors)


def _value(factors: LuFactors, logarithmic: bool) -> list[Array]:
    is_singular = unpack_status(factors.status).code == Status.SINGULAR
    status = jnp.where(is_singular, 0, factors.status)
    if logarithmic:
        sign, logarithm = (nan_where(status != 0, x) for x in factors.slogdet())
        return [
            jnp.where(is_singular, 0, sign),
            status,
            jnp.where(is_singular, -jnp.inf, logarithm),
        ]
    value = jnp.where(is_singular, 0, times_power_of_two(*factors.determinant()))
    status = first_failure(status, finiteness_status(value))
    return [nan_where(status != 0, value), status]


def _results(shape: Shape, dtype: np.dtype, logarithmic: bool) -> list[Result]:
    results: list[Result] = [((), dtype), ((), np.int32), ((), np.finfo(dtype).dtype)]
    return results[: 2 + logarithmic]


# The determinant and the status; or else its sign, the status and its logarithm.
determinant = Routine(
    "determinant",
    [2],
    _results,
    lambda a, logarithmic: _value(factors_for_determinant(a)[1], logarithmic),
    takes=ROUTES["determinant"],
    python_options=["logarithmic"],
)


def _plain(a: Array) -> Outcome:
    value, status = determinant(a, logarithmic=False)
    return [value], status


def _differentiable(a: Array) -> Outcome:
    a, factors = factors_for_determinant(a)
    value, status = _value(factors, logarithmic=False)
    return [nan_if_failed(status, _determinant(a, factors, status, value))], status


@functools.partial(jax.jit, static_argnums=1)
def _det(a: Array, return_info: bool) -> Any:
    def of_empty(a: Array) -> Outcome:
        return succeeded(a, a.prod())

    member = functools.partial(with_derivatives_of, _differentiable, _plain)
    return run_operation(member, [a], if_empty=of_empty, return_info=return_info)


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
