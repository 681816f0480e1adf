"""SciPy's name for the square solvers."""

from typing import Any, Literal

from jax import Array

from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve.dense.cholesky._factors import Cholesky
from jaxsolve.dense.common._hermitian import TRIANGLES, Uplo
from jaxsolve.dense.lu._factors import Lu
from jaxsolve.dense.systems._method import SquareMethod
from jaxsolve.dense.systems._square import solve_square

Structure = Literal["gen", "pos"]


def check_structure(assume_a: Structure, uplo: Uplo) -> None:
    _arguments.check_option("assume_a", assume_a, ("gen", "pos"))
    _arguments.check_option("uplo", uplo, TRIANGLES)
    if uplo is not None and assume_a == "gen":
        raise ValueError(f'`uplo={uplo!r}` needs `assume_a="pos"`: "gen" reads all of `a`')


def square_method(assume_a: Structure, uplo: Uplo) -> SquareMethod:
    check_structure(assume_a, uplo)
    return Cholesky(TRIANGLES[uplo]) if assume_a == "pos" else Lu()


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
    return solve_square(square_method(assume_a, uplo), a, b, vector, rcond, refine, return_info)
