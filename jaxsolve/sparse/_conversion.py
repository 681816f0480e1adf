"""Reads other libraries' matrices as lists of entries, in any order and with repeats."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxsolve._core import _arguments
from jaxsolve.sparse._arguments import as_array, known, working_dtype
from jaxsolve.sparse._pattern import (
    Pattern,
    check_pattern_memory,
    checked_shape,
    entry_keys,
    expand_offsets,
    from_keys,
    whole_numbers,
)
from jaxsolve.sparse._programs import SMALL_PROGRAMS, bounded_jit
from jaxsolve.sparse._routine import add_at


class Entries(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    values: Array | np.ndarray
    shape: tuple[int, int]

    def locate(self) -> tuple[Pattern, np.ndarray]:
        """Return the pattern, and the place in it of each entry."""
        rows, columns = (whole_numbers("indices", x) for x in (self.rows, self.columns))
        _check_counts(rows.shape, columns.shape, self.values.shape)
        keys = entry_keys(rows, columns, self.shape)
        if (keys[1:] > keys[:-1]).all():
            return from_keys(keys, self.shape), np.arange(keys.size)
        keys, places = np.unique(keys, return_inverse=True)
        return from_keys(keys, self.shape), places

    def compress(self) -> tuple[Pattern, Array]:
        pattern, places = self.locate()
        values = _arguments.as_operand("the matrix", self.values)
        # Floats first, since a sum of narrow integers could wrap around.
        dtype = working_dtype(values)
        if isinstance(values, Array):
            return pattern, _sums(as_array(values, dtype), places, pattern.nnz)
        sums = np.zeros(pattern.nnz, np.promote_types(values.dtype, dtype))
        np.add.at(sums, places, values)
        return pattern, as_array(sums, dtype)


@bounded_jit(SMALL_PROGRAMS, static_argnums=(2,))
def _sums(values: Array, places: np.ndarray, count: int) -> Array:
    return add_at(jnp.zeros(count, values.dtype), places, values)


@bounded_jit(SMALL_PROGRAMS)
def _selected(values: Array, places: np.ndarray) -> Array:
    return values[places]


_KEEP_PATTERN = "build the `CSR` outside `jit`, and give it traced values with `with_values`"


def _check_counts(*shapes: tuple[int, ...]) -> None:
    if len(set(shapes)) > 1:
        listed = ", ".join(map(str, shapes))
        raise ValueError(f"the matrix's indices and values have unequal shapes: {listed}")


def _compressed_lines(indptr: np.ndarray, lines: int, stored: int) -> np.ndarray:
    """Return the line of each entry. Arrays may have room beyond the last offset."""
    used = int(np.clip(indptr[-1], 0, stored)) if len(indptr) else 0
    return expand_offsets(indptr, lines, used)


def _checked_blocks(matrix: Any) -> Any:
    """Return a BSR matrix without the room beyond its last offset."""
    shape = matrix.shape[0] // matrix.blocksize[0], matrix.shape[1] // matrix.blocksize[1]
    rows = _compressed_lines(matrix.indptr, shape[0], min(len(matrix.indices), len(matrix.data)))
    columns = whole_numbers("indices", matrix.indices[: rows.size])
    try:
        entry_keys(rows, columns, shape)
    except ValueError as error:
        raise ValueError(f"counted in blocks, {error}") from None
    return scipy.sparse.bsr_array((matrix.data[: rows.size], columns, matrix.indptr), matrix.shape)


def _checked_diagonals(matrix: Any) -> Any:
    """Return a DIA matrix without the diagonals that lie outside it."""
    offsets = whole_numbers("offsets", matrix.offsets)
    _check_counts(offsets.shape, matrix.data.shape[:1])
    is_inside = (-matrix.shape[0] < offsets) & (offsets < matrix.shape[1])
    return scipy.sparse.dia_array((matrix.data[is_inside], offsets[is_inside]), matrix.shape)


def _convertible(matrix: Any) -> Any:
    """SciPy's conversions trust these arrays, and crash or wrap around if they are wrong."""
    if matrix.format == "bsr":
        return _checked_blocks(matrix)
    if matrix.format == "dia":
        return _checked_diagonals(matrix)
    if matrix.format == "lil":
        _check_counts(matrix.shape[:1], matrix.rows.shape, matrix.data.shape)
        for row, (columns, values) in enumerate(zip(matrix.rows, matrix.data, strict=True)):
            if len(columns) != len(values):
                raise ValueError(f"row {row} has {len(columns)} indices but {len(values)} values")
    return matrix


def scipy_entries(matrix: Any) -> Entries:
    if not scipy.sparse.issparse(matrix):
        raise TypeError(
            f"expected a SciPy sparse matrix or array, but got {type(matrix).__name__}; see "
            "`CSR.from_dense` and `CSR.from_jax`"
        )
    shape = checked_shape(matrix.shape)
    check_pattern_memory(shape, 0)
    if matrix.format in ("csr", "csc"):
        stored = min(len(matrix.indices), len(matrix.data))
        major = _compressed_lines(matrix.indptr, shape[matrix.format == "csc"], stored)
        minor = matrix.indices[: major.size]
        rows, columns = (major, minor) if matrix.format == "csr" else (minor, major)
        return Entries(rows, columns, matrix.data[: major.size], shape)
    entries = _convertible(matrix).tocoo()
    return Entries(entries.row, entries.col, entries.data, shape)


def dense_entries(matrix: _arguments.Operand) -> Entries:
    if scipy.sparse.issparse(matrix):
        raise TypeError("expected a dense matrix, but got one of SciPy's; use `CSR.from_scipy`")
    array = known("the zeros of a dense matrix", _arguments.as_operand("a", matrix), _KEEP_PATTERN)
    checked_shape(array.shape)
    rows, columns = np.nonzero(array)
    return Entries(rows, columns, array[rows, columns], array.shape)


def is_jax_sparse(matrix: Any) -> bool:
    from jax.experimental import sparse  # slow to import

    return isinstance(matrix, sparse.BCOO | sparse.BCSR)


def jax_entries(matrix: Any) -> Entries:
    if not is_jax_sparse(matrix):
        raise TypeError(f"expected a BCOO or a BCSR, but got {type(matrix).__name__}")
    checked_shape(matrix.shape)
    if matrix.n_batch or matrix.n_dense:
        raise ValueError(
            f"both axes must be sparse, but n_batch is {matrix.n_batch} and n_dense is "
            f"{matrix.n_dense}; `update_layout(n_batch=0, n_dense=0)` makes them so"
        )
    indices = known("the indices", matrix.indices, _KEEP_PATTERN)
    _check_counts(indices.shape[:1], matrix.data.shape)
    if hasattr(matrix, "indptr"):
        indptr = known("the indices", matrix.indptr, _KEEP_PATTERN)
        rows = _compressed_lines(indptr, matrix.shape[0], indices.size)
        columns = indices[: rows.size]
    else:
        rows, columns = indices.T
    # JAX pads with entries past the end.
    [kept] = np.nonzero((rows < matrix.shape[0]) & (columns < matrix.shape[1]))
    return Entries(rows[kept], columns[kept], _selected(matrix.data, kept), matrix.shape)
