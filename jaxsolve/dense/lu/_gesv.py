"""General square systems, by LU factorisation with partial pivoting."""

from typing import Any

from jax import Array

from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve.dense.lu._factors import Lu
from jaxsolve.dense.systems._square import solve_square


@reporting(Array)
def gesv(
    a: Operand,
    b: Operand,
    *,
    vector: bool | None = None,
    rcond: float | None = None,
    refine: bool = False,
    return_info: bool = False,
) -> Any:
    """Solve `a @ x = b` for a square `a`, by LU factorisation with partial pivoting.

    Rows and columns are scaled first, so their units do not matter.

    Args:
        a: Matrices of shape `(..., n, n)`.
        b: Vectors `(..., n)` or matrices `(..., n, k)`. The leading axes broadcast.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        rcond: None fails a member that is singular to working precision, and 0 skips that test.
            Above 0, it fails one whose estimated reciprocal condition number is below this.
        refine: Whether to refine `x` to an ulp or so of its largest entry, or `NOT_CONVERGED`.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`. It is NaN for a member that fails, as one that is `SINGULAR` does.
    """
    return solve_square(Lu(), a, b, vector, rcond, refine, return_info)
