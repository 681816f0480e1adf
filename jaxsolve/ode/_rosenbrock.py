"""Shampine and Reichelt's Rosenbrock pair, as a diffrax solver."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsolve.ode._stage_systems import Coarsening, StageSystems
from jaxsolve.sparse import CSR, Preconditioner

_GAMMA = 1 / (2 + math.sqrt(2))
_E32 = 6 + math.sqrt(2)


class _Interpolation(diffrax.AbstractLocalInterpolation):
    """The pair's own dense output, of second order, from the first two stages."""

    t0: Any  # type: ignore[misc]
    t1: Any  # type: ignore[misc]
    y0: Any
    k1: Any
    k2: Any

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Any:
        if t1 is not None:
            return jax.tree.map(jnp.subtract, self.evaluate(t1), self.evaluate(t0))
        length = self.t1 - self.t0
        fraction = (t0 - self.t0) / jnp.where(length == 0, 1, length)

        def at(y0: Array, k1: Array, k2: Array) -> Array:
            s: Array = fraction.astype(y0.dtype)
            return y0 + s * ((1 - s) * k1 + (s - 2 * _GAMMA) * k2) / (1 - 2 * _GAMMA)

        return jax.tree.map(at, self.y0, self.k1, self.k2)


def _differentiable_point(
    f: Callable[[Array, Array], Array], t: Array, h: Array, y: Array, step: Array
) -> tuple[Array, Array]:
    """Return (t, y), or a point just ahead if f has no slope there, as sqrt(t) and |y| lack at 0.

    The method's order does not depend on the slopes being exact.
    """
    slope = jax.jvp(f, (t, y), (h, jnp.ones_like(y)))[1]
    fraction = jnp.where(jnp.isfinite(slope).all(), 0.0, 1 / 64)
    return t + fraction * h, y + fraction * lax.stop_gradient(step)


class Rosenbrock23(diffrax.AbstractAdaptiveSolver[Coarsening | None]):
    """An L-stable method of order 2 with an error estimate, for stiff ODEs at modest tolerances.

    Each step evaluates the Jacobian J once, and solves three times with I - gamma h J. A solve
    that fails rejects the step. `jax.jvp` must work on the vector field, in t and in y.

    Args:
        pattern: Where J may ever have entries besides the diagonal, for the state flattened as
            `ravel_pytree` does: a `sparse.Pattern`, or a sparse or dense matrix. An entry outside
            it raises. With None, a direct solver is dense, and GMRES is matrix-free.
        linear_solver: "direct" or "gmres".
        preconditioner: For GMRES: None, "ilu0", "amg", or anything that `sparse.gmres` takes. Given
            a pattern, a result of `sparse.ilu0` or `sparse.amg` is updated in each step. "amg"
            coarsens at trace time, by running the vector field with ones for all that is traced.
        linear_rtol: The `rtol` of `sparse.gmres`.
        restart: Its `restart`.
        linear_max_steps: Its `max_steps`.
        check_pattern: Whether to test `pattern` in each step. The test also fails if the vector
            field's derivative is inexact, as that of a loose iterative solve is.
    """

    term_structure: ClassVar[Any] = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Any] = _Interpolation

    _systems: StageSystems

    def __init__(
        self,
        pattern: Any = None,
        linear_solver: Literal["direct", "gmres"] = "direct",
        preconditioner: Literal["ilu0", "amg"]
        | Preconditioner
        | CSR
        | Callable[[Array], Array]
        | None = None,
        *,
        linear_rtol: float | None = None,
        restart: int = 30,
        linear_max_steps: int = 1000,
        check_pattern: bool = True,
    ) -> None:
        self._systems = StageSystems(
            pattern,
            linear_solver,
            preconditioner,
            linear_rtol,
            restart,
            linear_max_steps,
            check_pattern,
        )

    def order(self, terms: Any) -> int:
        return 2

    def error_order(self, terms: Any) -> int:
        return 3

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> Coarsening | None:
        y, unflatten = ravel_pytree(y0)
        control = jax.tree.map(jnp.ones_like, terms.contr(t0, t1))
        return self._systems.set_up(
            lambda y: ravel_pytree(terms.vf_prod(t0, unflatten(y), args, control))[0], y
        )

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Any,
        args: Any,
        solver_state: Coarsening | None,
        made_jump: Any,
    ) -> tuple[Any, Any, dict[str, Any], Coarsening | None, diffrax.RESULTS]:
        y, unflatten = ravel_pytree(y0)
        control = terms.contr(t0, t1)
        t0, t1 = (jnp.asarray(t, jnp.result_type(t0, t1, 0.0)) for t in (t0, t1))

        # With the step's length and direction in it, as have the stages k.
        def f(t: Array, y: Array) -> Array:
            return ravel_pytree(terms.vf_prod(t, unflatten(y), args, control))[0]

        f0 = f(t0, y)
        t_near, y_near = _differentiable_point(f, t0, t1 - t0, y, f0)
        _, jacobian = jax.linearize(lambda y: f(t_near, y), y_near)
        units = jnp.abs(lax.stop_gradient(jnp.where(y == 0, f0, y)))
        solve = self._systems.solver(lambda v: _GAMMA * jacobian(v), y, units, solver_state)
        drift = _GAMMA * jax.jvp(lambda t: f(t, y_near), (t_near,), (t1 - t0,))[1]

        k1, solved_first = solve(f0 + drift)
        f1 = f((t0 + t1) / 2, y + k1 / 2)
        change, solved_second = solve(f1 - k1)
        k2 = k1 + change
        k3, solved_third = solve(f(t1, y + k2) - _E32 * (k2 - f1) - 2 * (k1 - f0) + drift)
        ok = solved_first & solved_second & solved_third

        y1 = jnp.where(ok, y + k2, jnp.nan)
        error = jnp.where(ok, lax.stop_gradient(k1 - 2 * k2 + k3) / 6, jnp.inf)
        dense = {"y0": y0, "k1": unflatten(jnp.where(ok, k1, jnp.nan)), "k2": unflatten(k2)}
        # diffrax looks at this only if the controller keeps the step, as a constant one does.
        results: Any = diffrax.RESULTS  # mypy takes its members for strings
        result = results.where(ok, results.successful, results.singular)
        return unflatten(y1), unflatten(error), dense, solver_state, result
