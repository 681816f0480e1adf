"""Iterative refinement of a direct solver's solutions, and the check of their residuals."""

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
from jaxsolve._scaling import largest_part
from jaxsolve.sparse._csr import CSR, row_sums
from jaxsolve.sparse._products import multiply_vectors

# Solves with one matrix for each row of its argument, and returns the matrix's status too.
Solve = Callable[[Array], tuple[Array, Array]]

Rows = TypeVar("Rows")

_MOST_SOLVES = 10
# In units of eps: the componentwise error that ends refinement, and the row-wise one that passes.
_SETTLED, _ACCEPTED = 32, 256


class _Errors(NamedTuple):
    componentwise: Array  # the largest |r| / (|A| |x| + |b|)
    floored: Array  # the same, where no entry of x counts as less than eps times the largest
    row_wise: Array  # the same, with x's largest entry in place of each


class _Estimate(NamedTuple):
    """Each leaf has a row for each right-hand side."""

    x: Array
    residual: Array
    errors: _Errors


class _Progress(NamedTuple):
    best: _Estimate
    is_open: Array
    solves: Array
    status: Array


class Outcome(NamedTuple):
    x: Array
    status: Array
    is_doubtful: Array  # it may have passed only because other entries of x are far larger


def choose(flags: Array, new: Rows, old: Rows) -> Rows:
    """Take the flagged rows of each leaf from `new`."""
    return jax.tree.map(jax.vmap(jnp.where), jax.tree.map(lambda _: flags, new), new, old)  # type: ignore[no-any-return]


overflow_status = jax.vmap(finiteness_status)


def _assess(a: CSR, b: Array, x: Array) -> _Estimate:
    limits = np.finfo(b.dtype)
    residual = b - multiply_vectors(a.pattern, a.values, x)
    sizes = multiply_vectors(a.pattern, jnp.abs(a.values), jnp.abs(x)) + jnp.abs(b)
    bounds = row_sums(a)[None, :] * largest_part(x, axis=1)[:, None] + jnp.abs(b)
    scales = jnp.stack([sizes + limits.tiny / limits.eps, sizes + limits.eps * bounds, bounds])
    ratios = jnp.where(residual[None] == 0, 0, jnp.abs(residual)[None] / scales)
    return _Estimate(x, residual, _Errors(*largest_part(ratios, axis=2)))


def refine(solve: Solve, a: CSR, b: Array, wanted: Array) -> Outcome:
    """Solve for the wanted rows of `b`. No row's steps depend on another's."""
    eps = float(np.finfo(b.dtype).eps)
    # The residual of a long row has more rounding of its own.
    unit = eps * max(1, math.sqrt(np.diff(a.pattern.indptr).max()) / 32)

    def step(progress: _Progress) -> _Progress:
        old, is_open, solves, _ = progress
        correction, status = solve(jnp.where(is_open[:, None], old.residual, 0))
        new = _assess(a, b, old.x + correction)
        # Where the solution vanishes, the stricter errors have no reason to fall. So any may count.
        before, after = jnp.stack(old.errors), jnp.stack(new.errors)
        is_harmless = new.errors.row_wise <= jnp.maximum(old.errors.row_wise, _ACCEPTED * unit)
        is_taken = is_open & (((after < before).any(axis=0) & is_harmless) | (solves == 0))
        is_promising = ((2 * after < before) & (after > _SETTLED * unit)).any(axis=0)
        is_open = is_taken & is_promising & (status == 0)
        return _Progress(choose(is_taken, new, old), is_open, solves + 1, status)

    unknown = jnp.full(len(b), np.inf, b.real.dtype)
    zero = _Estimate(jnp.zeros_like(b), b, _Errors(unknown, unknown, unknown))
    (x, _, errors), _, _, matrix_status = lax.while_loop(
        lambda progress: progress.is_open.any() & (progress.solves < _MOST_SOLVES),
        step,
        *_sharding.vary_together(_Progress(zero, wanted, jnp.int32(0), jnp.int32(0))),
    )
    statuses = [
        matrix_status,
        overflow_status(x),
        status_if(errors.row_wise > _ACCEPTED * unit, Status.NOT_CONVERGED),
    ]
    return Outcome(x, functools.reduce(first_failure, statuses), errors.floored > math.sqrt(eps))
