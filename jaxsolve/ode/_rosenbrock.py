"""The Rosenbrock methods, as diffrax solvers: one stepper, and a tableau for each."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsolve.ode._constraints import error_with_constraints, settled_start
from jaxsolve.ode._mass import checked_start, refuse_backsolve, times_mass
from jaxsolve.ode._stage_systems import Coarsening, Function, Solve, StageSystems
from jaxsolve.ode._tableaux import RODAS5P, ROSENBROCK23, Tableau
from jaxsolve.sparse import CSR, Preconditioner

_MOST_UNROLLED = 16  # unknowns
_INSIDE = 0.6  # of a step, where its dense output is tested


class _State(NamedTuple):
    coarsening: Coarsening | None
    is_at_start: Array | None  # only with a mass matrix


class _Interpolation(diffrax.AbstractLocalInterpolation):
    """A method's own dense output."""

    t0: Any  # type: ignore[misc]
    t1: Any  # type: ignore[misc]
    y0: Any
    change: Any
    bends: list[Any]
    used: Any  # the fraction of the step that lies before y0

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Any:
        if t1 is not None:
            return jax.tree.map(jnp.subtract, self.evaluate(t1), self.evaluate(t0))
        length = self.t1 - self.t0
        fraction = (t0 - self.t0) / jnp.where(length == 0, 1, length)
        fraction = (fraction - self.used) / (1 - self.used)

        def at(y0: Array, change: Array, *bends: Array) -> Array:
            s: Array = fraction.astype(y0.dtype)
            return y0 + s * (change + (1 - s) * sum(s**p * bend for p, bend in enumerate(bends)))

        return jax.tree.map(at, self.y0, self.change, *self.bends)


def _combine(weights: Array | np.ndarray, stages: Array) -> Array:
    return (jnp.asarray(weights, stages.dtype)[:, None] * stages).sum(axis=0)


