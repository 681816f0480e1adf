"""The test that a matrix which is given as positive definite is Hermitian."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve.sparse import _pattern
from jaxsolve.sparse._csr import CSR, on_pattern
from jaxsolve.sparse._routine import opaque, take

# Four units in bfloat16's last place, beside the diagonal, which bounds the terms of a Gram matrix.
_ROUNDING = 2.0**-5
# In units of eps, if one triangle is empty: a coarser rounding would have touched both.
_ROUNDING_OF_ONE_TRIANGLE = 256


def _with_adjoint(a: CSR) -> tuple[CSR, CSR]:
    a = on_pattern(a, _pattern.union(a.pattern, _pattern.transposition(a.pattern).pattern))
    return a, a.T.conj()


def lower_hermitian_part(a: CSR) -> CSR:
    a, adjoint = _with_adjoint(a)
    return on_pattern((a + adjoint) / 2, _pattern.lower_triangle(a.pattern))


def is_hermitian(a: CSR) -> Array:
    """Tell whether rounding explains the asymmetry, even that of a product in bfloat16."""
    a, adjoint = _with_adjoint(a)
    rows, columns = a.pattern.rows, a.pattern.indices
    roots = jnp.sqrt(jnp.abs(a.diagonal()))
    sizes = jnp.maximum(take(roots, rows) * take(roots, columns), jnp.abs(a.values))
    is_below = opaque(columns < rows)
    has_both = (is_below & (a.values != 0)).any() & (is_below & (adjoint.values != 0)).any()
    strict = _ROUNDING_OF_ONE_TRIANGLE * float(np.finfo(a.dtype).eps)
    tolerance = jnp.where(has_both, _ROUNDING, strict)
    return (jnp.abs(a.values - adjoint.values) <= tolerance * sizes).all()
