"""The Hermitian matrix that `a` and `uplo` stand for."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core._matrices import squares
from jaxsolve._core._scaling import scale_columns, scale_rows
from jaxsolve._core._status import Status, status_if

Uplo = Literal["L", "U"] | None

# The values of `Triangle` in csrc/common/triangle.h.
TRIANGLES: dict[Uplo, int] = {None: 0, "L": 1, "U": 2}


def adjoint(a: Array) -> Array:
    return a.mT.conj()


def entries_read(a: Array, triangle: int) -> Array:
    """Return `a` with zeros in the triangle that is not read."""
    if triangle == TRIANGLES[None]:
        return a
    return jnp.tril(a) if triangle == TRIANGLES["L"] else jnp.triu(a)


def symmetry_status(a: Array, triangle: int, weights: Array, part: Array | None = None) -> Array:
    """Fail a finite `a` if both its triangles count, and differ by more than rounding explains.

    The `weights` of its rows and columns bring it to about unit size. The limits leave room for
    products in bfloat16, whatever the dtype is now. But rounding does not empty a whole triangle,
    so then far less passes. csrc/common/symmetry.h does the same.

    A caller that has the Hermitian `part` spares this a transposition.
    """
    if triangle != TRIANGLES[None]:
        return jnp.zeros_like(a, jnp.int32, shape=())
    rest = (a - adjoint(a)) * 0.5 if part is None else a - part
    whole, skew = (squares(scale_columns(scale_rows(x, weights), weights)) for x in (a, rest))
    is_triangular = (jnp.tril(a, -1) != 0).any() != (jnp.triu(a, 1) != 0).any()
    tolerance = jnp.where(is_triangular, 4 * float(np.finfo(a.dtype).eps), 2.0**-4)
    is_rounding = (skew.max() <= tolerance**2 * whole.max()) & (
        skew.sum() <= 2.0**-7 * whole.max() + 2.0**-12 * whole.sum()
    )
    return status_if(~(is_rounding & jnp.isfinite(skew.max())), Status.NOT_HERMITIAN)


def hermitian_view(a: Array, triangle: int) -> Array:
    """Return the Hermitian matrix as a linear function of `a`. It may overflow."""
    return _symmetrize(a, triangle, lambda x, y: (x + y) * 0.5)


def hermitian_matrix(a: Array, triangle: int) -> Array:
    """Return the Hermitian matrix, without overflow."""
    return _symmetrize(a, triangle, _safe_mean)


def _symmetrize(a: Array, triangle: int, mean: Callable[[Array, Array], Array]) -> Array:
    if triangle != TRIANGLES[None]:
        lower = a if triangle == TRIANGLES["L"] else adjoint(a)
        # For one `where` of both, XLA's CPU back end unrolls the matrix, and overflows its stack.
        a = jnp.tril(lower) + adjoint(jnp.tril(lower, -1))
        if not jnp.iscomplexobj(a):
            return a
    return mean(a, adjoint(a))


def _safe_mean(x: Array, y: Array) -> Array:
    # Not x / 2 + y / 2, which XLA rewrites as (x + y) / 2.
    total = x + y
    return jnp.where(jnp.isfinite(total), total * 0.5, x + (y * 0.5 - x * 0.5))
