"""The kernels' format for integers: a last axis of little-endian two's complement bytes."""

import itertools
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gmpy2
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._memory import check_memory
from jaxsolve._core._threads import map_in_threads

Integers = np.ndarray  # uint8[..., width]
AnyIntegers = Any  # the same in a NumPy or a JAX array
WORD_BYTES = 4
_MACHINE_WIDTHS = (1, 2, 4, 8)
_CACHED_INTS = 8192
_THREADS, _BYTES_WORTH_THREADS = 4, 1 << 24
PLANE_BYTES = 12  # for each byte of an entry, which a CPU turns into an int32 and a float64


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def width_for(bits: int) -> int:
    """Return a width that holds any magnitude below 2^bits.

    Widths, like orders, come in a few classes, so that one compiled program serves many inputs.
    """
    needed = bits // 8 + 1
    if needed <= _MACHINE_WIDTHS[-1]:
        return next(width for width in _MACHINE_WIDTHS if width >= needed)
    return round_up(needed, max(WORD_BYTES, 1 << max(needed.bit_length() - 3, 0)))


def check_widening(count: int, width: int) -> None:
    """All entries take the width of the widest, so one can make a small input huge."""
    work = f"work on {count} entries, each widened to {8 * width} bits,"
    check_memory(work, PLANE_BYTES * count * width)


def _signed_bits(least: int, greatest: int) -> int:
    return max(-least - 1, greatest, 0).bit_length()


def _by_parts(function: Callable[[np.ndarray], Any], values: np.ndarray) -> list[Any]:
    """One core cannot use all the speed of the memory."""
    if values.nbytes < _BYTES_WORTH_THREADS:
        return [function(values)]
    return map_in_threads(function, np.array_split(values, _THREADS), _THREADS)


def from_machine(values: np.ndarray) -> Integers:
    """Convert an array of an integer dtype, as narrowly as its values allow."""
    bits = _by_parts(lambda x: _signed_bits(int(x.min(initial=0)), int(x.max(initial=0))), values)
    width = width_for(max(bits))
    if width in _MACHINE_WIDTHS:
        parts = _by_parts(lambda x: x.astype(f"<i{width}", order="C"), values)
        return np.asarray(join(parts))[..., None].view(np.uint8)
    unsigned = np.zeros((*values.shape, width), np.uint8)
    unsigned[..., :8] = values.astype("<u8", order="C")[..., None].view(np.uint8)
    return unsigned


def from_ints(values: Any, width: int | None = None) -> Integers:
    """Convert nested lists, or an object array, of Python or gmpy2 integers."""
    values = np.asarray(values, dtype=object)
    if width is None:
        width = width_for(_signed_bits(values.min(initial=0), values.max(initial=0)))
        if width in _MACHINE_WIDTHS:
            return from_machine(values.astype(np.int64))
        check_widening(values.size, width)
    joined = b"".join([value.to_bytes(width, "little", signed=True) for value in values.flat])
    return np.frombuffer(joined, np.uint8).reshape(*values.shape, width)


def from_traced(values: Array) -> Array:
    """Convert a JAX array of an integer dtype, as widely as its dtype needs."""
    if values.dtype == bool or jnp.iinfo(values.dtype).bits < 8:
        values = values.astype(jnp.int8)
    raw = lax.bitcast_convert_type(values, jnp.uint8).reshape(*values.shape, values.dtype.itemsize)
    if jnp.issubdtype(values.dtype, jnp.signedinteger):
        return raw
    return jnp.concatenate([raw, jnp.zeros_like(raw[..., :1])], axis=-1)


def iterate(integers: Integers, kind: Any = int) -> Iterator[Any]:
    """Yield the entries in order, as `int` or `gmpy2.mpz`."""
    width = integers.shape[-1]
    memory, from_bytes = np.ascontiguousarray(integers).reshape(-1).data, kind.from_bytes
    for start in range(0, len(memory), width):
        yield from_bytes(memory[start : start + width], "little", signed=True)


def _short_ints(rows: Integers) -> tuple[int, ...]:
    """A pickle holds ints in our own format, and makes them much faster than `from_bytes`."""
    records = np.empty((len(rows), 2 + rows.shape[1]), np.uint8)
    records[:, 0], records[:, 1], records[:, 2:] = pickle.LONG1[0], rows.shape[1], rows
    stream = b"".join([pickle.MARK, records.data, pickle.TUPLE, pickle.STOP])
    return pickle.loads(stream)  # type: ignore[no-any-return]


def to_ints(integers: AnyIntegers, kind: Any = int) -> np.ndarray:
    """Return an object array of Python ints, or of `kind` if they are wider than 8 bytes."""
    *shape, width = integers.shape
    if width in _MACHINE_WIDTHS:
        return np.ascontiguousarray(integers).view(f"<i{width}")[..., 0].astype(object)
    entries = iterate(integers, kind)
    if kind is int and width < 256:
        rows = np.asarray(integers).reshape(-1, width)
        parts = (rows[start : start + _CACHED_INTS] for start in range(0, len(rows), _CACHED_INTS))
        entries = itertools.chain.from_iterable(map(_short_ints, parts))
    return np.fromiter(entries, object, math.prod(shape)).reshape(shape)


def to_gmp(integers: Integers) -> np.ndarray:
    return to_ints(integers, gmpy2.mpz)


def join(parts: Sequence[AnyIntegers]) -> AnyIntegers:
    """Concatenate along the first axis, in the kind of array that the first part is."""
    return parts[0].__array_namespace__().concatenate(parts) if len(parts) > 1 else parts[0]


def resize(integers: Any, rows: int, columns: int, width: int) -> Any:
    """Pad a NumPy or JAX matrix with zeros, and widen its entries or drop their top bytes."""
    xp = integers.__array_namespace__()
    old_rows, old_columns, old_width = integers.shape
    if width > old_width:
        sign = (integers[..., -1:] >> 7) * np.uint8(255)
        filling = xp.broadcast_to(sign, (old_rows, old_columns, width - old_width))
        integers = xp.concatenate([integers, filling], axis=-1)
    if (rows, columns) == (old_rows, old_columns):
        return integers[..., :width]
    return xp.pad(integers[..., :width], ((0, rows - old_rows), (0, columns - old_columns), (0, 0)))


def padded_length(length: int) -> int:
    """Return the order that a matrix is padded to. The lifting kernel needs a multiple of 16."""
    return round_up(max(length, 1), 16)


def pad_matrix(a: Any) -> Any:
    rows, columns, width = a.shape
    return resize(a, padded_length(rows), padded_length(columns), width_for(8 * width - 1))


def pad_sides(b: Any, padded_a: Any) -> Any:
    """Pad right-hand sides to the matrix's order, and to at least its width."""
    _, sides, width = b.shape
    columns = padded_length(sides) if sides > 4 else max(sides, 1)
    return resize(b, len(padded_a), columns, max(width_for(8 * width - 1), padded_a.shape[-1]))
