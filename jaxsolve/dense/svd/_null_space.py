"""The null space of a tall matrix: found with its units undone, and returned in those units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import implicit_hermitian_solve
from jaxsolve._autodiff._rules import OwnDerivative
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import (
    exponents,
    largest_part,
    scale_columns,
    scale_rows,
    times_power_of_two,
    unit_scale,
)
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.qr._householder import Reflectors
from jaxsolve.dense.qr._stored import StoredQr
from jaxsolve.dense.svd._decomposition import decompose
from jaxsolve.dense.svd._elimination import echelon_form, pivot_orders
from jaxsolve.dense.triangular._routines import solve_upper


class NullSpace(NamedTuple):
    """That of T. Small entries of its matrices are accurate in proportion to T's columns."""

    constraints: Array  # rows that span it, of the sizes of T's columns, and then rows of zeros
    onto: Array
    onto_complement: Array
    status: Array

    @classmethod
    def of(cls, tall: Array, row_scales: Array) -> "NullSpace":
        """Decide the rank on `tall` with its rows so scaled, and then its columns."""
        vectors, dropped, noise, shifts, status = _null_vectors(scale_rows(tall, row_scales))
        # In the caller's units, the noise in a small column could outweigh a dependence of large
        # ones. The echelon form is rid of it, and each of its vectors is largest at its pivot.
        basis, order = echelon_form(jnp.where(dropped[None, :], vectors, 0), shifts, noise)
        basis = times_power_of_two(basis, shifts[:, None] - shifts[order][None, :])
        identity = jnp.zeros_like(basis) + jnp.eye(order.size, dtype=basis.dtype)
        unitary = Reflectors.of(basis[order]).apply(identity, False)[jnp.argsort(order)]
        is_null = jnp.arange(order.size) < dropped.sum()
        sizes = largest_part(tall, axis=0)
        sizes = unit_scale(jnp.where(sizes > 0, sizes, 1))[1]
        return cls(
            scale_rows(adjoint(basis), jnp.where(is_null, sizes[order], 0)),
            _onto(unitary, is_null),
            _onto(unitary, ~is_null),
            status,
        )

    def following(self, tall: Array) -> tuple[Array, Array]:
        """Return both projectors as functions of the matrix, whose rank stays what it is."""
        is_trivial = (self.constraints == 0).all()
        stacked = jnp.concatenate([self.constraints, lax.stop_gradient(tall)])
        # The Gram matrix squares the sizes of the columns, so centre those in the range.
        levels = exponents(stacked).max(axis=0)
        centre = (levels.max() + levels.min()) // 2
        root = jnp.where(is_trivial, 0, _inverse_root(times_power_of_two(stacked, -centre)))
        unit = times_power_of_two(jnp.where(is_trivial, 0, tall), -centre)
        shift = _shift_of_projector(matmul(adjoint(unit), unit), self, root)
        return self.onto - shift, self.onto_complement + shift


def _null_vectors(tall: Array) -> tuple[Array, ...]:
    """Take the SVD with columns of length 1.

    Returns:
        Right singular vectors of `tall diag(2^shifts)`, which of them are null, the error in each
        row of those, the shifts, and the status.
    """
    qr = StoredQr.of(tall, 0.0)
    r = qr.tree.root.r()
    down, _ = unit_scale(jnp.maximum(jnp.linalg.norm(r, axis=0), 1))
    found = decompose(scale_columns(r, down), "right")
    values, [vectors], eps = found.values, found.vectors, float(np.finfo(tall.dtype).eps)
    kept = values > jax.core.max_dim(tall.shape[1], 16) * eps * values[0]
    gains = jnp.where(kept, values[0] / values, 0)
    noise = 8 * eps * (1 + jnp.linalg.norm(scale_columns(vectors, gains), axis=1))
    return vectors, ~kept, noise, exponents(qr.scales) + exponents(down), found.status


def _onto(unitary: Array, chosen: Array) -> Array:
    vectors = jnp.where(chosen[None, :], unitary, 0)
    return matmul(vectors, adjoint(vectors))


def _inverse_root(tall: Array) -> Array:
    """Return F with F F^H = (T^H T)^-1."""
    rows, columns = pivot_orders(tall)
    qr = StoredQr.of(tall[rows][:, columns], 0.0)
    r = qr.tree.root.r()
    inverse = solve_upper(r, jnp.zeros_like(r) + jnp.eye(r.shape[0], dtype=r.dtype))
    return scale_rows(inverse, qr.scales)[jnp.argsort(columns)]


@OwnDerivative
def _shift_of_projector(gram: Array, space: NullSpace, root: Array) -> Array:
    """Return how far the projector onto the complement has moved from `space`'s, which is zero.

    Only `gram` varies. On the complement, `root root^H` is its inverse.
    """
    return jnp.zeros_like(gram)


@_shift_of_projector.defjvp
def _shift_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    """With G the Gram matrix, dP = Y + Y^H, where Y = P Y Q and G Y - Y G = P dG Q.

    The unknown and the equation are both taken in the constant spaces, where Y G vanishes.
    """
    gram, space, root = primals[0], *lax.stop_gradient(primals[1:])
    shift = _shift_of_projector(gram, space, root)

    def moving(y: Array) -> Array:
        return matmul(matmul(space.onto_complement + shift, y), space.onto - shift)

    def fixed(y: Array) -> Array:
        return matmul(matmul(space.onto_complement, y), space.onto)

    def multiply(y: Array) -> Array:
        y = moving(y)
        return fixed(moving(matmul(gram, y) - matmul(y, gram)))

    def solve(y: Array) -> Array:
        return fixed(matmul(root, matmul(adjoint(root), fixed(y))))

    y = moving(implicit_hermitian_solve(multiply, solve, fixed(moving(tangents[0]))))
    return shift, y + adjoint(y)
