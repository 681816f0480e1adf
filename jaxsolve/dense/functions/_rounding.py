"""How far rounding may take a JAX function from its exact value.

The size of its values does not tell, since `1 - tanh(x)**2` and `log(1 + x)` cancel inside.
Following its operations finds that. Sampling finds what happens within one, as in `lgamma`.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._matrices import scattered_values
from jaxsolve._jax._jaxprs import count_results, evaluate

_ULPS = 2  # that one operation may be off by
_TRIAL = 2.0**-6  # an error whose effects neither underflow nor, added up, overflow
_FRACTIONS = (0.07, 0.19, 0.33, 0.46, 0.61, 0.74, 0.88, 1)  # of a chord, where it is sampled
_EXACT = {"abs", "broadcast_in_dim", "max", "min", "neg", "reshape", "select_n", "squeeze"}


def _perturb(x: Array, error: Array) -> Array:
    if x.ndim > 1:  # the units of a hidden layer do not all err the same way
        error = error * scattered_values(x[0].size, error.dtype).reshape(1, *x.shape[1:])
    return x * (1 + error).astype(x.dtype)


def _propagated(f: Callable[[Array], Array], x: Array) -> Array:
    """Add up what the rounding of `x` and of each operation does to each entry of `f(x)`."""
    traced = jax.make_jaxpr(lambda x: f(x))(x)

    def with_errors(errors: Array) -> Any:
        supply = (errors[i] for i in itertools.count())

        def rounded(operation: str, y: Array) -> Array:
            is_exact = operation in _EXACT or not jnp.issubdtype(y.dtype, jnp.inexact)
            return y if is_exact else _perturb(y, next(supply))

        [(value, _)] = evaluate(traced, [(_perturb(x, next(supply)), True)], rounded)
        return jnp.asarray(value)

    none = jnp.zeros(1 + count_results(traced), x.dtype)
    effects = jnp.abs(jax.jacfwd(lambda z: with_errors(z * _TRIAL))(none))
    # An effect that leaves the range on its way is taken to be like that of the last operation.
    total = jnp.where(jnp.isfinite(effects), effects, 0).sum(axis=-1)
    total = jnp.maximum(total, 2 * _TRIAL * jnp.abs(f(x)))
    return total * (_ULPS * float(np.finfo(x.dtype).eps) / _TRIAL)


def _sampled(f: Callable[[Array], Array], x: Array) -> Array:
    """Measure how far f strays from a chord close to x. A true step shows on one side only."""
    # From scalars: `custom_linear_solve` would make a constant array vary in `shard_map`.
    fractions = jnp.stack([jnp.full((), fraction, x.dtype) for fraction in _FRACTIONS])
    reach = float(np.finfo(x.dtype).eps) ** 0.6 * jnp.stack([x, -x])
    centre = x[None, None, :]
    points = centre + reach[:, None, :] * fractions[None, :, None]
    rises, runs = f(points) - f(x)[None, None, :], points - centre
    shares = runs / jnp.where(runs[:, -1:] == 0, 1, runs[:, -1:])
    strays = jnp.abs(rises - rises[:, -1:] * shares.astype(rises.dtype)).max(axis=1).min(axis=0)
    return jnp.where(jnp.isfinite(strays), strays, 0)


def rounding_errors(f: Callable[[Array], Array], x: Array) -> Array:
    """Return a likely bound for each entry of `f(x)`, where f acts on each entry of an array."""
    return jnp.maximum(_propagated(f, x), 4 * _sampled(f, x))
