"""Small parts for functions of one matrix."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def matmul(a: Array, b: Array) -> Array:
    """Multiply in full precision, whatever JAX's default is."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def squares(x: Array) -> Array:
    """Return the square of each entry's modulus."""
    return (x * x.conj()).real


def max_or_nan(sizes: Array) -> Array:
    """Reduce the first axis. On a CPU, XLA's own maximum of a large array may drop a NaN."""
    return jnp.where(jnp.isnan(sizes).any(axis=0), jnp.nan, sizes.max(axis=0))


def one_norm(a: Array) -> Array:
    return max_or_nan(jnp.abs(a).sum(axis=0))


def zero_if_failed(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, x)


def scattered_values(count: int, dtype: np.dtype) -> Array:
    """Return numbers in [-1, 1] with no pattern that a null vector might be orthogonal to."""
    return jnp.sin(jnp.arange(1, count + 1, dtype=np.finfo(dtype).dtype) ** 2).astype(dtype)
