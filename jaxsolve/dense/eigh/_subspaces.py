"""Orthonormal bases from matrix products. Their randomness is seeded, so results repeat."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import matmul
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.lu import gesv


def _key(seed: int) -> Array:
    return jax.random.key(seed, impl="threefry2x32")


def gaussian(rows: int, columns: int, dtype: np.dtype) -> Array:
    return jax.random.normal(_key(0), (rows, columns), np.float32).astype(dtype)


def _shifted_gram_factor(y: Array) -> list[Array]:
    wide = y.astype(np.result_type(y.dtype, np.float64))
    gram = matmul(adjoint(wide), wide)
    shift = 16 * float(np.finfo(np.float64).eps) * jnp.trace(gram)
    shifted = gram + shift * jnp.eye(len(gram), dtype=gram.dtype)
    return [lax.linalg.cholesky(shifted, symmetrize_input=False).astype(y.dtype)]


# A routine, because `vmap` would narrow 64-bit operations where `jax_enable_x64` is off.
_gram_factor_routine = Routine(
    "shifted_gram_factor",
    [2],
    lambda shape, dtype: [((shape[1], shape[1]), dtype)],
    _shifted_gram_factor,
    twin_needs_x64=True,
    on_gpu=_shifted_gram_factor,
)


def _divide_by_adjoint(y: Array, lower: Array) -> Array:
    return lax.linalg.triangular_solve(lower, y, lower=True, transpose_a=True, conjugate_a=True)


def condition(y: Array) -> Array:
    """Return a basis of the same space that is up to 10^6 times better conditioned.

    This is shifted CholeskyQR, with the Gram matrix in double precision.
    """
    return _divide_by_adjoint(y, *_gram_factor_routine(y))


def orthonormalize(y: Array) -> Array:
    """Return an orthonormal basis of the columns' space. They must be well conditioned."""
    return _divide_by_adjoint(y, lax.linalg.cholesky(matmul(adjoint(y), y), symmetrize_input=False))


def _scrambled_hartley_matrix(n: int, dtype: np.dtype) -> Array:
    """Return an orthogonal matrix that is unlikely to line up with anything."""
    rows = jnp.arange(n, dtype=np.uint32)
    turns = rows[:, None] * jax.random.permutation(_key(1), rows)[None, :] % n
    angles = 2 * np.pi * np.arange(n) / n
    entries = jnp.asarray(((np.cos(angles) + np.sin(angles)) / n**0.5).astype(dtype))
    return jax.random.rademacher(_key(2), (n, 1), np.int32).astype(dtype) * entries[turns]


def complement(q: Array) -> Array:
    """Return the columns that complete orthonormal ones to a unitary matrix.

    For a unitary [G1 G2], the block reflector I - (G1 - Q) inv(I - Q^H G1) (G1 - Q)^H takes G1 to
    Q, and so G2 to the complement. A G1 that is far from Q keeps that inverse small.
    """
    n, k = q.shape
    basis = _scrambled_hartley_matrix(n, q.dtype)
    overlaps = matmul(adjoint(q), basis)
    kernel = jnp.eye(k, dtype=q.dtype) - overlaps[:, :k]
    return basis[:, k:] + matmul(basis[:, :k] - q, gesv(kernel, overlaps[:, k:]))
