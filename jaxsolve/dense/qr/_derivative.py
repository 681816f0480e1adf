"""The least-squares or least-norm solution for one matrix of full rank, and its derivatives."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import Solver, differentiable_solve, hermitian_solve
from jaxsolve._autodiff._rules import OwnDerivative
from jaxsolve._core._matrices import matmul, zero_if_failed
from jaxsolve._core._scaling import scale_columns, scale_rows
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._solutions import Solution, checked_solution
from jaxsolve.dense.qr._factors import QrFactors
from jaxsolve.dense.qr._stored import Fit


def is_tall(a: Array) -> bool:
    return a.shape[0] >= a.shape[1]


def as_tall(a: Array) -> Array:
    return a if is_tall(a) else adjoint(a)


@OwnDerivative
def solve_with_qr(qr: QrFactors, a: Array, b: Array) -> Solution:
    """Solve with the factors of `as_tall(a)`, which are constants."""
    return qr.fit(b, Fit.LEAST_SQUARES if is_tall(a) else Fit.LEAST_NORM)


class _AugmentedOperator:
    """[[I, T], [T^H, 0]]."""

    def multiply(self, a: Array, x: Array) -> Array:
        rows, columns = a.shape
        return jnp.pad(x[:rows], ((0, columns), (0, 0))) + self._off_diagonal(a, x)

    def tangent_residual(self, a: Array, da: Array, x: Array) -> Array:
        return self._off_diagonal(da, -zero_if_failed(x))

    def _off_diagonal(self, a: Array, x: Array) -> Array:
        rows = a.shape[0]
        return jnp.concatenate([matmul(a, x[rows:]), matmul(adjoint(a), x[:rows])])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _AugmentedSolver(Solver):
    qr: QrFactors

    def solve(self, b: Array, transpose: bool = False) -> Array:
        # The forward pass has tested the rank.
        qr = self.qr.without_rank_test() if transpose else self.qr
        return hermitian_solve(lambda r: qr.fit(r, Fit.AUGMENTED)[0], b, transpose)

    def judge(self, b: Array, x: Array) -> Array:
        # XLA merges this call with the one that gave x.
        return self.qr.fit(b, Fit.AUGMENTED)[1]


def _solve_as_linear_system(qr: QrFactors, a: Array, b: Array) -> Solution:
    """Get the same x from a square system, whose derivatives of every order reuse the factors.

    With T = A, the augmented system for [b; 0] gives the residual and x. With T = A^H, that for
    [0; b] gives x and the Lagrange multipliers.
    """
    rows, columns = as_tall(a).shape
    if qr.row_scales is not None:
        a, b = scale_rows(a, qr.row_scales), scale_rows(b, qr.row_scales)
    if is_tall(a):
        sides = jnp.pad(b, ((0, columns), (0, 0)))
        scales = qr.scaled.scales_beside(lax.stop_gradient(sides))
    else:
        scales = qr.scaled.scales
        sides = jnp.pad(scale_rows(b, scales), ((rows, 0), (0, 0)))
    tall = scale_columns(as_tall(a), scales)
    y, status = differentiable_solve(_AugmentedOperator(), tall, _AugmentedSolver(qr), sides)
    return checked_solution(scale_rows(y[rows:], scales) if is_tall(a) else y[:rows], status)


@solve_with_qr.defjvp
def _solve_with_qr_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    qr = lax.stop_gradient(primals[0])
    return jax.jvp(lambda a, b: _solve_as_linear_system(qr, a, b), primals[1:], tangents[1:])
