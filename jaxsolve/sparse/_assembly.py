"""Matrices whose entries are sums of given values: those of triplets, and submatrices."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._arguments import check_unmasked
from jaxsolve.sparse._arguments import known
from jaxsolve.sparse._pattern import (
    Pattern,
    check_pattern_memory,
    checked_shape,
    derived,
    entry_keys,
    from_keys,
    scipy_matrix,
    whole_numbers,
)
from jaxsolve.sparse._products import multiply_vectors
from jaxsolve.sparse._programs import SMALL_PROGRAMS, bounded_jit
from jaxsolve.sparse._routine import take

_KEPT_ASSEMBLIES = 16
_USE_NUMPY = "they fix the pattern, so compute them with NumPy, and do not pass them through `jit`"


class Assembly(NamedTuple):
    """A new pattern. Row i of `terms` lists the given values that add up to its entry i."""

    pattern: Pattern
    terms: Pattern

    def entries(self, values: Array) -> Array:
        return _sums(self.terms, values)


@bounded_jit(SMALL_PROGRAMS, static_argnums=(0,))
def _sums(terms: Pattern, values: Array) -> Array:
    if terms.nnz == terms.shape[0] and np.bincount(terms.indices).max(initial=0) <= 1:
        return take(values, terms.indices)
    # A product adds in a fixed order, and so does its transpose. A GPU's scatter does not.
    ones = jnp.ones(terms.nnz, np.finfo(values.dtype).dtype)
    if values.dtype.kind != "c":
        return multiply_vectors(terms, ones, values)
    # By parts, since a complex 1 would turn an infinity into NaN.
    return lax.complex(*(multiply_vectors(terms, ones, x) for x in (values.real, values.imag)))


def of_triplets(rows: Any, columns: Any, shape: tuple[int, int]) -> Assembly:
    try:
        shape = checked_shape(shape)
    except TypeError:
        raise TypeError(
            f"`shape` must be two integers, known at trace time, but got {shape!r}"
        ) from None
    rows, columns = _known_indices("rows", rows), _known_indices("columns", columns)
    packed = _packed("rows", rows, shape[0]), _packed("columns", columns, shape[1])
    if rows.size != columns.size:
        raise ValueError(f"`rows` has {rows.size} indices, but `columns` has {columns.size}")
    return _of_triplets(*packed, shape)


@functools.lru_cache(_KEPT_ASSEMBLIES)
def _of_triplets(rows: bytes, columns: bytes, shape: tuple[int, int]) -> Assembly:
    keys = entry_keys(_unpacked(rows), _unpacked(columns), shape)
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    terms = Pattern(np.append(starts, keys.size), order, (starts.size, keys.size))
    return Assembly(from_keys(keys[order[starts]], shape), terms)


def of_submatrix(pattern: Pattern, rows: Any, columns: Any) -> Assembly:
    height, width = pattern.shape
    return _of_submatrix(pattern, _chosen("rows", rows, height), _chosen("columns", columns, width))


@derived
def _of_submatrix(pattern: Pattern, packed_rows: bytes, packed_columns: bytes) -> Assembly:
    rows, columns, width = _unpacked(packed_rows), _unpacked(packed_columns), pattern.shape[1]
    # Repeated indices can make either step far larger than the matrix.
    entries = np.diff(pattern.indptr)[rows].sum(dtype=np.int64)
    check_pattern_memory((rows.size, width), int(entries))
    places = scipy_matrix(pattern, np.arange(pattern.nnz, dtype=np.int32))[rows]
    entries = np.bincount(columns, minlength=width)[places.indices].sum()
    check_pattern_memory((rows.size, columns.size), int(entries))
    places = places[:, columns]
    places.sort_indices()
    terms = Pattern(np.arange(places.nnz + 1), places.data, (places.nnz, pattern.nnz))
    return Assembly(Pattern(places.indptr, places.indices, places.shape), terms)


def _known_indices(name: str, value: Any) -> np.ndarray:
    check_unmasked(name, value)
    if isinstance(value, slice):
        raise TypeError(f"`{name}` must be a vector, not a slice; use `range` or `np.arange`")
    return known(f"`{name}`", value, _USE_NUMPY)


def _chosen(name: str, value: Any, size: int) -> bytes:
    indices = _known_indices(name, value)
    if indices.dtype == bool:
        if indices.shape != (size,):
            raise ValueError(
                f"the matrix has {size} {name}, but the mask `{name}` has shape {indices.shape}"
            )
        indices = np.flatnonzero(indices)
    return _packed(name, indices, size)


def _packed(name: str, indices: np.ndarray, size: int) -> bytes:
    """Return checked indices as a cache's key, which a later change to the array cannot spoil."""
    numbers = whole_numbers(name, indices)
    if numbers.size and (numbers.min() < 0 or numbers.max() >= size):
        place = np.argmax((numbers < 0) | (numbers >= size))
        cause = "an index must not be negative"
        if indices[place] >= 0:
            cause = f"the matrix has only {size} {name}"
        raise ValueError(f"`{name}[{place}]` is {indices[place]}, but {cause}")
    return numbers.astype(np.int32).tobytes()


def _unpacked(indices: bytes) -> np.ndarray:
    return np.frombuffer(indices, np.int32)
