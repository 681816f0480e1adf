"""What the square solvers need of a factorisation."""

import abc
import dataclasses
from typing import Any, Generic, Protocol, Self, TypeVar

import jax
from jax import Array

from jaxsolve._autodiff._linear_solve import Solver
from jaxsolve.dense.common._solutions import Solution
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.systems._operator import SquareOperator


class SquareFactors(Solver):
    """A `Solver` that holds the factors of its matrix."""

    status: Array

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return self.solve_and_report(b, transpose)[0]

    @abc.abstractmethod
    def solve_and_report(self, b: Array, transpose: bool) -> Solution: ...

    @abc.abstractmethod
    def checked(self, lengths: Array, checks: Checks) -> Self:
        """Return the factors with a status that includes the checks."""

    @abc.abstractmethod
    def checked_solve(self, lengths: Array, checks: Checks, b: Array) -> Solution:
        """Run the checks in the same pass over the factors as a solve, if `b` is narrow."""

    def with_matrix(self, a: Array | None) -> Self:
        """Take or drop the matrix, if solves need it. Whoever keeps both then holds no copy."""
        return self


_Factors = TypeVar("_Factors", bound=SquareFactors)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FreshFactors(Solver, Generic[_Factors]):
    """Factors that are checked by their first solve. Those of its derivatives are spared that."""

    factors: _Factors
    lengths: Array
    checks: Checks = jax.tree.static()

    def checked(self) -> _Factors:
        if self.checks == Checks.NONE:
            return self.factors
        return self.factors.checked(self.lengths, self.checks)

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return self.factors.solve(b, transpose)

    def solve_and_report(self, b: Array, transpose: bool) -> Solution:
        if self.checks != Checks.NONE and not transpose:
            return self.factors.checked_solve(self.lengths, self.checks, b)
        return self.checked().solve_and_report(b, transpose)


class SquareMethod(Protocol):
    """A factorisation, with its way of reading `a`."""

    @property
    def operator(self) -> SquareOperator: ...

    def exact_terms(self, a: Array) -> list[Array]:
        """Return matrices whose sum is the operator's, without rounding."""

    def equilibration(self, a: Array) -> tuple[Array, Array]:
        """Return the exponents of two that bring its rows and columns to unit size."""

    def factor(self, a: Array, checks: Checks) -> FreshFactors[Any]: ...

    def may_fuse(self, b: Array) -> bool:
        """Tell whether one kernel could factor, and solve for these right-hand sides."""

    def is_small(self, b: Array) -> bool:
        """Tell whether the small kernel takes a system with these right-hand sides."""

    def factors_anew(self, b: Array) -> bool:
        """Tell whether a derivative's solves are sooner fused than made with stored factors."""

    def solve_fused(
        self, a: Array, b: Array, transpose: bool, checks: Checks, *, small: bool, with_status: bool
    ) -> list[Array]:
        """Factor and solve in one kernel. Only the small one can leave out the status."""
