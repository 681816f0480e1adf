"""Sparse Jacobians: columns that share no row share one Jacobian-vector product."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsolve import _checks
from jaxsolve._derivatives import nan_where
from jaxsolve._members import any_member, scattered_values
from jaxsolve._memory import check_memory
from jaxsolve.sparse import _pattern
from jaxsolve.sparse._arguments import as_floats
from jaxsolve.sparse._conversion import Entries
from jaxsolve.sparse._csr import CSR, as_pattern, row_sums
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._routine import opaque, take

_MOST_COMPRESSED_ENTRIES = np.iinfo(np.int32).max
_LISTED_BYTES = 56  # a Python int in a list, and its share of the arrays
_SCALES = 2 ** (np.arange(8) / 8)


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
    return _decompress(pattern, jax.vmap(product)(_seeds(pattern, x)))  # type: ignore[no-any-return]


@functools.partial(jax.jit, static_argnums=0)
def _seeds(pattern: Pattern, like: Array) -> Array:
    """Return a row for each colour, with ones for its columns."""
    count, colours, _ = colouring(pattern)
    is_seeded = opaque(colours)[None, :] == jnp.arange(count, dtype=np.int32)[:, None]
    return jnp.where(is_seeded, jnp.ones_like(like)[None, :], 0)


@functools.partial(jax.jit, static_argnums=0)
def _decompress(pattern: Pattern, products: Array) -> CSR:
    return CSR(pattern, take(products.ravel(), colouring(pattern).places))


def rows_beyond_pattern(product: Callable[[Array], Array], x: Array, matrix: CSR) -> Array:
    """Flag the rows in which `matrix` is not the function's. Mostly that takes one product."""
    matrix, probe = lax.stop_gradient(matrix), _probe(x)
    is_suspect: Array = _rows_that_differ(matrix, probe, lax.stop_gradient(product(probe))[None])

    def confirm() -> Array:
        """Rounding can be large beside a row, if terms cancel. But it does not scale as x does."""
        scales = _SCALES.astype(probe.dtype)[:, None]
        images = lax.stop_gradient(jax.vmap(product)(scales * probe[None]))
        return is_suspect & _rows_that_differ(matrix, probe, images / scales.astype(images.dtype))  # type: ignore[no-any-return]

    if isinstance(is_suspect, jax.core.Tracer):
        return lax.cond(any_member(is_suspect.any()), confirm, lambda: is_suspect)  # type: ignore[no-any-return]
    return confirm() if np.asarray(is_suspect).any() else is_suspect


@jax.jit
def _probe(like: Array) -> Array:
    probe = jnp.zeros_like(like) + scattered_values(like.size, like.dtype)
    # A function that is not holomorphic shows only off the real axis.
    return probe + 1j * probe[::-1] if jnp.iscomplexobj(like) else probe


@jax.jit
def _rows_that_differ(matrix: CSR, probe: Array, images: Array) -> Array:
    """Flag the rows in which several estimates of a product agree that it is not the matrix's."""
    eps = max(float(jnp.finfo(x.dtype).eps) for x in (probe, images))
    excess = images - (matrix @ probe)[None]
    size, spread = jnp.abs(excess[0]), jnp.abs(excess - excess[:1]).max(axis=0)
    # An image that is exactly zero comes from terms that cancel, not from one that is missing.
    return jnp.all(images != 0, axis=0) & (
        size > jnp.maximum(eps**0.75 * row_sums(matrix), 16 * spread)
    )


def _on_vectors(fn: Callable[[Any], Any], x: Any) -> tuple[Callable[[Array], Array], Array]:
    vector, unflatten = ravel_pytree(as_floats("x", x))
    return lambda v: ravel_pytree(fn(unflatten(v)))[0], vector


def jacobian(fn: Callable[[Any], Any], x: Any, pattern: Any = None, *, check: bool = True) -> CSR:
    """Return the Jacobian of `fn` at `x`, from one Jacobian-vector product for each colour.

    Args:
        fn: A function of one array or pytree. If that is complex, `fn` must be holomorphic.
        x: Where to differentiate. It and the result are flattened as `ravel_pytree` does.
        pattern: Where the Jacobian may have entries: a `Pattern`, or a sparse or dense matrix.
            With None, `detect_pattern` finds it.
        check: Whether to spend one more product on testing the pattern. An entry outside it raises
            a `ValueError` or, on traced values, makes the whole matrix NaN.
    """
    _checks.check_flag("check", check)
    pattern = detect_pattern(fn, x) if pattern is None else as_pattern(pattern)
    on_vectors, vector = _on_vectors(fn, x)

    def product(v: Array) -> Array:
        return jax.jvp(on_vectors, (vector,), (v,))[1]  # type: ignore[no-any-return]

    matrix = matrix_of(product, vector, pattern)
    if not check:
        return matrix
    is_wrong = rows_beyond_pattern(product, vector, matrix)
    if isinstance(is_wrong, jax.core.Tracer):
        return matrix.with_values(nan_where(is_wrong.any(), matrix.values))
    if np.any(np.asarray(is_wrong)):
        raise ValueError(
            f"row {np.argmax(np.asarray(is_wrong))} of the Jacobian has an entry outside the "
            f"pattern{', or `fn` is not holomorphic' if jnp.iscomplexobj(vector) else ''}. An "
            "inexact derivative, as of an iterative solve, looks the same and needs `check=False`"
        )
    return matrix


def detect_pattern(fn: Callable[[Any], Any], x: Any) -> Pattern:
    """Return where the Jacobian of `fn` may have entries, for any argument shaped like `x`."""
    try:
        import asdex
    except (ImportError, AttributeError) as error:  # it uses parts of JAX that come and go
        raise ImportError(
            f"detecting a pattern needs asdex, which does not import ({error}); install a version "
            "that suits this JAX, or give the pattern"
        ) from error
    on_vectors, vector = _on_vectors(fn, x)
    traced = jax.make_jaxpr(on_vectors)(vector)
    # asdex reads the values of constants, so those that are traced must be arguments.
    unknown = {i: c for i, c in enumerate(traced.consts) if isinstance(c, jax.core.Tracer)}

    def function(v: Array, arguments: dict[int, Array]) -> Array:
        constants = [arguments.get(i, c) for i, c in enumerate(traced.consts)]
        return jax.core.eval_jaxpr(traced.jaxpr, constants, v)[0]  # type: ignore[no-any-return]

    operands = jax.tree.map(lambda a: np.ones(a.shape, a.dtype), (vector, unknown))
    try:
        found = asdex.jacobian_sparsity(function, *operands, argnums=0)
    except NotImplementedError as error:
        raise NotImplementedError(
            "asdex cannot follow an operation in `fn`, such as one of jaxsolve's; give the pattern"
        ) from error
    rows, columns = np.asarray(found.rows), np.asarray(found.cols)
    return Entries(rows, columns, np.ones(rows.size, bool), found.shape).locate()[0]
