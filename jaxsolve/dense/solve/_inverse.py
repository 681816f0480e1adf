"""Inverses, by LU's factors or Cholesky's."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import with_derivatives_of
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve.dense.common._hermitian import TRIANGLES, Uplo, hermitian_matrix
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, unchanged
from jaxsolve.dense.lu._routines import inverse
from jaxsolve.dense.solve._solve import Structure, square_method
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.systems._method import SquareMethod
from jaxsolve.dense.systems._square import solve_member


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _inv(a: Array, method: SquareMethod, rcond: float | None, return_info: bool) -> Any:
    is_hermitian = method.operator.triangle is not None

    def solved(a: Array) -> Outcome:
        identity = jnp.eye(a.shape[0], dtype=a.dtype)
        x, status = solve_member(
            a, identity, method=method, rcond=rcond, refine=False, with_status=True
        )
        return [hermitian_matrix(x, TRIANGLES[None]) if is_hermitian else x], status

    def plain(a: Array) -> Outcome:
        x, status = inverse(a, checks=Checks.beside(rcond).value)
        return [x], status

    member = (
        solved if is_hermitian or rcond else functools.partial(with_derivatives_of, solved, plain)
    )
    return run_operation(member, [a], if_empty=unchanged, return_info=return_info)


@reporting(Array)
def inv(
    a: Operand,
    *,
    assume_a: Structure = "gen",
    uplo: Uplo = None,
    rcond: float | None = None,
    return_info: bool = False,
) -> Any:
    """Return the inverse of `a`.

    Args:
        a: Matrices of shape `(..., n, n)`.
        assume_a: "gen" solves as `gesv` does. "pos" solves as `posv` does, for a Hermitian result.
        uplo: For "pos": None needs `a` to be Hermitian; "L" or "U" reads that triangle alone.
        rcond: As in those functions. 0 skips the test for a singular matrix.
        return_info: Whether to return `(inverse, info)`.

    Returns:
        The inverses. One is NaN for a member that fails, as one that is `SINGULAR` does.
    """
    method, threshold = square_method(assume_a, uplo), _arguments.as_tolerance("rcond", rcond)
    return _inv(checked_matrices(a, return_info, square=True), method, threshold, bool(return_info))
