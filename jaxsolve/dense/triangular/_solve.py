"""Solves with the caller's triangles."""

import dataclasses
import functools
import numbers
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import Solver, differentiable_solve
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve._core._scaling import (
    exponents,
    largest_part,
    part_size,
    solve_shifted,
    times_power_of_two,
)
from jaxsolve._core._status import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve.dense.common._sides import checked_operands, solve_batch
from jaxsolve.dense.common._solutions import Solution, checked_solution
from jaxsolve.dense.triangular._routines import Reading
from jaxsolve.dense.triangular._triangular import Triangular

Trans = Literal[0, 1, 2, "N", "T", "C"]

_HEADROOM = 8  # in bits, so that the reciprocal of a pivot is a normal number


def as_reading(trans: object) -> Reading:
    if isinstance(trans, numbers.Integral) and 0 <= int(trans) <= 2:
        return Reading(int(trans))
    if isinstance(trans, str) and trans in ("N", "T", "C"):
        return Reading("NTC".index(trans))
    raise ValueError(f"`trans` must be one of 0, 1, 2, 'N', 'T', 'C', but got {trans!r}")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Substitution(Solver):
    """Solves with the triangular matrix diag(2^-shifts) `scaled`."""

    scaled: Array
    shifts: Array
    status: Array
    form: Triangular = jax.tree.static()

    @classmethod
    def of(cls, form: Triangular, a: Array, status: Array) -> "_Substitution":
        entries = form.entries(a)
        sizes = largest_part(entries, axis=1)
        status = first_failure(status, finiteness_status(sizes))
        plain = Triangular(
            form.lower == (form.reading == Reading.PLAIN), Reading.PLAIN, form.unit_diagonal
        )
        limits, levels = np.finfo(a.dtype), exponents(sizes)
        if form.unit_diagonal:
            return cls(entries, jnp.zeros_like(levels), status, plain)
        zero = first_true(part_size(jnp.diagonal(a)) < limits.tiny)
        status = first_failure(status, status_if(zero > 0, Status.SINGULAR, zero))
        # A light row rises clear of underflow. A heavy one hardly moves: it may hold tiny entries.
        shifts = jnp.clip(levels, -limits.maxexp // 4, limits.maxexp - _HEADROOM) - levels
        return cls(times_power_of_two(entries, shifts[:, None]), shifts, status, plain)

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return self.solve_and_report(b, transpose)[0]

    def solve_and_report(self, b: Array, transpose: bool) -> Solution:
        none = jnp.zeros(1, jnp.int32)
        before, after = (none, self.shifts) if transpose else (self.shifts, none)
        substitute = functools.partial(self.form.substitute, self.scaled, transpose=transpose)
        return checked_solution(solve_shifted(substitute, b, before, after), self.status)


def solve_in_turn(
    forms: tuple[Triangular, ...], a: Array, b: Array, status: Array | int = 0
) -> Solution:
    """Solve with each of these triangles of `a`, unless `status` or one of them fails."""
    status = jnp.asarray(status, jnp.int32)
    for form in forms:
        solver = _Substitution.of(form, lax.stop_gradient(a), status)
        b, status = differentiable_solve(form, a, solver, b)
    return b, jnp.asarray(status)


@functools.partial(jax.jit, static_argnums=(0, 3, 4))
def solve_triangles(
    forms: tuple[Triangular, ...], a: Array, b: Array, vector: bool | None, return_info: bool
) -> Any:
    member = functools.partial(solve_in_turn, forms)
    return solve_batch(member, a, b, square=True, vector=vector, return_info=return_info)


@reporting(Array)
def solve_triangular(
    a: Operand,
    b: Operand,
    *,
    trans: Trans = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    vector: bool | None = None,
    return_info: bool = False,
) -> Any:
    """Solve `a @ x = b` for a triangular `a`.

    Args:
        a: Matrices of shape `(..., n, n)`. Only one triangle is read.
        b: Vectors `(..., n)` or matrices `(..., n, k)`. The leading axes broadcast.
        trans: 1 or "T" solves with the transpose of `a`, and 2 or "C" with its adjoint.
        lower: Whether to read the lower triangle, not the upper.
        unit_diagonal: Whether to take the diagonal for ones, without reading it.
        vector: Whether `b` holds vectors. Needed only where its shape does not tell.
        return_info: Whether to return `(x, info)`.

    Returns:
        `x`. It is NaN for a member that fails, as one with a zero on its diagonal does.
    """
    _arguments.check_flag("lower", lower)
    _arguments.check_flag("unit_diagonal", unit_diagonal)
    form = Triangular(bool(lower), as_reading(trans), bool(unit_diagonal))
    operands = checked_operands(a, b, vector, return_info)
    return solve_triangles((form,), *operands, vector, bool(return_info))
