"""Where a sparse matrix has entries. All of this is NumPy, and done once for each pattern."""

import functools
import hashlib
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from jaxsolve._core._memory import check_memory, fits

_MOST_ENTRIES = np.iinfo(np.int32).max - 1
# Measured peaks, with NumPy's temporaries: for each row or entry built, and each term tried.
_ROW_BYTES, _ENTRY_BYTES, _TERM_BYTES = 32, 48, 80
_SAMPLED_ROWS = 64
# Or a pattern that lasts would hold on to every other that it has met.
_MOST_DERIVED = 128
Derivation = TypeVar("Derivation", bound=Callable[..., Any])


class Pattern:
    """The places of a sparse matrix's entries, by rows. It cannot change, and is cheap to hash.

    Attributes:
        indptr: Row i has the entries `indptr[i]` to `indptr[i + 1]`.
        indices: The column of each entry. They ascend within a row.
        shape: The numbers of rows and columns.
    """

    def __init__(self, indptr: ArrayLike, indices: ArrayLike, shape: tuple[int, int]) -> None:
        self._shape = checked_shape(shape)
        indptr, indices = whole_numbers("indptr", indptr), whole_numbers("indices", indices)
        keys = entry_keys(expand_offsets(indptr, self._shape[0], indices.size), indices, shape)
        if (keys[1:] <= keys[:-1]).any():
            raise ValueError(
                "the columns of each row must ascend, without repeats; `CSR.from_scipy` takes "
                "unsorted and duplicate entries"
            )
        self._indptr, self._indices = _frozen(indptr), _frozen(indices)
        digest = hashlib.sha256(repr(self._shape).encode())
        digest.update(self._indptr.data)
        digest.update(self._indices.data)
        self._digest = digest.hexdigest()
        self._derived: dict[Any, Any] = {}

    @property
    def indptr(self) -> np.ndarray:
        return self._indptr

    @property
    def indices(self) -> np.ndarray:
        return self._indices

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def nnz(self) -> int:
        return self._indices.size

    @property
    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return _frozen(expand_offsets(self._indptr, self._shape[0], self.nnz))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self._indptr, self._indices, self._shape)

    def __repr__(self) -> str:
        return f"Pattern(shape={self._shape}, nnz={self.nnz}, digest={self._digest[:8]})"


def checked_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 2:
        raise ValueError(f"a sparse matrix must have two axes, but its shape is {shape}")
    rows, columns = map(operator.index, shape)
    if not (0 <= rows <= _MOST_ENTRIES and 0 <= columns <= _MOST_ENTRIES):
        raise ValueError(f"the shape is {shape}, but each size must be 0 to {_MOST_ENTRIES}")
    return rows, columns


def check_pattern_memory(shape: tuple[int, int], entries: int) -> None:
    work = f"a pattern of shape {shape} with {entries} entries"
    check_memory(work, _ROW_BYTES * shape[0] + _ENTRY_BYTES * entries)


def whole_numbers(name: str, value: ArrayLike) -> np.ndarray:
    array = np.asarray(value)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            f"`{name}` must be a vector of integers, but has shape {array.shape} and dtype "
            f"{array.dtype}"
        )
    if array.size > _MOST_ENTRIES:
        raise ValueError(f"`{name}` has {array.size} entries, but the limit is {_MOST_ENTRIES}")
    return array.astype(np.int64, copy=False)


def _frozen(indices: np.ndarray) -> np.ndarray:
    return np.frombuffer(indices.astype(np.int32, copy=False).tobytes(), np.int32)


def expand_offsets(indptr: ArrayLike, lines: int, entries: int) -> np.ndarray:
    """Return the line of each entry, given where each line starts."""
    offsets = whole_numbers("indptr", indptr)
    # Compared and not subtracted, since a difference could wrap around.
    is_ordered = offsets.size == lines + 1 and (offsets[1:] >= offsets[:-1]).all()
    if not (is_ordered and offsets[0] == 0 and offsets[-1] == entries):
        raise ValueError(
            f"`indptr` must hold {lines + 1} offsets that run from 0 to {entries} without "
            f"falling, but it is {offsets}"
        )
    return np.repeat(np.arange(lines), np.diff(offsets))