def _dense_weights(tableau: Tableau, s: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the stages' weights in the dense output, and in its slope, at this fraction."""
    powers = np.arange(1, len(tableau.bends) + 1)
    shapes, slopes = s**powers * (1 - s), s ** (powers - 1) * (powers - (powers + 1) * s)
    return s * tableau.solution + shapes @ tableau.bends, tableau.solution + slopes @ tableau.bends


def _flat_field(terms: Any, y0: Any, args: Any, control: Any) -> Callable[[Array, Array], Array]:
    _, unflatten = ravel_pytree(y0)
    return lambda t, y: ravel_pytree(terms.vf_prod(t, unflatten(y), args, control))[0]


def _differentiable_point(
    f: Callable[[Array, Array], Array], t: Array, h: Array, y: Array, step: Array
) -> tuple[Array, Array]:
    """Return (t, y), or a point just ahead if f has no slope there, as sqrt(t) and |y| lack at 0.

    Inexact slopes cost that step some of its order, which its error estimate shows.
    """
    slope = jax.jvp(f, (t, y), (h, jnp.ones_like(y)))[1]
    fraction = jnp.where(jnp.isfinite(slope).all(), 0.0, 1 / 64)
    return t + fraction * h, y + fraction * lax.stop_gradient(step)


class _Rosenbrock(diffrax.AbstractAdaptiveSolver[_State]):
    """A linearly implicit method for M y' = f(t, y).

    Each step evaluates the Jacobian J once, and solves with M - gamma h J in each stage. A solve
    that fails rejects the step. `jax.jvp` must work on the vector field, in t and in y.
    """

    term_structure: ClassVar[Any] = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Any] = _Interpolation
    _tableau: ClassVar[Tableau]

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
        mass_matrix: Any = None,
        *,
        linear_rtol: float | None = None,
        restart: int = 30,
        linear_max_steps: int = 1000,
        check_pattern: bool = True,
    ) -> None:
        """Choose how the stages are solved.

        Args:
            pattern: Where J may ever have entries besides the diagonal, for the state flattened as
                `ravel_pytree` does: a `sparse.Pattern`, or a sparse or dense matrix. An entry
                outside it raises. With None, a direct solver is dense, and GMRES is matrix-free.
            linear_solver: "direct" or "gmres".
            preconditioner: For GMRES: None, "ilu0", "amg", or anything that `sparse.gmres` takes.
                Given a pattern, a result of `sparse.ilu0` or `sparse.amg` is updated in each step.
                "amg" coarsens at trace time, from the field with ones for all that is traced.
            mass_matrix: A constant M, dense or sparse. It may be singular, for a DAE of index 1,
                and a start that breaks an algebraic equation then raises.
            linear_rtol: The `rtol` of `sparse.gmres`.
            restart: Its `restart`.
            linear_max_steps: Its `max_steps`.
            check_pattern: Whether to test `pattern` in each step. The test also fails if the vector
                field's derivative is inexact, as that of a loose iterative solve is.
        """
        self._systems = StageSystems(
            pattern,
            linear_solver,
            preconditioner,
            mass_matrix,
            linear_rtol,
            restart,
            linear_max_steps,
            check_pattern,
        )

    def order(self, terms: Any) -> int:
        return self._tableau.order

    def error_order(self, terms: Any) -> int:
        return self._tableau.error_order

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> _State:
        y, _ = ravel_pytree(y0)
        f = _flat_field(terms, y0, args, jax.tree.map(jnp.ones_like, terms.contr(t0, t1)))
        mass, start = self._systems.mass(y), jnp.asarray(t0, jnp.result_type(t0, t1, 0.0))
        coarsening = self._systems.set_up(lambda y: f(t0, y), y)
        return _State(coarsening, None if mass is None else checked_start(mass, f, start, y))

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Any,
        args: Any,
        solver_state: _State,
        made_jump: Any,
    ) -> tuple[Any, Any, dict[str, Any], _State, diffrax.RESULTS]:
        y, unflatten = ravel_pytree(y0)
        tableau, mass = self._tableau, self._systems.mass(y)
        # With the step's length and direction in it, as have the stages.
        whole_field = f = _flat_field(terms, y0, args, terms.contr(t0, t1))
        t0, t1 = (jnp.asarray(t, jnp.result_type(t0, t1, 0.0)) for t in (t0, t1))

        def solver(product: Function, change: Array) -> Solve:
            units = jnp.abs(lax.stop_gradient(jnp.where(y == 0, change, y)))
            return self._systems.solver(product, y, units, solver_state.coarsening)

        used = jnp.zeros_like(t0)
        if mass is not None:
            refuse_backsolve()
            is_fresh = solver_state.is_at_start | made_jump
            y, used = settled_start(is_fresh, lambda y: f(t0, y), y, mass, solver)
            used = used.astype(t0.dtype)
            t0, y0 = t0 + used * (t1 - t0), unflatten(y)
            solver_state = solver_state._replace(is_at_start=jnp.zeros_like(is_fresh))

            def f(t: Array, y: Array) -> Array:
                return (1 - used).astype(y.dtype) * whole_field(t, y)

        f0 = f(t0, y)
        t_near, y_near = _differentiable_point(f, t0, t1 - t0, y, f0)
        _, jacobian = jax.linearize(lambda y: f(t_near, y), y_near)
        solve = solver(lambda v: tableau.gamma * jacobian(v), f0)
        drift = jax.jvp(lambda t: f(t, y_near), (t_near,), (t1 - t0,))[1]

        def add_stage(stages: Array, row: tuple[Any, ...]) -> tuple[Array, Array]:
            is_own, time, states, carries, drifts = row
            t = jnp.where(time == 1, t1, t0 + time * (t1 - t0))  # so that it never passes a jump
            side = f(t, y + _combine(states, stages)) + drifts * drift
            side += times_mass(mass, _combine(carries, stages))
            stage, solved = solve(tableau.gamma * side)
            return jnp.where(is_own[:, None], stage[None, :], stages), solved

        count = len(tableau.times)
        weights = (x.astype(y.dtype) for x in (tableau.states, tableau.carries, tableau.drifts))
        rows = np.eye(count, dtype=bool), tableau.times.astype(t0.dtype), *weights
        # A sparse solve takes seconds to compile, and a small dense one little time to run.
        is_small = self._systems.is_dense() and y.size <= _MOST_UNROLLED
        no_stages = jnp.zeros_like(y, shape=(count, y.size))
        stages, solved = lax.scan(add_stage, no_stages, rows, unroll=is_small)
        change, ok = _combine(tableau.solution, stages), solved.all()
        error = _combine(tableau.error, stages)
        if mass is not None and not tableau.is_stiffly_accurate:
            mismatch = tableau.gamma * (f(t1, y + change) - times_mass(mass, change))
            error, is_judged = error_with_constraints(error, mismatch, mass, solve)
            ok &= is_judged
        if mass is not None or tableau.is_stiffly_accurate:
            # The two ends of a step may be right in a stiff unknown, and all between them wrong.
            move, slope = (_combine(x, stages) for x in _dense_weights(tableau, _INSIDE))
            defect = f(t0 + _INSIDE * (t1 - t0), y + move) - times_mass(mass, slope)
            slack = 4 if jnp.finfo(y.dtype).bits == 32 else 1  # the bends magnify rounding errors
            inside, is_judged = solve(lax.stop_gradient(tableau.gamma / slack * defect))
            counts = True if tableau.is_stiffly_accurate else is_fresh
            error = jnp.where(counts & (jnp.abs(inside) > jnp.abs(error)), inside, error)
            ok &= is_judged

        # Each has its own `where`, which stops the NaN that comes back to it in a gradient.
        y1, change = (jnp.where(ok, x, jnp.nan) for x in (y + change, change))
        error = jnp.where(ok, lax.stop_gradient(error), jnp.inf)
        bends = [unflatten(_combine(row, stages)) for row in tableau.bends]
        dense = {"y0": y0, "change": unflatten(change), "bends": bends, "used": used}
        # diffrax looks at this only if the controller keeps the step, as a constant one does.
        results: Any = diffrax.RESULTS  # mypy takes its members for strings
        result = results.where(ok, results.successful, results.singular)
        return unflatten(y1), unflatten(error), dense, solver_state, result


class Rodas5P(_Rosenbrock):
    """Steinebach's L-stable method of order 5, for stiff ODEs and DAEs of index 1."""

    _tableau: ClassVar[Tableau] = RODAS5P


class Rosenbrock23(_Rosenbrock):
    """Shampine and Reichelt's L-stable method of order 2, for cheap steps at loose tolerances."""

    _tableau: ClassVar[Tableau] = ROSENBROCK23
