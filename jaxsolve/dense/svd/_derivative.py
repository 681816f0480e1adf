"""The derivatives of singular values and vectors, of every order, and where they do not exist."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import implicit_hermitian_solve
from jaxsolve._autodiff._rules import (
    OwnDerivative,
    held_where,
    last_tangent_where,
    nan_tangent_where,
)
from jaxsolve._core._matrices import matmul, squares
from jaxsolve._core._scaling import divide_by_real, scale_columns
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.eigh._derivative import ULPS, Spectrum, eigenpairs


def doubts_of(tall: Array, u: Array, values: Array, v: Array) -> Array:
    """Return how far the solver's errors and those of the entries could have moved each value.

    A value is judged by the lines that its vectors lie in, so that the small ones of a graded
    matrix stay apart, as long as their squares are in range. The matrix is of unit size.
    """
    tall, limits = lax.stop_gradient(tall), np.finfo(values.dtype)
    errors = jnp.abs((u.conj() * matmul(tall, v)).sum(axis=0) - values.astype(u.dtype))
    sizes = [
        (squares(vectors) * jnp.sqrt(squares(tall).sum(axis))[:, None]).sum(axis=0)
        for vectors, axis in ((u, 1), (v, 0))
    ]
    least = math.sqrt(limits.tiny / limits.eps)
    return 2 * errors + ULPS * float(limits.eps) * (jnp.maximum(*sizes) + values) + least


def ties_with_next(values: Array, doubts: Array) -> Array:
    return values[:-1] - values[1:] <= doubts[:-1] + doubts[1:]


def _solve_with_modulus(y: Array, modulus: Array, v: Array, values: Array) -> Array:
    """Return Y P^-1, for a `modulus` P whose eigenpairs are these constants."""
    return adjoint(
        implicit_hermitian_solve(
            lambda x: matmul(modulus, x),
            lambda r: matmul(v, divide_by_real(matmul(adjoint(v), r), values[:, None])),
            adjoint(y),
        )
    )


def _is_real_square(tall: Array) -> bool:
    """Its U has no phase and no complement, whose derivatives would grow as a value shrinks."""
    return tall.shape[0] == tall.shape[1] and not jnp.iscomplexobj(tall)


@OwnDerivative
def _left_pairs(tall: Array, v: Array, u: Array, values: Array, is_loose: Array) -> list[Array]:
    """Return `u` and `values` as functions of the matrix and its right vectors.

    They are constants, but for the `u` of a real square matrix.
    """
    return [u, values]


@_left_pairs.defjvp
def _left_pairs_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    """From A v = s u, with dv orthogonal to v: ds = Re u^H dA v, and s du = dA v + A dv - ds u."""
    (tall, v, _, _, is_loose), (da, dv, du, *_) = primals, tangents
    outputs, loose = _left_pairs(*primals), is_loose[None, :]
    u, values = held_where(loose, outputs[0]), held_where(is_loose, outputs[1])
    moved = matmul(da, held_where(loose, v))
    ds = (u.conj() * moved).sum(axis=0).real
    if not _is_real_square(tall):
        moved += matmul(tall, jnp.where(loose, 0, dv)) - scale_columns(u, ds)
        du = nan_tangent_where(loose, divide_by_real(moved, jnp.where(loose, 1, values[None, :])))
    return outputs, [du, last_tangent_where(is_loose, tall, ds)]


@OwnDerivative
def _complement(u: Array, rest: Array, is_loose: Array) -> Array:
    """Return the constant columns that complete `u`, as a function of that."""
    return rest


@_complement.defjvp
def _complement_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    """From U^H N = 0, with dN orthogonal to N: dN = -U dU^H N."""
    u, _, is_loose = primals
    rest = _complement(*primals)
    turned = matmul(adjoint(tangents[0]), held_where(is_loose, rest))
    return rest, nan_tangent_where(is_loose, -matmul(held_where(is_loose, u), turned))


def triplets(tall: Array, whole_u: Array, values: Array, v: Array) -> list[Array]:
    """Return the constants as functions of `tall`, which is of unit size.

    V is the eigenvectors of A^H A. Its derivative is as accurate as the gaps allow, since only the
    values and vectors of A itself divide.
    """
    n = values.size
    u = whole_u[:, :n]
    doubts = doubts_of(tall, u, values, v)
    spectrum = Spectrum(values**2, v, ties_with_next(values, doubts), None)
    _, right = eigenpairs(True, spectrum, matmul(adjoint(tall), tall), None)
    if _is_real_square(tall):
        _, u = eigenpairs(
            True, dataclasses.replace(spectrum, vectors=u), matmul(tall, tall.T), None
        )
    is_zero = values <= doubts
    left, moving = _left_pairs(tall, right, u, values, spectrum.is_tied() | is_zero)
    if whole_u.shape[1] == n:
        return [left, moving, right]
    # Several columns are a tie of zeros. One has a derivative, also if the other vectors have none.
    is_loose = is_zero.any() | (whole_u.shape[1] > n + 1)
    span = isometry(tall, u, jnp.where(is_zero, 1, values), v)
    return [jnp.concatenate([left, _complement(span, whole_u[:, n:], is_loose)], 1), moving, right]


@OwnDerivative
def isometry(tall: Array, u: Array, values: Array, v: Array) -> Array:
    """Return W = U V^H as a function of A = W P. The others are constants; a value may be < 0."""
    return matmul(u, adjoint(v))


@isometry.defjvp
def _isometry_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    """dW = W K + (I - W W^H) dA P^-1, where K is skew and P K + K P = W^H dA - dA^H W.

    Only sums of values divide, so ties do no harm. A real K has no diagonal, which may hold a zero.
    """
    (tall, _, values, v), da = primals, tangents[0]
    w = isometry(*primals)
    modulus, inner = matmul(adjoint(w), tall), matmul(adjoint(w), da)
    sums = values[:, None] + values[None, :]
    if not jnp.iscomplexobj(tall):
        sums = jnp.where(jnp.eye(values.size, dtype=bool), 1, sums)

    def solve(y: Array) -> Array:
        rotated = divide_by_real(matmul(matmul(adjoint(v), y), v), sums)
        return matmul(matmul(v, rotated), adjoint(v))

    skew = implicit_hermitian_solve(
        lambda y: matmul(modulus, y) + matmul(y, modulus), solve, inner - adjoint(inner)
    )
    if tall.shape[0] == values.size:
        return w, matmul(w, skew)
    return w, matmul(w, skew) + _solve_with_modulus(da - matmul(w, inner), modulus, v, values)
