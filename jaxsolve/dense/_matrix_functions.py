"""Functions of Hermitian matrices, whose derivatives exist at repeated eigenvalues too."""

import functools
from collections.abc import Callable
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve import _checks, _sharding
from jaxsolve._checks import Operand
from jaxsolve._derivatives import undifferentiable_where, without_derivative
from jaxsolve._info import Info, finiteness_status, first_failure, nan_if_failed, unpack_status
from jaxsolve._members import map_members, narrow
from jaxsolve.dense._daleckii_krein import Basis, function_of
from jaxsolve.dense._hermitian import TRIANGLES, Uplo, hermitian_view
from jaxsolve.dense._projector import spectral_projector_of
from jaxsolve.dense._scalar_functions import Scalar, as_family, clamped_power
from jaxsolve.dense._spectrum import Request, decompose_whole

# A result, and its packed status.
Outcome = tuple[Array, Array]

# A derivative makes them vary, which a function that was traced with them replicated cannot take.
_REPLICATED_PARAMETERS = (
    "for a derivative inside `shard_map`, the arrays that `fn` closes over must vary as `a` does: "
    'pass them through `jax.lax.pcast(x, axis_name, to="varying")` outside `fn`'
)


def _apply(a: Array, triangle: int, choose: Callable[[Array], tuple[Array, Scalar]]) -> Outcome:
    """`choose` takes the eigenvalues, and gives a unit and the function of eigenvalue / unit."""
    w, v, status = decompose_whole(Request(triangle), a)
    w = jnp.where(status == 0, w, 1)
    unit, fn = choose(w)
    family, basis, parameters = as_family(fn, Basis(w / unit, unit, v))
    _, matrix = _sharding.vary_together(basis, hermitian_view(a, triangle))
    constant = jax.lax.stop_gradient(parameters)
    status = first_failure(status, finiteness_status(family(constant)(basis.points)))
    apply = functools.partial(function_of, family, basis)
    if all(_sharding.varying_axes(p) == _sharding.varying_axes(matrix) for p in parameters):
        result = undifferentiable_where(status != 0, apply, matrix, parameters)
    else:
        result = apply(*without_derivative(_REPLICATED_PARAMETERS, (matrix, parameters)))
    status = first_failure(status, finiteness_status(result))
    return nan_if_failed(status, result), status


def _map_matrices(
    function: Callable[..., Outcome], a: Array, *others: Array, return_info: bool
) -> Any:
    _checks.check_matrices(a, square=True)
    dtype, working_dtype = _checks.floating_dtypes(a)

    def member(a: Array, *others: Array) -> tuple[Array, Array | None]:
        result, status = (a, finiteness_status(a)) if a.size == 0 else function(a, *others)
        # There is no complex type of half precision.
        [result], narrowed = narrow(
            [result], status, result.dtype if jnp.iscomplexobj(result) else dtype
        )
        return result, narrowed

    result, status = map_members(member, a.astype(working_dtype), *others)
    return (result, unpack_status(status)) if return_info else result


def _checked(a: Operand, uplo: Uplo, return_info: bool) -> tuple[Array, int]:
    _checks.check_option("uplo", uplo, TRIANGLES)
    _checks.check_flag("return_info", return_info)
    return jnp.asarray(_checks.as_operand("a", a)), TRIANGLES[uplo]


@functools.partial(jax.jit, static_argnums=(3, 4))
def _power(a: Array, p: Array, eps: Array, triangle: int, return_info: bool) -> Any:
    def member(a: Array, p: Array, eps: Array) -> Outcome:
        return _apply(a, triangle, functools.partial(clamped_power, p=p[0, 0], eps=eps[0, 0]))

    _checks.check_matrices(a, square=True)
    dtype = _checks.floating_dtypes(a)[1]
    p, eps = (_checks.member_numbers(*x, a.shape[:-2], dtype) for x in (("p", p), ("eps", eps)))
    return _map_matrices(member, a, p, eps, return_info=return_info)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _projector(a: Array, request: Request, return_info: bool) -> Any:
    member = functools.partial(spectral_projector_of, request)
    return _map_matrices(member, a, return_info=return_info)


