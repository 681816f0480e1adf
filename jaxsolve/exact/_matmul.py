"""`exact_matmul`."""

import functools
import math
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._arguments import check_flag
from jaxsolve.exact import _entries, _footprint, _integers, _operands
from jaxsolve.exact._product import multiply, multiply_in_jax, product_width
from jaxsolve.exact._progress import Progress, eager_call

_BLOCK_BYTES = 1 << 26  # of the result, between one chance to stop and the next


def _scaled_columns(b: np.ndarray) -> tuple[_integers.Integers, list[int]]:
    if b.dtype.kind in "iu":  # which spares two transpositions
        return _integers.from_machine(b), [1] * b.shape[1]
    columns = _operands.scaled_rows("b", b.T)
    return np.ascontiguousarray(columns.integers.swapaxes(0, 1)), columns.denominators


def _multiply_eagerly(a: np.ndarray, b: np.ndarray, progress: Progress) -> np.ndarray:
    rows = _operands.scaled_rows("a", a)
    left, (right, of_columns) = rows.integers, _scaled_columns(b)
    width = product_width(left, right)
    block = max(_BLOCK_BYTES // max(width * b.shape[1], 1), 1)
    progress.start("multiplying", len(a))
    parts = []
    for start in range(0, max(len(a), 1), block):
        parts.append(_integers.to_ints(multiply(left[start : start + block], right, width)))
        progress.advance(len(parts[-1]))
    product: np.ndarray = _integers.join(parts)
    if {*rows.denominators, *of_columns} <= {1}:
        return product
    denominators = np.outer(*(np.array(x, object) for x in (rows.denominators, of_columns)))
    return np.asarray(np.frompyfunc(Fraction, 2, 1)(product, denominators))


def _value_range(matrix: Any) -> tuple[int, int]:
    if not _operands.is_traced(matrix):
        return int(matrix.min(initial=0)), int(matrix.max(initial=0))
    if matrix.dtype == bool:
        return 0, 1
    return int(jnp.iinfo(matrix.dtype).min), int(jnp.iinfo(matrix.dtype).max)


def _traced_dtype(a: Any, b: Any, extremes: list[int]) -> np.dtype:
    least, greatest = min(extremes) * len(b), max(extremes) * len(b)
    for dtype in map(jax.dtypes.canonicalize_dtype, (np.int64, np.uint64)):
        if np.iinfo(dtype).min <= least and greatest <= np.iinfo(dtype).max:
            return np.dtype(dtype)
    remedy = "" if dtype == np.uint64 else "set jax_enable_x64, "
    raise TypeError(
        f"a sum of {len(b)} products of {a.dtype} and {b.dtype} may not fit in "
        f"{8 * dtype.itemsize} bits; {remedy}use narrower dtypes, or call `exact_matmul` outside "
        "`jit` and `vmap`, where it returns Python ints"
    )


def _multiply_traced(a: Any, b: Any) -> Array:
    left, right = _operands.traceable_integers("a", a), _operands.traceable_integers("b", b)
    extremes = [x * y for x in _value_range(a) for y in _value_range(b)]
    dtype, shape = _traced_dtype(a, b, extremes), (len(a), b.shape[1])
    if a.size == 0 or b.size == 0:
        return jnp.zeros(shape, dtype)
    product = functools.partial(multiply_in_jax, width=dtype.itemsize)
    return lax.bitcast_convert_type(
        jax.custom_batching.sequential_vmap(product)(left, right), dtype
    )


def exact_matmul(a: Any, b: Any, *, progress: bool = False) -> Any:
    """Return `a @ b` with no overflow and no rounding.

    Args:
        a: A matrix or a vector, with entries as in `exact_solve`.
        b: Likewise.
        progress: Whether an eager call shows a progress bar.

    Returns:
        An object array of Python ints, or of `Fraction`s if an entry of `a` or `b` is not whole.
        Under `jit` and `vmap`, a JAX array of the default integer dtype, or of its unsigned twin
        if only that holds every result that the operands' dtypes allow.

    Raises:
        TypeError: In a traced call, if neither of those dtypes holds every such result.
        MemoryError: If the result may need more memory than `set_memory_limit` allows.
    """
    check_flag("progress", progress)
    is_traced = _operands.is_traced(a) or _operands.is_traced(b)
    left, right = map(_entries.apparent_shape, (a, b))
    if not is_traced and left[-1:] == right[:1]:
        _footprint.check_product(math.prod(left[:-1]), math.prod(right[1:]))
    a, b = _operands.as_array("a", a), _operands.as_array("b", b)
    if a.ndim not in (1, 2) or b.ndim not in (1, 2) or a.shape[-1] != len(b):
        raise ValueError(
            "`a` and `b` must be matrices or vectors, and the last axis of `a` as long as the "
            f"first of `b`, but their shapes are {a.shape} and {b.shape}"
        )
    shape = a.shape[:-1] + b.shape[1:]
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if is_traced:
        return _multiply_traced(a, b).reshape(shape)
    with eager_call(progress) as bar:
        return _multiply_eagerly(a, b, bar).reshape(shape)[()]
