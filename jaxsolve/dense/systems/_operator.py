"""The `Operator` of a square system, and the kernel for the gradient in its matrix."""

import dataclasses
import functools
from typing import Any

import jax
from jax import Array

from jaxsolve._autodiff._rules import OwnDerivative
from jaxsolve._core._matrices import matmul, zero_if_failed
from jaxsolve._jax._own_transpose import with_own_transpose
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._hermitian import TRIANGLES, hermitian_view
from jaxsolve.dense.common._sizes import has_one_problem
from jaxsolve.dense.systems._routes import has_gradient_kernel


@dataclasses.dataclass(frozen=True)
class SquareOperator:
    triangle: int | None  # None for a matrix that is not Hermitian

    def matrix(self, a: Array) -> Array:
        return a if self.triangle is None else hermitian_view(a, self.triangle)

    def multiply(self, a: Array, x: Array) -> Array:
        return matmul(self.matrix(a), x)

    def tangent_residual(self, a: Array, da: Array, x: Array) -> Array:
        hermitian = self.triangle == TRIANGLES[None]
        tangent_residual = (
            _small_tangent_residual if has_gradient_kernel(*x.shape) else _tangent_residual
        )
        return tangent_residual(da if hermitian else self.matrix(da), x, hermitian=hermitian)


def _hermitian_part_if(hermitian: bool, a: Array) -> Array:
    return hermitian_view(a, TRIANGLES[None]) if hermitian else a


def _tangent_residual(a: Array, x: Array, *, hermitian: bool) -> Array:
    return matmul(_hermitian_part_if(hermitian, a), -zero_if_failed(x))


def _gradient_twin(x: Array, y: Array, *, hermitian: bool) -> list[Array]:
    return [_hermitian_part_if(hermitian, matmul(y, -zero_if_failed(x).mT))]


_matrix_gradient = Routine(
    "matrix_gradient",
    [2, 2],
    lambda shape, dtype, **_: [((shape[0], shape[0]), dtype)],
    _gradient_twin,
    takes=has_one_problem,
)


@functools.partial(OwnDerivative, nondiff_argnums=(0,))
def _gradient(hermitian: bool, y: Array, x: Array) -> Array:
    return _matrix_gradient(x, y, hermitian=hermitian)[0]


@_gradient.defjvp
def _gradient_jvp(hermitian: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    return jax.jvp(lambda y, x: _gradient_twin(x, y, hermitian=hermitian)[0], primals, tangents)


_small_tangent_residual = with_own_transpose(
    "tangent_residual", _tangent_residual, lambda y, x, hermitian: _gradient(hermitian, y, x)
)
