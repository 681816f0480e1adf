"""The matrix M of M y' = f(t, y), and the test of a start against its algebraic equations."""

import dataclasses
import traceback
from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax

from jaxsolve._core._matrices import matmul, scattered_values
from jaxsolve._core._scaling import largest_part, scale_columns, scale_rows, unit_scale
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.svd import svd
from jaxsolve.sparse._csr import CSR

Mass = Array | CSR

_MOST_ROWS_FOR_SVD = 512
# Of an equation's terms. The first step mends less, such as what an earlier integration left.
_TOLERATED_MISMATCH = 1e-3


def as_mass(matrix: Any, is_sparse: bool) -> Mass | None:
    if matrix is None:
        return None
    if scipy.sparse.issparse(matrix):
        matrix = CSR.from_scipy(matrix)
    mass = matrix if isinstance(matrix, CSR) else jnp.asarray(matrix)
    if len(mass.shape) != 2 or mass.shape[0] != mass.shape[1]:
        raise ValueError(f"`mass_matrix` must be square, but has shape {mass.shape}")
    if isinstance(mass, CSR) or not is_sparse:
        return mass
    if isinstance(matrix, jax.core.Tracer):
        raise TypeError("with a `pattern`, a traced `mass_matrix` must be a `sparse.CSR`")
    with jax.ensure_compile_time_eval():
        return CSR.from_dense(matrix)


def check_fits(mass: Mass, y: Array) -> None:
    if mass.shape[0] != y.size:
        raise ValueError(
            f"`mass_matrix` has shape {mass.shape}, but the state holds {y.size} numbers"
        )
    if mass.dtype.kind == "c" and y.dtype.kind != "c":
        raise TypeError("a complex `mass_matrix` needs a complex state")


def refuse_backsolve() -> None:
    """It would go back along y' = f, without M. diffrax does not tell a solver its adjoint."""
    loop = diffrax.BacksolveAdjoint.loop.__code__
    if any(frame.f_code is loop for frame, _ in traceback.walk_stack(None)):
        raise ValueError("`BacksolveAdjoint` cannot take a `mass_matrix`: use another adjoint")


def dense_mass(mass: Mass) -> Array:
    return mass.to_dense() if isinstance(mass, CSR) else mass


def times_mass(mass: Mass | None, x: Array) -> Array:
    if mass is None:
        return x
    return mass @ x if isinstance(mass, CSR) else matmul(mass, x)


def _sizes_of_terms(f: Callable[[Array, Array], Array], t: Array, y: Array) -> Array:
    """Estimate |J| |y| from a few slopes, with room for a y at zero and for rounding in t."""
    rounding = 100 * float(np.finfo(y.dtype).eps) / _TOLERATED_MISMATCH
    sizes = (jnp.abs(y) + largest_part(y) / 100 + rounding).astype(y.dtype)
    scattered = sizes * scattered_values(y.size, y.dtype)
    directions = (0 * t, sizes), (0 * t, scattered), (rounding * t, 0 * y)
    slopes = jnp.abs(jnp.stack([jax.jvp(f, (t, y), direction)[1] for direction in directions]))
    return jnp.where(jnp.isfinite(slopes), slopes, 0).max(axis=0)


def _mismatches(mass: Mass, values: Array, sizes: Array) -> tuple[Array, Array]:
    """Return the size of the part of `values` that no M y' can match, and what is tolerated."""
    n, eps = values.size, float(np.finfo(values.dtype).eps)
    if n > _MOST_ROWS_FOR_SVD:
        moduli = jax.tree.map(jnp.abs, mass)
        is_algebraic = times_mass(moduli, jnp.ones_like(sizes)) == 0
        return jnp.where(is_algebraic, jnp.abs(values), 0), _TOLERATED_MISMATCH * sizes

    def to_unit(matrix: Array, axis: int) -> Array:
        largest = largest_part(matrix, axis=axis)
        return unit_scale(jnp.where(largest > 0, largest, 1))[0]

    matrix = dense_mass(mass)
    rows, is_zero_row = to_unit(matrix, 1), (matrix == 0).all(axis=1)
    matrix = scale_rows(matrix, rows)
    # The rows of zeros stay out, so that their units do not mix with the others'.
    matrix = jnp.hstack([matrix, jnp.diag(is_zero_row).astype(matrix.dtype)])
    u, singular_values, _ = svd(scale_columns(matrix, to_unit(matrix, 0)), full_matrices=False)
    null = scale_columns(u, singular_values <= 4 * eps * singular_values[0])
    projector = matmul(null, adjoint(null))
    scaled = jnp.where(is_zero_row, 0, values * rows.astype(values.dtype))
    mismatch = jnp.abs(matmul(projector, scaled))
    tolerated = _TOLERATED_MISMATCH * matmul(
        jnp.abs(projector), jnp.where(is_zero_row, 0, sizes * rows)
    )
    tolerated += 8 * n * eps * largest_part(scaled)
    return (
        jnp.where(is_zero_row, jnp.abs(values), mismatch),
        jnp.where(is_zero_row, _TOLERATED_MISMATCH * sizes, tolerated),
    )


@dataclasses.dataclass(frozen=True)
class _Complaints:
    """A message for each equation, which is made only when it is needed."""

    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, equation: int) -> str:
        return (
            f"the start is inconsistent: y0 does not satisfy equation {equation} of "
            "M y' = f(t, y), counted from 0, which is algebraic alone or in a sum with others"
        )


def checked_start(mass: Mass, f: Callable[[Array, Array], Array], t: Array, y: Array) -> Array:
    """Return True, or raise at run time if f(t, y) lies outside the range of M."""
    mass, values, sizes = lax.stop_gradient((mass, f(t, y), _sizes_of_terms(f, t, y)))
    mismatch, tolerated = _mismatches(mass, values, sizes)
    is_off = mismatch > tolerated
    complaints: Any = _Complaints(y.size)
    return eqx.branched_error_if(jnp.array(True), is_off.any(), is_off.argmax(), complaints)  # type: ignore[no-any-return]
