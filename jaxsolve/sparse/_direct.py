"""The sparse direct solver."""

import dataclasses
import operator
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import undifferentiable_where
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve._core._status import Info, Status, first_failure, unpack_status
from jaxsolve.dense.solve._factorization import SlogdetResult
from jaxsolve.sparse import _cudss, _superlu
from jaxsolve.sparse._arguments import working_dtype
from jaxsolve.sparse._checked_solve import checked_solve
from jaxsolve.sparse._csr import CSR, check_square, checked_sides, hermitian_part, with_diagonal
from jaxsolve.sparse._determinant import sign_and_logarithm
from jaxsolve.sparse._implicit import Report, ReportingSolver, implicit_solve
from jaxsolve.sparse._methods import CacheInfo, settings
from jaxsolve.sparse._programs import LARGE_PROGRAMS, bounded_jit
from jaxsolve.sparse._routine import opaque

Assumption = Literal["gen", "pos"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Direct(ReportingSolver):
    a: CSR
    verdict: Array | None  # the status of an earlier test of the matrix
    definite: bool = jax.tree.static()
    rcond: float | None = jax.tree.static()

    def solve_columns(self, b: Array, transpose: bool) -> tuple[Array, Report]:
        a = with_diagonal(self.a.T if transpose else self.a)
        x, status = checked_solve(
            a.values, b.T, pattern=a.pattern, definite=self.definite, rcond=self.rcond
        )
        return x.T, Report(status if self.verdict is None else first_failure(self.verdict, status))

    def for_derivative(self) -> "_Direct":
        return dataclasses.replace(self, rcond=0.0)


@bounded_jit(LARGE_PROGRAMS, static_argnums=(3, 4, 5))
def _solve(
    a: CSR,
    b: Array | np.ndarray,
    verdict: Array | None,
    definite: bool,
    rcond: float | None,
    return_info: bool,
) -> Any:
    dtype = working_dtype(a.values, b)
    a = a.astype(dtype)
    solver = _Direct(lax.stop_gradient(a), verdict, definite, rcond)
    x, report = implicit_solve(a, solver, jnp.asarray(b, dtype))
    return (x, unpack_status(report.status)) if return_info else x


def _checked_options(assume_a: Assumption, rcond: float | None) -> tuple[bool, float | None]:
    _arguments.check_option("assume_a", assume_a, ("gen", "pos"))
    return assume_a == "pos", _arguments.as_tolerance("rcond", rcond)


@reporting(Array)
def solve(
    a: CSR,
    b: Operand,
    *,
    assume_a: Assumption = "gen",
    rcond: float | None = None,
    return_info: bool = False,
) -> Any:
    """Solve `a x = b` by a sparse factorisation, and check the residual.

    Args:
        a: A square matrix.
        b: A vector (n,), or right-hand sides (n, k).
        assume_a: "gen" for LU, or "pos" for Cholesky's factorisation of a Hermitian positive
            definite matrix, both of whose triangles are stored.
        rcond: With None, a matrix that is singular to working precision is `SINGULAR`. With a
            number, one whose estimated reciprocal condition number is below that; 0 skips the test.
        return_info: Whether to return `(x, info)`.

    Returns:
        x, which is NaN if the solve failed.
    """
    options = _checked_options(assume_a, rcond)
    _arguments.check_flag("return_info", return_info)
    return _solve(a, checked_sides("b", b, check_square(a).shape), None, *options, return_info)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Factorization:
    """A factored sparse matrix: a pytree to keep, pass through `jit` and differentiate.

    The factors themselves are in a cache, where the matrix's values find them. If they have been
    evicted, a solve builds them again.
    """

    a: CSR
    _status: Array
    assume_a: Assumption = jax.tree.static()
    _has_own_limit: bool = jax.tree.static(default=False)  # a positive `rcond`

    @property
    def info(self) -> Info:
        return unpack_status(self._status)

    @overload
    def solve(self, b: Operand, *, return_info: Literal[False] = ...) -> Array: ...
    @overload
    def solve(self, b: Operand, *, return_info: Literal[True]) -> tuple[Array, Info]: ...
    def solve(self, b: Operand, *, return_info: Any = False) -> Any:
        """Do as `sparse.solve` does. The matrix is not tested again."""
        _arguments.check_flag("return_info", return_info)
        sides = checked_sides("b", b, check_square(self.a).shape)
        return _solve(self.a, sides, self._status, self.assume_a == "pos", 0.0, return_info)

    def slogdet(self) -> SlogdetResult:
        """Return the sign, or phase, of the determinant and the logarithm of its size.

        They are 0 and -inf for a singular matrix, and NaN after any other failure. They are found
        on the host, as is their gradient, even for a matrix on a GPU.
        """
        definite = self.assume_a == "pos"
        return _slogdet(check_square(self.a), self._status, definite, self._has_own_limit)


def _solve_untested(a: CSR, b: Array, definite: bool) -> Array:
    return _solve(a, b, None, definite, 0.0, False)  # type: ignore[no-any-return]


@bounded_jit(LARGE_PROGRAMS, static_argnums=(2, 3))
def _slogdet(a: CSR, status: Array, definite: bool, has_own_limit: bool) -> SlogdetResult:
    if a.shape[0] == 0:
        return SlogdetResult(jnp.ones((), a.dtype), a.values.real.sum())
    is_singular = (status == Status.SINGULAR.value) & (not has_own_limit)

    def of_matrix(a: CSR) -> SlogdetResult:
        a = with_diagonal(hermitian_part(a) if definite else a)
        sign, logarithm = sign_and_logarithm(_solve_untested, definite, a)
        return SlogdetResult(
            jnp.where(status == 0, sign, jnp.where(is_singular, 0, np.nan)),
            jnp.where(status == 0, logarithm, jnp.where(is_singular, -np.inf, np.nan)),
        )

    return undifferentiable_where(status != 0, of_matrix, a)


@bounded_jit(LARGE_PROGRAMS, static_argnums=(1, 2))
def _factor(a: CSR, definite: bool, rcond: float | None) -> Array:
    """Put the factors in the cache. A solve for zero fails only by the matrix's fault."""
    solver = _Direct(lax.stop_gradient(a), None, definite, rcond)
    zero = opaque(jnp.zeros((a.shape[0], 1), a.dtype))
    return solver.solve_and_report(zero, False)[1].status


def factorize(a: CSR, *, assume_a: Assumption = "gen", rcond: float | None = None) -> Factorization:
    """Factor and test a square matrix, for several solves. The options are `sparse.solve`'s."""
    options = _checked_options(assume_a, rcond)
    return Factorization(a, _factor(check_square(a), *options), assume_a, bool(options[1]))


def cache_info() -> CacheInfo:
    """Count the direct solver's factors and its work, over the host and all devices."""
    return CacheInfo(*map(operator.add, _superlu.cache.info(), _cudss.cache_info()))


def clear_cache() -> None:
    """Free all factors. Each `Factorization` stays valid."""
    _superlu.cache.clear()
    _cudss.reset_cache()


def configure(*, cache_size: int | None = None, deterministic: bool | None = None) -> None:
    """Clear the cache and set how the direct solver works, in functions already compiled too.

    Args:
        cache_size: The most factors that the host, and each device, holds. It starts as 8.
        deterministic: Whether cuDSS must give the same bits each time, which is slower. It starts
            as False.
    """
    _arguments.check_flag("deterministic", deterministic, optional=True)
    if cache_size is not None:
        settings.cache_size = _arguments.as_count("cache_size", cache_size, least=1)
    if deterministic is not None:
        settings.deterministic = bool(deterministic)
    clear_cache()
