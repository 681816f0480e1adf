"""Positive definite systems, by Cholesky factorisation."""

from typing import Any

from jax import Array

from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve.dense.cholesky._factors import Cholesky
from jaxsolve.dense.common._hermitian import TRIANGLES, Uplo
from jaxsolve.dense.systems._square import solve_square


@reporting(Array)
def posv(
    a: Operand,
    b: Operand,
    *,
    uplo: Uplo = None,
    vector: bool | None = None,
    rcond: float | None = None,
    refine: bool = False,
    return_info: bool = False,
) -> Any:
    """Solve `a @ x = b` for a Hermitian positive definite `a`, by Cholesky factorisation.

    Args:
        a: Matrices of shape `(..., n, n)`.
        b: Vectors `(..., n)` or matrices `(..., n, k)`. The leading axes broadcast.
        uplo: None needs `a` to be Hermitian but for rounding; "L" or "U" reads one triangle.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        rcond: None fails a member that is singular to working precision, and 0 skips that test.
            Above 0, it fails one whose estimated reciprocal condition number is below this.
        refine: Whether to refine `x` to an ulp or so of its largest entry, or `NOT_CONVERGED`.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`. It is NaN for a member that fails, as one that is `NOT_POSITIVE_DEFINITE` does.
    """
    _arguments.check_option("uplo", uplo, TRIANGLES)
    return solve_square(Cholesky(TRIANGLES[uplo]), a, b, vector, rcond, refine, return_info)
