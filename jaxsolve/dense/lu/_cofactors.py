"""The cofactors of a matrix of any rank, which are the gradient of its determinant.

det(A) A^-T is accurate however near A is to singular, if both come from the same factors. But its
derivatives cancel there, and a singular matrix has no inverse. Those cases eliminate with complete
pivoting until a few rows are left. Their Schur complement holds whatever is singular, and its
determinant is a small polynomial.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import OwnDerivative
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import part_size, split_product, times_power_of_two
from jaxsolve._core._status import Status, unpack_status
from jaxsolve._jax import _sharding
from jaxsolve._jax._batches import any_member
from jaxsolve.dense.lu._derivative import packed_factors
from jaxsolve.dense.lu._equilibration import equilibration
from jaxsolve.dense.lu._factors import LuFactors
from jaxsolve.dense.lu._routines import substitute_factors, unpack_shifts
from jaxsolve.dense.triangular._triangular import UNIT_LOWER, divide_by_upper

# Derivatives up to one order more than this lose no digits, whatever the rank.
_COMPLEMENT = 4
# Up to this order a cofactor is a difference of two products, which costs less than an inverse.
_MAX_PLAIN_ORDER = 3


def _leibniz(a: Array) -> Array:
    choices = np.eye(len(a), dtype=bool)[list(itertools.permutations(range(len(a))))]
    # Not `prod`, whose derivative JAX cannot take on an Explicit mesh.
    terms = functools.reduce(jnp.multiply, jnp.where(choices, a[None], 0).sum(axis=2).T)
    return jnp.sum(terms * np.linalg.det(choices).astype(a.dtype))


class _Elimination(NamedTuple):
    packed: Array  # with the complement in its last rows and columns
    rows: Array
    columns: Array
    sign: Array


def _eliminate(k: Array, state: _Elimination) -> _Elimination:
    places = jnp.arange(len(state.packed))
    is_left, is_later = places >= k, places > k
    sizes = jnp.where(is_left[:, None] & is_left[None, :], part_size(state.packed), -1)
    i = sizes.max(axis=1).argmax()
    j = jnp.where(places[:, None] == i, sizes, -1).max(axis=0).argmax()
    rows, columns = (jnp.where(places == k, x, jnp.where(places == x, k, places)) for x in (i, j))
    a = state.packed[rows].T[columns].T
    # To raise a pivot this far is to change the matrix no more than its rounding did.
    eps = float(np.finfo(a.dtype).eps)
    pivot = jnp.where(sizes.max() < eps, eps, a[k, k])
    column = jnp.where(is_later, a[:, k] / pivot, jnp.where(is_left, pivot, a[:, k]))
    a -= jnp.where(is_later[:, None] & is_later[None, :], column[:, None] * a[k][None, :], 0)
    return _Elimination(
        jnp.where(places[None, :] == k, column[:, None], a),
        state.rows[rows],
        state.columns[columns],
        jnp.where((i == k) == (j == k), state.sign, -state.sign),
    )


def _gradient(function: Callable[[Array], Array], a: Array) -> Array:
    value, pullback = jax.vjp(function, a)
    return jnp.asarray(pullback(jnp.ones_like(value))[0])


def _by_complement(a: Array) -> tuple[Array, Array]:
    """Return the cofactors, as a matrix and the exponent of two that it lacks."""
    constant, k, places = lax.stop_gradient(a), len(a) - _COMPLEMENT, jnp.arange(len(a))
    order, sign = _sharding.mapped_with(constant[0], places), jnp.ones_like(constant, shape=())
    start = _Elimination(*_sharding.vary_together(constant, order, order, sign))
    found = lax.fori_loop(0, k, _eliminate, start)
    p, q = ((x[:, None] == places[None, :]).astype(a.dtype) for x in (found.rows, found.columns))
    pivots = jnp.diagonal(found.packed)[:k]

    def over_pivots(b: Array) -> Array:
        """Return det B over the product of the pivots that it has at this point."""
        packed = packed_factors(b[:k, :k], found.packed[:k, :k])
        coupling = matmul(divide_by_upper(b[k:, :k], packed), UNIT_LOWER.solve(packed, b[:k, k:]))
        complement = b[k:, k:] - coupling
        # The value is the elimination's, in which equal rows cancel exactly.
        complement = found.packed[k:, k:] + (complement - lax.stop_gradient(complement))
        return jnp.exp(jnp.log(jnp.diagonal(packed) / pivots).sum()) * _leibniz(complement)

    cofactors = matmul(p.T, matmul(_gradient(over_pivots, matmul(p, matmul(a, q.T))), q))
    size, exponent = split_product(pivots)
    return cofactors * (found.sign * size), exponent


def _of_any_rank(a: Array) -> Array:
    rows, columns = equilibration(lax.stop_gradient(a))
    shifts = rows[:, None] + columns[None, :]
    scaled = times_power_of_two(a, shifts)
    cofactors, exponent = (
        (_gradient(_leibniz, scaled), 0) if len(a) <= _COMPLEMENT else _by_complement(scaled)
    )
    return times_power_of_two(cofactors, exponent + shifts - (rows + columns).sum(dtype=rows.dtype))


@OwnDerivative
def _from_factors(a: Array, factors: LuFactors) -> Array:
    identity = jnp.eye(len(a), dtype=a.dtype)
    inverse = substitute_factors(factors.triangles, factors.order, identity)
    (size, exponent), (rows, columns) = factors.determinant(), unpack_shifts(factors.shifts)
    regular = times_power_of_two(inverse.T * size, exponent + rows[:, None] + columns[None, :])
    regular = jnp.where(factors.status == 0, regular, 0)
    is_singular = unpack_status(factors.status).code == Status.SINGULAR

    def with_singular_members() -> Array:
        return jnp.where(is_singular, _of_any_rank(jnp.where(is_singular, a, identity)), regular)

    return jnp.asarray(lax.cond(any_member(is_singular), with_singular_members, lambda: regular))


@_from_factors.defjvp
def _from_factors_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    return jax.jvp(_of_any_rank, primals[:1], tangents[:1])


def cofactors(a: Array, factors: LuFactors) -> Array:
    """Return those of a finite `a`. They are meaningless if its factors are not even singular."""
    return _of_any_rank(a) if len(a) <= _MAX_PLAIN_ORDER else _from_factors(a, factors)
