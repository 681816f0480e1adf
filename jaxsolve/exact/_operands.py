"""Turns what the caller passed into integers, losing nothing."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._arguments import check_unmasked
from jaxsolve.exact import _entries, _integers
from jaxsolve.exact._integers import Integers
from jaxsolve.exact._rational_array import RationalArray

_MANTISSA_BITS = 53


@dataclasses.dataclass(frozen=True)
class ScaledRows:
    """A rational matrix: each row of `integers`, divided by its positive denominator."""

    integers: Integers
    denominators: list[int]


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_array(name: str, value: Any) -> Any:
    """Return a tracer or a NumPy array. Lists become object arrays: NumPy would round them."""
    if is_traced(value):
        return value
    if isinstance(value, RationalArray):
        return value.to_fractions()
    check_unmasked(name, value)
    if isinstance(value, np.ndarray | Array):
        return np.asarray(value)
    for row in value if isinstance(value, list | tuple) else ():
        check_unmasked(name, row)
    try:
        array = _entries.object_array(value)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(
            f"`{name}` is a list that holds traced values; make it an integer array first"
        ) from None
    except ValueError:
        raise _ragged(name) from None
    if array.ndim == 0 and not isinstance(value, numbers.Number):
        raise TypeError(f"`{name}` must be a dense array or nested lists, but is a {type(value)}")
    if any(issubclass(kind, list | tuple | np.ndarray | Array) for kind in _types_in(array)):
        if any(isinstance(x, list | tuple) or np.ndim(x) > 0 for x in array.flat):
            raise _ragged(name)
        for entry in array.flat:
            check_unmasked(name, entry)
        array = np.frompyfunc(lambda x: x.item() if hasattr(x, "item") else x, 1, 1)(array)
    return array


def _ragged(name: str) -> ValueError:
    return ValueError(f"`{name}` is ragged: its rows must all have the same length")


def _types_in(array: np.ndarray) -> set[type]:
    return set(map(type, array.flat))


def check_size(a: Any, check: Callable[[int, int], None]) -> None:
    """Give `check` the rows and columns of `a` before any entry is read, if it is a matrix."""
    if len(shape := _entries.apparent_shape(a)) == 2:
        check(*shape)


def concrete_matrix(function: str, a: Any, *, square: bool) -> ScaledRows:
    a = as_array("a", a)
    if is_traced(a):
        raise TypeError(
            f"`{function}` needs concrete values, since the size of its result depends on them; "
            "call it outside `jit` and `vmap`"
        )
    check_matrix(a, square=square)
    return scaled_rows("a", a)


def check_matrix(a: Any, *, square: bool) -> None:
    if a.ndim != 2:
        raise ValueError(f"`a` must be one matrix, with 2 axes, but its shape is {a.shape}")
    if square and a.shape[0] != a.shape[1]:
        raise ValueError(f"`a` must be square, but its shape is {a.shape}")


def traceable_integers(name: str, matrix: Any) -> Array:
    """Convert an operand of a traced call. A constant one may have entries of any size."""
    if not is_traced(matrix):
        scaled = scaled_rows(name, matrix)
        if any(denominator != 1 for denominator in scaled.denominators):
            raise TypeError(f"in a traced call `{name}` must hold integers, but it has fractions")
        return jnp.asarray(scaled.integers)
    if not (jnp.issubdtype(matrix.dtype, jnp.integer) or matrix.dtype == bool):
        raise TypeError(
            f"a traced `{name}` must have an integer dtype, but has {matrix.dtype}; "
            "floats are taken outside `jit` and `vmap`"
        )
    return _integers.from_traced(matrix)


def scaled_rows(name: str, matrix: np.ndarray) -> ScaledRows:
    dtype = matrix.dtype
    if dtype.kind == "b" or (jnp.issubdtype(dtype, jnp.integer) and dtype.kind != "m"):
        # NumPy knows no arithmetic on ml_dtypes' 4-bit integers.
        integers = matrix if dtype.kind in "iu" else matrix.astype(np.int8)
        return ScaledRows(_integers.from_machine(integers), [1] * len(matrix))
    if jnp.issubdtype(dtype, jnp.floating):
        if dtype.itemsize <= 8:
            return _from_floats(name, matrix.astype(np.float64))
    elif dtype.kind != "O":
        raise TypeError(f"`{name}` must hold real numbers, but its dtype is {dtype}")
    kinds = _types_in(matrix)
    if kinds <= {int, gmpy2.mpz}:
        return ScaledRows(_integers.from_ints(matrix), [1] * len(matrix))
    if kinds == {float}:
        return _from_floats(name, matrix.astype(np.float64))
    return _from_rationals(name, matrix)


def _from_rationals(name: str, matrix: np.ndarray) -> ScaledRows:
    integers, denominators = np.empty(matrix.shape, object), []
    for row, scaled in zip(matrix, integers, strict=True):
        ratios = [_entries.ratio(name, value) for value in row]
        common = math.lcm(*{denominator for _, denominator in ratios})
        least = min((denominator for numerator, denominator in ratios if numerator), default=1)
        _integers.check_widening(matrix.size, (common // least).bit_length() // 8)
        scaled[:] = [numerator * (common // denominator) for numerator, denominator in ratios]
        denominators.append(common)
    return ScaledRows(_integers.from_ints(integers), denominators)


def _from_floats(name: str, matrix: np.ndarray) -> ScaledRows:
    finite = np.isfinite(matrix)
    if not finite.all():
        raise _entries.not_finite(name, matrix[~finite][0])
    significands, top_bits = np.frexp(matrix)
    mantissas = np.ldexp(significands, _MANTISSA_BITS).astype(np.int64)
    exponents = top_bits - _MANTISSA_BITS
    nonzero = mantissas != 0
    lowest_bits = exponents + np.bitwise_count((mantissas & -mantissas) - 1)
    row_shifts = -lowest_bits.min(axis=1, initial=0, where=nonzero)[:, None]
    width = _integers.width_for(int((top_bits + row_shifts).max(initial=0, where=nonzero)))
    _integers.check_widening(matrix.size, width)
    words = np.empty((*matrix.shape, -(-width // 8)), "<i8")
    for word in range(words.shape[-1]):
        shifts = exponents + row_shifts - 64 * word
        # NumPy defines shifts by 64 bits or more, as they would be on a longer integer.
        words[..., word] = (mantissas << np.maximum(shifts, 0)) >> np.maximum(-shifts, 0)
    integers = np.ascontiguousarray(words.view(np.uint8)[..., :width])
    return ScaledRows(integers, [1 << shift for shift in row_shifts[:, 0].tolist()])


def right_hand_sides(a: ScaledRows, b: ScaledRows) -> tuple[Integers, int]:
    """Scale the rows of `b` as those of `a` were. Return integers and their one denominator."""
    if a.denominators == b.denominators:
        return b.integers, 1
    factors = list(map(Fraction, a.denominators, b.denominators))
    common = math.lcm(*{factor.denominator for factor in factors})
    whole = np.array([int(factor * common) for factor in factors], object)
    growth = whole.max(initial=1).bit_length() // 8
    _integers.check_widening(math.prod(b.integers.shape[:2]), growth)
    return _integers.from_ints(_integers.to_ints(b.integers) * whole[:, None]), common
