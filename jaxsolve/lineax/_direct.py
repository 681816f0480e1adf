"""The sparse direct solvers."""

import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import lineax as lx
from jax import Array

from jaxsolve import sparse
from jaxsolve._core import _arguments
from jaxsolve._core._status import Info
from jaxsolve.lineax._recovery import require_matrix, solver_pattern
from jaxsolve.lineax._solver import Options, Solver, State, check_definite, check_square
from jaxsolve.lineax._space import common_dtype
from jaxsolve.sparse._direct import Assumption


class _DirectSolver(Solver):
    _assume_a: ClassVar[Assumption]
    pattern: sparse.Pattern | None = eqx.field(static=True)
    rcond: float | None = eqx.field(static=True)

    def __init__(self, pattern: Any = None, *, rcond: float | None = None) -> None:
        self.pattern, self.rcond = solver_pattern(pattern), _arguments.as_tolerance("rcond", rcond)

    def _prepare(self, operator: lx.AbstractLinearOperator, negated: bool) -> tuple[Any, Array]:
        a = require_matrix(f"`{type(self).__name__}`", operator, self.pattern)
        a = (-a if negated else a).astype(jnp.result_type(a.dtype, common_dtype(operator)))
        return sparse.factorize(a, assume_a=self._assume_a, rcond=self.rcond), jnp.isfinite(
            a.values
        ).all()

    def _solve(self, state: State, b: Array, options: Options) -> tuple[Array, Info]:
        stored: sparse.Factorization = state.prepared
        if state.transposed:
            stored = dataclasses.replace(stored, a=stored.a.T)
        return stored.solve(b, return_info=True)


class SparseLU(_DirectSolver):
    """Solves with a square, nonsingular operator, as `sparse.solve` does.

    Attributes:
        pattern: Where an operator other than a `SparseOperator` may have entries: a `Pattern`, or
            a sparse or dense matrix. The diagonal is added. An entry outside it raises an error at
            run time, even with `throw=False`.
        rcond: As in `sparse.solve`.
    """

    _assume_a = "gen"

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        check_square("SparseLU", operator)


class SparseCholesky(_DirectSolver):
    """Solves with a Hermitian operator that is tagged as definite.

    Attributes:
        pattern: As in `SparseLU`, with both triangles.
        rcond: As in `sparse.solve`.
    """

    _assume_a = "pos"

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        check_square("SparseCholesky", operator)
        check_definite("SparseCholesky", operator, instead="SparseLU")

    def _negates(self, operator: lx.AbstractLinearOperator) -> bool:
        return lx.is_negative_semidefinite(operator)
