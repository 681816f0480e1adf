"""The matrix of a linear function: columns that share no row share one product."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._memory import check_memory
from jaxsolve.sparse import _pattern
from jaxsolve.sparse._csr import CSR
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._programs import SMALL_PROGRAMS, bounded_jit
from jaxsolve.sparse._routine import opaque, take

_MOST_COMPRESSED_ENTRIES = np.iinfo(np.int32).max
_LISTED_BYTES = 56  # a Python int in a list, and its share of the arrays


class _Colouring(NamedTuple):
    size: int
    colours: np.ndarray  # of each column
    places: np.ndarray  # of each entry, in the products laid end to end


@_pattern.derived
def colouring(pattern: Pattern) -> _Colouring:
    """Give each column the lowest colour that none of its rows has yet."""
    _check_size(pattern, int(np.diff(pattern.indptr).max(initial=0)))
    transposed = _pattern.transposition(pattern).pattern
    rows = transposed.indices.tolist()
    used = [0] * pattern.shape[0]  # each row's colours, as bits
    colours = []
    for begin, end in itertools.pairwise(transposed.indptr.tolist()):
        taken = 0
        for row in rows[begin:end]:
            taken |= used[row]
        free = ~taken & (taken + 1)
        for row in rows[begin:end]:
            used[row] |= free
        colours.append(free.bit_length() - 1)
    count, by_column = max(colours, default=-1) + 1, np.array(colours, np.int32)
    _check_size(pattern, count)
    return _Colouring(
        count, by_column, by_column[pattern.indices] * pattern.shape[0] + pattern.rows
    )


def _check_size(pattern: Pattern, colours: int) -> None:
    if colours * max(pattern.shape) > _MOST_COMPRESSED_ENTRIES:
        raise ValueError(
            f"{pattern} needs at least {colours} colours, whose products would pass the limit of "
            f"{_MOST_COMPRESSED_ENTRIES} entries; each entry of a row takes a colour of its own"
        )
    lists = _LISTED_BYTES * (pattern.nnz + sum(pattern.shape))
    check_memory(f"colouring {pattern}", lists + colours * pattern.shape[0] // 8)


def matrix_of(product: Callable[[Array], Array], x: Array, pattern: Pattern) -> CSR:
    """Return the matrix of a linear function of vectors like `x`."""
    shape = jax.eval_shape(product, x).size, x.size
    if pattern.shape != shape:
        raise ValueError(
            f"the pattern has shape {pattern.shape}, but the function takes {shape[1]} numbers "
            f"and returns {shape[0]}"
        )
    colours = colouring(pattern).size
    check_memory(f"a Jacobian from {colours} products", colours * sum(shape) * x.dtype.itemsize)
    return _decompress(pattern, jax.vmap(product)(seeds(pattern, x)))


@bounded_jit(SMALL_PROGRAMS, static_argnums=(0,))
def seeds(pattern: Pattern, like: Array) -> Array:
    """Return a row for each colour, with ones for its columns."""
    count, colours, _ = colouring(pattern)
    is_seeded = opaque(colours)[None, :] == jnp.arange(count, dtype=np.int32)[:, None]
    return jnp.where(is_seeded, jnp.ones_like(like)[None, :], 0)


@bounded_jit(SMALL_PROGRAMS, static_argnums=(0,))
def _decompress(pattern: Pattern, products: Array) -> CSR:
    return CSR(pattern, take(products.ravel(), colouring(pattern).places))
