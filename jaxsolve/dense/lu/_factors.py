"""LU's factors, and its `SquareMethod`."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._core._scaling import split_product
from jaxsolve.dense.common._solutions import (
    Solution,
    slogdet_of_diagonal,
)
from jaxsolve.dense.lu._equilibration import equilibration
from jaxsolve.dense.lu._routes import is_small
from jaxsolve.dense.lu._routines import (
    chip_gesv,
    gesv_by_factors,
    lu,
    lu_check,
    lu_checked_solve,
    lu_solve,
    small_gesv,
    unpack_shifts,
)
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.systems._method import FreshFactors, SquareFactors
from jaxsolve.dense.systems._operator import SquareOperator
from jaxsolve.dense.systems._routes import may_fit_on_chip


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LuFactors(SquareFactors):
    """S[order] = L U, where S is A with its rows and columns scaled by powers of two.

    Entry i of `shifts` packs the exponents of row i and column i, as `LineShifts` does in
    csrc/systems/systems.h. A solve needs A too, to refine against.
    """

    a: Array | None
    triangles: Array
    order: Array
    shifts: Array
    status: Array

    def _operands(self) -> tuple[Array, ...]:
        return self.triangles, self.order, self.shifts, self.status

    def solve_and_report(self, b: Array, transpose: bool) -> Solution:
        x, status = lu_solve(self.a, *self._operands(), b, transpose=transpose)
        return x, status

    def checked(self, lengths: Array, checks: Checks) -> Self:
        [status] = lu_check(*self._operands(), lengths, checks=checks.value)
        return dataclasses.replace(self, status=status)

    def checked_solve(self, lengths: Array, checks: Checks, b: Array) -> Solution:
        x, status = lu_checked_solve(self.a, *self._operands(), lengths, b, checks=checks.value)
        return x, status

    def with_matrix(self, a: Array | None) -> Self:
        return dataclasses.replace(self, a=a)

    def _signed(self, x: Array) -> Array:
        inversions = jnp.triu(self.order[:, None] > self.order[None, :]).sum(dtype=jnp.uint32)
        return jnp.where(inversions % 2 == 0, x, -x)

    def _total_shift(self) -> Array:
        rows, columns = unpack_shifts(self.shifts)
        return (rows + columns).sum(dtype=jnp.int32)

    def slogdet(self) -> tuple[Array, Array]:
        sign, logarithm = slogdet_of_diagonal(jnp.diagonal(self.triangles))
        logarithm -= self._total_shift().astype(logarithm.dtype) * math.log(2)
        return self._signed(sign), logarithm

    def determinant(self) -> tuple[Array, Array]:
        """Return it as `split_product` does."""
        size, exponent = split_product(jnp.diagonal(self.triangles))
        return self._signed(size), exponent - self._total_shift()


@dataclasses.dataclass(frozen=True)
class Lu:
    """The `SquareMethod` of `gesv`."""

    operator = SquareOperator(None)

    def exact_terms(self, a: Array) -> list[Array]:
        return [a]

    def equilibration(self, a: Array) -> tuple[Array, Array]:
        return equilibration(a)

    def factor(self, a: Array, checks: Checks) -> FreshFactors[LuFactors]:
        *factors, lengths = lu(a, may_scale=True)
        return FreshFactors(LuFactors(a, *factors), lengths, checks)

    def may_fuse(self, b: Array) -> bool:
        return may_fit_on_chip(b.shape[0], b.dtype)

    def is_small(self, b: Array) -> bool:
        return is_small(b.shape, b.dtype)

    def factors_anew(self, b: Array) -> bool:
        return self.is_small(b)

    def solve_fused(
        self, a: Array, b: Array, transpose: bool, checks: Checks, *, small: bool, with_status: bool
    ) -> list[Array]:
        options: dict[str, Any] = {"checks": checks.value, "with_status": with_status}
        if small:
            return small_gesv(a, b, transpose=transpose, **options)
        if transpose:
            return gesv_by_factors(a, b, transpose=True, **options)
        return chip_gesv(a, b, **options)
