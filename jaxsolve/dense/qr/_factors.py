"""QR factorisation whose solutions do not depend on the units of the rows.

The rows of a square matrix can be scaled first. Those of any other weigh the equations, and are
left to refinement.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
from jax import Array

from jaxsolve._core._scaling import column_excess, exponents, scale_rows, times_power_of_two
from jaxsolve.dense.common._solutions import Solution, checked_solution
from jaxsolve.dense.qr._fused import FusedQr, fastest_qr
from jaxsolve.dense.qr._refinement import RefinedQr
from jaxsolve.dense.qr._row_scales import equilibrating_rows
from jaxsolve.dense.qr._stored import Fit


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class QrFactors:
    """Those of a tall matrix T. `Fit.AUGMENTED` is for diag(row_scales) T diag(scaled.scales)."""

    scaled: RefinedQr | FusedQr  # of diag(row_scales) T
    row_scales: Array | None

    @classmethod
    def of(cls, tall: Array, tolerance: float) -> "QrFactors":
        return cls._by(functools.partial(RefinedQr.of, tolerance=tolerance), tall)

    @classmethod
    def for_one_solve(cls, tall: Array, columns: int, tolerance: float) -> "QrFactors":
        """These may lack `status` and `slogdet`."""
        return cls._by(functools.partial(fastest_qr, columns=columns, tolerance=tolerance), tall)

    @classmethod
    def _by(cls, factor: Callable[[Array], RefinedQr | FusedQr], tall: Array) -> "QrFactors":
        if tall.shape[0] != tall.shape[1]:
            return cls(factor(tall), None)
        row_scales = equilibrating_rows(tall)
        return cls(factor(scale_rows(tall, row_scales)), row_scales)

    @property
    def status(self) -> Array:
        assert isinstance(self.scaled, RefinedQr)
        return self.scaled.plain.status

    def slogdet(self) -> tuple[Array, Array]:
        """Return that of a square T."""
        assert isinstance(self.scaled, RefinedQr)
        assert self.row_scales is not None
        return self.scaled.plain.slogdet(self.row_scales)

    def without_rank_test(self) -> "QrFactors":
        return dataclasses.replace(self, scaled=self.scaled.without_rank_test())

    def fit(self, sides: Array, fit: Fit) -> Solution:
        if self.row_scales is None or fit == Fit.AUGMENTED:
            return self.scaled.fit(sides, fit)
        rows = exponents(self.row_scales)[:, None]
        before, after = (rows, 0) if fit == Fit.LEAST_SQUARES else (0, rows)
        # What the solve itself will see has to stay in range.
        seen = rows if fit == Fit.LEAST_SQUARES else exponents(self.scaled.scales)[:, None]
        excess = column_excess(sides, seen, -1 / 4, 1 / 2)
        x, status = self.scaled.fit(times_power_of_two(sides, before - excess), fit)
        return checked_solution(times_power_of_two(x, after + excess), status)
