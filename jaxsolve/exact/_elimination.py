"""The inverse modulo a prime, which also reveals the rank modulo that prime."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.exact._device import uses_gpu
from jaxsolve.exact._integers import Integers

NO_PIVOT = -1


class ModularInverse(NamedTuple):
    """The pivot columns are the first that are independent modulo the prime.

    Attributes:
        inverse: That of the submatrix of pivot rows and columns, with zeros around it.
        pivot_rows: The pivot row of each column, or `NO_PIVOT`.
        pivot_product: The submatrix's determinant, but for the sign of `pivot_rows`.
    """

    inverse: Any
    pivot_rows: Any
    pivot_product: Any


def _remainder(values: np.ndarray, prime: int) -> Any:
    return values - values // prime * prime  # NumPy vectorises `//`, but not `%`


def _add_product(total: np.ndarray, small: np.ndarray, large: np.ndarray, prime: int) -> None:
    """Add `small @ large` to `total` modulo the prime, in pieces that float64 sums exactly."""
    piece_bits = 53 - 31 - len(large).bit_length()
    shifts = range(0, 31, piece_bits)[::-1]
    large = large.astype(np.float64)
    product = np.zeros((), np.int64)
    for shift in shifts:
        piece = ((small >> shift) & ((1 << piece_bits) - 1)).astype(np.float64)
        product = (_remainder(product, prime) << piece_bits) + (piece @ large).astype(np.int64)
    total[...] = _remainder(total + product, prime)


class _HostElimination:
    """Gauss-Jordan elimination in place, as in modular_inverse.cu, but by halves of the columns."""

    def __init__(self, prime: int, a: Integers) -> None:
        self.prime = prime
        # Transposed, so that a range of columns is contiguous.
        self.columns = _remainder(a[..., -1].T.view(np.int8).astype(np.int64, order="C"), prime)
        for byte in reversed(range(a.shape[-1] - 1)):
            self.columns = _remainder(self.columns * 256 + a[..., byte].T, prime)
        self.pivot_rows = np.full(a.shape[1], NO_PIVOT, np.int32)
        self.unused_rows = np.ones(a.shape[0], bool)
        self.pivot_product = 1

    def eliminate(self, start: int, stop: int) -> None:
        if stop - start == 1:
            self._pivot_on(start)
        elif self.columns[start:stop].any(where=self.unused_rows):
            middle = (start + stop) // 2
            self.eliminate(start, middle)
            self._apply(start, middle, self.columns[middle:stop])
            self.eliminate(middle, stop)
            self._apply(middle, stop, self.columns[start:middle])

    def _pivot_on(self, index: int) -> None:
        column = self.columns[index]
        row = np.logical_and(column, self.unused_rows).argmax()
        if pivot := int(column[row]) * int(self.unused_rows[row]):
            reciprocal = pow(pivot, -1, self.prime)
            column[:] = _remainder(column * -reciprocal, self.prime)
            column[row] = reciprocal
            self.pivot_rows[index], self.unused_rows[row] = row, False
            self.pivot_product = self.pivot_product * pivot % self.prime

    def _apply(self, start: int, stop: int, others: np.ndarray) -> None:
        """Apply the row operations that eliminated columns `start` to `stop` to other columns."""
        pivots = start + np.flatnonzero(self.pivot_rows[start:stop] != NO_PIVOT)
        rows = self.pivot_rows[pivots]
        coefficients = others[:, rows]
        others[:, rows] = 0
        _add_product(others, coefficients, self.columns[pivots], self.prime)

    def inverse(self) -> np.ndarray:
        pivots = np.flatnonzero(self.pivot_rows != NO_PIVOT)
        rows = self.pivot_rows[pivots]
        inverse = np.zeros(self.columns.shape, np.uint32)
        inverse[np.ix_(pivots, rows)] = self.columns[np.ix_(pivots, rows)].T
        return inverse


def invert_on_host(prime: Any, a: Any) -> ModularInverse:
    elimination = _HostElimination(int(prime), np.asarray(a))
    elimination.eliminate(0, a.shape[1])
    product = np.uint32(elimination.pivot_product)
    return ModularInverse(elimination.inverse(), elimination.pivot_rows, product)


def _results(shape: tuple[int, ...], _: Any) -> Sequence[Result]:
    rows, columns, _ = shape
    return [((columns, rows), np.uint32), ((columns,), np.int32), ((), np.uint32)]


def _twin(prime: Array, a: Array) -> Sequence[Array]:
    types = ModularInverse(*(jax.ShapeDtypeStruct(*r) for r in _results(a.shape, a.dtype)))
    return list(jax.pure_callback(invert_on_host, types, prime, a))


invert_routine = Routine("modular_inverse", (0, 3), _results, _twin)


def invert(prime: int, a: Any) -> ModularInverse:
    """Run eagerly. On a GPU this returns at once, with JAX arrays."""
    if not uses_gpu():
        return invert_on_host(prime, a)
    result = ModularInverse(*invert_routine(np.uint32(prime), a))
    result.pivot_rows.copy_to_host_async()
    return result
