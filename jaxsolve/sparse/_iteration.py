"""GMRES or CG as a solver of columns, of the transposed system, and of derivatives."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._scaling import exponents, times_power_of_two
from jaxsolve._core._status import Status, finiteness_status, first_failure, status_if
from jaxsolve._jax._leaves import jit_on_leaves
from jaxsolve.sparse._cycles import Cycle, Cycles, Task
from jaxsolve.sparse._implicit import Report, ReportingSolver
from jaxsolve.sparse._krylov_scales import OWN_NORM, PLAIN_NORM, general_scales, hermitian_scales
from jaxsolve.sparse._linearity import may_be_nonlinear, residuals_at_other_sizes
from jaxsolve.sparse._rounds import solve_by_attempts
from jaxsolve.sparse._sizes import Sizes, sizes_of

_SLACK = 2  # a residual that is formed again may round differently
_FAR_BELOW = 2**16  # minus this is below the exponent of any number but zero


def default_rtol(dtype: np.dtype) -> float:
    return 1e-8 if np.finfo(dtype).bits == 64 else 1e-4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Iteration(ReportingSolver):
    """`a` and the preconditioner, unless that is None, are pytrees with `@` and `T`.

    Attributes:
        units: Typical sizes of the unknowns, to which GMRES then holds each of them.
        accepts_rounding: Whether a residual at rounding level passes, even if it is above `rtol`.
        first_status: That of the operands. It is set under `jit`, before any solve.
    """

    a: Any
    preconditioner: Any
    guess: Array | None
    rtol: Any
    atol: Any
    units: Array | None
    cycle: Cycle = jax.tree.static()
    max_steps: int = jax.tree.static()
    accepts_rounding: bool = jax.tree.static()
    first_status: Any = None
    is_transposable: bool = jax.tree.static(default=True)

    def for_derivative(self) -> "Iteration":
        """A tangent has any size and direction: `atol` means nothing, and `rtol` may be too low."""
        is_attainable = self.rtol > np.finfo(self.rtol.dtype).eps
        rtol = jnp.where(is_attainable, self.rtol, default_rtol(self.rtol.dtype))
        return dataclasses.replace(
            self, guess=None, rtol=rtol, atol=jnp.zeros_like(self.atol), accepts_rounding=True
        )

    def _transposed(self) -> "Iteration":
        preconditioner = None if self.preconditioner is None else self.preconditioner.T
        units = None if self.units is None else 1 / self.units
        return dataclasses.replace(self, a=self.a.T, preconditioner=preconditioner, units=units)

    def solve_columns(self, b: Array, transpose: bool) -> tuple[Array, Report]:
        solver = self._transposed().for_derivative() if transpose else self
        # `jit` keeps its constants, which `custom_linear_solve` would make vary in `shard_map`.
        leaves, tree = jax.tree.flatten((solver, b))
        return jit_on_leaves(type(solver)._solve_columns, tree)(*leaves)  # type: ignore[no-any-return]

    def _solve_columns(self, b: Array) -> tuple[Array, Report]:
        sizes = sizes_of(self.a, b, self.is_transposable)
        if self.cycle.is_hermitian:
            scales = hermitian_scales(sizes)
        else:
            scales = general_scales(sizes, self.units)
        cycles = Cycles(self.a, self.preconditioner, self.cycle, scales)
        solve = functools.partial(self._solve_vector, cycles, sizes)
        guess = None if self.guess is None else self.guess.reshape(b.shape)
        if b.shape[1] != 1:
            return jax.vmap(solve, 1, (1, 0))(b, guess)
        x, report = solve(b[:, 0], None if guess is None else guess[:, 0])
        return x[:, None], report

    def _solve_vector(
        self, cycles: Cycles, sizes: Sizes, b: Array, guess: Array | None
    ) -> tuple[Array, Report]:
        scales = cycles.scales
        # At unit size once the rows are scaled, which leaves the most room on both sides.
        exponent = jnp.max(exponents(b) + exponents(scales.rows), initial=-_FAR_BELOW)
        exponent = jnp.where(exponent == -_FAR_BELOW, 0, exponent)
        b, atol = (times_power_of_two(x, -exponent) for x in (b, self.atol))
        whole = scales.norms(b)

        def relative(size: Array) -> Array:
            return jnp.where(size == 0, 0, size / whole[PLAIN_NORM])

        start = jnp.zeros_like(b)
        if guess is not None:
            guess = times_power_of_two(guess, -exponent)
            # The solution would drown in the rounding of a guess that is far too large.
            left = scales.norms(b - self.a @ guess) * np.finfo(b.dtype).eps ** 0.5
            start = jnp.where((left < whole)[OWN_NORM], guess, 0)
        tolerances = jnp.where(whole == 0, 0, jnp.maximum(self.rtol, relative(atol)) * whole)
        task = Task(b, start, tolerances, jnp.int32(self.max_steps))
        x, norms, rounding, steps, status = solve_by_attempts(
            cycles, sizes, task, whole, self.first_status, self.accepts_rounding
        )
        if may_be_nonlinear(self.a, self.is_transposable):
            others = residuals_at_other_sizes(self.a, scales, b, x, exponent, rounding)
            is_linear = (others <= _SLACK * (tolerances + rounding)).all()
            norms = jnp.where(is_linear, norms, others)
            status = first_failure(status, status_if(~is_linear, Status.NOT_CONVERGED))
        x = times_power_of_two(x, exponent)
        status = first_failure(status, finiteness_status(x))
        return x, Report(status, steps, relative(norms[PLAIN_NORM]))
