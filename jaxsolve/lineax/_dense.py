"""The dense solvers."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import lineax as lx
from jax import Array

from jaxsolve._core._status import Info
from jaxsolve.dense.solve import Factorization, factorize, gels
from jaxsolve.dense.solve._factorization import solve_transposed
from jaxsolve.lineax._solver import Options, Solver, State, check_definite, check_square
from jaxsolve.lineax._space import common_dtype


class _DenseSolver(Solver):
    @abc.abstractmethod
    def _factor(self, matrix: Array) -> Any: ...

    def _prepare(self, operator: lx.AbstractLinearOperator, negated: bool) -> tuple[Any, Array]:
        matrix = operator.as_matrix()
        # So that no vector is of a wider type than the factors.
        matrix = matrix.astype(jnp.result_type(matrix, common_dtype(operator)))
        return self._factor(-matrix if negated else matrix), jnp.isfinite(matrix).all()

    def _solve(self, state: State, b: Array, options: Options) -> tuple[Array, Info]:
        stored: Factorization = state.prepared
        if state.transposed:
            return solve_transposed(stored, b)  # type: ignore[no-any-return]
        return stored.solve(b, return_info=True)


class LU(_DenseSolver):
    """Solves with a square, nonsingular operator, as `gesv` does."""

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        check_square("LU", operator)

    def _factor(self, matrix: Array) -> Factorization:
        return factorize(matrix, "lu")


class Cholesky(_DenseSolver):
    """Solves with a Hermitian operator that is tagged as definite, as `posv` does."""

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        check_square("Cholesky", operator)
        check_definite("Cholesky", operator, instead="LU")

    def _negates(self, operator: lx.AbstractLinearOperator) -> bool:
        return lx.is_negative_semidefinite(operator)

    def _factor(self, matrix: Array) -> Factorization:
        return factorize(matrix, "cholesky")


class QR(_DenseSolver):
    """Finds the least-squares or least-norm solution at full rank, as `gels` does."""

    def _factor(self, matrix: Array) -> Factorization:
        return factorize(matrix, "qr")


class SVD(_DenseSolver):
    """Finds the least-squares solution of least norm at any rank, as `gels(method="svd")` does.

    That method stores no factors, so each solve factorises anew.

    Attributes:
        rcond: Singular values up to this fraction of the largest count as zero. The default is
            that of `gels`.
    """

    rcond: float | None = eqx.field(static=True, default=None)

    def _factor(self, matrix: Array) -> Array:
        return matrix

    def _solve(self, state: State, b: Array, options: Options) -> tuple[Array, Info]:
        matrix: Array = state.prepared.T if state.transposed else state.prepared
        return gels(matrix, b, method="svd", rcond=self.rcond, return_info=True)

    def assume_full_rank(self) -> bool:
        return False
