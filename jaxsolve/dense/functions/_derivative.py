"""f(A) for a Hermitian A = V diag(w) V^H, and its first two derivatives in A and in f's parameters.

In the basis V, with P = V^H dA V, the first is f[w_i, w_j] P_ij. The second, along P and Q, is the
sum over k of f[w_i, w_k, w_j] (P_ik Q_kj + Q_ik P_kj). No eigenvector is differentiated.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxsolve._autodiff._rules import (
    OwnDerivative,
    nan_where,
    with_vanishing_term,
    without_derivative,
)
from jaxsolve._core._arguments import is_known
from jaxsolve._core._matrices import matmul, scattered_values
from jaxsolve._core._scaling import divide_by_real, scale_columns, unit_scale
from jaxsolve._jax._custom_jvp import CustomJvp
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint, hermitian_matrix
from jaxsolve.dense.functions._divided_differences import (
    FirstDifferences,
    Function,
    derivative,
    first_differences_as_chosen,
    is_slope_lost,
    second_differences,
)

# From the values of its parameters to a function.
Family = Callable[[list[Array]], Function]

_SECOND_DIFFERENCES_AT_ONCE = 2**16


class Basis(NamedTuple):
    """Constants. The function's arguments are the `points`: the eigenvalues over `unit`."""

    points: Array
    unit: Array
    vectors: Array

    def enter(self, matrix: Array) -> Array:
        rotated = matmul(matmul(adjoint(self.vectors), matrix), self.vectors)
        return divide_by_real(rotated, self.unit)

    def leave(self, matrix: Array) -> Array:
        vectors = self.vectors.astype(matrix.dtype)
        return matmul(matmul(vectors, matrix), adjoint(vectors))


@functools.partial(OwnDerivative, nondiff_argnums=(0,))
def function_of(family: Family, basis: Basis, matrix: Array, parameters: list[Array]) -> Array:
    values = family(parameters)(basis.points)
    vectors = basis.vectors.astype(np.result_type(basis.vectors.dtype, values.dtype))
    result = matmul(scale_columns(vectors, values), adjoint(vectors))
    return result if jnp.iscomplexobj(values) else hermitian_matrix(result, TRIANGLES[None])


# Not an `OwnDerivative`, which has no symbolic zeros. It lives only inside a solve's product.
@CustomJvp
def _shift(inputs: Any) -> Any:
    """Return how far the inputs are from where they are now: zero, but with a derivative."""
    return jax.tree.map(lambda x: jnp.zeros_like(x) if _moves(x) else x, inputs)


def _shift_jvp(primals: tuple[Any], tangents: tuple[Any]) -> Any:
    reason = "`hermitian_function` and `hermitian_power` have derivatives to the second order only"
    _, one = without_derivative(reason, (primals[0], jnp.ones((), jnp.float32)))
    moves = jax.tree.map(lambda t: t * one.astype(t.dtype) if _moves(t) else t, tangents[0])
    return _shift(*primals), moves


_shift.defjvp(_shift_jvp, symbolic_zeros=True)


