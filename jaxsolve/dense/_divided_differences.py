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

from jaxsolve.dense._scaling import divide_by_real

# Acts on each entry of an array.
Function = Callable[[Array], Array]

_ULPS = 4  # that a function's value may be off by


def derivative(f: Function) -> Function:
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def _rounding(value: Array, x: Array, slope: Array) -> Array:
    """Bound the error of a value, including that from rounding its argument."""
    from_argument = jnp.abs(x) * jnp.abs(slope)
    total = jnp.abs(value) + jnp.where(jnp.isfinite(from_argument), from_argument, 0)
    return _ULPS * float(np.finfo(x.dtype).eps) * total


def _gaps(x: Array) -> Array:
    return x[:, None] - x[None, :]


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
        eps, widths = float(np.finfo(x.dtype).eps), jnp.abs(_gaps(x))
        values, slopes = f(x), derivative(f)(x)
        quotients, means = _quotients(values, x), _mean_slopes(f, _midpoints(x), _gaps(x))
        rounding = _rounding(values, x, slopes)
        rounding = rounding[:, None] + rounding[None, :]
        simpson = (2 * derivative(f)(_midpoints(x)) + _midpoints(slopes)) / 3
        doubt, disagreement = jnp.abs(means - simpson), jnp.abs(means - quotients)

        # A function such as exp(x) - 1 has larger errors than its values show. Between close points
        # and equal slopes, a tiny step is more likely one of those than a discontinuity.
        is_noise = (
            (widths <= eps ** (1 / 3) * jnp.abs(x).max())
            & (doubt <= jnp.minimum(eps**0.5 * jnp.abs(means), disagreement))
            & (disagreement * widths <= eps**0.5 * jnp.abs(values).max())
        )
        is_near = (widths == 0) | (disagreement * widths <= rounding) | is_noise
        quotient_errors = rounding / widths
        errors = jnp.where(
            is_near, jnp.fmin(doubt, disagreement + quotient_errors), quotient_errors
        )
        return cls(jnp.where(is_near, means, quotients), errors, is_near)


def first_differences_as_chosen(f: Function, x: Array, is_near: Array) -> Array:
    """Return f[x_i, x_j] by a given choice, so that it is linear in f."""
    middle = jnp.where(is_near, _midpoints(x), x[:, None])  # f may be singular between far points
    means = _mean_slopes(f, middle, jnp.where(is_near, _gaps(x), 0))
    return jnp.where(is_near, means, _quotients(f(x), x))


def second_differences(f: Function, x: Array) -> Callable[[Array], Array]:
    """Return a function from i to the matrix f[x_i, x_k, x_j]. The points must be ascending."""
    first, middle = FirstDifferences.of(f, x), _midpoints(x)
    curvatures = derivative(derivative(f))(middle)
    errors = first.errors + _rounding(first.values, middle, curvatures)
    k, j = jnp.arange(x.size)[:, None], jnp.arange(x.size)[None, :]

    def at(i: Array) -> Array:
        def edges(table: Array) -> tuple[Array, Array]:
            """Return its entries for the least and the median of i, k and j, and for the rest."""
            with_k, with_j = table[i][:, None], table[i][None, :]
            lower = jnp.where(i >= jnp.maximum(k, j), table, jnp.where(k <= j, with_k, with_j))
            upper = jnp.where(i <= jnp.minimum(k, j), table, jnp.where(k <= j, with_j, with_k))
            return lower, upper

        span = jnp.maximum(x[i], jnp.maximum(x[:, None], x[None, :])) - jnp.minimum(
            x[i], jnp.minimum(x[:, None], x[None, :])
        )
        lower, upper = edges(first.values)
        quotients = divide_by_real(upper - lower, jnp.where(span == 0, 1, span))
        # The midpoints of a triangle's edges integrate a quadratic exactly.
        means = (curvatures[i][:, None] + curvatures[i][None, :] + curvatures) / 6
        is_near = (span == 0) | (jnp.abs(means - quotients) * span <= sum(edges(errors)))
        return jnp.where(is_near, means, quotients)

    return at
