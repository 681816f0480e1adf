"""QR solutions that keep the digits of light rows beside heavy ones.

Householder's reflections spread the rounding errors of a large row over the small ones. Where that
may have cost digits, the solution is refined until it satisfies every row to that row's own
precision. csrc/qr has the same rules in fit_rules.h.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._arguments import Shape
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import (
    column_excess,
    exponents,
    largest_part,
    scale_columns,
    scale_rows,
    times_power_of_two,
)
from jaxsolve._core._status import Status, first_failure, status_if
from jaxsolve._jax import _sharding
from jaxsolve._jax._batches import any_member
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._solutions import Solution, checked_solution
from jaxsolve.dense.qr._householder import Reflectors, ReflectorTree
from jaxsolve.dense.qr._routes import ROUTES
from jaxsolve.dense.qr._stored import Fit, StoredQr

# Each makes up for a factor of about 1 / eps between the sizes of the rows.
_CORRECTIONS = 3
# A solution that may have lost more is refined.
_BITS_TO_SPARE = 7


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RefinedQr:
    plain: StoredQr
    tall: Array

    @classmethod
    def of(cls, tall: Array, tolerance: float) -> "RefinedQr":
        return cls(StoredQr.of(tall, tolerance), tall)

    @property
    def scales(self) -> Array:
        return self.plain.scales

    def scales_beside(self, sides: Array) -> Array:
        return self.scales

    def without_rank_test(self) -> "RefinedQr":
        return self

    def fit(self, sides: Array, fit: Fit) -> Solution:
        qr = self.plain
        if qr.tree.levels:
            return self.fit_in_steps(sides, fit)
        operands = self.tall, qr.scales, qr.tree.root.packed, qr.tree.root.overlaps, qr.status
        x, status = _stored_gels(*operands, sides, fit=fit.value, matrix=self.tall.shape)
        return x, status

    def fit_in_steps(self, sides: Array, fit: Fit) -> Solution:
        x, status = self.plain.fit(sides, fit)
        is_suspect = (status == 0) & self.may_have_lost_digits(sides, x, fit)

        def refine() -> Solution:
            refined, is_lost = self._refined_fit(sides, fit)
            verdict = status_if((is_suspect & is_lost).any(), Status.NOT_CONVERGED)
            chosen = jnp.where(is_suspect[None, :], refined, x)
            return checked_solution(chosen, first_failure(status, verdict))

        x, status = lax.cond(any_member(is_suspect.any()), refine, lambda: (x, status))
        return x, status

    def may_have_lost_digits(self, sides: Array, solution: Array, fit: Fit) -> Array:
        """Compare the errors with the result, for each column of the sides, in binary exponents.

        The errors are about equal in all of the scaled unknowns, and in all of the scaled equations
        T^H r = g. They count in the caller's units, where a heavy row shows as a small pivot or
        as a small scale.
        """
        m, n = self.tall.shape
        shifts = exponents(self.scales)[:, None]
        pivots = exponents(jnp.diagonal(self.plain.tree.root.packed))
        spread = pivots.max() - pivots.min()  # stands for the condition number
        applied = shifts if fit == Fit.AUGMENTED else jnp.zeros_like(shifts)

        def highest(levels: Array) -> Array:
            return levels.max(axis=0)

        suspects = []
        if fit != Fit.LEAST_NORM:
            x = exponents(solution[-n:]) + applied - shifts
            # All of f may be residual, which meets the condition number twice.
            error = jnp.maximum(highest(exponents(sides[:m])) - pivots.min(), highest(x)) + spread
            # A square matrix's row scales are a guess, which columns in other units can mislead.
            lost = error + shifts.max() - highest(x + (shifts.min() if m == n else shifts))
            # In some units a heavy row shows only as an unknown that dwarfs the others.
            grading = (highest(x)[None, :] - x).astype(jnp.float32).mean(axis=0)
            is_drowned = (lost > _BITS_TO_SPARE) & (sides != 0).any(axis=0)
            suspects.append(is_drowned | (grading > _BITS_TO_SPARE))
        if fit != Fit.LEAST_SQUARES:
            g = exponents(sides[-n:]) - applied
            lost = highest(g + shifts) + spread - shifts.min() - highest(g)
            suspects.append((lost > _BITS_TO_SPARE) & (sides[-n:] != 0).any(axis=0))
        return suspects[0] | suspects[-1]

    def _refined_fit(self, sides: Array, fit: Fit) -> tuple[Array, Array]:
        """Also return which columns did not converge."""
        m, n = self.tall.shape
        shifts = 0 if fit == Fit.AUGMENTED else exponents(self.scales)[:, None]
        before, after = (0, shifts) if fit == Fit.LEAST_SQUARES else (shifts, 0)
        # Room above for the square of a condition number, and as much as possible below.
        excess = column_excess(sides, before, 0, 5 / 8)
        padding, wanted = {
            Fit.LEAST_SQUARES: ((0, n), slice(m, None)),
            Fit.LEAST_NORM: ((m, 0), slice(m)),
            Fit.AUGMENTED: ((0, 0), slice(None)),
        }[fit]
        y, is_lost = self._solve_augmented(
            jnp.pad(times_power_of_two(sides, before - excess), (padding, (0, 0)))
        )
        return times_power_of_two(y[wanted], after + excess), is_lost

    def _solve_augmented(self, sides: Array) -> tuple[Array, Array]:
        eps = float(np.finfo(sides.dtype).eps)

        def correct(y: Array, is_first: Array) -> tuple[Array, Array]:
            a = scale_columns(self.tall, self.scales)
            residual = sides - _times_augmented(a, y)
            # Correcting a large row's rounding error would only spread it again.
            terms = jnp.abs(sides) + _times_augmented(jnp.abs(a), jnp.abs(y))
            residual = jnp.where(jnp.abs(residual) > 2 * eps * terms, residual, 0)
            step = self.plain.fit(residual, Fit.AUGMENTED)[0]
            size = largest_part(step, axis=0)
            # Without the rank test, the matrix may be too near singular for this to converge.
            helps = is_first | (size < largest_part(y, axis=0) / 2)
            return jnp.where(helps[None, :], y + step, y), jnp.where(helps, size, 0)

        start, _ = _sharding.vary_together(jnp.zeros_like(sides), self.tall)
        y, steps = lax.scan(correct, start, jnp.arange(1 + _CORRECTIONS) == 0)
        # The last step left eps of its size in each unknown, which the largest scale magnifies.
        units = self.scales / self.scales.max()
        size = largest_part(scale_rows(y[self.tall.shape[0] :], units), axis=0)
        size = jnp.maximum(size, largest_part(sides, axis=0) * units.min())
        # Below this, the squares that make a reflector underflow in the kernels.
        least_pivot = -np.finfo(sides.dtype).maxexp * 11 // 16
        is_out_of_range = exponents(jnp.diagonal(self.plain.tree.root.packed)).min() < least_pivot
        return y, (eps**0.5 * steps[-1] > size) | is_out_of_range


def _times_augmented(a: Array, y: Array) -> Array:
    r, x = y[: a.shape[0]], y[a.shape[0] :]
    return jnp.concatenate([r + matmul(a, x), matmul(adjoint(a), r)])


def fit_results(shape: Shape, dtype: np.dtype, fit: int, matrix: Shape) -> list[Result]:
    m, n = matrix
    rows = {Fit.LEAST_SQUARES: n, Fit.LEAST_NORM: m, Fit.AUGMENTED: m + n}[Fit(fit)]
    return [((rows, shape[1]), dtype), ((), np.int32)]


def _stored_gels_twin(*operands: Array, fit: int, **_: Any) -> Solution:
    tall, scales, packed, overlaps, status, sides = operands
    plain = StoredQr(ReflectorTree((), Reflectors(packed, overlaps)), scales, status, tall.shape[0])
    return RefinedQr(plain, tall).fit_in_steps(sides, Fit(fit))


_stored_gels = Routine(
    "stored_gels",
    [2, 1, 2, 2, 0, 2],
    fit_results,
    _stored_gels_twin,
    python_options=["matrix"],
    takes=ROUTES["stored_gels"],
)
