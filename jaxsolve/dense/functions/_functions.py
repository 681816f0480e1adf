"""Functions of Hermitian matrices, whose derivatives exist at repeated eigenvalues too."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed, undifferentiable_where
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve._core._status import (
    Status,
    finiteness_status,
    first_failure,
    status_if,
)
from jaxsolve._jax import _sharding
from jaxsolve.dense.common._hermitian import TRIANGLES, Uplo, hermitian_matrix, hermitian_view
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, succeeded
from jaxsolve.dense.eigh._derivative import Spectrum, eigenpairs, ties_with_next
from jaxsolve.dense.eigh._eigh import checked_pencil
from jaxsolve.dense.eigh._projector import spectral_projector_of
from jaxsolve.dense.eigh._spectrum import Request, decompose_whole
from jaxsolve.dense.functions._derivative import Basis, function_of
from jaxsolve.dense.functions._scalar_functions import Scalar, as_family, clamped_power
from jaxsolve.dense.functions._zero_eigenvalues import is_spoilt, zero_unresolved

# A result, and its packed status.
_Evaluated = tuple[Array, Array]


def _decompose(a: Array, triangle: int, slack: Array | float = 0) -> tuple[Array, ...]:
    """Return eigenvalues, zero where they cannot be told from that; errors; vectors; a status."""
    w, v, status = decompose_whole(Request(triangle), a)
    w = jnp.where(status == 0, w, 1)
    return *zero_unresolved(w, v, lax.stop_gradient(a), triangle, slack), v, status


def _apply(
    a: Array, triangle: int, basis: Basis, errors: Array, fn: Scalar, status: Array
) -> _Evaluated:
    family, basis, parameters = as_family(fn, basis)
    _, matrix = _sharding.vary_together(basis, hermitian_view(a, triangle))
    f = family(lax.stop_gradient(parameters))
    status = first_failure(status, finiteness_status(f(basis.points)))
    _, errors = _sharding.vary_together(basis, errors)
    is_lost = is_spoilt(f, basis.points, errors / basis.unit)
    status = first_failure(status, status_if(is_lost, Status.NOT_CONVERGED))
    apply = functools.partial(function_of, family, basis)
    result = undifferentiable_where(status != 0, apply, matrix, parameters)
    status = first_failure(status, finiteness_status(result))
    return nan_if_failed(status, result), status


def _map_matrices(
    function: Callable[..., _Evaluated], a: Array, *others: Array, return_info: bool
) -> Any:
    def member(*operands: Array) -> Outcome:
        result, status = function(*operands)
        return [result], status

    def of_empty(a: Array) -> Outcome:
        samples = (jax.ShapeDtypeStruct((1, 1), x.dtype) for x in (a, *others))
        return succeeded(a, a.astype(jax.eval_shape(function, *samples)[0].dtype))

    return run_operation(
        member,
        [a],
        *others,
        if_empty=of_empty,
        return_info=return_info,
    )


def _checked(a: Operand, uplo: Uplo, return_info: bool) -> tuple[Array, int]:
    _arguments.check_option("uplo", uplo, TRIANGLES)
    return jnp.asarray(checked_matrices(a, return_info, square=True)), TRIANGLES[uplo]


def _checked_floor(name: str, value: Operand) -> Array | np.ndarray:
    floor = _arguments.as_operand(name, value)
    if not (isinstance(floor, Array) or jnp.iscomplexobj(floor) or _is_floor(floor).all()):
        raise ValueError(f"`{name}` must be finite and at least 0, but got {value!r}")
    return floor


def _is_floor(x: Any) -> Any:
    return (x >= 0) & (x < np.inf)


def _largest_eigenvalue(a: Array, triangle: int, w: Array, v: Array, status: Array) -> Array:
    """Return it as a function of `a`."""
    # A failed member's NaN would reach the second derivatives of a loss that masks it.
    matrix, v = (jnp.where(status == 0, x, 0) for x in (hermitian_matrix(a, triangle), v))
    w = lax.cummax(w)  # a zero may have left its place
    ties = ties_with_next(w, v, lax.stop_gradient(matrix))
    # Descending, since a range cannot name the last place if the order is symbolic.
    descending = Spectrum(jnp.flip(w), jnp.flip(v, 1), jnp.flip(ties), range(1))
    [largest] = eigenpairs(False, descending, matrix, None)
    return largest[0]


def _power_of_member(triangle: int, given_eps: float, a: Array, *numbers: Array) -> _Evaluated:
    """The numbers are `p`, `eps` and perhaps `relative_eps`. `given_eps` is of `a`'s own dtype."""
    a, p, floor, *relative = _sharding.vary_together(a, *(x[0, 0] for x in numbers))
    floors = jnp.stack([floor, *relative])
    is_fractional, has_floor = p != jnp.round(p), (floors > 0).any()
    must_be_semidefinite = is_fractional & ~has_floor
    # A third of the digits may have cancelled, as in a posterior covariance.
    slack = float(np.finfo(a.dtype).eps) ** (2 / 3) + given_eps
    w, errors, v, status = _decompose(a, triangle, must_be_semidefinite.astype(p.dtype) * slack)
    if relative:
        share = relative[0] * _largest_eigenvalue(a, triangle, w, v, status)
        floor = jnp.where(share > floor, share, floor)
    status = first_failure(status, status_if(~_is_floor(floors).all(), Status.NOT_FINITE))
    has_no_root = must_be_semidefinite & (w < 0).any()
    status = first_failure(status, status_if(has_no_root, Status.NOT_POSITIVE_DEFINITE))
    unit, fn = clamped_power(w, p, floor, clamps=has_floor & (is_fractional | (p < 0)))
    return _apply(a, triangle, Basis(w / unit, unit, v), errors, fn, status)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _power(a: Array, numbers: list[Array], triangle: int, return_info: bool) -> Any:
    dtype, working_dtype = _arguments.floating_dtypes(a)
    numbers = [
        _arguments.member_numbers(name, x, a.shape[:-2], working_dtype)
        for name, x in zip(("p", "eps", "relative_eps"), numbers, strict=False)
    ]
    member = functools.partial(_power_of_member, triangle, float(jnp.finfo(dtype).eps))
    return _map_matrices(member, a, *numbers, return_info=return_info)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _projector(matrices: list[Array], request: Request, return_info: bool) -> Any:
    def member(*pencil: Array) -> Outcome:
        projector, status = spectral_projector_of(request, *pencil)
        return [projector], status

    # A subset needs an order of at least 1.
    return run_operation(member, matrices, if_empty=member, return_info=return_info)


