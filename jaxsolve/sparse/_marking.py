"""Keeps `atol` from the solve that two transpositions make, as the gradient of a transpose does.

That solve is the caller's own once more, but for a vector of any size. To tell the two apart, the
caller's right-hand side gains a row of ones, which like any constant is lost in a transposition.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve.sparse._implicit import Report, ReportingSolver, implicit_solve
from jaxsolve.sparse._iteration import Iteration


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _MarkedMatrix:
    a: Any

    def __matmul__(self, x: Array) -> Array:
        return jnp.concatenate([self.a @ x[:-1], x[-1:]])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _MarkedSolver(ReportingSolver):
    iteration: Iteration

    def for_derivative(self) -> "_MarkedSolver":
        return _MarkedSolver(self.iteration.for_derivative())

    def solve_columns(self, b: Array, transpose: bool) -> tuple[Array, Report]:
        own, other, is_marked = self.iteration, self.iteration.for_derivative(), (b[-1] != 0).any()
        solver = dataclasses.replace(
            own,
            rtol=jnp.where(is_marked, own.rtol, other.rtol),
            atol=jnp.where(is_marked, own.atol, other.atol),
        )
        x, report = solver.solve_columns(b[:-1], transpose)
        return jnp.concatenate([x, b[-1:]]), report


def marked_solve(a: Any, iteration: Iteration, b: Array) -> tuple[Array, Report]:
    """Do as `implicit_solve` does."""
    marked = jnp.concatenate([b, jnp.ones_like(b, shape=(1, *b.shape[1:]))])
    x, report = implicit_solve(_MarkedMatrix(a), _MarkedSolver(iteration), marked)
    return x[:-1], report
