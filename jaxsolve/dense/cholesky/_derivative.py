"""The derivative of the factor in A = U^H U."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import OwnDerivative
from jaxsolve._core._matrices import matmul
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.triangular._routines import Reading
from jaxsolve.dense.triangular._triangular import Triangular


@OwnDerivative
def upper_factor(a: Array, upper: Array) -> Array:
    """Return the constant `upper`, as a function of the Hermitian matrix `a` that it factors."""
    return upper


@upper_factor.defjvp
def _upper_factor_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    """F = U^-H dA U^-1 is X + X^H, where X = dU U^-1 is upper triangular, with a real diagonal."""
    upper = upper_factor(*primals)
    solve = Triangular(lower=False, reading=Reading.ADJOINT).solve
    f = solve(upper, adjoint(solve(upper, tangents[0])))
    half = (f.real * 0.5).astype(f.dtype)
    x = jnp.where(jnp.eye(f.shape[0], dtype=bool), half, jnp.triu(f))
    return upper, jnp.triu(matmul(x, upper))
