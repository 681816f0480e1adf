"""Which computed eigenvalues cannot be told from zero.

No multiple of the largest one decides that: the small eigenvalues of a graded matrix may be exact,
or noise, by the solver and the order of the rows. So each pair is measured against the matrix.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._matrices import matmul, squares
from jaxsolve._core._scaling import divide_by_real, scale_columns, unit_scale
from jaxsolve._jax._batches import any_member
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint, hermitian_matrix

_TOLERATED = 1 / 256  # about the error of a value that is just too large to be measured


def _best_values(w: Array, v: Array, a: Array, row_sizes: Array) -> tuple[Array, ...]:
    """Return `w`, or the Rayleigh quotient where that is nearer; and two kinds of likely errors.

    The first are those of the values. The second would harm an inverse as much as the pairs' do.
    """
    products = matmul(a, v)
    quotients = (v.conj() * products).sum(axis=0).real
    residuals, shifts = products - scale_columns(v, quotients), jnp.abs(quotients - w)
    bounds = jnp.abs(residuals).sum(axis=0)  # no squares, which would underflow
    gaps = jnp.maximum(row_sizes[:, None], jnp.abs(w)[None, :])
    second_order = squares(divide_by_real(residuals, jnp.sqrt(gaps))).sum(axis=0)
    best = jnp.where(2 * jnp.minimum(bounds, second_order) < shifts, quotients, w)
    # Mixing with near eigenvalues escapes `second_order`, so only a bound excuses the shift.
    errors = jnp.where(2 * bounds < shifts, bounds, shifts + second_order)
    sizes = jnp.maximum(jnp.abs(best), np.finfo(w.dtype).tiny)
    couplings = jnp.abs(matmul(adjoint(v), residuals))
    mixing = couplings / jnp.maximum(sizes[:, None], sizes[None]) * (sizes[None] + couplings)
    return best, errors, jnp.abs(best - quotients) + second_order + mixing.max(axis=0)


def _sensitivities(v: Array, a: Array, row_sizes: Array) -> Array:
    """Estimate how far the eigenvalues move for unrelated relative errors in the entries."""
    inverse_roots = lax.rsqrt(row_sizes)
    balanced = jnp.minimum(jnp.abs(a) * inverse_roots[:, None] * inverse_roots[None, :], 1)
    lengths = row_sizes * jnp.sqrt(squares(balanced).sum(axis=1))
    return (squares(v) * lengths[:, None]).sum(axis=0)


@functools.partial(jax.jit, static_argnums=3)
def zero_unresolved(
    w: Array, v: Array, a: Array, triangle: int, slack: Array | float
) -> tuple[Array, Array]:
    """Return `w` with zero for each value within its errors of that. It may no longer ascend.

    Also return the errors of the small values that remain, where they are the solver's doing: more
    than the rounding of `a` explains. The others' are zero.

    A `slack` above zero says that `a` should be semidefinite. Negative values then also vanish up
    to that share of the largest, plus what the rounding that made `a` asymmetric explains.
    """
    limits, order = np.finfo(w.dtype), jnp.asarray(w.size).astype(w.dtype)
    eps, largest = float(limits.eps), jnp.abs(w).max()
    is_small = jnp.abs(w) <= 4 * jnp.maximum(order, 16) * eps * largest
    is_unexpected = (w < 0) & (slack > 0)

    def measure(w: Array, v: Array, given: Array) -> tuple[Array, Array]:
        down, up = unit_scale(largest)
        given *= down.astype(given.dtype)
        scaled, a = w * down, hermitian_matrix(given, triangle)
        # The diagonal of |A|, which gives each row its scale even if A is indefinite.
        row_sizes = scale_columns(squares(v), jnp.abs(scaled)).sum(axis=1)
        row_sizes = jnp.maximum(row_sizes, jnp.maximum(jnp.abs(jnp.diagonal(a)), limits.tiny))
        best, errors, harms = _best_values(scaled, v, a, row_sizes)
        # The entries are often sums of about n terms, as in a Gram matrix.
        inherent = (4 + jnp.sqrt(order) / 2) * eps * _sensitivities(v, a, row_sizes)
        w = jnp.where(is_small, jnp.where(jnp.abs(best) <= 2 * errors + inherent, 0, best * up), w)

        depth = slack * (largest * down)
        if triangle == TRIANGLES[None]:  # the norm of noise is twice the length of its rows
            depth += 4 * jnp.sqrt(squares(given - a).sum(axis=1).max())
        w = jnp.where((slack > 0) & (w < 0) & (-w * down <= depth), 0, w)
        return w, jnp.where(is_small & (w != 0) & (harms > inherent), harms * up, 0)

    is_needed = any_member((is_small | is_unexpected).any())
    return lax.cond(is_needed, measure, lambda w, v, a: (w, 0 * w), w, v, a)  # type: ignore[no-any-return]


def is_spoilt(f: Callable[[Array], Array], w: Array, errors: Array) -> Array:
    """Tell whether the errors of `w` show in `f(w)`, for an f that is steep at zero.

    One with a floor or a ridge above the rounding of the largest value does not rely on the small
    ones, and is as accurate as the matrix's norm allows.
    """
    values = f(w)
    size = jnp.abs(values).max()
    at_zero, at_noise = f(jnp.arange(2, dtype=w.dtype) * np.finfo(w.dtype).eps * jnp.abs(w).max())
    is_gentle = jnp.abs(at_zero - at_noise) <= size / 2
    changes = jnp.where(errors > 0, jnp.abs(f(w - jnp.sign(w) * errors) - values), 0)
    return ~is_gentle & (changes > _TOLERATED * size).any()
