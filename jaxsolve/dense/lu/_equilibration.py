"""Scaling the rows and columns of a square matrix by powers of two, so that units do not matter.

Bringing the largest entry of each row to 1, and then that of each column, undoes any scaling of the
rows. It does not undo one of the columns if the matrix has zeros or tiny entries; for that, the
columns must go first. Both orders leave every entry below 2, so the one that leaves the larger
determinant has the better pivots. Between equals, the order that matches the units leaves less for
its second step. csrc/lu/equilibration.h does the same.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._matrices import squares
from jaxsolve._core._scaling import exponents

_FAR = 2**19  # from the exponent of any number but zero
_MARGIN = 4  # in bits; where nothing decides by more, rows go first


class _Order(NamedTuple):
    first: Array
    second: Array
    loses_entries: Array  # whether some would come too near to underflow

    @classmethod
    def rows_first(cls, levels: Array, dtype: np.dtype) -> "_Order":
        limits = np.finfo(dtype)
        rows = _to_unit(levels.max(axis=1))
        columns = _to_unit((levels + rows[:, None]).max(axis=0))
        scaled = levels + rows[:, None] + columns[None, :]
        return cls(
            rows, columns, ((scaled > -_FAR) & (scaled < limits.minexp + limits.nmant + 2)).any()
        )

    def gain(self) -> Array:
        return self.first.sum() + self.second.sum()


def _to_unit(highest: Array) -> Array:
    return jnp.where(highest > -_FAR, -highest, 0)


def equilibration(a: Array) -> tuple[Array, Array]:
    """Return the exponents of two that bring the rows, and the columns, to unit size."""
    levels = exponents(a)
    by_rows, by_columns = _Order.rows_first(levels, a.dtype), _Order.rows_first(levels.T, a.dtype)
    gain = by_columns.gain() - by_rows.gain()
    spares_entries = by_rows.loses_entries & ~by_columns.loses_entries
    spares_work = (by_rows.second - by_columns.second - 2).sum() > _MARGIN
    columns_first = jnp.where(jnp.abs(gain) > _MARGIN, gain > 0, spares_work | spares_entries)
    return (
        jnp.where(columns_first, by_columns.second, by_rows.first),
        jnp.where(columns_first, by_columns.first, by_rows.second),
    )


def is_even(a: Array) -> Array:
    """Tell whether scaling can be spared: the rows are alike in length, and nothing is extreme."""
    limit = 2.0 ** (np.finfo(a.dtype).maxexp // 2)
    rows, columns = squares(a).sum(axis=1), squares(a).sum(axis=0)
    in_range = (jnp.minimum(rows, columns) >= 1 / limit) & (jnp.maximum(rows, columns) <= limit)
    return (in_range & (256 * rows >= rows.max())).all()
