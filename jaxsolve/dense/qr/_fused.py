"""Factorisation, solve and refinement in one kernel, for a matrix of one panel."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._arguments import Shape
from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._solutions import Solution
from jaxsolve.dense.qr._refinement import RefinedQr, fit_results
from jaxsolve.dense.qr._routes import ROUTES, is_small
from jaxsolve.dense.qr._stored import Fit


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FusedQr:
    """Factors anew for each solve, which in registers costs little more than reading factors."""

    tall: Array
    tolerance: float = dataclasses.field(metadata={"static": True})

    def without_rank_test(self) -> "FusedQr":
        return FusedQr(self.tall, -1.0)

    @property
    def scales(self) -> Array:
        return unit_scale(largest_part(self.tall, axis=-2))[0]

    def scales_beside(self, sides: Array) -> Array:
        """Return the scales, which come free with the augmented fit of these sides."""
        return jnp.asarray(_scales_of_fit(self, sides))

    def fit(self, sides: Array, fit: Fit) -> Solution:
        x, status, *_ = self.run(sides, fit)
        return x, status

    def run(self, sides: Array, fit: Fit) -> list[Array]:
        shape = self.tall.shape[-2:]
        return _small_gels(self.tall, sides, fit=fit.value, tolerance=self.tolerance, matrix=shape)


@jax.custom_batching.custom_vmap
def _scales_of_fit(qr: FusedQr, sides: Array) -> Array:
    return qr.run(sides, Fit.AUGMENTED)[2]


@_scales_of_fit.def_vmap
def _mapped_scales(size: int, mapped: Any, qr: FusedQr, sides: Array) -> tuple[Array, bool]:
    # A matrix that the sides share must not get scales, and so a gradient, for each of them.
    both = mapped[0].tall and mapped[1]
    return _scales_of_fit(qr, sides) if both else qr.scales, mapped[0].tall


def fastest_qr(tall: Array, columns: int, tolerance: float) -> RefinedQr | FusedQr:
    if is_small(tall.shape, tall.dtype, columns):
        return FusedQr(tall, tolerance)
    return RefinedQr.of(tall, tolerance)


def _gels_results(shape: Shape, dtype: np.dtype, fit: int, matrix: Shape, **_: Any) -> list[Result]:
    scales: list[Result] = [(matrix[1:], np.finfo(dtype).dtype)] if fit == Fit.AUGMENTED else []
    return [*fit_results(shape, dtype, fit, matrix), *scales]


def _gels_twin(tall: Array, sides: Array, *, fit: int, tolerance: float, **_: Any) -> list[Array]:
    qr = RefinedQr.of(tall, tolerance)
    return [*qr.fit(sides, Fit(fit)), *([qr.scales] if fit == Fit.AUGMENTED else [])]


_small_gels = Routine(
    "small_gels",
    [2, 2],
    _gels_results,
    _gels_twin,
    python_options=["matrix"],
    takes=ROUTES["small_gels"],
)
