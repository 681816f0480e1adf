"""What all the solvers share: the state, its signs and flips, and lineax's results."""

import abc
import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import lineax as lx
from jax import Array

from jaxsolve._core._status import Info, Status
from jaxsolve.lineax._space import Space

Options = dict[str, Any]

RESULTS: Any = lx.RESULTS  # mypy takes its members for strings


class State(eqx.Module):
    """What a solver made of one matrix, and how the operator differs from that matrix."""

    prepared: Any
    is_finite: Array
    inputs: Space = eqx.field(static=True)
    outputs: Space = eqx.field(static=True)
    negated: bool = eqx.field(static=True)
    transposed: bool = eqx.field(static=True, default=False)
    conjugated: bool = eqx.field(static=True, default=False)


class Solver(lx.AbstractLinearSolver[State]):
    """lineax differentiates a solve by solving again, so nothing here needs a derivative."""

    @abc.abstractmethod
    def _prepare(self, operator: lx.AbstractLinearOperator, negated: bool) -> tuple[Any, Array]:
        """Return what `_solve` needs of the operator or its negative, and whether it is finite."""

    @abc.abstractmethod
    def _solve(self, state: State, b: Array, options: Options) -> tuple[Array, Info]:
        """Solve with the prepared matrix, or with its transpose if the state says so."""

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        """Raise for an operator that this solver does not take."""

    def _negates(self, operator: lx.AbstractLinearOperator) -> bool:
        return False

    def _not_converged(self) -> Any:
        return RESULTS.breakdown

    def _stats(self, info: Any) -> dict[str, Any]:
        return {}

    def init(self, operator: lx.AbstractLinearOperator, options: Options) -> State:
        self._check(operator)
        inputs, outputs = Space.of(operator.in_structure()), Space.of(operator.out_structure())
        negated = self._negates(operator)
        return State(*self._prepare(operator, negated), inputs, outputs, negated)

    def compute(
        self, state: State, vector: Any, options: Options
    ) -> tuple[Any, lx.RESULTS, dict[str, Any]]:
        b = state.outputs.flatten(vector)
        x, info = self._solve(state, b.conj() if state.conjugated else b, options)
        x = x.conj() if state.conjugated else x
        solution = state.inputs.unflatten(-x if state.negated else x)
        # lineax has one result for a bad pivot, a low rank and an overflow.
        has_not_converged = info.code == Status.NOT_CONVERGED
        cause = RESULTS.where(has_not_converged, self._not_converged(), RESULTS.singular)
        is_finite = state.is_finite & jnp.isfinite(b).all()
        cause = RESULTS.where(is_finite, cause, RESULTS.nonfinite_input)
        return solution, RESULTS.where(info.ok, RESULTS.successful, cause), self._stats(info)

    def transpose(self, state: State, options: Options) -> tuple[State, Options]:
        flipped = dataclasses.replace(
            state, inputs=state.outputs, outputs=state.inputs, transposed=not state.transposed
        )
        return flipped, options

    def conj(self, state: State, options: Options) -> tuple[State, Options]:
        return dataclasses.replace(state, conjugated=not state.conjugated), options

    def assume_full_rank(self) -> bool:
        return True


def check_square(name: str, operator: lx.AbstractLinearOperator) -> None:
    if operator.out_size() != operator.in_size():
        raise ValueError(
            f"`{name}` needs a square operator, but this one is {operator.out_size()} x "
            f"{operator.in_size()}: use `jaxsolve.lineax.QR()` or `jaxsolve.lineax.SVD()`"
        )


def check_definite(name: str, operator: lx.AbstractLinearOperator, *, instead: str) -> None:
    if not (lx.is_positive_semidefinite(operator) or lx.is_negative_semidefinite(operator)):
        raise ValueError(
            f"`{name}` needs an operator that is tagged as definite: give it "
            "`lineax.positive_semidefinite_tag` or `lineax.negative_semidefinite_tag`, "
            f"or use `jaxsolve.lineax.{instead}()`"
        )
