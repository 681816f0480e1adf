"""The tests that the factors of a square matrix must pass. csrc/systems/checks.h has the same.

Rounding seldom leaves a singular matrix a zero pivot, or even a small one. It does leave it a
singular value below about eps, once its columns have unit length. One step of inverse iteration
from a fixed vector g gives a bound on that value that is never too low, and close if it is tiny.
"""

import enum

import jax.numpy as jnp
from jax import Array

from jaxsolve._core._matrices import scattered_values, squares
from jaxsolve._core._scaling import largest_part, part_size, scale_rows, unit_scale
from jaxsolve._core._status import Status, first_failure, status_if
from jaxsolve.dense.triangular._routines import Reading, solve_unit_lower, solve_upper

_MOST_EPS = 32  # so that a condition number of 0.01 / eps passes at any order


class Checks(enum.IntEnum):
    """The values of `Checks` in csrc/device/status.h."""

    NONE = 0
    GROWTH = 1
    ALL = 2

    @classmethod
    def beside(cls, rcond: float | None) -> "Checks":
        """The caller's `rcond` takes the place of the test for a singular matrix."""
        return cls.ALL if rcond is None else cls.GROWTH


def _order(lengths: Array) -> Array:
    return jnp.asarray(lengths.shape[0], lengths.dtype)


def _probe(factors: Array) -> Array:
    """Its mean is for the commonest null vector, whose entries all have one sign."""
    return 0.75 * scattered_values(factors.shape[0], factors.dtype)[:, None] + 0.25


def least_singular_value(lengths: Array) -> Array:
    """Return the least that can be told from zero, in a scaled matrix with that many columns."""
    return jnp.minimum(4 + jnp.sqrt(_order(lengths)) / 4, _MOST_EPS) * jnp.finfo(lengths.dtype).eps


def judge_cholesky(upper: Array, lengths: Array) -> Array:
    """Judge by the Rayleigh quotient of A^-1 at A^-1 g. `lengths` are the roots of A's diagonal.

    The kernels stop half a step sooner. LAPACK's factors of strongly correlated rows have larger
    errors than theirs, among which a null vector stands out less.
    """
    start = scale_rows(_probe(upper), lengths)
    x = scale_rows(solve_upper(upper, solve_upper(upper, start, Reading.ADJOINT)), lengths)
    further = solve_upper(upper, scale_rows(x, lengths), Reading.ADJOINT)
    passes = least_singular_value(lengths) * squares(further).sum() < squares(x).sum()
    return status_if(~passes, Status.SINGULAR)


def _is_singular(lu: Array, lengths: Array) -> Array:
    x = solve_upper(lu, solve_unit_lower(lu, _probe(lu)))
    x = x * unit_scale(largest_part(scale_rows(x, lengths)))[0].astype(x.dtype)
    x = x / jnp.sqrt(squares(scale_rows(x, lengths)).sum()).astype(x.dtype)
    weighted = scale_rows(scale_rows(x, lengths), lengths)
    y = solve_unit_lower(lu, solve_upper(lu, weighted, Reading.ADJOINT), Reading.ADJOINT)
    is_far = least_singular_value(lengths) ** 2 * squares(y).sum() < 1

    # The bound may be low only because the scaling is poor, as when both rows and columns of a
    # sparse matrix have units. Here y^H A x = 1, which rounding in the factors can change by about
    # eps |y|^T |L| |U| |x|, whatever the scaling.
    sizes, x, y = jnp.abs(lu), jnp.abs(x[:, 0]), jnp.abs(y[:, 0])
    left = y + (jnp.tril(sizes, -1) * y[:, None]).sum(axis=0)
    noise = (left * (jnp.triu(sizes) * x[None, :]).sum(axis=1)).sum()
    return jnp.logical_not(is_far | (2 * jnp.finfo(lu.dtype).eps * noise < 1))


def judge_lu(lu: Array, lengths: Array, checks: int) -> Array:
    """`lengths` are those of the columns of the matrix that was factorised."""
    most_growth = 16 * jnp.maximum(_order(lengths), 16)
    has_grown = (part_size(jnp.triu(lu)) > most_growth * lengths[None, :]).any()
    status = status_if(has_grown, Status.UNSTABLE)
    if checks != Checks.ALL:
        return status
    return first_failure(status, status_if(_is_singular(lu, lengths), Status.SINGULAR))
