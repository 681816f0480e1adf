"""A triangle as a linear map, for the derivatives of its solves and of the factorisations."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import linear_solve
from jaxsolve._core._matrices import matmul, zero_if_failed
from jaxsolve._jax import _sharding
from jaxsolve.dense.triangular._routines import Reading, substitute


@dataclasses.dataclass(frozen=True)
class Triangular:
    """The `Operator` for one triangle of a square array."""

    lower: bool
    reading: Reading = Reading.PLAIN
    unit_diagonal: bool = False

    def entries(self, a: Array) -> Array:
        """Return the matrix, but for a unit diagonal."""
        skipped = int(self.unit_diagonal)
        stored = jnp.tril(a, -skipped) if self.lower else jnp.triu(a, skipped)
        if self.reading == Reading.PLAIN:
            return stored
        return stored.T.conj() if self.reading == Reading.ADJOINT else stored.T

    def multiply(self, a: Array, x: Array) -> Array:
        product = matmul(self.entries(a), x)
        return product + x if self.unit_diagonal else product

    def tangent_residual(self, a: Array, da: Array, x: Array) -> Array:
        return matmul(self.entries(da), -zero_if_failed(x))

    def transposed(self) -> tuple["Triangular", bool]:
        """Return the form of the transpose, and whether that has to be conjugated too."""
        reading = Reading.TRANSPOSED if self.reading == Reading.PLAIN else Reading.PLAIN
        return dataclasses.replace(self, reading=reading), self.reading == Reading.ADJOINT

    def substitute(self, a: Array, b: Array, transpose: bool = False) -> Array:
        """Solve without a derivative."""
        form, conjugates = self.transposed() if transpose else (self, False)
        x = substitute(
            a, b.conj() if conjugates else b, form.lower, form.reading, form.unit_diagonal
        )
        return x.conj() if conjugates else x

    def solve(self, a: Array, b: Array) -> Array:
        """Solve with derivatives of every order, and no checks."""
        a, b = _sharding.vary_together(a, b)
        solve = functools.partial(self.substitute, lax.stop_gradient(a))
        return linear_solve(functools.partial(self.multiply, a), solve, b)  # type: ignore[no-any-return]


UNIT_LOWER = Triangular(lower=True, unit_diagonal=True)


def divide_by_upper(x: Array, upper: Array) -> Array:
    """Return `x U^-1`, as `Triangular.solve` would."""
    return Triangular(lower=False, reading=Reading.TRANSPOSED).solve(upper, x.T).T
