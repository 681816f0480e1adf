"""A direct solve as a whole: scaled, tested, refined, and repeated with pivoting if need be."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxsolve import _sharding
from jaxsolve._derivatives import nan_where
from jaxsolve._info import Status, finiteness_status, first_failure, status_if
from jaxsolve._primitive import solution_results
from jaxsolve._scaling import times_power_of_two
from jaxsolve.dense._condition import reciprocal_condition
from jaxsolve.sparse import _cudss, _superlu
from jaxsolve.sparse._csr import CSR, row_sums
from jaxsolve.sparse._equilibration import equilibrate
from jaxsolve.sparse._hermitian import is_hermitian, lower_hermitian_part
from jaxsolve.sparse._methods import Method
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._refinement import Outcome, Solve, choose, overflow_status, refine
from jaxsolve.sparse._routine import SparseRoutine
from jaxsolve.sparse._singularity import refine_and_test


def _attempts(a: CSR, definite: bool, on_cuda: bool) -> list[Solve]:
    """Return the ways to solve, the fastest first. `a` must store its whole diagonal."""
    has_cudss = on_cuda and _cudss.load_cudss()
    if on_cuda and not has_cudss:
        _cudss.warn_of_absence()

    def solve(method: Method, a: CSR, b: Array) -> tuple[Array, Array]:
        results = (_cudss if has_cudss else _superlu).solve(method, a, b)
        _, x, status = _sharding.vary_together(b, *results)
        return x, status

    pivoted = functools.partial(solve, Method.PIVOTED_LU, a)
    if definite:
        # LU is for a matrix so ill-conditioned that its slight asymmetry defeats refinement.
        return [functools.partial(solve, Method.CHOLESKY, lower_hermitian_part(a)), pivoted]
    return [functools.partial(solve, Method.STATIC_LU, a), pivoted] if has_cudss else [pivoted]


def _solve(a: CSR, b: Array, definite: bool, on_cuda: bool, tested: bool) -> list[Array]:
    status = finiteness_status(a.values)
    scaled = equilibrate(a, definite)
    if definite:
        # Beside a diagonal of ones, only an entry of an indefinite matrix can overflow.
        has_overflowed = ~jnp.isfinite(scaled.a.values).all()
        status = first_failure(status, status_if(has_overflowed, Status.NOT_POSITIVE_DEFINITE))
        status = first_failure(status, status_if(~is_hermitian(scaled.a), Status.NOT_HERMITIAN))
    status = first_failure(status, overflow_status(b))
    b, exponents = scaled.scale_sides(b)
    attempts = _attempts(scaled.a, definite, on_cuda)

    def attempt(state: tuple[Array, Outcome, Array]) -> tuple[Array, Outcome, Array]:
        number, best, wanted = state
        solve = functools.partial(lax.switch, number, attempts)
        new = (refine_and_test if tested else refine)(solve, scaled.a, b, wanted)
        best = choose(wanted & ((number == 0) | (best.status != 0) | (new.status == 0)), new, best)
        may_mend = best.status == Status.NOT_CONVERGED if definite else best.status != 0
        return number + 1, best, wanted & jnp.where(best.status == 0, best.is_doubtful, may_mend)

    _, best, _ = lax.while_loop(
        lambda state: (state[0] < len(attempts)) & state[2].any(),
        attempt,
        *_sharding.vary_together((jnp.int32(0), Outcome(b, status, status == 0), status == 0)),
    )
    x = times_power_of_two(best.x, exponents)
    return [x, first_failure(best.status, overflow_status(x))]


def _reciprocal_condition(a: CSR, definite: bool, on_cuda: bool) -> Array:
    def solve(columns: Array, transpose: bool = False) -> Array:
        x, status = _solve(a.T if transpose else a, columns.T, definite, on_cuda, tested=False)
        return nan_where((status != 0).any(), x.T)

    # The row of the columns' sums has the matrix's 1-norm.
    return reciprocal_condition(row_sums(a.T).astype(a.dtype), jnp.atleast_2d, solve, solve)


def _solve_member(
    a: CSR, b: Array, *, definite: bool, rcond: float | None, on_cuda: bool
) -> list[Array]:
    x, status = _solve(a, b, definite, on_cuda, tested=rcond is None)
    if rcond:
        is_singular = _reciprocal_condition(a, definite, on_cuda) < rcond
        status = first_failure(status, status_if(is_singular, Status.SINGULAR))
    return [x, status]


def _solve_stack(values: Array, b: Array, *, pattern: Pattern, **options: Any) -> list[Array]:
    # In turn, so that a member's factors are still there for its refinement.
    return lax.map(lambda x: _solve_member(CSR(pattern, x[0]), x[1], **options), (values, b))  # type: ignore[no-any-return]


# It takes the values and the right-hand sides, and gives each of those a solution and a status.
checked_solve = SparseRoutine(
    "sparse_solve",
    2,
    functools.partial(solution_results, with_status=True),
    functools.partial(_solve_stack, on_cuda=False),
    functools.partial(_solve_stack, on_cuda=True),
)
