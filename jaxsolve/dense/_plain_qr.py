"""The problems that QR factorisation of a tall matrix T solves, with stored factors or fused."""

import dataclasses
import enum
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._checks import Shape, is_known
from jaxsolve._info import finiteness_status, first_failure, nan_if_failed
from jaxsolve._primitive import Result
from jaxsolve._routine import Routine
from jaxsolve._scaling import (
    exponents,
    largest_part,
    scale_columns,
    solve_in_range,
    solve_scaled_rows,
    unit_scale,
)
from jaxsolve.dense import _limits, _systems
from jaxsolve.dense._householder import ReflectorTree
from jaxsolve.dense._rank import rank_status
from jaxsolve.dense._substitution import Reading, solve_upper
from jaxsolve.dense._systems import Solution

# The fused kernel takes its columns one after another.
_MAX_FUSED_COLUMNS = 32


class Fit(enum.IntEnum):
    """Parts of [[I, T], [T^H, 0]] [r; x] = [f; g], as in csrc/kernels/dense/dense.h."""

    LEAST_SQUARES = 0  # f -> x
    LEAST_NORM = 1  # g -> r
    AUGMENTED = 2  # [f; g] -> [r; x], for T diag(scales)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StoredQr:
    """T diag(scales) = Q [R; 0], where the scales bring each column to about unit size."""

    tree: ReflectorTree
    scales: Array
    status: Array
    rows: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tall: Array, tolerance: float) -> "StoredQr":
        sizes = largest_part(tall, axis=0)
        status = finiteness_status(sizes)
        scales, _ = unit_scale(sizes)
        tree = ReflectorTree.of(_systems.identity_if_failed(status, scale_columns(tall, scales)))
        status = first_failure(status, rank_status(tall, scales, tree.root.packed, tolerance))
        return cls(tree, scales, status, tall.shape[0])

    def fit(self, sides: Array, fit: Fit) -> Solution:
        tree, rows, r = self.tree, self.rows, self.tree.root.packed

        def least_squares(f: Array) -> Array:
            return solve_upper(r, tree.rotate(f)[0])

        def least_norm(g: Array) -> Array:
            return tree.rotate_back(solve_upper(r, g, Reading.ADJOINT), None, rows)

        # This also makes the solves wait for those of the rank test: see docs/install.md.
        sides = nan_if_failed(self.status, sides)
        if fit == Fit.LEAST_SQUARES:
            x = solve_in_range(least_squares, sides, after=self.scales)
        elif fit == Fit.LEAST_NORM:
            x = solve_scaled_rows(least_norm, sides, self.scales)
        else:
            head = solve_upper(r, sides[rows:], Reading.ADJOINT)
            rotated, rest = tree.rotate(sides[:rows])
            x = jnp.concatenate(
                [tree.rotate_back(head, rest, rows), solve_upper(r, rotated - head)]
            )
        # The sides are tested themselves, because a row that meets only zeros may never reach x.
        return _systems.checked_solution(x, first_failure(self.status, finiteness_status(sides)))

    def without_rank_test(self) -> "StoredQr":
        return self

    def scales_beside(self, sides: Array) -> Array:
        return self.scales

    def slogdet(self, row_scales: Array) -> tuple[Array, Array]:
        """Return that of a square T with its rows divided by these powers of two."""
        root = self.tree.root
        sign, logarithm = _systems.slogdet_of_diagonal(jnp.diagonal(root.packed))
        shift = (exponents(self.scales) + exponents(row_scales)).sum().astype(logarithm.dtype)
        return jnp.sign(sign * root.determinant_of_q()), logarithm - shift * math.log(2)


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


def fastest_qr(tall: Array, columns: int, tolerance: float) -> StoredQr | FusedQr:
    (m, n), dtype = tall.shape, tall.dtype
    is_small = (
        is_known((m, n, columns))
        and m <= _limits.panel_rows(dtype)
        and n <= _limits.panel_width(dtype)
        and columns <= _MAX_FUSED_COLUMNS
    )
    return FusedQr(tall, tolerance) if is_small else StoredQr.of(tall, tolerance)


def _gels_results(shape: Shape, dtype: np.dtype, fit: int, matrix: Shape, **_: Any) -> list[Result]:
    m, n = matrix
    rows = {Fit.LEAST_SQUARES: n, Fit.LEAST_NORM: m, Fit.AUGMENTED: m + n}[Fit(fit)]
    scales: list[Result] = [((n,), np.finfo(dtype).dtype)] if fit == Fit.AUGMENTED else []
    return [((rows, shape[1]), dtype), ((), np.int32), *scales]


def _gels_twin(tall: Array, sides: Array, *, fit: int, tolerance: float, **_: Any) -> list[Array]:
    qr = StoredQr.of(tall, tolerance)
    return [*qr.fit(sides, Fit(fit)), *([qr.scales] if fit == Fit.AUGMENTED else [])]


_small_gels = Routine(
    "small_gels",
    [2, 2],
    _gels_results,
    _gels_twin,
    python_options=["matrix"],
    takes=lambda call: call.problems == 1,
)
