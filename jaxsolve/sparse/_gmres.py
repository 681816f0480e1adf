"""One cycle of GMRES, preconditioned on the right, so that its residual is the true one."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._core._matrices import matmul
from jaxsolve._core._memory import check_memory
from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve._jax import _sharding
from jaxsolve.sparse._cycles import Goal, Step, norm


class _Arnoldi(NamedTuple):
    steps: Array
    basis: Array  # in rows, which are zero until they are reached
    # The preconditioned rows. Keeping them saves a product, and allows an inexact preconditioner.
    directions: Array | None
    rotation: Array  # all the Givens rotations so far, so that one product applies them
    triangle: Array  # what they make of the Hessenberg matrix


def _orthogonalize(basis: Array, w: Array) -> tuple[Array, Array]:
    """Two classical passes are as good as the modified process, and are matrix products."""
    first = matmul(basis.conj(), w)
    w = w - matmul(first, basis)
    second = matmul(basis.conj(), w)
    return w - matmul(second, basis), first + second


def _unit(x: Array, length: Array) -> Array:
    return x * jnp.where(length == 0, 0, 1 / length)


def _condition(end: _Arnoldi, weights: Array) -> Array:
    """Estimate the triangle's. If it is large, the weights lie along the least singular vector."""
    is_reached = jnp.arange(len(weights)) < end.steps
    size = largest_part(jnp.where(is_reached[None], end.triangle, 0))
    side = size * _unit(weights, largest_part(weights))[:, None]
    image = lax.linalg.triangular_solve(
        end.triangle, side, left_side=True, transpose_a=True, conjugate_a=True
    )
    return largest_part(image)


@dataclasses.dataclass(frozen=True)
class GmresCycle:
    restart: int
    is_hermitian: ClassVar[bool] = False

    def check_basis(self, sides: Array, is_preconditioned: bool) -> None:
        """Each right-hand side has its own basis, rotation and triangle."""
        n = sides.shape[0]
        size = jax.core.min_dim(self.restart, n) + 1
        entries = (2 + is_preconditioned) * size * n + 2 * size**2  # XLA may copy the basis
        check_memory(
            f"GMRES with restart={self.restart}, for `b` of shape {sides.shape},",
            entries * math.prod(sides.shape[1:]) * sides.dtype.itemsize,
        )

    def __call__(self, a: Any, preconditioner: Any, goal: Goal) -> Step:
        n, dtype = goal.residual.size, goal.residual.dtype
        size = max(1, min(self.restart, n))
        places = jnp.arange(size + 1)

        def is_open(state: _Arnoldi) -> Array:
            left = goal.norm * jnp.abs(state.rotation[state.steps, 0])
            return (left > goal.tolerance) & (state.steps < jnp.minimum(size, goal.most_steps))

        def extend(state: _Arnoldi) -> _Arnoldi:
            j = state.steps
            if preconditioner is None:
                direction = goal.columns * state.basis[j]
            else:
                direction = preconditioner @ (state.basis[j] / goal.rows)
            w, coefficients = _orthogonalize(state.basis, goal.rows * (a @ direction))
            down, up = unit_scale(largest_part(w))  # it has the size of the matrix
            below, column = norm(w * down) * up, matmul(state.rotation, coefficients)
            # If both are zero the matrix is singular. The true residual then ends the iteration.
            pivot = jnp.hypot(jnp.abs(column[j]), below)
            pivot = jnp.where(pivot == 0, 1, pivot)
            cosine, sine = column[j] / pivot, below / pivot
            upper, lower = state.rotation[j], state.rotation[j + 1]
            rows = jnp.stack([cosine.conj() * upper + sine * lower, cosine * lower - sine * upper])
            return _Arnoldi(
                j + 1,
                state.basis.at[j + 1].set(_unit(w, below)),
                None if state.directions is None else state.directions.at[j].set(direction),
                lax.dynamic_update_slice_in_dim(state.rotation, rows, j, 0),
                state.triangle.at[:, j].set(jnp.where(places == j, pivot, column)[:size]),
            )

        start = _Arnoldi(
            jnp.int32(0),
            jnp.zeros((size + 1, n), dtype).at[0].set(_unit(goal.rows * goal.residual, goal.norm)),
            None if preconditioner is None else jnp.zeros((size, n), dtype),
            jnp.eye(size + 1, dtype=dtype),
            jnp.eye(size, dtype=dtype),
        )
        end = lax.while_loop(is_open, extend, *_sharding.vary_together(start))
        target = jnp.where(places < end.steps, goal.norm * end.rotation[:, 0], 0)[:size, None]
        weights = lax.linalg.triangular_solve(end.triangle, target, left_side=True)[:, 0]
        if end.directions is None:
            y = goal.columns * matmul(weights, end.basis[:size])
        else:
            y = matmul(weights, end.directions)
        return Step(y, end.steps, jnp.int32(0), _condition(end, weights))
