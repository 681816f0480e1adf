"""The sizes of a matrix's rows and columns: read from a `CSR`, or estimated from products."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._jax import _sharding
from jaxsolve.sparse._csr import CSR
from jaxsolve.sparse._linear_map import LinearMap
from jaxsolve.sparse._products import multiply_vectors
from jaxsolve.sparse._routine import opaque

# Sizes within this factor are left alone: scaling them gains little, and would spread out the
# clusters of eigenvalues on which an iteration thrives.
_EVEN = 16
_FEW_PROBES, _MOST_PROBES = 4, 16
_MOST_SWEEPS = 10


def is_usable(sizes: Array) -> Array:
    return jnp.isfinite(sizes) & (sizes > 0)


def _extremes(sizes: Array) -> tuple[Array, Array]:
    """Return the least and the largest along the last axis, which stays."""
    both = jnp.where(is_usable(sizes)[None], jnp.stack([-sizes, sizes]), -np.inf)
    negated, most = jnp.max(both, axis=-1, keepdims=True, initial=-np.inf)
    return jnp.where(most > 0, -negated, 1), jnp.where(most > 0, most, 1)


def are_uneven(sizes: Array, factor: float = _EVEN) -> Array:
    least, most = _extremes(sizes)
    return (most / factor > least)[..., 0]


def middle(sizes: Array) -> Array:
    least, most = _extremes(sizes)
    return (jnp.sqrt(least) * jnp.sqrt(most))[..., 0]


def levelling(sizes: Array) -> Array:
    """Return the factors that bring uneven sizes to their `middle`, or else ones."""
    least, most = _extremes(sizes)
    is_scaled = (most / _EVEN > least) & is_usable(sizes)
    return jnp.where(is_scaled, jnp.sqrt(least) * jnp.sqrt(most) / sizes, 1)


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
        return jnp.maximum(4, jnp.sqrt(lengths) / 2) * self.rows(jnp.abs(x))


def scattered_probe(number: Array, like: Array) -> Array:
    """Return entries of either sign, between 1/2 and 1 in size, from a hash of their places."""
    bits = jnp.arange(like.size, dtype=np.uint32) * np.uint32(_MOST_PROBES) + number + np.uint32(1)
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

    def _mean_image(self, a: LinearMap, units: Array, most: int = _MOST_PROBES) -> Array:
        """Sizes that look uneven get more probes, since a few may have cancelled by chance."""

        def is_open(state: tuple[Array, Array]) -> Array:
            total, count = state
            if most == _FEW_PROBES:
                return count < most
            return (count < _FEW_PROBES) | ((count < most) & are_uneven(total))

        def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
            total, count = state
            probe = (units * scattered_probe(count, units)).astype(a.program.argument_type.dtype)
            return total + jnp.abs(a @ probe), count + 1

        # In turn, since not every function can be mapped.
        start = _sharding.vary_together((jnp.zeros_like(units), jnp.uint32(0)))
        total, count = lax.while_loop(is_open, add, *start)
        return total / count.astype(total.dtype)  # type: ignore[no-any-return]

    def rows(self, units: Array) -> Array:
        return self._mean_image(self.a, units)

    def columns(self) -> Array:
        return self._mean_image(self.a.T, self.ones) if self.is_transposable else self.ones

    def diagonal(self, rows: Array) -> Array:
        """Ruiz's symmetric scaling, which for a definite matrix finds its diagonal's sizes."""

        def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            diagonal, _, sweeps = state
            scales = jnp.where(is_usable(diagonal), lax.rsqrt(diagonal), 0)
            sizes = scales * self._mean_image(self.a, scales, _MOST_PROBES // 2)
            return diagonal * sizes, are_uneven(sizes, 4), sweeps + 1

        return lax.while_loop(  # type: ignore[no-any-return]
            lambda state: state[1] & (state[2] < _MOST_SWEEPS),
            sweep,
            *_sharding.vary_together((rows, are_uneven(rows), jnp.int32(0))),
        )[0]

    def rounding(self, x: Array) -> Array:
        """Terms of mixed signs add up to less than their sizes do."""
        return 16 * self._mean_image(self.a, jnp.abs(x), _FEW_PROBES)


Sizes = StoredSizes | EstimatedSizes


def sizes_of(a: CSR | LinearMap, b: Array, is_transposable: bool) -> Sizes:
    ones = jnp.ones_like(b, np.finfo(b.dtype).dtype, shape=len(b))
    if isinstance(a, CSR):
        return StoredSizes(a.with_values(jnp.abs(a.values).astype(ones.dtype)), ones)
    return EstimatedSizes(a, ones, is_transposable)
