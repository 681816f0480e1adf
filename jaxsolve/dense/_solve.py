"""SciPy's name for the square solvers."""

from typing import Any, Literal, overload

from jax import Array

from jaxsolve import _checks
from jaxsolve._checks import Operand
from jaxsolve._info import Info
from jaxsolve.dense._gesv import gesv
from jaxsolve.dense._hermitian import Uplo
from jaxsolve.dense._posv import posv

Structure = Literal["gen", "pos"]


@overload
def solve(
    a: Operand,
    b: Operand,
    *,
    assume_a: Structure = ...,
    uplo: Uplo = ...,
    vector: bool | None = ...,
    rcond: float | None = ...,
    refine: bool = ...,
    return_info: Literal[False] = ...,
) -> Array: ...
@overload
def solve(
    a: Operand,
    b: Operand,
    *,
    assume_a: Structure = ...,
    uplo: Uplo = ...,
    vector: bool | None = ...,
    rcond: float | None = ...,
    refine: bool = ...,
    return_info: Literal[True],
) -> tuple[Array, Info]: ...
@overload
def solve(
    a: Operand,
    b: Operand,
    *,
    assume_a: Structure = ...,
    uplo: Uplo = ...,
    vector: bool | None = ...,
    rcond: float | None = ...,
    refine: bool = ...,
    return_info: bool,
) -> Array | tuple[Array, Info]: ...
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
    _checks.check_option("assume_a", assume_a, ("gen", "pos"))
    if assume_a == "pos":
        return posv(
            a, b, uplo=uplo, vector=vector, rcond=rcond, refine=refine, return_info=return_info
        )
    if uplo is not None:
        raise ValueError(f'`uplo={uplo!r}` needs `assume_a="pos"`: "gen" reads all of `a`')
    return gesv(a, b, vector=vector, rcond=rcond, refine=refine, return_info=return_info)
