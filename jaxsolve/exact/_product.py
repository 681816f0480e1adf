"""The product of two matrices of integers of any width, modulo 256^width."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.exact import _integers
from jaxsolve.exact._device import uses_gpu
from jaxsolve.exact._integers import WORD_BYTES, AnyIntegers, Integers

Multiply = Callable[[Any, Any, int], AnyIntegers]

FEW_BYTES = 1 << 20  # a result smaller than this is soon wanted on the host
_FEW_TERMS = 512
# Products of bytes. On the host, a result costs as much as a sum of this many terms besides.
_LEAST_GPU_WORK, _TERMS_FOR_A_RESULT = 1 << 21, 64
# With both factors wider than this, GMP's subquadratic multiplication wins.
_MAX_BLAS_WIDTH, _MAX_GPU_WIDTH = 256, 16384
_MAX_BLAS_DEPTH = 1 << 21  # products of 16-bit limbs that float64 sums exactly
_BLAS_TILE_LIMBS = 1 << 23


def product_width(a: Any, b: Any) -> int:
    """Return a whole number of words that holds any entry of the product."""
    bits = 8 * (a.shape[-1] + b.shape[-1]) + a.shape[1].bit_length() - 1
    return _integers.round_up(bits, 8 * WORD_BYTES) // 8


def _multiply_with_gmp(a: Integers, b: Integers, width: int) -> Integers:
    product = _integers.to_gmp(a) @ _integers.to_gmp(b)
    return _integers.from_ints(product, max(width, product_width(a, b)))[..., :width]


def _limbs(integers: Integers) -> np.ndarray:
    """Return 16-bit limbs as floats, on the first axis. The top one is signed."""
    rows, columns, width = integers.shape
    even = _integers.resize(integers, rows, columns, width + width % 2) if width % 2 else integers
    unsigned = np.moveaxis(even.view("<u2"), -1, 0)
    limbs = unsigned.astype(np.float64, order="C")
    limbs[-1] = unsigned[-1].view("<i2")
    return limbs


def _multiply_with_blas(a: Integers, b: Integers, width: int) -> Integers:
    """Multiply all limbs of `a`, which should be the wider, by each limb of `b` in turn."""
    (rows, depth, _), columns, count = a.shape, b.shape[1], width // 2
    left = _limbs(a)[:count]
    result = np.empty((rows, columns, count), "<u2")
    tile = max(_BLAS_TILE_LIMBS // (count * rows + depth * b.shape[-1]), 1)
    for first in range(0, columns, tile):
        right = _limbs(b[:, first : first + tile])[:count]
        sums = np.zeros((count, rows, right.shape[-1]), np.int64)
        for place, limb in enumerate(right):
            target = sums[place : place + len(left)]
            stacked = left[: len(target)].reshape(-1, depth)
            for start in range(0, depth, _MAX_BLAS_DEPTH):
                part = slice(start, start + _MAX_BLAS_DEPTH)
                target += (stacked[:, part] @ limb[part]).astype(np.int64).reshape(target.shape)
        for place in range(1, count):
            sums[place] += sums[place - 1] >> 16
        result[:, first : first + tile] = np.moveaxis(sums.astype("<u2"), 0, -1)
    return result.view(np.uint8)


def multiply_on_host(a: Any, b: Any, width: int) -> Integers:
    a, b = np.asarray(a), np.asarray(b)
    terms = a.shape[0] * a.shape[1] * b.shape[1]
    if terms <= _FEW_TERMS or min(a.shape[-1], b.shape[-1]) > _MAX_BLAS_WIDTH:
        return _multiply_with_gmp(a, b, width)
    if a.shape[-1] >= b.shape[-1]:
        return _multiply_with_blas(a, b, width)
    return _multiply_with_blas(b.swapaxes(0, 1), a.swapaxes(0, 1), width).swapaxes(0, 1)


def _results(shape: tuple[int, ...], _: Any, rows: int, words: int) -> Sequence[Result]:
    return [((rows, shape[1], words * WORD_BYTES), np.uint8)]


def _twin(a: Array, b: Array, rows: int, words: int) -> Sequence[Array]:
    width = words * WORD_BYTES
    result = jax.ShapeDtypeStruct((rows, b.shape[1], width), np.uint8)
    return [jax.pure_callback(functools.partial(multiply_on_host, width=width), result, a, b)]


_routine = Routine("crt_product", (3, 3), _results, _twin, python_options=["rows"])


def multiply_in_jax(a: Any, b: Any, width: int) -> Array:
    """Multiply matrices that are not empty: on INT8 tensor cores if on a GPU."""
    return _routine(a, b, rows=a.shape[0], words=width // WORD_BYTES)[0]


def multiply(a: Any, b: Any, width: int) -> AnyIntegers:
    """Multiply eagerly, wherever it is fastest, and leave the product there.

    `width` is a whole number of words.
    """
    results, depth, widths = a.shape[0] * b.shape[1], a.shape[1], (a.shape[-1], b.shape[-1])
    work = results * (depth + _TERMS_FOR_A_RESULT) * widths[0] * widths[1]
    is_large = results * depth > _FEW_TERMS and work >= _LEAST_GPU_WORK
    if is_large and min(widths) <= _MAX_GPU_WIDTH and uses_gpu():
        product = multiply_in_jax(a, b, width)
        if product.size < FEW_BYTES:
            product.copy_to_host_async()
        return product
    return multiply_on_host(a, b, width)
