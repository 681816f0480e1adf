"""Orthonormal bases, mostly from products on the tensor cores. Their randomness is seeded."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._arguments import Shape
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import scale_rows
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.cholesky._cholesky import cholesky_factor
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint
from jaxsolve.dense.qr._householder import Reflectors
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.triangular._routines import Reading, solve_upper, substitute


class Form(enum.IntEnum):
    """The values of `ProductForm` in csrc/device/product.h."""

    PLAIN = 0  # left right
    RIGHT_ADJOINT = 1  # left right^H
    FROM_IDENTITY = 2  # I - left^H right


def _product_twin(left: Array, right: Array, *, form: int, rows: int) -> list[Array]:
    if form == Form.FROM_IDENTITY:
        return [jnp.eye(rows, right.shape[1], dtype=left.dtype) - matmul(adjoint(left), right)]
    return [matmul(left, right if form == Form.PLAIN else adjoint(right))]


def _product_results(shape: Shape, dtype: np.dtype, form: int, rows: int) -> list[Result]:
    return [((rows, shape[0 if form == Form.RIGHT_ADJOINT else 1]), dtype)]


_product = Routine(
    "bounded_product",
    [2, 2],
    _product_results,
    _product_twin,
    python_options=["rows"],
    takes=lambda call: call.dtype == np.float32 and call.problems == 1,
)


def product(left: Array, right: Array, form: Form = Form.PLAIN) -> Array:
    """Multiply matrices whose entries are below 8 in size. A larger one may give NaN."""
    rows = left.shape[1 if form == Form.FROM_IDENTITY else 0]
    return _product(left, right, form=form.value, rows=rows)[0]


def random_directions(rows: int, columns: int, dtype: np.dtype) -> Array:
    """Return entries below 1 in size, the same at every call."""
    key = jax.random.key(0, impl="threefry2x32")
    return jax.random.uniform(key, (rows, columns), np.float32, -1, 1).astype(dtype)


def conditioned_rows(rows: Array) -> Array:
    """Return a basis of their span that is far better conditioned, by shifted CholeskyQR."""
    gram, k = product(rows, rows, Form.RIGHT_ADJOINT), len(rows)
    shift = (4 + k**0.5 / 4) * float(np.finfo(rows.dtype).eps) * jnp.diagonal(gram).real.max()
    gram += jnp.where(shift > 0, shift, 1).astype(gram.dtype) * jnp.eye(k, dtype=gram.dtype)
    upper, _ = cholesky_factor(
        gram, triangle=TRIANGLES["U"], checks=Checks.NONE.value, upper=True, masks=False
    )
    return solve_upper(upper, rows, Reading.ADJOINT)


def basis_from(columns: Array, count: int) -> Array:
    """Return `count` columns of the Q of these, whose largest should be of about unit size.

    Q is I - V T V^H, where (I + diag(taus) striu(V^H V)) T = diag(taus).
    """
    reflectors, (n, k) = Reflectors.of(columns), columns.shape
    rows = adjoint(jnp.tril(reflectors.packed, -1)) + jnp.eye(k, n, dtype=columns.dtype)
    taus = reflectors.taus()
    overlaps = scale_rows(product(rows, rows, Form.RIGHT_ADJOINT), taus)
    start = scale_rows(rows[:, :count], taus)
    weights = substitute(overlaps, start, False, Reading.PLAIN, unit_diagonal=True)
    return product(rows, weights, Form.FROM_IDENTITY)
