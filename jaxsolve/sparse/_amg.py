"""Algebraic multigrid: V-cycles and Galerkin products on the device."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import matmul
from jaxsolve._core._status import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve.dense.lu import gesv
from jaxsolve.sparse import _coarsening
from jaxsolve.sparse._arguments import known
from jaxsolve.sparse._csr import CSR, check_square, row_sums, with_diagonal
from jaxsolve.sparse._pattern import product_pattern, scipy_matrix
from jaxsolve.sparse._preconditioner import Preconditioner
from jaxsolve.sparse._products import multiply_rows, multiply_vectors
from jaxsolve.sparse._programs import LARGE_PROGRAMS, SMALL_PROGRAMS, bounded_jit

# If coarsening stops above this size, the last level is only smoothed.
_LARGEST_INVERSE = 1024

# Jacobi's method on the rows' absolute sums, which converges for any definite matrix. For a
# Laplacian this is the usual weight of 2/3. Chebyshev's weights would amplify convection.
_SWEEPS, _WEIGHT = 3, 4 / 3


def _times(a: CSR, x: Array) -> Array:
    return multiply_vectors(a.pattern, a.values, x)


@bounded_jit(SMALL_PROGRAMS)
def _transposed(dense: Array) -> Array:
    return dense.mT


def _times_transpose(left: CSR, right: CSR) -> CSR:
    patterns = left.pattern, right.pattern, product_pattern(left.pattern, right.pattern)
    return CSR(patterns[2], multiply_rows(patterns, left.values, right.values))


class _Transfer(NamedTuple):
    prolongation: CSR
    restriction: CSR  # its transpose

    def coarsen(self, a: CSR) -> CSR:
        return _times_transpose(self.restriction, _times_transpose(self.restriction, a))


def _without_null_rows(a: CSR, summed: Array) -> CSR:
    """A point that stands for a whole component of a graph has only rounding left in its row.

    Give it the size of the finest rows that were `summed` into it, so that it corrects nothing.
    """
    is_null = row_sums(a) <= np.finfo(a.dtype).eps * jnp.abs(summed)
    return a.add_diagonal(jnp.where(is_null, summed, 0))


class _Level(NamedTuple):
    a: CSR
    scales: Array  # each row's absolute sum, with the phase of its diagonal entry

    @classmethod
    def of(cls, a: CSR) -> "_Level":
        diagonal = a.diagonal()
        return cls(a, jnp.where(diagonal == 0, 1, jnp.sign(diagonal)) * row_sums(a).astype(a.dtype))

    def smooth(self, b: Array, x: Array | None) -> Array:
        steps = jnp.broadcast_to(_WEIGHT / self.scales, b.shape)
        x, sweeps = (steps * b, _SWEEPS - 1) if x is None else (x, _SWEEPS)
        for _ in range(sweeps):
            x += steps * (b - _times(self.a, x))
        return x

    def inverse(self) -> Array:
        """The shift keeps it bounded for a singular matrix, such as that of a Neumann problem."""
        shift = float(np.finfo(self.a.dtype).eps) ** (2 / 3) * self.scales
        identity = jnp.eye(self.a.shape[0], dtype=self.a.dtype)
        return gesv(self.a.add_diagonal(shift).to_dense(), identity)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Multigrid(Preconditioner):
    """The result of `amg`. Its `update` keeps the prolongators, and runs on the device."""

    _a: CSR
    _status: Array
    _transfers: list[_Transfer]
    _levels: list[_Level]
    _inverse: Array | None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of unknowns on each level."""
        return tuple(level.a.shape[0] for level in self._levels)

    @property
    def T(self) -> "Multigrid":
        levels = [_Level(level.a.T, level.scales) for level in self._levels]
        inverse = None if self._inverse is None else _transposed(self._inverse)
        return Multigrid(self._a.T, self._status, self._transfers, levels, inverse)

    def _rebuild(self, a: CSR) -> "Multigrid":
        return with_prolongators(a, [transfer.prolongation for transfer in self._transfers])

    def _apply_to_rows(self, r: Array, depth: int = 0) -> Array:
        level = self._levels[depth]
        if depth == len(self._transfers):
            return level.smooth(r, None) if self._inverse is None else matmul(r, self._inverse.T)
        prolongation, restriction = self._transfers[depth]
        x = level.smooth(r, None)
        coarse = self._apply_to_rows(_times(restriction, r - _times(level.a, x)), depth + 1)
        return level.smooth(r, x + _times(prolongation, coarse))


@bounded_jit(LARGE_PROGRAMS)
def _hierarchy(
    a: CSR, prolongators: list[CSR]
) -> tuple[Array, list[_Transfer], list[_Level], Array | None]:
    real = [p.with_values(p.values.real).astype(a.dtype) for p in prolongators]
    transfers, levels = [_Transfer(p, p.T) for p in real], [_Level.of(a)]
    summed = levels[0].scales
    for transfer in transfers:
        summed = _times(transfer.restriction, summed)
        levels.append(_Level.of(_without_null_rows(transfer.coarsen(levels[-1].a), summed)))
    inverse = levels[-1].inverse() if levels[-1].a.shape[0] <= _LARGEST_INVERSE else None
    empty_row = first_true(jnp.append(levels[0].scales == 0, False))
    is_sound = [(jnp.isfinite(level.scales) & (level.scales != 0)).all() for level in levels]
    is_sound += [] if inverse is None else [jnp.isfinite(inverse).all()]
    breakdown = status_if(~jnp.stack(is_sound).all(), Status.SINGULAR, empty_row)
    return first_failure(finiteness_status(a.values), breakdown), transfers, levels, inverse


def with_prolongators(a: CSR, prolongators: list[CSR]) -> Multigrid:
    return Multigrid(a, *_hierarchy(*lax.stop_gradient((a, prolongators))))


def amg(a: CSR) -> Multigrid:
    """Return a V-cycle of classical algebraic multigrid, which suits diffusion and its like.

    The set-up runs on the host, so the values of `a` must be known. Inside `jit` or `grad`, call
    `update` on a result from outside.
    """
    advice = "call `amg` outside `jit`, `vmap` and `grad`, and its result's `update` inside"
    values = known("the values of `a`", check_square(a).values, advice)
    prolongators = _coarsening.prolongators(scipy_matrix(a.pattern, values))
    return with_prolongators(with_diagonal(a), list(map(CSR.from_scipy, prolongators)))
