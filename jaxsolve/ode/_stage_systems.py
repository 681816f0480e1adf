"""The ways to solve with W = I - gamma h J, as each stage of a Rosenbrock method must."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve import _checks, dense, sparse
from jaxsolve.ode._sampling import sampled_couplings
from jaxsolve.sparse._amg import with_prolongators
from jaxsolve.sparse._coarsening import prolongators
from jaxsolve.sparse._csr import CSR, as_pattern
from jaxsolve.sparse._jacobian import matrix_of, rows_beyond_pattern

Function = Callable[[Array], Array]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Coarsening:
    """It is static, since diffrax copies and checkpoints every leaf of a solver's state."""

    prolongators: list[CSR]


class SetUp(NamedTuple):
    """What is done once for an integration."""

    is_checked: Array  # always true; that a step uses it keeps the check in the program
    coarsening: _Coarsening | None = None


class StageSystems(eqx.Module):
    pattern: sparse.Pattern | None = eqx.field(static=True)
    is_direct: bool = eqx.field(static=True)
    named_preconditioner: str | None = eqx.field(static=True)
    given_preconditioner: Any
    rtol: float | None = eqx.field(static=True)
    restart: int = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        pattern: Any,
        linear_solver: str,
        preconditioner: Any,
        rtol: Any,
        restart: Any,
        max_steps: Any,
    ) -> "StageSystems":
        _checks.check_option("linear_solver", linear_solver, ("direct", "gmres"))
        is_given = callable(preconditioner) or isinstance(
            preconditioner, sparse.Preconditioner | CSR
        )
        if not is_given:
            _checks.check_option("preconditioner", preconditioner, (None, "ilu0", "amg"))
        if preconditioner is not None and linear_solver == "direct":
            raise ValueError('a preconditioner is for `linear_solver="gmres"`, not "direct"')
        if isinstance(preconditioner, str) and pattern is None:
            raise ValueError(f"`preconditioner={preconditioner!r}` needs the Jacobian's `pattern`")
        return cls(
            None if pattern is None else as_pattern(pattern),
            linear_solver == "direct",
            None if is_given else preconditioner,
            preconditioner if is_given else None,
            _checks.as_tolerance("linear_rtol", rtol),
            _checks.as_count("restart", restart, least=1),
            _checks.as_count("linear_max_steps", max_steps, least=1),
        )

    def set_up(self, field: Function, y: Array) -> SetUp:
        """Test the pattern against the vector field at its first state, and coarsen if need be."""
        if self.pattern is None:
            return SetUp(jnp.bool(True))
        y = lax.stop_gradient(y)
        _, jacobian = jax.linearize(field, y)
        is_wrong = rows_beyond_pattern(jacobian, y, matrix_of(jacobian, y, self.pattern)).any()
        is_checked = eqx.error_if(jnp.ones_like(is_wrong), is_wrong, _WRONG_PATTERN)
        if self.named_preconditioner != "amg":
            return SetUp(is_checked)
        with jax.core.eval_context():
            matrices = prolongators(sampled_couplings(field, y, self.pattern))
            return SetUp(is_checked, _Coarsening(list(map(CSR.from_scipy, matrices))))

    def solver(
        self, product: Function, y: Array, set_up: SetUp
    ) -> Callable[[Array], tuple[Array, Array]]:
        """Return the solve with I - `product`, which also tells whether it succeeded."""
        solve_with_info = self._solver(product, y, set_up)

        def solve(b: Array) -> tuple[Array, Array]:
            x, info = solve_with_info(b, return_info=True)
            # A NaN in a rejected step would still reach the gradient.
            return jnp.where(info.ok, x, 0), info.ok

        return solve

    def _solver(self, product: Function, y: Array, set_up: SetUp) -> Callable[..., Any]:
        w: Any
        if self.pattern is not None:
            w = (-matrix_of(product, y, self.pattern)).add_diagonal(1)
        elif self.is_direct:
            identity = jnp.eye(y.size, dtype=y.dtype)
            return dense.factorize(identity - jax.vmap(product, 1, 1)(identity), "lu").solve
        else:

            def w(v: Array) -> Array:
                return v - product(v)

        if self.is_direct:
            return functools.partial(sparse.solve, w)  # its cache factors once
        return functools.partial(
            sparse.gmres,
            w,
            preconditioner=self._preconditioner(w, set_up),
            rtol=self.rtol,
            restart=self.restart,
            max_steps=self.max_steps,
        )

    def _preconditioner(self, w: Any, set_up: SetUp) -> Any:
        if set_up.coarsening is not None:
            return with_prolongators(w, set_up.coarsening.prolongators)
        if self.named_preconditioner == "ilu0":
            return sparse.ilu0(w)
        given = self.given_preconditioner
        can_update = isinstance(given, sparse.Preconditioner) and isinstance(w, CSR)
        return given.update(w) if can_update else given


_WRONG_PATTERN = (
    "Rosenbrock23: at the first state, the Jacobian has an entry outside `pattern`. Its rows and "
    "columns must follow the state as `jax.flatten_util.ravel_pytree` flattens it."
)
