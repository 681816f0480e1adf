"""Rounds a fraction to the nearest float, ties to even.

All is done on integers: two roundings in a row can be wrong, and XLA's threads flush subnormals.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

FLOAT_DTYPES = tuple(map(np.dtype, (jnp.bfloat16, np.float16, np.float32, np.float64)))


def _bit_pattern(numerator: int, denominator: int, layout: Any) -> int:
    magnitude = abs(numerator)
    if magnitude == 0:
        return 0
    exponent = magnitude.bit_length() - denominator.bit_length()
    exponent -= magnitude << max(-exponent, 0) < denominator << max(exponent, 0)
    exponent = max(exponent, layout.minexp)
    shift = layout.nmant - exponent
    divisor = denominator << max(-shift, 0)
    mantissa, remainder = divmod(magnitude << max(shift, 0), divisor)
    mantissa += 2 * remainder + mantissa % 2 > divisor
    # The leading bit adds to the exponent's field, which is right for subnormals and carries too.
    pattern = (exponent - layout.minexp << layout.nmant) + mantissa
    infinity = (1 << layout.nexp) - 1 << layout.nmant
    return int(min(pattern, infinity) | (numerator < 0) << layout.bits - 1)


def nearest_floats(numerators: np.ndarray, denominator: int, dtype: np.dtype) -> np.ndarray:
    layout = jnp.finfo(dtype)
    patterns = [_bit_pattern(numerator, denominator, layout) for numerator in numerators.flat]
    return np.array(patterns, f"u{dtype.itemsize}").view(dtype).reshape(numerators.shape)
