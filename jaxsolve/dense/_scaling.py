"""Exact scaling by powers of two, which keeps the vendor's sums of squares in range."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def largest_part(x: Array, axis: int | None = None) -> Array:
    """Return the size of the largest real or imaginary part; infinity if one is not finite."""
    size = jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)) if jnp.iscomplexobj(x) else jnp.abs(x)
    return jnp.max(jnp.where(jnp.isfinite(x), size, jnp.inf), axis=axis)


def unit_scale(size: Array) -> tuple[Array, Array]:
    """Return a power of two near `1 / size`, and its inverse. Both are normal numbers."""
    limits = np.finfo(size.dtype)
    bits = np.dtype(f"int{limits.bits}")
    exponent = lax.bitcast_convert_type(size, bits) >> limits.nmant
    bias = limits.maxexp - 1
    exponent = jnp.clip(exponent, 1, 2 * bias - 1)
    down, up = (
        lax.bitcast_convert_type(biased << limits.nmant, size.dtype)
        for biased in (2 * bias - exponent, exponent)
    )
    return down, up