@overload
def hermitian_function(
    a: Operand, fn: Scalar, *, uplo: Uplo = ..., return_info: Literal[False] = ...
) -> Array: ...
@overload
def hermitian_function(
    a: Operand, fn: Scalar, *, uplo: Uplo = ..., return_info: Literal[True]
) -> tuple[Array, Info]: ...
def hermitian_function(
    a: Operand, fn: Scalar, *, uplo: Uplo = None, return_info: bool = False
) -> Any:
    """Compute `V fn(w) V^H` for Hermitian `a = V w V^H`, differentiably to the second order.

    Args:
        a: Matrices of shape `(..., n, n)`.
        fn: A JAX function of one real eigenvalue, whose value may be complex. It may close over
            traced parameters, and the result is differentiable in those too.
        uplo: None uses the Hermitian part of `a`; "L" or "U" reads that triangle alone.
        return_info: Whether to return `(result, info)`.

    Returns:
        Matrices of the shape of `a`. A member is NaN and `NOT_FINITE` if a value of `fn` is.
    """
    if not callable(fn):
        raise TypeError(f"`fn` must be a function of one eigenvalue, but got {fn!r}")
    matrices, triangle = _checked(a, uplo, return_info)

    def member(a: Array) -> Outcome:
        return _apply(a, triangle, lambda w: (jnp.ones_like(w, shape=()), fn))

    return _map_matrices(member, matrices, return_info=return_info)


@overload
def hermitian_power(
    a: Operand,
    p: Operand,
    *,
    eps: Operand = ...,
    uplo: Uplo = ...,
    return_info: Literal[False] = ...,
) -> Array: ...
@overload
def hermitian_power(
    a: Operand, p: Operand, *, eps: Operand = ..., uplo: Uplo = ..., return_info: Literal[True]
) -> tuple[Array, Info]: ...
def hermitian_power(
    a: Operand, p: Operand, *, eps: Operand = 0.0, uplo: Uplo = None, return_info: bool = False
) -> Any:
    """Raise Hermitian matrices to a real power, differentiably to the second order.

    Args:
        a: Matrices of shape `(..., n, n)`.
        p: The exponent, or an array of them that broadcasts against the leading axes.
        eps: Where `p` is negative or fractional, smaller eigenvalues are raised to this first.
            Like `p`, it may be an array, traced and differentiated.
        uplo: None uses the Hermitian part of `a`; "L" or "U" reads that triangle alone.
        return_info: Whether to return `(result, info)`.

    Returns:
        The powers. A member is NaN and `NOT_FINITE` if it needs a negative power of zero.
    """
    matrices, triangle = _checked(a, uplo, return_info)
    exponent, floor = _checks.as_operand("p", p), _checks.as_operand("eps", eps)
    if not isinstance(floor, Array) and not jnp.iscomplexobj(floor) and not (floor >= 0).all():
        raise ValueError(f"`eps` must be at least 0, but got {eps!r}")
    return _power(matrices, exponent, floor, triangle, bool(return_info))


@overload
def spectral_projector(
    a: Operand,
    subset_by_index: tuple[int, int],
    *,
    uplo: Uplo = ...,
    return_info: Literal[False] = ...,
) -> Array: ...
@overload
def spectral_projector(
    a: Operand, subset_by_index: tuple[int, int], *, uplo: Uplo = ..., return_info: Literal[True]
) -> tuple[Array, Info]: ...
def spectral_projector(
    a: Operand, subset_by_index: tuple[int, int], *, uplo: Uplo = None, return_info: bool = False
) -> Any:
    """Compute the orthogonal projector onto some eigenvectors of Hermitian matrices.

    Args:
        a: Matrices of shape `(..., n, n)`.
        subset_by_index: `(lo, hi)`: their places in ascending order, from 0, both included.
        uplo: None uses the Hermitian part of `a`; "L" or "U" reads that triangle alone.
        return_info: Whether to return `(result, info)`.

    Returns:
        Matrices of the shape of `a`. They have derivatives of every order, unless the subset
        parts equal eigenvalues: the projector is then one of many, and its derivative is NaN.
    """
    matrices, triangle = _checked(a, uplo, return_info)
    _checks.check_matrices(matrices, square=True)
    subset = _checks.as_subset(subset_by_index, matrices.shape[-1])
    return _projector(matrices, Request(triangle, subset), bool(return_info))
