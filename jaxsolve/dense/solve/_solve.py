"""SciPy's name for the square solvers."""

from typing import Any, Literal

from jax import Array

from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve.dense.cholesky import posv
from jaxsolve.dense.common._hermitian import Uplo
from jaxsolve.dense.lu import gesv

Structure = Literal["gen", "pos"]


@reporting(Array)
def solve(
    a: Operand,
    b: Operand,
    *,
    assume_a: Structure = "gen",
    uplo: Uplo = None,
    vector: bool | None = None,
    rcond: float | None = None,
    refine: bool = False,
    return_info: bool = False,
) -> Any:
    """Solve `a @ x = b` with `gesv` (`assume_a="gen"`) or `posv` (`assume_a="pos"`)."""
    _arguments.check_option("assume_a", assume_a, ("gen", "pos"))
    if assume_a == "pos":
        return posv(
            a, b, uplo=uplo, vector=vector, rcond=rcond, refine=refine, return_info=return_info
        )
    if uplo is not None:
        raise ValueError(f'`uplo={uplo!r}` needs `assume_a="pos"`: "gen" reads all of `a`')
    return gesv(a, b, vector=vector, rcond=rcond, refine=refine, return_info=return_info)
