"""A `CSR` as a lineax operator."""

from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
import lineax as lx
import numpy as np
from jax import Array

from jaxsolve.sparse._csr import CSR, check_single, on_pattern
from jaxsolve.sparse._pattern import entry_keys, from_keys


class SparseOperator(lx.AbstractLinearOperator):
    """A sparse matrix that acts on vectors. Only `as_matrix` makes it dense.

    Attributes:
        a: The matrix.
        tags: One of lineax's tags, or several. As in lineax, they are not checked.
    """

    a: CSR
    tags: frozenset[object] = eqx.field(static=True)

    def __init__(self, a: CSR, tags: object = ()) -> None:
        check_single(a)
        if isinstance(tags, str):
            raise TypeError(f"`tags` takes objects such as `lineax.symmetric_tag`, not {tags!r}")
        self.a = a
        self.tags = frozenset(tags if isinstance(tags, Iterable) else [tags])

    def mv(self, vector: Array) -> Array:
        return self.a @ vector

    def as_matrix(self) -> Array:
        return self.a.to_dense()

    def transpose(self) -> "SparseOperator":
        if lx.is_symmetric(self):
            return self
        return SparseOperator(self.a.T, lx.transpose_tags(self.tags))

    def in_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.a.shape[1:], self.a.dtype)

    def out_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.a.shape[:1], self.a.dtype)


@lx.linearise.register(SparseOperator)
@lx.materialise.register(SparseOperator)
def _itself(operator: SparseOperator) -> SparseOperator:
    return operator


@lx.conj.register(SparseOperator)
def _conjugate(operator: SparseOperator) -> SparseOperator:
    return SparseOperator(operator.a.conj(), operator.tags)


@lx.diagonal.register(SparseOperator)
def _diagonal(operator: SparseOperator) -> Array:
    return operator.a.diagonal()


@lx.tridiagonal.register(SparseOperator)
def _three_diagonals(operator: SparseOperator) -> tuple[Array, Array, Array]:
    a = operator.a

    def starting_at(row: int, column: int) -> Array:
        steps = np.arange(min(a.shape[0] - row, a.shape[1] - column))
        keys = entry_keys(row + steps, column + steps, a.shape)
        return on_pattern(a, from_keys(keys, a.shape)).values

    return a.diagonal(), starting_at(1, 0), starting_at(0, 1)


@lx.is_symmetric.register(SparseOperator)
def _is_symmetric(operator: SparseOperator) -> bool:
    tags = {lx.symmetric_tag, lx.diagonal_tag}
    if operator.a.dtype.kind != "c":  # a complex definite matrix is Hermitian instead
        tags |= {lx.positive_semidefinite_tag, lx.negative_semidefinite_tag}
    return not operator.tags.isdisjoint(tags)


@lx.is_diagonal.register(SparseOperator)
def _is_diagonal(operator: SparseOperator) -> bool:
    return lx.diagonal_tag in operator.tags or operator.a.shape == (1, 1)


def _has_any(*tags: object) -> Callable[[Any], bool]:
    return lambda operator: not operator.tags.isdisjoint(tags)


lx.is_tridiagonal.register(SparseOperator, _has_any(lx.tridiagonal_tag, lx.diagonal_tag))
lx.has_unit_diagonal.register(SparseOperator, _has_any(lx.unit_diagonal_tag))
lx.is_lower_triangular.register(SparseOperator, _has_any(lx.lower_triangular_tag))
lx.is_upper_triangular.register(SparseOperator, _has_any(lx.upper_triangular_tag))
lx.is_positive_semidefinite.register(SparseOperator, _has_any(lx.positive_semidefinite_tag))
lx.is_negative_semidefinite.register(SparseOperator, _has_any(lx.negative_semidefinite_tag))