def entry_keys(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return each entry's place in the dense matrix, counted along the rows."""
    for name, indices, size in zip(
        ("row", "column"), (rows, columns), checked_shape(shape), strict=True
    ):
        outside = (indices < 0) | (indices >= size)
        if outside.any():
            raise ValueError(
                f"{name} index {indices[outside][0]} is outside a matrix of shape {shape}"
            )
    return rows.astype(np.int64, copy=False) * shape[1] + columns.astype(np.int64, copy=False)


def keys_of(pattern: Pattern) -> np.ndarray:
    return np.asarray(pattern.rows.astype(np.int64) * pattern.shape[1] + pattern.indices)


def from_keys(keys: np.ndarray, shape: tuple[int, int]) -> Pattern:
    """Return the pattern with these ascending keys."""
    check_pattern_memory(shape, keys.size)
    rows, columns = np.divmod(keys, max(shape[1], 1))
    return Pattern(np.append(0, np.bincount(rows, minlength=shape[0]).cumsum()), columns, shape)


def places_of(keys: np.ndarray, pattern: Pattern) -> np.ndarray:
    """Return the entry that has each key, or `nnz` if there is none."""
    stored = np.append(keys_of(pattern), -1)
    places = np.searchsorted(stored[:-1], keys)
    return np.where(stored[places] == keys, places, pattern.nnz).astype(np.int32)


def scipy_matrix(pattern: Pattern, values: np.ndarray) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(
        (values, pattern.indices, pattern.indptr), pattern.shape, copy=True
    )


def derived(function: Derivation) -> Derivation:
    """Cache a function on its first argument, a pattern, so that its results go when that does."""

    @functools.wraps(function)
    def cached(pattern: Pattern, *others: Hashable) -> Any:
        key = function, *others
        result = pattern._derived.get(key)
        if result is None:
            if len(pattern._derived) >= _MOST_DERIVED:
                pattern._derived.clear()
            result = pattern._derived[key] = function(pattern, *others)
        return result

    return cast(Derivation, cached)


class Rearrangement(NamedTuple):
    """A new pattern, and the old entry that each of its own comes from: `nnz` for a zero."""

    pattern: Pattern
    sources: np.ndarray


@derived
def transposition(pattern: Pattern) -> Rearrangement:
    check_pattern_memory(pattern.shape[::-1], pattern.nnz)
    by_columns = scipy_matrix(pattern, np.arange(pattern.nnz, dtype=np.int32)).tocsc()
    transposed = Pattern(by_columns.indptr, by_columns.indices, pattern.shape[::-1])
    return Rearrangement(pattern if transposed == pattern else transposed, by_columns.data)


@derived
def embedding(pattern: Pattern, target: Pattern) -> Rearrangement:
    return Rearrangement(target, places_of(keys_of(target), pattern))


@derived
def union(first: Pattern, second: Pattern) -> Pattern:
    if first == second:
        return first
    # A stable sort merges two ascending runs in linear time.
    keys = np.sort(np.concatenate([keys_of(first), keys_of(second)]), kind="stable")
    merged = from_keys(keys[np.diff(keys, prepend=-1) != 0], first.shape)
    return first if merged == first else merged


@derived
def diagonal_pattern(pattern: Pattern) -> Pattern:
    shape = pattern.shape
    check_pattern_memory(shape, min(shape))
    return from_keys(np.arange(min(shape), dtype=np.int64) * (shape[1] + 1), shape)


def with_diagonal(pattern: Pattern) -> Pattern:
    return union(pattern, diagonal_pattern(pattern))


def diagonal_places(pattern: Pattern) -> np.ndarray:
    return embedding(pattern, diagonal_pattern(pattern)).sources


@derived
def lower_triangle(pattern: Pattern) -> Pattern:
    return from_keys(keys_of(pattern)[pattern.indices <= pattern.rows], pattern.shape)


def checked_product(left: scipy.sparse.csr_array, right: scipy.sparse.csr_array) -> Any:
    """Return `left @ right`, unless a pattern of its size would pass the memory limit."""
    ends = np.append(0, np.diff(right.indptr)[left.indices].cumsum(dtype=np.int64))[left.indptr]
    terms = int(ends[-1])
    if terms and not fits(_ENTRY_BYTES * terms):
        # Many terms may share an entry. Rows drawn in proportion to their terms tell how many.
        drawn = (np.arange(_SAMPLED_ROWS) + 0.5) * terms / _SAMPLED_ROWS
        rows = np.searchsorted(ends, drawn) - 1
        shares = [(left[[row]] @ right).nnz / (ends[row + 1] - ends[row]) for row in rows]
        check_pattern_memory((left.shape[0], right.shape[1]), int(terms * np.mean(shares)))
    return left @ right


@derived
def product_pattern(left: Pattern, right: Pattern) -> Pattern:
    """Return the pattern of `left right^T`."""
    first, second = (scipy_matrix(p, np.ones(p.nnz, bool)) for p in (left, right))
    product = checked_product(first, second.T.tocsr())
    product.sort_indices()
    return Pattern(product.indptr, product.indices, product.shape)


class Terms(NamedTuple):
    """For each term of a product: its entry there, and the entries that are its two factors."""

    result: np.ndarray
    left: np.ndarray
    right: np.ndarray


@derived
def all_product_terms(left: Pattern, right: Pattern) -> Terms:
    """List the terms of the whole of `left right^T`, in a time that their number bounds."""
    transposed, sources = transposition(right)
    counts = np.diff(transposed.indptr)[left.indices].astype(np.int64)
    check_memory(f"listing {counts.sum()} terms of a product", _TERM_BYTES * int(counts.sum()))
    firsts = np.repeat(np.arange(left.nnz, dtype=np.int32), counts)
    starts = transposed.indptr[left.indices] + counts - counts.cumsum()
    places = np.arange(firsts.size) + starts[firsts]
    keys = left.rows[firsts].astype(np.int64) * right.shape[0] + transposed.indices[places]
    return Terms(places_of(keys, product_pattern(left, right)), firsts, sources[places])


@derived
def product_terms(left: Pattern, right: Pattern, result: Pattern) -> Terms:
    """List the terms of `left right^T` within `result`. Of two rows, the shorter is walked."""
    sides = (left, result.rows), (right, result.indices)
    lengths = np.diff(left.indptr)[result.rows], np.diff(right.indptr)[result.indices]
    left_is_shorter, tried = lengths[0] <= lengths[1], int(np.minimum(*lengths).sum(dtype=np.int64))
    check_memory(f"listing {tried} terms of an incomplete factorisation", _TERM_BYTES * tried)

    def walk(chosen: np.ndarray, side: int) -> np.ndarray:
        (walked, walked_rows), (searched, searched_rows) = sides[side], sides[1 - side]
        counts = lengths[side] * chosen
        entries = np.repeat(np.arange(result.nnz), counts)
        places = (
            np.arange(entries.size)
            + (walked.indptr[walked_rows] + counts - counts.cumsum())[entries]
        )
        keys = searched_rows[entries].astype(np.int64) * searched.shape[1] + walked.indices[places]
        found = places_of(keys, searched)
        factors = (places, found) if side == 0 else (found, places)
        return np.stack([entries, *factors])[:, found < searched.nnz]

    terms = np.concatenate([walk(left_is_shorter, 0), walk(~left_is_shorter, 1)], axis=1)
    return Terms(*terms.astype(np.int32))