def _moves(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and jnp.issubdtype(tangent.dtype, jnp.inexact)


def _along(family: Family, parameters: list[Array], steps: dict[int, Array]) -> Function:
    """Return the function's derivative along steps in the parameters at some places."""

    def value(x: Array, moved: dict[int, Array]) -> Array:
        return family([moved.get(place, fixed) for place, fixed in enumerate(parameters)])(x)

    start = {place: parameters[place] for place in steps}
    return lambda x: jax.jvp(functools.partial(value, x), (start,), (steps,))[1]


def _in_range(f: Function, points: Array) -> tuple[Function, Array, Array]:
    """Return f as a function of x / unit, the unit, and whether the scale is extreme."""
    size, limit = jnp.abs(points).max(), float(np.finfo(points.dtype).max)
    # Tiny points suit a function like exp, whose derivatives a tiny unit would make underflow.
    is_steep = ~(jnp.abs(derivative(derivative(f))(points)) < limit**0.75).all()
    is_extreme = (size > limit**0.25) | ((size < limit**-0.25) & (size > 0) & is_steep)
    unit = jnp.where(is_extreme, unit_scale(size)[1], 1)
    return lambda x: f(x * unit), unit, is_extreme


def _second_order_in_matrix(f: Function, points: Array, p: Array, q: Array) -> Array:
    scaled, unit, is_extreme = _in_range(f, points)
    differences_at = second_differences(scaled, points / unit, is_extreme)
    p, q = divide_by_real(p, unit), divide_by_real(q, unit)

    @jax.checkpoint  # or a gradient would keep all n^3 differences
    def row(i: Array, p_row: Array, q_row: Array) -> Array:
        differences = differences_at(i)  # which go first, since p q may underflow
        terms = _product(_product(differences, p_row[:, None]), q)
        return (terms + _product(_product(differences, q_row[:, None]), p)).sum(axis=0)

    n = points.size
    rows = max(_SECOND_DIFFERENCES_AT_ONCE // n**2, 1) if is_known(points.shape) else None
    return lax.map(lambda xs: row(*xs), (jnp.arange(n), p, q), batch_size=rows)  # type: ignore[no-any-return]


def _differences_along(
    family: Family, points: Array, parameters: list[Array], steps: dict[int, Array]
) -> Array:
    """Return the first differences of the function's derivative along `steps`."""
    # This must be linear in the steps, so a scattered direction stands in to tell what is near.
    scattered = {
        place: scattered_values(p.size + place, p.dtype)[place:].reshape(p.shape)
        * jnp.where(p == 0, 1, p)
        for place, p in enumerate(parameters)
        if place in steps
    }
    is_near = FirstDifferences.of(_along(family, parameters, scattered), points).is_near
    return first_differences_as_chosen(_along(family, parameters, steps), points, is_near)


def _product(x: Array, y: Array) -> Array:
    dtype = np.result_type(x.dtype, y.dtype)
    return x.astype(dtype) * y.astype(dtype)


def _function_of_jvp(family: Family, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    (basis, matrix, parameters), (_, matrix_step, all_steps) = primals, tangents
    result = function_of(family, *primals)
    points, fixed = basis.points, lax.stop_gradient(parameters)
    steps = {place: step for place, step in enumerate(all_steps) if _moves(step)}
    p = basis.enter(matrix_step) if _moves(matrix_step) else None

    first = jnp.zeros_like(result)
    if p is not None:
        first += _product(FirstDifferences.of(family(fixed), points).values, p)
    if steps:
        diagonal = _along(family, parameters, steps)(points).astype(result.dtype)
        first += jnp.where(jnp.eye(points.size, dtype=bool), diagonal[None, :], 0)

    def second(directions: tuple[Array | None, dict[int, Array]]) -> Array:
        """Return what `first` gains from the inputs' shift, but for that of its diagonal."""
        (p, steps), (q, all_shifts) = directions, _shift((matrix, parameters))
        shifts = {place: s for place, s in enumerate(all_shifts) if _moves(s)}
        q, total = basis.enter(q), jnp.zeros_like(result)
        if p is not None:
            total += _second_order_in_matrix(family(fixed), points, p, q)
        if p is not None and shifts:
            total += _product(_differences_along(family, points, fixed, shifts), p)
        if steps:
            total += _product(_differences_along(family, points, fixed, steps), q)
        return total

    with jax.numpy_dtype_promotion("standard"):  # it joins real and complex tangents in one array
        tangent = with_vanishing_term(second, (p, steps), first)
    if p is not None:
        is_huge = jnp.abs(points).max() > float(np.finfo(points.dtype).max) ** 0.25
        tangent = nan_where(is_huge & is_slope_lost(family(fixed), points), tangent)
    return result, basis.leave(tangent)


function_of.defjvp(_function_of_jvp, symbolic_zeros=True)
