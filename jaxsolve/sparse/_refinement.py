"""Direct solves that are checked against the matrix, refined, and repeated with pivoting."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _sharding
from jaxsolve._info import Status, finiteness_status, first_failure, status_if
from jaxsolve._primitive import solution_results
from jaxsolve._scaling import largest_part, safe_scale, unit_scale
from jaxsolve.sparse import _cudss, _superlu
from jaxsolve.sparse._csr import CSR, on_pattern, row_sums
from jaxsolve.sparse._methods import Method
from jaxsolve.sparse._pattern import Pattern, lower_triangle
from jaxsolve.sparse._products import multiply_vectors
from jaxsolve.sparse._routine import SparseRoutine, take

# Solves with one matrix for each row of its argument, and returns the matrix's status too.
_Solve = Callable[[Array], tuple[Array, Array]]

Rows = TypeVar("Rows")

_MOST_SOLVES = 10
# In units of eps: the componentwise error that ends refinement, and the row-wise one that passes.
_SETTLED, _ACCEPTED = 32, 256


def _equilibrated(a: CSR, definite: bool) -> tuple[CSR, Array]:
    """Scale the rows by powers of two, so that their units do not choose the pivots."""
    if definite:
        return a, jnp.ones(a.shape[0], a.values.real.dtype)
    scales, _ = unit_scale(row_sums(a))
    return a.with_values(a.values * take(scales, a.pattern.rows)), scales


def _attempts(a: CSR, definite: bool, on_cuda: bool) -> list[_Solve]:
    """Return the ways to solve, the fastest first. `a` must store its whole diagonal."""
    has_cudss = on_cuda and _cudss.load_cudss()
    if on_cuda and not has_cudss:
        _cudss.warn_of_absence()

    def solve(method: Method, a: CSR, b: Array) -> tuple[Array, Array]:
        results = (_cudss if has_cudss else _superlu).solve(method, a, b)
        _, x, status = _sharding.vary_together(b, *results)
        return x, status

    if definite:
        return [functools.partial(solve, Method.CHOLESKY, on_pattern(a, lower_triangle(a.pattern)))]
    methods = [Method.STATIC_LU, Method.PIVOTED_LU] if has_cudss else [Method.PIVOTED_LU]
    return [functools.partial(solve, method, a) for method in methods]


class _Estimate(NamedTuple):
    """Each field has a row for each right-hand side."""

    x: Array
    residual: Array
    error: Array  # the largest |r| / (|A| |x| + |b|)
    row_error: Array  # the same, with x's largest entry in place of each


class _Progress(NamedTuple):
    best: _Estimate
    is_open: Array
    solves: Array
    status: Array


class _Outcome(NamedTuple):
    x: Array
    status: Array
    is_doubtful: Array  # it may have passed only because other entries of x are far larger


def _choose(flags: Array, new: Rows, old: Rows) -> Rows:
    """Take the flagged rows of each leaf from `new`."""
    return jax.tree.map(jax.vmap(jnp.where), jax.tree.map(lambda _: flags, new), new, old)  # type: ignore[no-any-return]


def _assess(a: CSR, b: Array, x: Array) -> _Estimate:
    residual = b - multiply_vectors(a.pattern, a.values, x)
    sizes = multiply_vectors(a.pattern, jnp.abs(a.values), jnp.abs(x)) + jnp.abs(b)
    bounds = row_sums(a)[None, :] * largest_part(x, axis=1)[:, None] + jnp.abs(b)

    def largest(scale: Array) -> Array:
        ratios = jnp.where(residual == 0, 0, jnp.abs(residual) / scale)
        return largest_part(ratios, axis=1)

    # Where the solution vanishes, the componentwise error has no reason to be small.
    return _Estimate(x, residual, largest(sizes + np.finfo(b.dtype).eps * bounds), largest(bounds))


def _refine(solve: _Solve, a: CSR, b: Array, wanted: Array) -> _Outcome:
    """Solve for the wanted rows of `b`. No row's steps depend on another's."""
    eps = float(np.finfo(b.dtype).eps)
    # The residual of a long row has more rounding of its own.
    slack = max(1, math.sqrt(np.diff(a.pattern.indptr).max()) / 32)

    def step(progress: _Progress) -> _Progress:
        old, is_open, solves, _ = progress
        correction, status = solve(jnp.where(is_open[:, None], old.residual, 0))
        new = _assess(a, b, old.x + correction)
        is_taken = is_open & (
            (new.error < old.error) | (new.row_error < old.row_error) | (solves == 0)
        )
        is_fast = (2 * new.error < old.error) | (2 * new.row_error < old.row_error)
        is_open = is_taken & is_fast & (new.error > _SETTLED * slack * eps) & (status == 0)
        return _Progress(_choose(is_taken, new, old), is_open, solves + 1, status)

    unknown = jnp.full(len(b), np.inf, b.real.dtype)
    zero = _Estimate(jnp.zeros_like(b), b, unknown, unknown)
    end, _, _, matrix_status = lax.while_loop(
        lambda progress: progress.is_open.any() & (progress.solves < _MOST_SOLVES),
        step,
        *_sharding.vary_together(_Progress(zero, wanted, jnp.int32(0), jnp.int32(0))),
    )
    is_hardly_better_than_zero = 2 * largest_part(end.residual, axis=1) > largest_part(b, axis=1)
    statuses = [
        matrix_status,
        _overflow_status(end.x),
        status_if(end.row_error > _ACCEPTED * slack * eps, Status.NOT_CONVERGED),
        # With so small a backward error, only a condition number near 1 / eps allows this.
        status_if(is_hardly_better_than_zero, Status.SINGULAR),
    ]
    return _Outcome(end.x, functools.reduce(first_failure, statuses), end.error > math.sqrt(eps))


_overflow_status = jax.vmap(finiteness_status)


def _is_hermitian(a: CSR) -> Array:
    eps = float(np.finfo(a.dtype).eps)
    return (row_sums(a - a.T.conj()) <= _ACCEPTED * eps * row_sums(a)).all()


def _solve_member(a: CSR, b: Array, definite: bool, on_cuda: bool) -> list[Array]:
    a, scales = _equilibrated(a, definite)
    b *= scales[None, :]
    down, up = safe_scale(largest_part(b, axis=1)[:, None])  # or residuals might underflow
    b *= down
    is_finite = jnp.isfinite(a.values).all() & jnp.isfinite(b).all(axis=1)
    best = _Outcome(b, jnp.full(len(b), Status.NOT_FINITE.value, np.int32), is_finite)
    for solve in _attempts(a, definite, on_cuda):
        wanted = is_finite & ((best.status != 0) | best.is_doubtful)
        new = _refine(solve, a, b, wanted)
        is_taken = wanted & ((best.status != 0) | (new.status == 0))
        best = _choose(is_taken, new, best)
    x, status = best.x * up, best.status
    if definite:
        is_misread = best.is_doubtful & ~_is_hermitian(a)
        status = first_failure(status, status_if(is_misread, Status.NOT_CONVERGED))
    return [x, first_failure(status, _overflow_status(x))]


def _solve_stack(values: Array, b: Array, *, pattern: Pattern, **options: bool) -> list[Array]:
    # In turn, so that a member's factors are still there for its refinement.
    return lax.map(lambda x: _solve_member(CSR(pattern, x[0]), x[1], **options), (values, b))  # type: ignore[no-any-return]


def _factor_stack(values: Array, *, pattern: Pattern, definite: bool, on_cuda: bool) -> list[Array]:
    def member(values: Array) -> Array:
        is_finite = finiteness_status(values) == 0
        status = jnp.full_like(is_finite, Status.NOT_FINITE.value, np.int32)
        for solve in _attempts(_equilibrated(CSR(pattern, values), definite)[0], definite, on_cuda):
            status = lax.cond(
                is_finite & (status != 0),
                lambda _, solve=solve: solve(values[:0].reshape(0, pattern.shape[0]))[1],
                lambda status: status,
                status,
            )
        return status

    return [lax.map(member, values[:, 0])]


# It takes the values and the right-hand sides, and gives each of those a solution and a status.
checked_solve = SparseRoutine(
    "sparse_solve",
    2,
    functools.partial(solution_results, with_status=True),
    functools.partial(_solve_stack, on_cuda=False),
    functools.partial(_solve_stack, on_cuda=True),
)

# It puts the factors of these values in the cache, and gives their status.
factor_status = SparseRoutine(
    "sparse_factor",
    1,
    lambda *_, **__: [((), np.int32)],
    functools.partial(_factor_stack, on_cuda=False),
    functools.partial(_factor_stack, on_cuda=True),
)
