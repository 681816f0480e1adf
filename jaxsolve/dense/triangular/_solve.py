"""Solves with the caller's triangles."""

import dataclasses
import functools
import numbers
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import Solver, differentiable_solve
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._reporting import reporting
from jaxsolve.dense.common._sides import checked_operands, solve_batch
from jaxsolve.dense.common._solutions import Solution
from jaxsolve.dense.triangular._checked import checked_substitution
from jaxsolve.dense.triangular._routines import Reading
from jaxsolve.dense.triangular._triangular import Triangular

Trans = Literal[0, 1, 2, "N", "T", "C"]


def as_reading(trans: object) -> Reading:
    if isinstance(trans, numbers.Integral) and 0 <= int(trans) <= 2:
        return Reading(int(trans))
    if isinstance(trans, str) and trans in ("N", "T", "C"):
        return Reading("NTC".index(trans))
    raise ValueError(f"`trans` must be one of 0, 1, 2, 'N', 'T', 'C', but got {trans!r}")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Substitution(Solver):
    a: Array
    form: Triangular = jax.tree.static()

    def solve(self, b: Array, transpose: bool = False) -> Array:
        return self.solve_and_report(b, transpose)[0]

    def solve_and_report(self, b: Array, transpose: bool) -> Solution:
        form, conjugates = self.form.transposed() if transpose else (self.form, False)
        x, status = checked_substitution(form, self.a, b.conj() if conjugates else b)
        return x.conj() if conjugates else x, status


def solve_in_turn(forms: tuple[Triangular, ...], a: Array, b: Array) -> Solution:
    """Solve with each of these triangles of `a`."""
    statuses = []
    for form in forms:
        b, status = differentiable_solve(form, a, _Substitution(lax.stop_gradient(a), form), b)
        statuses.append(status)
    return b, functools.reduce(jnp.maximum, statuses)  # a zero pivot goes before a bad `b`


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
