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


def one_norm(a: Array) -> Array:
    return jnp.abs(a).sum(axis=0).max()


def zero_if_failed(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, x)


def scattered_values(count: int, dtype: np.dtype) -> Array:
    """Return numbers in [-1, 1] with no pattern that a null vector might be orthogonal to."""
    return jnp.sin(jnp.arange(1, count + 1, dtype=np.finfo(dtype).dtype) ** 2).astype(dtype)
