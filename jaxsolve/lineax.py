"""The dense solvers as lineax solvers, which optimistix and diffrax take as `linear_solver`."""

import abc
import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._info import Info, Status
from jaxsolve.dense import Factorization, factorize, gels
from jaxsolve.dense._factorization import solve_transposed

try:
    import equinox as eqx
    import lineax as lx
except ModuleNotFoundError as error:
    raise ImportError(
        "`jaxsolve.lineax` needs lineax: install the extra `jaxsolve[lineax]`", name=error.name
    ) from error

__all__ = ["LU", "QR", "SVD", "Cholesky"]

Options = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Space:
    """The pytrees that an operator takes or returns, in a form that can be hashed."""

    tree: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, structure: Any) -> "_Space":
        leaves, tree = jax.tree.flatten(structure)
        # Without weak types, which would make the states of two steps of a loop differ.
        return cls(tree, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves))

    def flatten(self, vector: Any) -> Array:
        return jnp.concatenate([jnp.ravel(x) for x in self.tree.flatten_up_to(vector)])

    def unflatten(self, flat: Array) -> Any:
        ends = list(itertools.accumulate(math.prod(x.shape) for x in self.leaves))
        return self.tree.unflatten(
            (part if jnp.iscomplexobj(x) else part.real).astype(x.dtype).reshape(x.shape)
            for part, x in zip(jnp.split(flat, ends[:-1]), self.leaves, strict=True)
        )


class _State(eqx.Module):
    """The factors of one matrix, and how the operator differs from that matrix."""

    factors: Any
    is_finite: Array
    inputs: _Space = eqx.field(static=True)
    outputs: _Space = eqx.field(static=True)
    negated: bool = eqx.field(static=True)
    transposed: bool = eqx.field(static=True, default=False)
    conjugated: bool = eqx.field(static=True, default=False)


def _result(info: Info, inputs_are_finite: Array) -> lx.RESULTS:
    results: Any = lx.RESULTS  # mypy takes its members for strings
    # lineax has one result for a bad pivot, a low rank and an overflow.
    cause = results.where(info.code == Status.NOT_CONVERGED, results.breakdown, results.singular)
    cause = results.where(inputs_are_finite, cause, results.nonfinite_input)
    result: lx.RESULTS = results.where(info.ok, results.successful, cause)
    return result


class _DenseSolver(lx.AbstractLinearSolver[_State]):
    """lineax differentiates a solve by solving again, so nothing here needs a derivative."""

    @abc.abstractmethod
    def _factor(self, matrix: Array) -> Any: ...

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        """Raise for an operator that this solver does not take."""

    def _negates(self, operator: lx.AbstractLinearOperator) -> bool:
        return False

    def _solve(self, factors: Any, b: Array, transposed: bool) -> tuple[Array, Info]:
        stored: Factorization = factors
        return solve_transposed(stored, b) if transposed else stored.solve(b, return_info=True)

    def init(self, operator: lx.AbstractLinearOperator, options: Options) -> _State:
        self._check(operator)
        inputs, outputs = _Space.of(operator.in_structure()), _Space.of(operator.out_structure())
        matrix, negated = operator.as_matrix(), self._negates(operator)
        # So that no vector is of a wider type than the factors.
        matrix = matrix.astype(jnp.result_type(matrix, *inputs.leaves, *outputs.leaves))
        factors = self._factor(-matrix if negated else matrix)
        return _State(factors, jnp.isfinite(matrix).all(), inputs, outputs, negated)

    def compute(
        self, state: _State, vector: Any, options: Options
    ) -> tuple[Any, lx.RESULTS, dict[str, Any]]:
        b = state.outputs.flatten(vector)
        x, info = self._solve(state.factors, b.conj() if state.conjugated else b, state.transposed)
        x = x.conj() if state.conjugated else x
        solution = state.inputs.unflatten(-x if state.negated else x)
        return solution, _result(info, state.is_finite & jnp.isfinite(b).all()), {}

    def transpose(self, state: _State, options: Options) -> tuple[_State, Options]:
        flipped = dataclasses.replace(
            state, inputs=state.outputs, outputs=state.inputs, transposed=not state.transposed
        )
        return flipped, options

    def conj(self, state: _State, options: Options) -> tuple[_State, Options]:
        return dataclasses.replace(state, conjugated=not state.conjugated), options

    def assume_full_rank(self) -> bool:
        return True


def _check_square(name: str, operator: lx.AbstractLinearOperator) -> None:
    if operator.out_size() != operator.in_size():
        raise ValueError(
            f"`{name}` needs a square operator, but this one is {operator.out_size()} x "
            f"{operator.in_size()}: use `jaxsolve.lineax.QR()` or `jaxsolve.lineax.SVD()`"
        )


class LU(_DenseSolver):
    """Solves with a square, nonsingular operator, as `gesv` does."""

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        _check_square("LU", operator)

    def _factor(self, matrix: Array) -> Factorization:
        return factorize(matrix, "lu")


class Cholesky(_DenseSolver):
    """Solves with the Hermitian part of an operator that is tagged as definite, as `posv` does."""

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        _check_square("Cholesky", operator)
        if not (lx.is_positive_semidefinite(operator) or lx.is_negative_semidefinite(operator)):
            raise ValueError(
                "`Cholesky` needs an operator that is tagged as definite: give it "
                "`lineax.positive_semidefinite_tag` or `lineax.negative_semidefinite_tag`, "
                "or use `jaxsolve.lineax.LU()`"
            )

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

    def _solve(self, factors: Any, b: Array, transposed: bool) -> tuple[Array, Info]:
        matrix = factors.T if transposed else factors
        return gels(matrix, b, method="svd", rcond=self.rcond, return_info=True)

    def assume_full_rank(self) -> bool:
        return False
