"""The iterative solvers.

lineax solves for a tangent with the state and options of the solution, and nothing tells the two
solves apart. So neither `y0` nor `atol` may assume anything about the size of the vector.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
from jax import Array, lax

from jaxsolve import sparse
from jaxsolve._core import _arguments
from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve._core._status import Info
from jaxsolve.lineax._packing import PackedOperator
from jaxsolve.lineax._recovery import find_matrix, require_matrix, solver_pattern
from jaxsolve.lineax._solver import RESULTS, Options, Solver, State, check_square
from jaxsolve.lineax._space import Space, flat_product
from jaxsolve.sparse._cg import CgCycle
from jaxsolve.sparse._cycles import Cycle, norm
from jaxsolve.sparse._gmres import GmresCycle
from jaxsolve.sparse._iteration import default_rtol
from jaxsolve.sparse._krylov import solve_by

_Preconditioning = sparse.Preconditioner | Literal["ilu0"] | None
_Product = Callable[[Array], Array]


class _System(NamedTuple):
    """Both parts are negated if the state is."""

    a: sparse.CSR | PackedOperator
    preconditioner: sparse.Preconditioner | None


class _IterativeSolver(Solver):
    rtol: float | None = eqx.field(static=True)
    atol: float = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    pattern: sparse.Pattern | None = eqx.field(static=True)
    preconditioner: sparse.Preconditioner | None
    builds_ilu0: bool = eqx.field(static=True)

    def __init__(
        self,
        rtol: float | None = None,
        atol: float = 0.0,
        max_steps: int = 10_000,
        preconditioner: _Preconditioning = None,
        pattern: Any = None,
    ) -> None:
        if not 0 <= atol < math.inf:
            raise ValueError(f"`atol` must be finite and at least 0, but got {atol!r}")
        self.rtol, self.atol = _arguments.as_tolerance("rtol", rtol), float(atol)
        self.max_steps = _arguments.as_count("max_steps", max_steps, least=0)
        self.pattern = solver_pattern(pattern)
        self.builds_ilu0 = isinstance(preconditioner, str) and preconditioner == "ilu0"
        if not (self.builds_ilu0 or isinstance(preconditioner, sparse.Preconditioner | None)):
            raise ValueError(
                '`preconditioner` must be None, "ilu0", or the result of `sparse.ilu0` or '
                f"`sparse.amg`, but got {preconditioner!r}; give an operator in "
                '`options["preconditioner"]`'
            )
        # lineax refuses a solver that has a derivative.
        self.preconditioner = (
            None if isinstance(preconditioner, str) else lax.stop_gradient(preconditioner)
        )

    @abc.abstractmethod
    def _cycle(self) -> Cycle: ...

    def _check(self, operator: lx.AbstractLinearOperator) -> None:
        check_square(type(self).__name__, operator)

    def _not_converged(self) -> Any:
        return RESULTS.max_steps_reached

    def _stats(self, info: sparse.IterationInfo) -> dict[str, Any]:
        return {"num_steps": info.iterations, "max_steps": self.max_steps}

    def _prepare(self, operator: lx.AbstractLinearOperator, negated: bool) -> tuple[Any, Array]:
        given = self.preconditioner
        a = (
            require_matrix('`preconditioner="ilu0"`', operator, self.pattern)
            if self.builds_ilu0
            else find_matrix(operator, self.pattern)
        )
        if a is None:
            operator = lx.linearise(operator)
            if negated:
                operator, given = -operator, None if given is None else given.update(-given._a)
            return _System(PackedOperator.of(operator), given), jnp.array(True)
        a = -a if negated else a
        updated = None if given is None else given.update(a)
        system = _System(a, sparse.ilu0(a) if self.builds_ilu0 else updated)
        return system, jnp.isfinite(a.values).all()

    def _solve(self, state: State, b: Array, options: Options) -> tuple[Array, Info]:
        a, preconditioner = state.prepared
        is_stored = isinstance(a, sparse.CSR)
        a = a if is_stored else a.unpack()
        if state.transposed:
            a, preconditioner = a.T, None if preconditioner is None else preconditioner.T
        product = a.__matmul__ if is_stored else flat_product(a)
        b = b.astype(jnp.result_type(b, *state.inputs.leaves))
        # `b` arrives conjugated to suit the prepared matrix, but the options do not.
        options = _conjugated(options) if state.conjugated else options
        if "preconditioner" in options:
            preconditioner = _given_preconditioner(state, options["preconditioner"])
        guess = _useful_guess(state, options["y0"], product, b) if "y0" in options else None
        rtol, atol = self._tolerances(state, b)
        return solve_by(  # type: ignore[no-any-return]
            self._cycle(),
            a if is_stored else product,
            b,
            preconditioner=preconditioner,
            x0=guess,
            rtol=rtol,
            atol=atol,
            max_steps=self.max_steps,
            return_info=True,
            accepts_rounding=self.rtol is None or state.transposed,
        )

    def _tolerances(self, state: State, b: Array) -> tuple[float, Array | float]:
        default = max(default_rtol(x.dtype) for x in state.inputs.leaves + state.outputs.leaves)
        rtol = default if self.rtol is None else self.rtol
        if state.transposed:  # for a cotangent, whose size has nothing to do with `atol`
            return rtol or default, 0.0
        if self.atol == 0:
            return rtol, 0.0
        # Without the cap, a tangent below `atol` would be answered with zero.
        down, up = unit_scale(largest_part(b))
        return rtol, jnp.minimum(self.atol, math.sqrt(default) * norm(b * down) * up)

    def transpose(self, state: State, options: Options) -> tuple[State, Options]:
        # `y0` says nothing about the transposed system.
        options = {name: value for name, value in options.items() if name != "y0"}
        if "preconditioner" in options:
            options["preconditioner"] = options["preconditioner"].transpose()
        return super().transpose(state, options)

    def conj(self, state: State, options: Options) -> tuple[State, Options]:
        return super().conj(state, _conjugated(options))


def _conjugated(options: Options) -> Options:
    conjugated = dict(options)
    if "preconditioner" in options:
        conjugated["preconditioner"] = lx.conj(options["preconditioner"])
    if "y0" in options:
        conjugated["y0"] = jax.tree.map(jnp.conj, options["y0"])
    return conjugated


def _given_preconditioner(state: State, given: Any) -> _Product:
    if not isinstance(given, lx.AbstractLinearOperator):
        raise TypeError(
            f'`options["preconditioner"]` must be a lineax operator, but got '
            f"{type(given).__name__}; give the result of `ilu0` or `amg` to the solver instead"
        )
    spaces = Space.of(given.in_structure()), Space.of(given.out_structure())
    if spaces != (state.outputs, state.inputs):
        raise ValueError(
            '`options["preconditioner"]` must take what the operator returns, and return what the '
            f"operator takes, but it takes {given.in_structure()} to {given.out_structure()}"
        )
    # CG needs a positive one, which is also what lineax's own CG asks for.
    return flat_product(lx.linearise(-given if lx.is_negative_semidefinite(given) else given))


def _useful_guess(state: State, y0: Any, product: _Product, b: Array) -> Array:
    """Return zero if that is closer: a small tangent would drown in the rounding of `y0`."""
    structure = jax.eval_shape(lambda: y0)
    if Space.of(structure) != state.inputs:
        raise ValueError(
            f'`options["y0"]` must have the shapes and dtypes of the solution, but is {structure}'
        )
    guess = state.inputs.flatten(y0).astype(b.dtype)
    guess = -guess if state.negated else guess
    down, _ = unit_scale(largest_part(b))
    return jnp.where(norm((b - product(guess)) * down) < norm(b * down), guess, 0)


class GMRES(_IterativeSolver):
    """Solves with a square operator as `sparse.gmres` does, without a matrix if it has none.

    An operator in `options["preconditioner"]` replaces the solver's own. `options["y0"]` is the
    first guess, if its residual is less than that of zero.

    Args:
        rtol: As in `sparse.gmres`.
        atol: It counts for at most 1e-4 of `|b|`, or 1e-2 in single precision, because lineax
            applies it to tangents too. It does not apply to transposed solves, as in `grad`.
        restart: The most steps in a cycle.
        max_steps: The most steps in all. `stats["num_steps"]` counts them.
        preconditioner: "ilu0", which needs the operator's entries, or the result of `sparse.ilu0`
            or `sparse.amg`, which is updated with those entries if they are known.
        pattern: As in `SparseLU`. With it, the entries of any operator are known.
    """

    restart: int = eqx.field(static=True)

    def __init__(
        self,
        rtol: float | None = None,
        atol: float = 0.0,
        restart: int = 30,
        max_steps: int = 10_000,
        preconditioner: _Preconditioning = None,
        pattern: Any = None,
    ) -> None:
        super().__init__(rtol, atol, max_steps, preconditioner, pattern)
        self.restart = _arguments.as_count("restart", restart, least=1)

    def _cycle(self) -> Cycle:
        return GmresCycle(self.restart)


class CG(_IterativeSolver):
    """Solves with a Hermitian definite operator as `sparse.cg` does. See `GMRES` for arguments.

    The operator is taken as positive unless it is tagged as negative, and so is one in
    `options["preconditioner"]`.
    """

    def _negates(self, operator: lx.AbstractLinearOperator) -> bool:
        return lx.is_negative_semidefinite(operator)

    def _cycle(self) -> Cycle:
        return CgCycle()