@reporting(Array)
def hermitian_function(
    a: Operand, fn: Scalar, *, uplo: Uplo = None, return_info: bool = False
) -> Any:
    """Compute `V fn(w) V^H` for Hermitian `a = V w V^H`, differentiably to the second order.

    An eigenvalue that cannot be told from zero is zero.

    Args:
        a: Matrices of shape `(..., n, n)`.
        fn: A JAX function of one real eigenvalue, whose value may be complex. It may close over
            traced parameters, and the result is differentiable in those too.
        uplo: None fails an `a` that is not Hermitian; "L" or "U" reads that triangle alone.
        return_info: Whether to return `(result, info)`.

    Returns:
        Matrices of the shape of `a`. A member is NaN and `NOT_FINITE` if a value of `fn` is.
    """
    if not callable(fn):
        raise TypeError(f"`fn` must be a function of one eigenvalue, but got {fn!r}")
    matrices, triangle = _checked(a, uplo, return_info)

    def member(a: Array) -> _Evaluated:
        w, errors, v, status = _decompose(a, triangle)
        return _apply(a, triangle, Basis(w, jnp.ones_like(w, shape=()), v), errors, fn, status)

    return _map_matrices(member, matrices, return_info=return_info)


@reporting(Array)
def hermitian_power(
    a: Operand,
    p: Operand,
    *,
    eps: Operand = 0.0,
    relative_eps: Operand = 0.0,
    uplo: Uplo = None,
    return_info: bool = False,
) -> Any:
    """Raise Hermitian matrices to a real power, differentiably to the second order.

    An eigenvalue that cannot be told from zero is zero.

    Args:
        a: Matrices of shape `(..., n, n)`.
        p: The exponent, or an array of them that broadcasts against the leading axes.
        eps: A floor, if above 0. Where `p` is negative or fractional, smaller eigenvalues are
            raised to it first. Like `p`, it may be an array, traced and differentiated.
        relative_eps: Likewise, as a share of the largest eigenvalue. The higher floor counts.
        uplo: None fails an `a` that is not Hermitian; "L" or "U" reads that triangle alone.
        return_info: Whether to return `(result, info)`.

    Returns:
        The powers. A member is NaN and `NOT_FINITE` if it needs a negative power of zero, and
        `NOT_POSITIVE_DEFINITE` if it needs a fractional power of an eigenvalue that is further
        below zero than rounding explains. It is `NOT_CONVERGED` if the power rests on small
        eigenvalues of which too few digits were found.
    """
    matrices, triangle = _checked(a, uplo, return_info)
    numbers = [_arguments.as_operand("p", p), _checked_floor("eps", eps)]
    # The largest eigenvalue's derivative is not free.
    if not (isinstance(relative_eps, float) and relative_eps == 0):
        numbers.append(_checked_floor("relative_eps", relative_eps))
    return _power(matrices, numbers, triangle, bool(return_info))


@reporting(Array)
def spectral_projector(
    a: Operand,
    subset_by_index: tuple[int, int],
    *,
    b: Operand | None = None,
    uplo: Uplo = None,
    return_info: bool = False,
) -> Any:
    """Compute the projector `v v^H`, or `v v^H b`, onto some eigenvectors of Hermitian matrices.

    Args:
        a: Matrices of shape `(..., n, n)`.
        subset_by_index: `(lo, hi)`: their places in ascending order, from 0, both included.
        b: Positive definite matrices, for the eigenvectors of `eigh(a, b)`. The projector is then
            orthogonal in their inner product.
        uplo: None fails an `a` that is not Hermitian; "L" or "U" reads that triangle alone.
        return_info: Whether to return `(result, info)`.

    Returns:
        Matrices of the shape of `a`. They have derivatives of every order, unless the subset
        parts equal eigenvalues: the projector is then one of many, and its derivative is NaN.
    """
    matrices, triangle = _checked(a, uplo, return_info)
    subset = _arguments.as_subset(subset_by_index, matrices.shape[-1])
    pencil = checked_pencil(matrices, b)
    return _projector(pencil, Request(triangle, subset), bool(return_info))
