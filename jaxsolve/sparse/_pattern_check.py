"""The search for entries of a linear function that lie outside a pattern.

One product with an irregular vector shows those that stand out from their row's rounding. Smaller
ones hide behind an entry of the same colour, so each colour is multiplied twice more, with weights
of very different sizes and with their inverses, one of which lifts the hidden entry.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import scattered_values
from jaxsolve._core._memory import check_memory
from jaxsolve._jax._batches import any_member
from jaxsolve.sparse import _pattern
from jaxsolve.sparse._colouring import colouring, seeds
from jaxsolve.sparse._csr import CSR, row_sums
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._programs import SMALL_PROGRAMS, bounded_jit
from jaxsolve.sparse._routine import add_at, opaque, take

_SCALES = 2 ** (np.arange(8) / 8)
_LEVELS = 31  # of the weights, each four times the last


class _Doubts(NamedTuple):
    rows: Array  # flags for those that the irregular vector finds wrong
    worst_row: Array  # by the weighted products
    exist: Array


def rows_beyond_pattern(product: Callable[[Array], Array], x: Array, matrix: CSR) -> Array:
    """Flag rows in which `matrix` is not the function's: at least one, if there are any."""
    matrix, pattern = lax.stop_gradient(matrix), matrix.pattern
    count = 2 * colouring(pattern).size + 1
    check_memory(
        f"testing a pattern with {count} products", count * sum(pattern.shape) * x.dtype.itemsize
    )

    def images(vectors: Array) -> Array:
        return lax.stop_gradient(jax.vmap(product)(vectors))

    doubts = _screen(matrix, x, images(_probes(pattern, x)))

    def confirm() -> Array:
        """Rounding can be large beside a row, if terms cancel. But it does not scale as x does."""
        return _confirm(matrix, x, doubts, images(_scaled_probes(pattern, x, doubts.worst_row)))

    if isinstance(doubts.exist, jax.core.Tracer):
        return lax.cond(any_member(doubts.exist), confirm, lambda: doubts.rows)  # type: ignore[no-any-return]
    return confirm() if doubts.exist else doubts.rows


def _irregular(like: Array) -> Array:
    probe = jnp.zeros_like(like) + scattered_values(like.size, like.dtype)
    # A function that is not holomorphic shows only off the real axis.
    return probe + 1j * probe[::-1] if jnp.iscomplexobj(like) else probe


@_pattern.derived
def _weights(pattern: Pattern) -> np.ndarray:
    """Return two rows of signed powers of two, which change no rounding."""
    ranks = np.argsort(np.argsort(colouring(pattern).colours, kind="stable"))
    rng = np.random.default_rng(0)
    # Neighbours in a colour take different levels, and no distance brings the same one back.
    blocks = np.tile(np.arange(_LEVELS), (ranks.size // _LEVELS + 1, 1))
    levels = rng.permuted(blocks, axis=1).ravel()[ranks]
    sizes = 0.25 ** np.stack([levels, _LEVELS - 1 - levels])
    return (rng.choice([-1, 1], sizes.shape) * sizes).astype(np.float32)  # type: ignore[no-any-return]


@bounded_jit(SMALL_PROGRAMS, static_argnums=(0,))
def _probes(pattern: Pattern, like: Array) -> Array:
    weighted = opaque(_weights(pattern)).astype(like.dtype)[:, None] * seeds(pattern, like)[None]
    return jnp.concatenate([_irregular(like)[None], *weighted])


@bounded_jit(SMALL_PROGRAMS)
def _screen(matrix: CSR, like: Array, images: Array) -> _Doubts:
    rows = _rows_that_differ(matrix, like, images[:1])
    count, _, places = colouring(matrix.pattern)
    weights = take(opaque(_weights(matrix.pattern)), matrix.pattern.indices).astype(matrix.dtype)
    found = images[1:].reshape(2, count * len(rows)).astype(matrix.dtype)
    expected = add_at(jnp.zeros_like(found), places, weights * matrix.values[None])
    excess = jnp.abs(found - expected)
    is_off = (found != 0) & (excess > jnp.finfo(images.dtype).eps * jnp.abs(expected))
    ratios = jnp.where(is_off, excess / jnp.abs(expected), 0).reshape(2 * count, len(rows))
    worst = jnp.argmax(jnp.append(ratios.max(axis=0, initial=0), 0))
    return _Doubts(rows, worst.astype(np.int32), rows.any() | is_off.any())


@bounded_jit(SMALL_PROGRAMS, static_argnums=(0,))
def _scaled_probes(pattern: Pattern, like: Array, row: Array) -> Array:
    """Return multiples of the irregular vector, and of its part that this row should not see."""
    probe, is_in_row = _irregular(like), (opaque(pattern.rows) == row).astype(np.int32)
    is_seen = add_at(jnp.zeros_like(row, shape=like.size), pattern.indices, is_in_row) > 0
    scales = _SCALES.astype(like.dtype)[:, None]
    return jnp.concatenate([scales * v[None] for v in (probe, jnp.where(is_seen, 0, probe))])


@bounded_jit(SMALL_PROGRAMS)
def _confirm(matrix: CSR, like: Array, doubts: _Doubts, images: Array) -> Array:
    whole, unseen = jnp.split(images / np.tile(_SCALES, 2).astype(images.dtype)[:, None], 2)
    is_worst = jnp.arange(matrix.shape[0], dtype=np.int32) == doubts.worst_row
    is_wrong = doubts.rows & _rows_that_differ(matrix, like, whole)
    return is_wrong | (is_worst & _agree(unseen, unseen, 0))


def _rows_that_differ(matrix: CSR, like: Array, images: Array) -> Array:
    eps = max(float(jnp.finfo(x.dtype).eps) for x in (like, images))
    excess = images - (matrix @ _irregular(like))[None]
    return _agree(images, excess, eps**0.75 * row_sums(matrix))


def _agree(images: Array, excess: Array, least: Array | float) -> Array:
    """Flag the rows in which several estimates of a product have the same excess."""
    size, spread = jnp.abs(excess), jnp.abs(excess - excess[:1])
    # An image that is exactly zero comes from terms that cancel, not from one that is missing.
    # One reduction, since XLA may form the images anew for each, and round them differently.
    return jnp.all((images != 0) & (size > 16 * spread) & (size > jnp.atleast_2d(least)), axis=0)
