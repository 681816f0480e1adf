"""QR factorisation whose solutions do not depend on the units of the rows.

Householder's reflections spread the rounding errors of a large row over the small ones. The rows
of a square matrix can be scaled first. Those of any other weigh the equations, so each solution is
refined until it satisfies every row to that row's own precision.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._info import Status, first_failure, nan_if_failed, status_if
from jaxsolve._members import matmul
from jaxsolve._scaling import exponents, largest_part, scale_columns, scale_rows, times_power_of_two
from jaxsolve.dense import _systems
from jaxsolve.dense._hermitian import adjoint
from jaxsolve.dense._plain_qr import Fit, FusedQr, StoredQr, fastest_qr
from jaxsolve.dense._row_scales import equilibrating_rows
from jaxsolve.dense._systems import Solution

__all__ = ["Fit", "QrFactors"]

# Each makes up for a factor of about 1 / eps between the sizes of the rows.
_CORRECTIONS = 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class QrFactors:
    """Those of a tall matrix T. `Fit.AUGMENTED` is for `tall` times `diag(plain.scales)`."""

    plain: StoredQr | FusedQr  # of `tall`
    tall: Array  # diag(row_scales) T
    row_scales: Array | None
    refines_on_cuda: bool = dataclasses.field(default=True, metadata={"static": True})

    @classmethod
    def of(cls, tall: Array, tolerance: float) -> "QrFactors":
        return cls._by(functools.partial(StoredQr.of, tolerance=tolerance), tall)

    @classmethod
    def for_one_solve(cls, tall: Array, columns: int, tolerance: float) -> "QrFactors":
        """These may lack `status` and `slogdet`."""
        return cls._by(functools.partial(fastest_qr, columns=columns, tolerance=tolerance), tall)

    @classmethod
    def _by(cls, factor: Callable[[Array], StoredQr | FusedQr], tall: Array) -> "QrFactors":
        if tall.shape[0] != tall.shape[1]:
            return cls(factor(tall), tall, None)
        row_scales = equilibrating_rows(tall)
        scaled = scale_rows(tall, row_scales)
        return cls(factor(scaled), scaled, row_scales)

    @property
    def status(self) -> Array:
        assert isinstance(self.plain, StoredQr)
        return self.plain.status

    def slogdet(self) -> tuple[Array, Array]:
        """Return that of a square T."""
        assert isinstance(self.plain, StoredQr)
        assert self.row_scales is not None
        return self.plain.slogdet(self.row_scales)

    def without_rank_test(self) -> "QrFactors":
        return dataclasses.replace(self, plain=self.plain.without_rank_test())

    def fit(self, sides: Array, fit: Fit) -> Solution:
        refined = functools.partial(self._refined_fit, fit=fit)
        if self.refines_on_cuda:
            return refined(sides)
        plain = functools.partial(self.plain.fit, fit=fit)
        x, status = lax.platform_dependent(sides, cuda=plain, default=refined)
        return x, status

    def _refined_fit(self, sides: Array, fit: Fit) -> Solution:
        if fit == Fit.AUGMENTED:
            return self._solve_augmented(sides)
        m, n = self.tall.shape
        rows = 0 if self.row_scales is None else exponents(self.row_scales)[:, None]
        columns = exponents(self.plain.scales)[:, None]
        is_least_squares = fit == Fit.LEAST_SQUARES
        before, after = (rows, columns) if is_least_squares else (columns, rows)
        # Room above for the square of a condition number, and as much as possible below.
        level = (exponents(sides) + before).max(axis=0, keepdims=True)
        excess = level - jnp.clip(level, 0, np.finfo(sides.dtype).maxexp * 5 // 8)
        padding = (0, n) if is_least_squares else (m, 0)
        y, status = self._solve_augmented(
            jnp.pad(times_power_of_two(sides, before - excess), (padding, (0, 0)))
        )
        x = times_power_of_two(y[m:] if is_least_squares else y[:m], after + excess)
        return _systems.checked_solution(x, status)

    def _solve_augmented(self, sides: Array) -> Solution:
        scales, eps = self.plain.scales, float(np.finfo(sides.dtype).eps)
        a = scale_columns(self.tall, scales)
        corrector = self.plain.without_rank_test()

        def correct(y: Array, _: None) -> tuple[Array, Array]:
            residual = sides - _times_augmented(a, y)
            # Correcting a large row's rounding error would only spread it again.
            terms = jnp.abs(sides) + _times_augmented(jnp.abs(a), jnp.abs(y))
            residual = jnp.where(jnp.abs(residual) > 2 * eps * terms, residual, 0)
            step = corrector.fit(residual, Fit.AUGMENTED)[0]
            size = largest_part(step, axis=0)
            # Without the rank test, the matrix may be too near singular for this to converge.
            helps = size < largest_part(y, axis=0) / 2
            return jnp.where(helps[None, :], y + step, y), jnp.where(helps, size, 0)

        y, status = self.plain.fit(sides, Fit.AUGMENTED)
        y, steps = lax.scan(correct, y, length=_CORRECTIONS)
        # The last step left eps of its size in each unknown, which the largest scale magnifies.
        units = scales / scales.max()
        size = largest_part(scale_rows(y[a.shape[0] :], units), axis=0)
        size = jnp.maximum(size, largest_part(sides, axis=0) * units.min())
        is_lost = (eps**0.5 * steps[-1] > size).any()
        status = first_failure(status, status_if(is_lost, Status.NOT_CONVERGED))
        return nan_if_failed(status, y), status


def _times_augmented(a: Array, y: Array) -> Array:
    r, x = y[: a.shape[0]], y[a.shape[0] :]
    return jnp.concatenate([r + matmul(a, x), matmul(adjoint(a), r)])
