"""The least-squares solution of least norm, at a rank that does not depend on units."""

import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed, undifferentiable_where, with_value
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import scale_rows
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve._jax import _sharding
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._solutions import Solution, identity_if_failed
from jaxsolve.dense.lu._pivots import in_order
from jaxsolve.dense.qr._derivative import as_tall, is_tall, solve_with_qr
from jaxsolve.dense.qr._factors import QrFactors
from jaxsolve.dense.qr._row_scales import equilibrating_rows
from jaxsolve.dense.svd._elimination import pivot_orders
from jaxsolve.dense.svd._null_space import NullSpace


def solve_at_any_rank(a: Array, b: Array, damp: Array | None, has_tall_rank: bool) -> Solution:
    """The derivatives are those of the solution at a constant rank.

    With `has_tall_rank`, the rank is decided as for a tall matrix, even if `a` is wide.
    """
    x, status = _solve_constrained(a, b, damp, has_tall_rank)
    x = nan_if_failed(status, x)
    return undifferentiable_where(status != 0, lambda *_: x, a, b, damp), status


def _solve_constrained(a: Array, b: Array, damp: Array | None, has_tall_rank: bool) -> Solution:
    """Add rows that keep x out of the null space, or unknowns that span it: that has full rank."""
    # NaN must not reach the projectors' gradient, in case this member goes unused.
    status = first_failure(finiteness_status(a), finiteness_status(b))
    tall = identity_if_failed(finiteness_status(a), as_tall(a))
    b = jnp.where(status == 0, b, 0)
    constant = lax.stop_gradient(tall)
    row_scales = _rows_for_rank(constant, are_equations=has_tall_rank)
    space = NullSpace.of(constant, row_scales)
    if a.shape[0] == a.shape[1] and damp is None:
        # At full rank every equation is met, so the sizes of the rows are units and not weights.
        units = jnp.where((space.constraints != 0).any(), 1, row_scales)
        tall, constant, b = (scale_rows(x, units) for x in (tall, constant, b))
    onto_null, onto_rest = space.following(tall)
    n = tall.shape[1]
    damping = [] if damp is None else [damp.astype(a.dtype) * jnp.eye(n, dtype=a.dtype)]
    constraints = with_value(space.constraints, matmul(space.constraints, onto_null))
    projected = with_value(constant, matmul(tall, onto_rest))
    stacked = jnp.concatenate([projected, constraints, *damping])
    if is_tall(a):
        sides = jnp.pad(b, ((0, stacked.shape[0] - b.shape[0]), (0, 0)))
        x, solved = _solve_pivoted(stacked, sides)
    else:
        x, solved = _solve_pivoted(adjoint(stacked), matmul(onto_rest, b))
    status = first_failure(first_failure(status, space.status), solved)
    x = jnp.where(solved == 0, x, 0)
    return matmul(onto_rest, x) if is_tall(a) else x[: a.shape[1]], status


def _rows_for_rank(tall: Array, are_equations: bool) -> Array:
    scales = equilibrating_rows(tall)
    if tall.shape[0] == tall.shape[1] or not are_equations:
        return scales
    # Tame the heavy observations, but leave the lightest, which may be zero but for rounding.
    present = (tall != 0).any(axis=1)
    ranked = jnp.sort(jnp.where(present, scales, jnp.inf))
    is_middle = jnp.arange(ranked.size) == present.sum() // 2
    return jnp.minimum(scales, jnp.where(is_middle, ranked, 0).sum())


def _solve_pivoted(a: Array, b: Array) -> Solution:
    rows, columns = pivot_orders(lax.stop_gradient(as_tall(a)))
    equations, unknowns = (rows, columns) if is_tall(a) else (columns, rows)
    a, b = _sharding.vary_together(a[equations][:, unknowns], in_order(b, equations))
    qr = QrFactors.for_one_solve(lax.stop_gradient(as_tall(a)), b.shape[1], 0.0)
    x, status = solve_with_qr(qr, a, b)
    return x[jnp.argsort(unknowns)], status
