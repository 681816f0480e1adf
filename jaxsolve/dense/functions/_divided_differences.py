"""Divided differences of a scalar function, accurate however near the points are to each other.

A quotient of differences cancels at near points, and a quadrature of the derivative fails at far
ones. What is near depends on the function, so both are formed, and the quadrature is taken where
the quotient's rounding error accounts for their disagreement.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._scaling import divide_by_real, largest_part, safe_scale
from jaxsolve.dense.functions._rounding import rounding_errors

# Acts on each entry of an array.
Function = Callable[[Array], Array]


def derivative(f: Function) -> Function:
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def _enlarged(f: Function, x: Array) -> tuple[Function, Array]:
    """Return a multiple of f whose rounding errors do not underflow, and the factor."""
    values = f(x)
    size = largest_part(values)
    factor = jnp.where(size > 0, jnp.maximum(safe_scale(size)[0], 1), 1)
    typed = factor.astype(values.dtype)
    return lambda x: f(x) * typed, factor


def _gaps(x: Array) -> Array:
    return x[:, None] - x[None, :]


def _sums(x: Array) -> Array:
    return x[:, None] + x[None, :]


def _midpoints(x: Array) -> Array:
    return x[:, None] / 2 + x[None, :] / 2


def _quotients(values: Array, x: Array) -> Array:
    return divide_by_real(_gaps(values), jnp.where(_gaps(x) == 0, 1, _gaps(x)))


def _mean_slopes(f: Function, middle: Array, width: Array) -> Array:
    """Gauss's rule with three points."""
    offset = width * 0.15**0.5
    before, centre, after = (derivative(f)(x) for x in (middle - offset, middle, middle + offset))
    return centre + ((before - centre) + (after - centre)) * (5 / 18)


class FirstDifferences(NamedTuple):
    """f[x_i, x_j], a bound on its error, and whether it is from the quadrature."""

    values: Array
    errors: Array
    is_near: Array

    @classmethod
    def of(cls, f: Function, x: Array) -> "FirstDifferences":
        f, factor = _enlarged(f, x)
        widths, slope = jnp.abs(_gaps(x)), derivative(f)
        quotients, means = _quotients(f(x), x), _mean_slopes(f, _midpoints(x), _gaps(x))
        quotient_errors = _sums(rounding_errors(f, x)) / jnp.where(widths == 0, 1, widths)
        # Simpson's rule errs with the fourth power of the width, and Gauss's with the sixth.
        doubt = jnp.abs(means - (2 * slope(_midpoints(x)) + _midpoints(slope(x))) / 3)
        relative_doubt = doubt / jnp.where(doubt > 0, jnp.maximum(jnp.abs(means), doubt), 1)
        likely_error = doubt * jnp.sqrt(relative_doubt)
        disagreement = jnp.abs(means - quotients)
        is_rounding = (disagreement <= quotient_errors) & (8 * likely_error <= quotient_errors)
        # Both ways to find f's rounding can miss it near zero. Between close points and equal
        # slopes, a tiny step is more likely that than a discontinuity.
        eps = float(np.finfo(x.dtype).eps)
        is_tiny_step = (
            (widths <= eps**0.5 * jnp.abs(x).max())
            & (doubt <= eps**0.5 * jnp.abs(means))
            & (disagreement * widths <= eps**0.5 * jnp.abs(f(x)).max())
        )
        is_near = (widths == 0) | is_rounding | is_tiny_step
        truncation = jnp.where(widths == 0, 0, jnp.fmin(doubt, quotient_errors))
        mean_errors = truncation + _sums(rounding_errors(slope, x))
        values = divide_by_real(jnp.where(is_near, means, quotients), factor)
        return cls(values, jnp.where(is_near, mean_errors, quotient_errors) / factor, is_near)


def first_differences_as_chosen(f: Function, x: Array, is_near: Array) -> Array:
    """Return f[x_i, x_j] by a given choice, so that it is linear in f."""
    middle = jnp.where(is_near, _midpoints(x), x[:, None])  # f may be singular between far points
    means = _mean_slopes(f, middle, jnp.where(is_near, _gaps(x), 0))
    return jnp.where(is_near, means, _quotients(f(x), x))


def _secant_slopes(f: Function, x: Array) -> Array:
    """Estimate f' from values alone. Where the two sides disagree, as at a kink, it is zero."""
    step = x * float(np.finfo(x.dtype).eps) ** (1 / 3)
    value, width = f(x), jnp.where(x == 0, 1, step)
    ahead = divide_by_real(f(x + step) - value, width)
    behind = divide_by_real(value - f(x - step), width)
    return jnp.where(jnp.abs(ahead - behind) < jnp.abs(ahead) / 2, (ahead + behind) / 2, 0)


def is_slope_lost(f: Function, x: Array) -> Array:
    """Tell whether JAX's derivative of f is zero where f plainly changes, as after an underflow."""
    change = jnp.abs(_secant_slopes(lambda t: f(x * t), jnp.ones_like(x)))
    return ((derivative(f)(x) == 0) & (change > jnp.abs(f(x)) / 64)).any()


def second_differences(f: Function, x: Array, is_extreme: Array) -> Callable[[Array], Array]:
    """Return a function from i to the matrix f[x_i, x_k, x_j].

    If f is evaluated at an extreme scale, JAX's second derivative may leave the range on its way.
    """
    f, factor = _enlarged(f, x)
    first, middle = FirstDifferences.of(f, x), _midpoints(x)
    curvatures = derivative(derivative(f))(middle)
    is_lost = is_extreme & ((curvatures == 0) | ~jnp.isfinite(curvatures)) & (middle != 0)
    curvatures = jnp.where(is_lost, _secant_slopes(derivative(f), middle), curvatures)
    k_is_lesser = x[:, None] <= x[None, :]
    lesser, greater = jnp.minimum(x[:, None], x[None, :]), jnp.maximum(x[:, None], x[None, :])

    def at(i: Array) -> Array:
        def edges(table: Array) -> tuple[Array, Array]:
            """Return its entries for the least and the median of i, k and j, and for the rest."""
            with_k, with_j = table[i][:, None], table[i][None, :]
            lower = jnp.where(x[i] >= greater, table, jnp.where(k_is_lesser, with_k, with_j))
            upper = jnp.where(x[i] <= lesser, table, jnp.where(k_is_lesser, with_j, with_k))
            return lower, upper

        span = jnp.maximum(x[i], greater) - jnp.minimum(x[i], lesser)
        lower, upper = edges(first.values)
        quotients = divide_by_real(upper - lower, jnp.where(span == 0, 1, span))
        # The midpoints of a triangle's edges integrate a quadratic exactly.
        means = (curvatures[i][:, None] + curvatures[i][None, :] + curvatures) / 6
        is_near = (span == 0) | (jnp.abs(means - quotients) * span <= sum(edges(first.errors)))
        return divide_by_real(jnp.where(is_near, means, quotients), factor)

    return at
