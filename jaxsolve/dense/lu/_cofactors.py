"""The cofactors of a matrix of any rank, which are the gradient of its determinant.

det(A) A^-T is accurate however near A is to singular, if both come from the same factors. But its
derivatives cancel there, and a singular matrix has no inverse. Those cases take constant singular
vectors, which leave a matrix B that is diagonal at the point. Then det B = det B11 det S for the
Schur complement S of the few least singular values, whose determinant is a small polynomial.
"""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import OwnDerivative
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import scale_rows, split_product, times_power_of_two
from jaxsolve._core._status import Status, unpack_status
from jaxsolve._jax import _sharding
from jaxsolve._jax._batches import any_member
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.lu._derivative import packed_factors
from jaxsolve.dense.lu._equilibration import equilibration
from jaxsolve.dense.lu._factors import Lu, LuFactors
from jaxsolve.dense.lu._routines import substitute_factors, unpack_shifts
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.triangular._derivative import UNIT_LOWER, divide_by_upper

# Derivatives up to one order more than this lose no digits, whatever the rank.
_COMPLEMENT = 4
# Up to this order a cofactor is a difference of two products, which rounding cannot spoil.
_MAX_PLAIN_ORDER = 3


def _leibniz(a: Array) -> Array:
    choices = np.eye(len(a), dtype=bool)[list(itertools.permutations(range(len(a))))]
    # Not `prod`, whose derivative JAX cannot take on an Explicit mesh.
    terms = functools.reduce(jnp.multiply, jnp.where(choices, a[None], 0).sum(axis=2).T)
    return jnp.sum(terms * np.linalg.det(choices).astype(a.dtype))


def _by_complement(b: Array, k: int) -> Array:
    """Return the determinant of a matrix whose leading block of order k is the identity."""
    if k == 0:
        return _leibniz(b)
    packed = packed_factors(*_sharding.vary_together(b[:k, :k], jnp.eye(k, dtype=b.dtype)))
    coupling = matmul(divide_by_upper(b[k:, :k], packed), UNIT_LOWER.solve(packed, b[:k, k:]))
    return jnp.exp(jnp.log(jnp.diagonal(packed)).sum()) * _leibniz(b[k:, k:] - coupling)


def _gradient(k: int, b: Array) -> Array:
    value, pullback = jax.vjp(lambda b: _by_complement(b, k), b)
    return jnp.asarray(pullback(jnp.ones_like(value))[0])


def _by_singular_vectors(a: Array) -> tuple[Array, Array]:
    """Return the cofactors, as a matrix and the exponent of two that it lacks."""
    constant, k = lax.stop_gradient(a), len(a) - _COMPLEMENT
    u, values, vh = jnp.linalg.svd(constant)
    # To raise a singular value this far is to change the matrix by less than its rounding did.
    leading = jnp.maximum(values[:k], np.finfo(a.dtype).eps ** 2 * jnp.maximum(values[0], 1))
    left = scale_rows(adjoint(u), jnp.pad(1 / leading, (0, _COMPLEMENT), constant_values=1))
    diagonal = jnp.pad(values[k:], (k, 0), constant_values=1).astype(a.dtype)
    b = jnp.eye(len(a), dtype=a.dtype) * diagonal[None, :]
    b += matmul(left, matmul(a - constant, adjoint(vh)))
    phase = jnp.sign(Lu().factor(matmul(u, vh), Checks.NONE).factors.determinant()[0])
    size, exponent = split_product(leading)
    cofactors = matmul(left.T, matmul(_gradient(k, b), vh.conj()))
    return cofactors * (phase * size.astype(a.dtype)), exponent


def _of_any_rank(a: Array) -> Array:
    rows, columns = equilibration(lax.stop_gradient(a))
    shifts = rows[:, None] + columns[None, :]
    scaled = times_power_of_two(a, shifts)
    cofactors, exponent = (
        (_gradient(0, scaled), 0) if len(a) <= _MAX_PLAIN_ORDER else _by_singular_vectors(scaled)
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
        # This waits for the inverse: two batches of LAPACK calls side by side can deadlock.
        return jnp.where(is_singular, _of_any_rank(jnp.where(is_singular, a, identity)), regular)

    return jnp.asarray(lax.cond(any_member(is_singular), with_singular_members, lambda: regular))


@_from_factors.defjvp
def _from_factors_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    return jax.jvp(_of_any_rank, primals[:1], tangents[:1])


def cofactors(a: Array, factors: LuFactors) -> Array:
    """Return those of a finite `a`. They are meaningless if its factors are not even singular."""
    return _of_any_rank(a) if len(a) <= _MAX_PLAIN_ORDER else _from_factors(a, factors)
