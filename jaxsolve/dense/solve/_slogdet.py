"""Logarithms of determinants, by LU's factors or Cholesky's."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import with_derivatives_of
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve.dense.common._hermitian import Uplo
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation
from jaxsolve.dense.lu._det import determinant, factors_for_determinant
from jaxsolve.dense.solve._factorization import (
    Factorization,
    SlogdetResult,
    factorize,
)
from jaxsolve.dense.solve._solve import Structure, check_structure


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _slogdet(a: Array, assume_a: Structure, uplo: Uplo, return_info: bool) -> Any:
    def member(a: Array) -> Outcome:
        if assume_a == "gen" and a.size:
            f = Factorization(*factors_for_determinant(a), "lu", None, None)
        else:
            f = factorize(a, assume_a, uplo=uplo)
        result = f.slogdet()
        is_singular = result.sign == 0  # which is no failure
        return list(result), jnp.where(is_singular, 0, f._factors.status)

    def plain(a: Array) -> Outcome:
        sign, status, logarithm = determinant(a, logarithmic=True)
        return [sign, logarithm], status

    return run_operation(
        functools.partial(with_derivatives_of, member, plain) if assume_a == "gen" else member,
        [a],
        if_empty=member,
        result=lambda outputs: SlogdetResult(*outputs),
        return_info=return_info,
    )


@reporting(SlogdetResult)
def slogdet(
    a: Operand, *, assume_a: Structure = "gen", uplo: Uplo = None, return_info: bool = False
) -> Any:
    """Return the sign, or phase, of the determinant and the logarithm of its size.

    Args:
        a: Matrices of shape `(..., n, n)`.
        assume_a: "gen" factorises as `gesv` does, and "pos" as `posv` does.
        uplo: For "pos": None needs `a` to be Hermitian; "L" or "U" reads that triangle alone.
        return_info: Whether to return `((sign, logabsdet), info)`.

    Returns:
        The named tuple `(sign, logabsdet)`. It is `(0, -inf)` for a member that is singular to
        working precision, and NaN for one that fails.
    """
    check_structure(assume_a, uplo)
    return _slogdet(
        checked_matrices(a, return_info, square=True), assume_a, uplo, bool(return_info)
    )
