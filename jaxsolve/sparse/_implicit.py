"""Gives a sparse or matrix-free solver the derivatives of the system that it solves."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxsolve._autodiff._linear_solve import Solver, differentiable_solve
from jaxsolve._autodiff._rules import nan_where
from jaxsolve._core._matrices import zero_if_failed


class Report(NamedTuple):
    """How a solve went: its packed status and, if it iterates, how far it came."""

    status: Array
    iterations: Array | None = None
    residual: Array | None = None


class ReportingSolver(Solver):
    """A pytree of constants that solves for the columns of a matrix."""

    @abc.abstractmethod
    def solve_columns(self, b: Array, transpose: bool) -> tuple[Array, Report]:
        """Return x, and a report with an entry for each column."""

    def for_derivative(self) -> "ReportingSolver":
        return self

    def solve_and_report(self, b: Array, transpose: bool) -> tuple[Array, Report]:
        with jax.numpy_dtype_promotion("standard"):
            x, reports = self.solve_columns(b, transpose)
        report = jax.tree.map(lambda entries: jnp.max(entries, initial=0), reports)
        return nan_where(report.status != 0, x), report

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return self.for_derivative().solve_and_report(b, transpose)[0]


class _Product:
    """The `Operator` of any pytree that has `@`."""

    def multiply(self, a: Any, x: Array) -> Array:
        return a @ x  # type: ignore[no-any-return]

    def tangent_residual(self, a: Any, da: Any, x: Array) -> Array:
        leaves, structure = jax.tree.flatten(a)
        steps = {i: t for i, t in enumerate(jax.tree.leaves(da)) if type(t) is not SymbolicZero}

        def product(moving: dict[int, Array]) -> Array:
            moved = jax.tree.unflatten(structure, [moving.get(i, x) for i, x in enumerate(leaves)])
            return -self.multiply(moved, zero_if_failed(x))

        return jax.jvp(product, ({i: leaves[i] for i in steps},), (steps,))[1]  # type: ignore[no-any-return]


def by_columns(solve: Callable[[Array], tuple[Array, Report]], b: Array) -> tuple[Array, Report]:
    """Give a solver of columns a vector, or columns."""
    x, report = solve(b[:, None] if b.ndim == 1 else b)
    return x.reshape(b.shape), report


def implicit_solve(a: Any, solver: ReportingSolver, b: Array) -> tuple[Array, Report]:
    """Solve for a vector or for columns. Derivatives flow through `a` and `b`."""
    return by_columns(functools.partial(differentiable_solve, _Product(), a, solver), b)
