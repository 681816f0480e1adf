"""The ways to solve with W = M - gamma h J, as each stage of a Rosenbrock method must."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve import sparse
from jaxsolve._core import _arguments
from jaxsolve.dense.solve import factorize
from jaxsolve.lineax._recovery import checked_matrix, solver_pattern
from jaxsolve.ode._mass import Mass, as_mass, check_fits, dense_mass, times_mass
from jaxsolve.ode._sampling import sampled_couplings
from jaxsolve.sparse._amg import with_prolongators
from jaxsolve.sparse._coarsening import prolongators
from jaxsolve.sparse._colouring import matrix_of
from jaxsolve.sparse._csr import CSR
from jaxsolve.sparse._gmres import GmresCycle
from jaxsolve.sparse._krylov import solve_by

Function = Callable[[Array], Array]
Solve = Callable[[Array], tuple[Array, Array]]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Coarsening:
    """The solver's state. It is static, since diffrax copies and checkpoints every leaf."""

    prolongators: list[CSR] = dataclasses.field(compare=False, repr=False)
    content: tuple[tuple[sparse.Pattern, bytes], ...] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, field: Function, y: Array, pattern: sparse.Pattern) -> "Coarsening":
        with jax.core.eval_context():
            matrices = list(map(CSR.from_scipy, prolongators(sampled_couplings(field, y, pattern))))
        return cls(matrices, tuple((p.pattern, p.values.tobytes()) for p in matrices))


class StageSystems(eqx.Module):
    pattern: sparse.Pattern | None = eqx.field(static=True)
    is_direct: bool = eqx.field(static=True)
    named_preconditioner: str | None = eqx.field(static=True)
    given_preconditioner: Any
    rtol: float | None = eqx.field(static=True)
    restart: int = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    check_pattern: bool = eqx.field(static=True)
    given_mass: Mass | None

    def __init__(
        self,
        pattern: Any,
        linear_solver: str,
        preconditioner: Any,
        mass: Any,
        rtol: Any,
        restart: Any,
        max_steps: Any,
        check_pattern: bool,
    ) -> None:
        _arguments.check_flag("check_pattern", check_pattern)
        _arguments.check_option("linear_solver", linear_solver, ("direct", "gmres"))
        is_given = callable(preconditioner) or isinstance(
            preconditioner, sparse.Preconditioner | CSR
        )
        if not is_given:
            _arguments.check_option("preconditioner", preconditioner, (None, "ilu0", "amg"))
        if preconditioner is not None and linear_solver == "direct":
            raise ValueError('a preconditioner is for `linear_solver="gmres"`, not "direct"')
        if isinstance(preconditioner, str) and pattern is None:
            raise ValueError(f"`preconditioner={preconditioner!r}` needs the Jacobian's `pattern`")
        self.pattern, self.is_direct = solver_pattern(pattern), linear_solver == "direct"
        self.named_preconditioner = None if is_given else preconditioner
        self.given_preconditioner = preconditioner if is_given else None
        self.rtol = _arguments.as_tolerance("linear_rtol", rtol)
        self.restart = _arguments.as_count("restart", restart, least=1)
        self.max_steps = _arguments.as_count("linear_max_steps", max_steps, least=1)
        self.check_pattern = bool(check_pattern)
        self.given_mass = as_mass(mass, is_sparse=pattern is not None)

    def is_dense(self) -> bool:
        return self.pattern is None and self.is_direct

    def mass(self, y: Array) -> Mass | None:
        if self.given_mass is None:
            return None
        check_fits(self.given_mass, y)
        return self.given_mass.astype(y.dtype)

    def set_up(self, field: Function, y: Array) -> Coarsening | None:
        if self.pattern is None:
            return None
        if self.pattern.shape != (y.size, y.size):
            raise ValueError(
                f"`pattern` has shape {self.pattern.shape}, but the state holds {y.size} numbers. "
                "(The state of `BacksolveAdjoint` is larger: give that a `solver` of its own.)"
            )
        return Coarsening.of(field, y, self.pattern) if self.named_preconditioner == "amg" else None

    def solver(
        self, product: Function, y: Array, units: Array, coarsening: Coarsening | None
    ) -> Solve:
        """Return the solve with M - `product`, which also tells whether it succeeded.

        GMRES holds each entry of the solution to its size in `units`.
        """
        solve_with_info = self._solver(product, y, units, coarsening)

        def solve(b: Array) -> tuple[Array, Array]:
            x, info = solve_with_info(b, return_info=True)
            # A NaN in a rejected step would still reach the gradient.
            return jnp.where(info.ok, x, 0), info.ok

        return solve

    def _solver(
        self, product: Function, y: Array, units: Array, coarsening: Coarsening | None
    ) -> Callable[..., Any]:
        w: Any
        mass = self.mass(y)
        if self.pattern is not None:
            recover = checked_matrix if self.check_pattern else matrix_of
            w = -recover(product, y, self.pattern)
            w = w.add_diagonal(1) if mass is None else w + mass
        elif self.is_direct:
            identity = jnp.eye(y.size, dtype=y.dtype)
            leading = identity if mass is None else dense_mass(mass)
            return factorize(leading - jax.vmap(product, 1, 1)(identity), "lu").solve
        else:

            def w(v: Array) -> Array:
                return times_mass(mass, v) - product(v)

        if self.is_direct:
            return sparse.factorize(w).solve
        return functools.partial(
            solve_by,
            GmresCycle(self.restart),
            w,
            preconditioner=self._preconditioner(w, coarsening),
            x0=None,
            rtol=self.rtol,
            atol=0.0,
            max_steps=self.max_steps,
            units=units,
        )

    def _preconditioner(self, w: Any, coarsening: Coarsening | None) -> Any:
        if coarsening is not None:
            return with_prolongators(w, coarsening.prolongators)
        if self.named_preconditioner == "ilu0":
            return sparse.ilu0(w)
        given = self.given_preconditioner
        can_update = isinstance(given, sparse.Preconditioner) and isinstance(w, CSR)
        return given.update(w) if can_update else given
