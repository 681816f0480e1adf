"""The sizes of a matrix's rows and columns: read from a `CSR`, or estimated from products."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _sharding
from jaxsolve.sparse._csr import CSR
from jaxsolve.sparse._linear_map import LinearMap
from jaxsolve.sparse._products import multiply_vectors
from jaxsolve.sparse._routine import opaque

# Sizes within this factor are left alone: scaling them gains little, and would spread out the
# clusters of eigenvalues on which an iteration thrives.
_EVEN = 16
_PROBES = 8
_MOST_SWEEPS = 10


def is_usable(sizes: Array) -> Array:
    return jnp.isfinite(sizes) & (sizes > 0)


def _extremes(sizes: Array) -> tuple[Array, Array]:
    usable = is_usable(sizes)
    least = jnp.min(sizes, where=usable, initial=np.inf)
    most = jnp.max(sizes, where=usable, initial=0)
    return jnp.where(most == 0, 1, least), jnp.where(most == 0, 1, most)


def are_uneven(sizes: Array, factor: float = _EVEN) -> Array:
    least, most = _extremes(sizes)
    return most / factor > least


def middle(sizes: Array) -> Array:
    least, most = _extremes(sizes)
    return jnp.sqrt(least) * jnp.sqrt(most)


def levelling(sizes: Array) -> Array:
    """Return the factors that bring uneven sizes to their `middle`, or else ones."""
    return jnp.where(are_uneven(sizes) & is_usable(sizes), middle(sizes) / sizes, 1)


@dataclasses.dataclass(frozen=True)
class StoredSizes:
    magnitudes: CSR
    ones: Array

    def rows(self, units: Array) -> Array:
        """Return the size of each row of `a diag(units)`."""
        return multiply_vectors(self.magnitudes.pattern, self.magnitudes.values, units)

    def columns(self) -> Array:
        places = jnp.zeros_like(self.ones).at[opaque(self.magnitudes.pattern.indices)]
        return places.max(self.magnitudes.values, mode="promise_in_bounds")

    def diagonal(self, rows: Array) -> Array:
        diagonal = self.magnitudes.diagonal()
        return jnp.where(diagonal == 0, rows, diagonal)

    def rounding(self, x: Array) -> Array:
        """Return what rounding may add to each entry of `a x`, in units of eps."""
        lengths = jnp.diff(opaque(self.magnitudes.pattern.indptr)).astype(self.ones.dtype)
        return jnp.maximum(4, jnp.sqrt(lengths)) * self.rows(jnp.abs(x))


def _probe(number: Array, like: Array) -> Array:
    """Return entries of either sign, between 1/2 and 1 in size, from a hash of their places."""
    bits = jnp.arange(like.size, dtype=np.uint32) * np.uint32(_PROBES) + number + np.uint32(1)
    for factor in 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35:
        bits *= np.uint32(factor)
        bits ^= bits >> 15
    centred = (bits >> 8).astype(like.dtype) / 2**24 - 0.5
    return centred + jnp.where(centred < 0, -0.5, 0.5).astype(like.dtype)


@dataclasses.dataclass(frozen=True)
class EstimatedSizes:
    a: LinearMap
    ones: Array
    is_transposable: bool

    def _mean_image(self, a: LinearMap, units: Array) -> Array:
        def add(total: Array, number: Array) -> tuple[Array, None]:
            probe = (units * _probe(number, units)).astype(a.program.vector.dtype)
            return total + jnp.abs(a @ probe) / _PROBES, None

        # In turn, since not every function can be mapped.
        return lax.scan(add, jnp.zeros_like(units), np.arange(_PROBES, dtype=np.uint32))[0]

    def rows(self, units: Array) -> Array:
        return self._mean_image(self.a, units)

    def columns(self) -> Array:
        return self._mean_image(self.a.T, self.ones) if self.is_transposable else self.ones

    def diagonal(self, rows: Array) -> Array:
        """Ruiz's symmetric scaling, which for a definite matrix finds its diagonal's sizes."""

        def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            diagonal, _, sweeps = state
            scales = jnp.where(is_usable(diagonal), lax.rsqrt(diagonal), 0)
            sizes = scales * self.rows(scales)
            return diagonal * sizes, are_uneven(sizes, 2), sweeps + 1

        return lax.while_loop(
            lambda state: state[1] & (state[2] < _MOST_SWEEPS),
            sweep,
            *_sharding.vary_together((rows, are_uneven(rows), jnp.int32(0))),
        )[0]

    def rounding(self, x: Array) -> Array:
        """Terms of mixed signs add up to less than their sizes do."""
        return 16 * self.rows(jnp.abs(x))


Sizes = StoredSizes | EstimatedSizes


def sizes_of(a: CSR | LinearMap, b: Array, is_transposable: bool) -> Sizes:
    ones = jnp.ones_like(b, np.finfo(b.dtype).dtype, shape=len(b))
    if isinstance(a, CSR):
        return StoredSizes(a.with_values(jnp.abs(a.values).astype(ones.dtype)), ones)
    return EstimatedSizes(a, ones, is_transposable)
