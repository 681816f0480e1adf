"""Cholesky's factor as an array, and solves with one."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed, nan_where, with_derivatives_of
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve._jax._primitive import solution_results
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.cholesky._derivative import upper_factor
from jaxsolve.dense.cholesky._factors import Cholesky
from jaxsolve.dense.cholesky._routes import ROUTES
from jaxsolve.dense.common._hermitian import TRIANGLES, Uplo, adjoint, hermitian_view
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, unchanged
from jaxsolve.dense.common._sides import checked_operands
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.systems._condition import checked_factors
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.triangular._routines import Reading
from jaxsolve.dense.triangular._solve import solve_triangles
from jaxsolve.dense.triangular._triangular import Triangular


def _finished(a: Array, triangle: int, rcond: float | None, upper: bool) -> list[Array]:
    factors = checked_factors(Cholesky(triangle), a, rcond)
    u = jnp.triu(factors.upper)
    return [nan_where(factors.status != 0, u if upper else adjoint(u)), factors.status]


def _twin(a: Array, *, triangle: int, checks: int, upper: bool, masks: bool) -> list[Array]:
    """With `masks`, an infinite variance masks its variable, as a huge one nearly does."""
    rcond = None if checks == Checks.ALL else 0
    if not masks:
        return _finished(a, triangle, rcond, upper)
    is_mask = jnp.eye(a.shape[0], dtype=bool) & (a.real == jnp.inf)
    finite = jnp.where(is_mask, float(jnp.finfo(a.dtype).max) / 4, a)
    factor, status = _finished(finite, triangle, rcond, upper)
    return [jnp.where(is_mask & (status == 0), jnp.inf, factor), status]


cholesky_factor = Routine(
    "cholesky_factor",
    [2],
    functools.partial(solution_results, with_status=True),
    _twin,
    takes=ROUTES["cholesky_factor"],
)


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def _cholesky(a: Array, upper: bool, triangle: int, rcond: float | None, return_info: bool) -> Any:
    def plain(a: Array, upper: bool = upper) -> Outcome:
        checks = Checks.ALL if rcond is None else Checks.NONE
        factor, status = (
            _finished(a, triangle, rcond, upper)
            if rcond
            else cholesky_factor(
                a, triangle=triangle, checks=checks.value, upper=upper, masks=False
            )
        )
        return [factor], status

    def differentiable(a: Array) -> Outcome:
        [constant], status = plain(lax.stop_gradient(a), upper=True)
        assert status is not None
        u = upper_factor(hermitian_view(a, triangle), identity_if_failed(status, constant))
        return [nan_if_failed(status, u if upper else adjoint(u))], status

    member = functools.partial(with_derivatives_of, differentiable, plain)
    return run_operation(member, [a], if_empty=unchanged, return_info=return_info)


@reporting(Array)
def cholesky(
    a: Operand,
    *,
    upper: bool = False,
    uplo: Uplo = None,
    rcond: float | None = None,
    return_info: bool = False,
) -> Any:
    """Return the lower triangular `l` with `l @ l.mT.conj() == a`, and a positive diagonal.

    Args:
        a: Hermitian positive definite matrices of shape `(..., n, n)`.
        upper: Whether to return the adjoint of `l`.
        uplo: None needs `a` to be Hermitian but for rounding; "L" or "U" reads one triangle.
        rcond: None fails a member that is singular to working precision, and 0 skips that test.
            Above 0, it fails one whose estimated reciprocal condition number is below this.
        return_info: Whether to return `(l, info)`.

    Returns:
        The factor, with zeros in its other triangle. It is NaN for a member that fails.
    """
    _arguments.check_flag("upper", upper)
    _arguments.check_option("uplo", uplo, TRIANGLES)
    threshold = _arguments.as_tolerance("rcond", rcond)
    matrices = checked_matrices(a, return_info, square=True)
    return _cholesky(matrices, bool(upper), TRIANGLES[uplo], threshold, bool(return_info))


def _one_flag(flags: Any) -> Any:
    """`cho_factor` returns an array of equal flags, from a batch or through `jit`."""
    if isinstance(flags, Array | np.ndarray) and not isinstance(flags, jax.core.Tracer):
        values = np.unique(np.asarray(flags))
        return values[0] if values.size == 1 else flags
    return flags


@reporting(Array)
def cho_solve(
    c_and_lower: tuple[Operand, bool],
    b: Operand,
    *,
    vector: bool | None = None,
    return_info: bool = False,
) -> Any:
    """Solve `a @ x = b`, given the Cholesky factor of `a`.

    Args:
        c_and_lower: The factors `(..., n, n)`, and whether they are lower triangular, as those of
            `cholesky` are by default. Only that triangle is read.
        b: Vectors `(..., n)` or matrices `(..., n, k)`. The leading axes broadcast.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`. It is NaN for a member that fails, as one with a zero on its diagonal does.
    """
    c, lower = _arguments.as_pair("(c, lower)", c_and_lower)
    c, lower = checked_matrices(c, return_info, square=True, name="c"), _one_flag(lower)
    _arguments.check_flag("lower", lower)
    forms = Triangular(bool(lower)), Triangular(bool(lower), Reading.ADJOINT)
    operands = checked_operands(c, b, vector, return_info)
    return solve_triangles(forms if lower else forms[::-1], *operands, vector, bool(return_info))
