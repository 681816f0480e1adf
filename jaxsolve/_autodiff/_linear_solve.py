"""The derivatives of x = A^-1 b, through dx = A^-1 (db - dA x), and those of a failed solve."""

import abc
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxsolve._autodiff._rules import nan_where
from jaxsolve._core._status import finiteness_status
from jaxsolve._jax._custom_jvp import CustomJvp
from jaxsolve._jax._primitive import solution_results
from jaxsolve._jax._routine import Routine
from jaxsolve._jax._sealed import call_sealed


class Operator(Protocol):
    """The matrix A that an array or pytree `a` stands for."""

    def multiply(self, a: Any, x: Array) -> Array: ...

    def tangent_residual(self, a: Any, da: Any, x: Array) -> Array:
        """Return -dA x for a step in `a`, where a failed x counts as zero."""


class Solver(abc.ABC):
    """Solves with one square matrix, without derivatives."""

    @abc.abstractmethod
    def solve(self, b: Array, transpose: bool = False) -> Array:
        """Return x, which is all NaN if it failed."""

    def solve_and_report(self, b: Array, transpose: bool) -> tuple[Array, Any]:
        """Return x, and whatever the solve itself knows of how it went. If None, `judge` tells."""
        return self.solve(b, transpose), None

    def judge(self, b: Array, x: Array) -> Array:
        """Return the status of `x = solve(b)`."""
        return finiteness_status(x)

    def for_reuse(self) -> "Solver":
        """Return the solver to take if there are several solves, as in a derivative."""
        return self


def differentiable_solve(operator: Operator, a: Any, solver: Solver, b: Array) -> tuple[Array, Any]:
    """Return x, and the solver's report or status. The solver is a pytree of constants.

    Derivatives of every order flow through `a` and `b`.
    """
    x, status = _solve(operator, True, a, solver, b)
    return x, status


def linear_solve(
    multiply: Callable[[Array], Array],
    solve: Callable[[Array, bool], Any],
    b: Array,
    **options: bool,
) -> Any:
    return lax.custom_linear_solve(
        multiply, b, lambda _, r: solve(r, False), lambda _, r: solve(r, True), **options
    )


def hermitian_solve(solve: Callable[[Array], Array], b: Array, transpose: bool) -> Array:
    """Solve with a Hermitian matrix, or with its plain transpose, which is its conjugate."""
    return solve(b.conj()).conj() if transpose else solve(b)


def implicit_hermitian_solve(
    multiply: Callable[[Array], Array], solve: Callable[[Array], Array], b: Array
) -> Any:
    """Return `solve(b)`, with the derivatives of the Hermitian system that `multiply` defines."""
    return linear_solve(multiply, functools.partial(hermitian_solve, solve), b)


# Not an `OwnDerivative`, so that it can be transposed in b. Inlined, it is still right.
@functools.partial(CustomJvp, nondiff_argnums=(0, 1))
def _solve(operator: Operator, judged: bool, a: Any, solver: Solver, b: Array) -> Any:
    multiply = functools.partial(operator.multiply, a)
    x, report = linear_solve(multiply, solver.solve_and_report, b, has_aux=True)
    return x, solver.judge(b, x) if judged and report is None else report


def _solve_jvp(
    operator: Operator, judged: bool, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> Any:
    """From A x = b follows dA x + A dx = db, and so A dx = db - dA x: one more solve with A.

    It is stated as a linear solve whose product depends on `a`, which lets JAX derive the rest.
    Transposed, it is y = A^-T g, which gives y for b and -y x^T for A. Differentiated again, the
    product yields the term in dA dx, and x itself comes from this rule. The solver's factors stay
    constants throughout.

    A failed member's x is NaN. It counts as zero in each product, so that it cannot reach a shared
    operand's gradient. Its tangent is NaN, and so is its y, except in columns where g is zero.
    """
    (a, solver, b), (da, _, db) = primals, tangents
    solver = solver.for_reuse()
    x, report = call_sealed(functools.partial(_solve, operator, False), a, solver, b)
    status = solver.judge(*lax.stop_gradient((b, x))) if judged and report is None else report
    failed = jnp.isnan(x[:1, :1]).any()
    terms = [] if isinstance(db, SymbolicZero) else [db]
    if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(da)):
        terms.append(operator.tangent_residual(a, da, x))

    def multiply(y: Array) -> Array:
        return jnp.where(failed, 0, operator.multiply(a, jnp.where(failed, 0, y)))

    def solve(r: Array, transpose: bool) -> Array:
        y = solver.solve(r, transpose)
        return _settle_failures(failed, r, y)[0] if transpose else nan_where(failed, y)

    sides = functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(x)
    no_tangent = jax.custom_derivatives.zero_from_primal(status, symbolic_zeros=True)
    return (x, status), (linear_solve(multiply, solve, sides), no_tangent)


_solve.defjvp(_solve_jvp, symbolic_zeros=True)


def _settle_twin(failed: Array, cotangent: Array, y: Array) -> list[Array]:
    """For a failed member, a column is NaN, or zero if the caller made no use of it."""
    is_used = (cotangent != 0).any(axis=0, keepdims=True)
    return [nan_where(failed & is_used, jnp.where(failed, 0, y))]


_settle_failures = Routine(
    "settle_failures",
    [0, 2, 2],
    solution_results,
    _settle_twin,
    in_place=True,
    takes=lambda call: call.problems == 1,
)
