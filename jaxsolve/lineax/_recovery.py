"""The `CSR` behind an operator."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import lineax as lx
from jax import lax

from jaxsolve.lineax._operator import SparseOperator
from jaxsolve.lineax._space import common_dtype, flat_product
from jaxsolve.sparse._csr import CSR, as_pattern
from jaxsolve.sparse._jacobian import matrix_of, rows_beyond_pattern
from jaxsolve.sparse._pattern import Pattern, with_diagonal

_BEYOND_PATTERN = (
    "the operator has an entry outside the `pattern` that its solver was given, or is complex and "
    "not holomorphic. Rows and columns are numbered as by `jax.flatten_util.ravel_pytree`"
)


def solver_pattern(pattern: Any) -> Pattern | None:
    """Add the diagonal, so that the pattern of J serves for an implicit step's I - h J."""
    return None if pattern is None else with_diagonal(as_pattern(pattern))


def find_matrix(operator: lx.AbstractLinearOperator, pattern: Pattern | None) -> CSR | None:
    """Return the matrix that the operator holds, or else recover it if there is a pattern."""
    while isinstance(operator, lx.TaggedLinearOperator):
        operator = operator.operator
    if isinstance(operator, SparseOperator):
        return lax.stop_gradient(operator.a)
    if pattern is None:
        return None
    product = flat_product(lx.linearise(operator))
    like = jnp.zeros(operator.in_size(), common_dtype(operator))
    a = lax.stop_gradient(matrix_of(product, like, pattern)).astype(like.dtype)
    is_wrong = rows_beyond_pattern(product, like, a).any() & jnp.isfinite(a.values).all()
    # An error and not a result, to which diffrax would answer with ever shorter steps.
    return a.with_values(eqx.error_if(a.values, is_wrong, _BEYOND_PATTERN))


def require_matrix(name: str, operator: lx.AbstractLinearOperator, pattern: Pattern | None) -> CSR:
    a = find_matrix(operator, pattern)
    if a is None:
        raise ValueError(
            f"{name} needs the entries of this `{type(operator).__name__}`: give the solver a "
            "`pattern`, such as that of `jaxsolve.sparse.detect_pattern`, or use a `SparseOperator`"
        )
    return a
