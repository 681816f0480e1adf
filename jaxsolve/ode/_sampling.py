"""Multigrid coarsens on the host, but inside `diffeqsolve` no state has values yet.

What it needs is which couplings are strong. The vector field tells that at almost any state, and
a poor guess costs only iterations.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxsolve.sparse._colouring import matrix_of
from jaxsolve.sparse._pattern import Pattern, scipy_matrix

# The weight of an entry that the sample leaves zero. It decides only in a row that has no other.
_FAINT = 1e-12


def _jacobian_at_ones(field: Callable[[Array], Array], y: Array, pattern: Pattern) -> np.ndarray:
    """Evaluate it with ones for the state, and for every traced array that `field` closes over."""

    def entries(y: Array) -> Array:
        return matrix_of(jax.linearize(field, y)[1], y, pattern).values

    traced = jax.make_jaxpr(entries)(y)

    def stand_in(x: Any) -> Any:
        if not isinstance(x, jax.core.Tracer):
            return x
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jnp.broadcast_to(jax.random.key(0, impl=jax.random.key_impl(x)), x.shape)
        return np.ones(x.shape, x.dtype)

    evaluate = jax.jit(lambda constants, y: jax.core.eval_jaxpr(traced.jaxpr, constants, y)[0])
    try:
        return np.asarray(evaluate(list(map(stand_in, traced.consts)), np.ones(y.shape, y.dtype)))
    except RuntimeError as error:
        raise ValueError(
            '`preconditioner="amg"` samples the vector field at a state of ones, and that failed; '
            "pass `sparse.amg(a)` instead, for a typical a = M - 0.3 h J"
        ) from error


def sampled_couplings(
    field: Callable[[Array], Array], y: Array, pattern: Pattern
) -> scipy.sparse.csr_array:
    """Return a diagonally dominant matrix whose couplings have the sizes of the Jacobian's."""
    sizes = np.nan_to_num(np.abs(_jacobian_at_ones(field, y, pattern)).astype(float), posinf=0)
    sizes = sizes / (sizes.max(initial=0) or 1) + _FAINT
    couplings = scipy_matrix(pattern, np.where(pattern.rows == pattern.indices, 0, sizes))
    diagonal = np.maximum(scipy_matrix(pattern, sizes).diagonal(), couplings.sum(axis=1))
    return scipy.sparse.csr_array(
        scipy.sparse.diags_array(np.maximum(diagonal, _FAINT)) - couplings
    )
