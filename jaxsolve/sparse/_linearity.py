"""The test of a function that JAX cannot show to be linear."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._scaling import times_power_of_two
from jaxsolve._jax._jaxprs import casts_to_integers
from jaxsolve.sparse._krylov_scales import OWN_NORM, Scales
from jaxsolve.sparse._linear_map import LinearMap


def may_be_nonlinear(a: object, is_transposable: bool) -> bool:
    return isinstance(a, LinearMap) and (not is_transposable or casts_to_integers(a.program.jaxpr))


def residuals_at_other_sizes(
    a: LinearMap, scales: Scales, b: Array, x: Array, exponent: Array, rounding: Array
) -> Array:
    """Return the largest norms of `b - a(t x) / t`, for t = -2 and the true size, `2^exponent`.

    A finite difference stands for its linear part, which it gives only near unit size, so it is
    spared the second test. Cancellation tells it from a function that saturates or grows: it is
    noisy at unit size, and far worse for a tiny argument, where those are at their most linear.
    """
    limits = np.finfo(b.dtype)
    factors = jnp.array([1, -1, -1.7, 1, 1], limits.dtype)
    shifts = jnp.array([0, 1, 0, -limits.nmant, exponent], np.int32)

    def image(size: tuple[Array, Array]) -> Array:
        factor, shift = size
        return times_power_of_two(a @ times_power_of_two(factor * x, shift), -shift) / factor

    unit, doubled, nearby, tiny, true = lax.map(image, (factors, shifts))
    differences = jnp.stack([unit - nearby, unit - tiny, b - doubled, b - true])
    noise, loss, at_double, at_true_size = scales.norms(differences)
    cancels = (noise > rounding) & (loss > 16 * noise)
    return jnp.where(cancels[OWN_NORM], at_double, jnp.maximum(at_double, at_true_size))
