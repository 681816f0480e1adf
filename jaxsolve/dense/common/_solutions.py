"""Solutions, and the ways in which they fail."""

import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core._status import finiteness_status, first_failure

# A solution, and its packed status.
Solution = tuple[Array, Array]


def checked_solution(x: Array, matrix_status: Array) -> Solution:
    """Fail `x` if its matrix failed or it is not finite, which also catches a non-finite `b`."""
    status = first_failure(matrix_status, finiteness_status(x))
    return nan_if_failed(status, x), status


def after_verdict(status: Array, b: Array) -> Array:
    """Make a solve wait for the checks: two batches of LAPACK calls side by side can deadlock."""
    return jnp.where(status == 0, b, 0)


def identity_if_failed(status: Array, a: Array) -> Array:
    """Keep NaN and infinity from the vendor's routines, which make no promises about them."""
    return jnp.where(status == 0, a, jnp.eye(a.shape[0], a.shape[1], dtype=a.dtype))


def slogdet_of_diagonal(diagonal: Array) -> tuple[Array, Array]:
    """Return the sign and the logarithm of the product of `diagonal`."""
    return jnp.sign(jnp.sign(diagonal).prod()), jnp.log(jnp.abs(diagonal)).sum()
