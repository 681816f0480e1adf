"""The scaling under which an iteration runs, and the norms in which it is judged."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._core._scaling import largest_part, safe_scale, unit_scale
from jaxsolve.sparse._sizes import Sizes, is_usable, levelling, middle

# The places of two norms among those of `Scales.norms`.
OWN_NORM, PLAIN_NORM = 0, 1
_NOISE_BITS = 2  # of an estimated size
_LEAST_UNIT = 2.0**-64  # of the largest; a decaying tail is not followed further


class Scales(NamedTuple):
    """The iteration runs on `diag(rows) a diag(columns)`. For most matrices all are ones."""

    rows: Array
    columns: Array
    weights: Array  # a row for each norm

    @classmethod
    def of(cls, rows: Array, columns: Array, size: Array, others: Array) -> "Scales":
        weights = jnp.concatenate([jnp.stack([rows, jnp.ones_like(rows)]), others])
        return cls(rows, columns * safe_scale(size)[0], weights)

    def norms(self, residual: Array) -> Array:
        """A large entry of the matrix may be a row's doing or a column's, so one norm won't do."""
        weighted = jnp.abs(residual)[..., None, :] * lax.expand_dims(
            self.weights, range(residual.ndim - 1)
        )
        down, up = unit_scale(largest_part(weighted, axis=-1))
        return jnp.sqrt(jnp.square(weighted * down[..., None]).sum(axis=-1)) * up


def hermitian_scales(sizes: Sizes) -> Scales:
    rows = sizes.rows(sizes.ones)
    both = jnp.stack([sizes.diagonal(rows), rows])
    factors = levelling(both)
    scales = jnp.sqrt(factors[0])
    return Scales.of(scales, scales, middle(both)[0], factors[1:])


def general_scales(sizes: Sizes, units: Array | None) -> Scales:
    """`units` are typical sizes of the unknowns, if the caller knows any, or zero."""
    rows = sizes.rows(sizes.ones)
    measured = [sizes.columns(), rows]
    if units is not None:
        units = jnp.where(is_usable(units), units, 0)
        units *= unit_scale(largest_part(units))[0]
        units = jnp.where(units == 0, 0, jnp.maximum(units, _LEAST_UNIT))
        measured.append(sizes.rows(units))
    factors = levelling(jnp.stack(measured))

    def search() -> tuple[Array, Array]:
        candidates = [factors[0], jnp.sqrt(levelling(sizes.diagonal(rows)))]
        if units is not None:
            candidates += [1 / levelling(units), 1 / factors[2]]
        return _best_columns(sizes, rows, jnp.stack(candidates))

    is_uneven = (factors[:2] != 1).any()
    scales, scaled_rows = lax.cond(is_uneven, search, lambda: (sizes.ones, rows))
    return Scales.of(levelling(scaled_rows), scales, middle(scaled_rows), factors[1:])


def _best_columns(sizes: Sizes, rows: Array, candidates: Array) -> tuple[Array, Array]:
    """Return the columns' scales, ones unless a candidate is clearly better, and the rows' sizes.

    The best give the largest determinant once the rows are of unit size. Scaling rows and columns
    in turn has the same aim, but takes hundreds of sweeps to undo a first one on the wrong side.
    """

    def compare(best: tuple[Array, Array], scales: Array) -> tuple[tuple[Array, Array], None]:
        new = scales, sizes.rows(scales)
        gains = jnp.log2(new[0]) - jnp.log2(new[1]) - jnp.log2(best[0]) + jnp.log2(best[1])
        is_better = jnp.where(jnp.abs(gains) > _NOISE_BITS, gains, 0).sum() > _NOISE_BITS
        is_better &= (is_usable(new[1]) == is_usable(rows)).all()
        return (jnp.where(is_better, new[0], best[0]), jnp.where(is_better, new[1], best[1])), None

    return lax.scan(compare, (sizes.ones, rows), candidates)[0]
