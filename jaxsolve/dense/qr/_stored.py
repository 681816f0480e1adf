"""The problems that QR factorisation of a tall matrix T solves, from stored factors."""

import dataclasses
import enum
import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core._scaling import (
    exponents,
    largest_part,
    scale_columns,
    solve_in_range,
    solve_scaled_rows,
    unit_scale,
)
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve.dense.common._solutions import (
    Solution,
    checked_solution,
    identity_if_failed,
    slogdet_of_diagonal,
)
from jaxsolve.dense.qr._householder import ReflectorTree
from jaxsolve.dense.qr._rank import rank_status
from jaxsolve.dense.triangular._routines import Reading, solve_upper


class Fit(enum.IntEnum):
    """Parts of [[I, T], [T^H, 0]] [r; x] = [f; g], as in csrc/qr/qr.h."""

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
        tree = ReflectorTree.of(identity_if_failed(status, scale_columns(tall, scales)))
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
        return checked_solution(x, first_failure(self.status, finiteness_status(sides)))

    def slogdet(self, row_scales: Array) -> tuple[Array, Array]:
        """Return that of a square T with its rows divided by these powers of two."""
        root = self.tree.root
        sign, logarithm = slogdet_of_diagonal(jnp.diagonal(root.packed))
        shift = (exponents(self.scales) + exponents(row_scales)).sum().astype(logarithm.dtype)
        return jnp.sign(sign * root.determinant_of_q()), logarithm - shift * math.log(2)
