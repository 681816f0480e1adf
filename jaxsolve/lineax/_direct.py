"""The sparse direct solvers."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import lineax as lx
from jax import Array

from jaxsolve import sparse
from jaxsolve._info import Info
from jaxsolve.lineax._recovery import require_matrix, solver_pattern
from jaxsolve.lineax._solver import Options, Solver, State, check_definite, check_square
from jaxsolve.sparse._direct import Assumption


class _DirectSolver(Solver):
    _assume_a: ClassVar[Assumption]
    pattern: sparse.Pattern | None = eqx.field(static=True)

    def __init__(self, pattern: Any = None) -> None:
        self.pattern = solver_pattern(pattern)

    def _prepare(self, operator: lx.AbstractLinearOperator, negated: bool) -> tuple[Any, Array]:
        a = require_matrix(f"`{type(self).__name__}`", operator, self.pattern)
        # The first solve factorises, and later ones find the factors in the cache.
        return -a if negated else a, jnp.isfinite(a.values).all()

    def _solve(self, state: State, b: Array, options: Options) -> tuple[Array, Info]:
        a = state.prepared.T if state.transposed else state.prepared
        return sparse.solve(a, b, assume_a=self._assume_a, return_info=True)


class SparseLU(_DirectSolver):
    """Solves with a square, nonsingular operator, as `sparse.solve` does.

    Attributes:
        pattern: Where an operator other than a `SparseOperator` may have entries: a `Pattern`, or
            a sparse or dense matrix. The diagonal is added. An entry outside it raises an error at
            run time, even with `throw=False`.
    """

    _assume_a = "gen"

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        check_square("SparseLU", operator)


class SparseCholesky(_DirectSolver):
    """Solves with a Hermitian operator that is tagged as definite.

    Attributes:
        pattern: As in `SparseLU`, with both triangles.
    """

    _assume_a = "pos"

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        check_square("SparseCholesky", operator)
        check_definite("SparseCholesky", operator, instead="SparseLU")

    def _negates(self, operator: lx.AbstractLinearOperator) -> bool:
        return lx.is_negative_semidefinite(operator)
