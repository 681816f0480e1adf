"""Products of a sparse matrix with vectors, and with the rows of another."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve.sparse._pattern import Pattern, all_product_terms, transposition
from jaxsolve.sparse._routine import SparseRoutine, add_at, call_target, take


def _sum_into(size: int, places: np.ndarray, terms: Array) -> list[Array]:
    return [add_at(jnp.zeros_like(terms, shape=(*terms.shape[:-1], size)), places, terms)]


def _multiply_twin(values: Array, x: Array, *, pattern: Pattern) -> list[Array]:
    return _sum_into(pattern.shape[0], pattern.rows, values[:, None] * take(x, pattern.indices))


def _multiply_on_cuda(values: Array, x: Array, *, pattern: Pattern) -> list[Array]:
    shape = (*x.shape[:2], pattern.shape[0])
    return [call_target("sparse_multiply", shape, pattern.indptr, pattern.indices, values, x)]


_multiply = SparseRoutine(
    "sparse_multiply",
    2,
    lambda _, dtype, pattern: [(pattern.shape[:1], dtype)],
    _multiply_twin,
    _multiply_on_cuda,
)


def multiply_vectors(pattern: Pattern, values: Array, x: Array) -> Array:
    """Multiply each vector along the last axis of `x`, which has the values' dtype."""
    return _multiply(values, x, pattern=pattern)[0]


def _transpose_in_values(y: Array, x: Array, batch_rank: int, *, pattern: Pattern) -> Array:
    terms = take(y, pattern.rows) * take(x, pattern.indices)
    return terms.sum(tuple(range(batch_rank, x.ndim - 1)))


def _transpose_in_vectors(y: Array, values: Array, *, pattern: Pattern) -> Array:
    transposed, sources = transposition(pattern)
    return multiply_vectors(transposed, take(values, sources), y)


_multiply.define_as_bilinear(_transpose_in_values, _transpose_in_vectors)

Patterns = tuple[Pattern, Pattern, Pattern]


def _multiply_rows_twin(left: Array, right: Array, *, patterns: Patterns) -> list[Array]:
    terms = all_product_terms(*patterns[:2])
    products = take(left[:, None], terms.left) * take(right, terms.right)
    return _sum_into(patterns[2].nnz, terms.result, products)


def _multiply_rows_on_cuda(left: Array, right: Array, *, patterns: Patterns) -> list[Array]:
    indices = [array for pattern in patterns for array in (pattern.indptr, pattern.indices)]
    left, right = jnp.repeat(left, right.shape[1], axis=0), right.reshape(-1, right.shape[2])
    return [
        call_target("sparse_multiply_rows", (len(left), patterns[2].nnz), *indices, left, right)
    ]


_multiply_rows = SparseRoutine(
    "sparse_multiply_rows",
    2,
    lambda _, dtype, patterns: [((patterns[2].nnz,), dtype)],
    _multiply_rows_twin,
    _multiply_rows_on_cuda,
)


def multiply_rows(patterns: Patterns, left: Array, right: Array) -> Array:
    """Return the values of `left right^T`, whose pattern is the third. It has no derivative."""
    return _multiply_rows(left, right, patterns=patterns)[0]
