"""Cholesky's factors, and its `SquareMethod`."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._scaling import exponents
from jaxsolve.dense.cholesky._routes import factors_anew, is_small, may_fuse
from jaxsolve.dense.cholesky._routines import (
    chip_posv,
    cholesky,
    cholesky_check,
    cholesky_checked_solve,
    cholesky_solve,
    diagonal_roots,
    small_posv,
)
from jaxsolve.dense.common._hermitian import (
    TRIANGLES,
    adjoint,
    entries_read,
    hermitian_view,
)
from jaxsolve.dense.common._solutions import (
    Solution,
    slogdet_of_diagonal,
)
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.systems._method import FreshFactors, SquareFactors
from jaxsolve.dense.systems._operator import SquareOperator


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CholeskyFactors(SquareFactors):
    """A = U^H U. Only the upper triangle of `upper` counts."""

    upper: Array
    status: Array

    def solve_and_report(self, b: Array, transpose: bool) -> Solution:
        x, status = cholesky_solve(self.upper, self.status, b.conj() if transpose else b)
        return x.conj() if transpose else x, status

    def checked(self, lengths: Array, checks: Checks) -> Self:
        [status] = cholesky_check(self.upper, self.status, lengths, checks=checks.value)
        return dataclasses.replace(self, status=status)

    def checked_solve(self, lengths: Array, checks: Checks, b: Array) -> Solution:
        x, status = cholesky_checked_solve(self.upper, self.status, lengths, b, checks=checks.value)
        return x, status

    def slogdet(self) -> tuple[Array, Array]:
        sign, logarithm = slogdet_of_diagonal(jnp.diagonal(self.upper).real)
        return sign.astype(self.upper.dtype), 2 * logarithm


@dataclasses.dataclass(frozen=True)
class Cholesky:
    """The `SquareMethod` of `posv`."""

    triangle: int

    @property
    def operator(self) -> SquareOperator:
        return SquareOperator(self.triangle)

    def exact_terms(self, a: Array) -> list[Array]:
        if self.triangle == TRIANGLES[None]:
            return [a * 0.5, adjoint(a) * 0.5]
        return [hermitian_view(a, self.triangle)]

    def equilibration(self, a: Array) -> tuple[Array, Array]:
        halves = -(exponents(jnp.diagonal(a).real) // 2)
        # Only an indefinite matrix has entries that dwarf its diagonal, and they must not overflow.
        largest = (
            exponents(entries_read(a, self.triangle)) + halves[:, None] + halves[None, :]
        ).max()
        halves = jnp.where(largest < np.finfo(a.dtype).maxexp // 2, halves, 0)
        return halves, halves

    def factor(self, a: Array, checks: Checks) -> FreshFactors[CholeskyFactors]:
        factors = CholeskyFactors(*cholesky(a, triangle=self.triangle))
        return FreshFactors(factors, diagonal_roots(a), _relevant(checks))

    def may_fuse(self, b: Array) -> bool:
        return may_fuse(b.shape, b.dtype)

    def is_small(self, b: Array) -> bool:
        return is_small(b.shape, b.dtype)

    def factors_anew(self, b: Array) -> bool:
        return factors_anew(b.shape, b.dtype)

    def solve_fused(
        self, a: Array, b: Array, transpose: bool, checks: Checks, *, small: bool, with_status: bool
    ) -> list[Array]:
        routine = small_posv if small else chip_posv
        conjugated = b.conj() if transpose else b
        x, *status = routine(
            a,
            conjugated,
            triangle=self.triangle,
            checks=_relevant(checks).value,
            with_status=with_status,
        )
        return [x.conj() if transpose else x, *status]


def _relevant(checks: Checks) -> Checks:
    """The entries of a positive definite matrix cannot grow."""
    return Checks.ALL if checks == Checks.ALL else Checks.NONE
