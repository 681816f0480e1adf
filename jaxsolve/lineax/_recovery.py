"""The `CSR` behind an operator."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import lineax as lx
from jax import Array, lax

from jaxsolve.lineax._operator import SparseOperator
from jaxsolve.lineax._space import common_dtype, flat_product
from jaxsolve.sparse._colouring import matrix_of
from jaxsolve.sparse._csr import CSR, as_pattern
from jaxsolve.sparse._pattern import Pattern, with_diagonal
from jaxsolve.sparse._pattern_check import rows_beyond_pattern

_BEYOND_PATTERN = (
    "the Jacobian or operator has an entry outside the `pattern` that its solver was given, or is "
    "complex and not holomorphic. The pattern must hold every entry that is ever not zero, with "
    "rows and columns numbered as by `jax.flatten_util.ravel_pytree`. Inexact products, as of an "
    "iterative solve, look the same: for those, the ODE solvers take `check_pattern=False`"
)


def solver_pattern(pattern: Any) -> Pattern | None:
    """Add the diagonal, so that the pattern of J serves for an implicit step's I - h J."""
    return None if pattern is None else with_diagonal(as_pattern(pattern))


def checked_matrix(product: Callable[[Array], Array], like: Array, pattern: Pattern) -> CSR:
    """Return the matrix of a linear function. If the pattern lacks an entry, raise at run time."""
    a = matrix_of(product, like, pattern)
    is_wrong = rows_beyond_pattern(product, like, a).any()
    # An error and not a result, to which diffrax would answer with ever shorter steps.
    return a.with_values(eqx.error_if(a.values, is_wrong, _BEYOND_PATTERN))


def _stored_matrix(operator: lx.AbstractLinearOperator) -> CSR | None:
    """Follow lineax's arithmetic down to `SparseOperator`s, if it has no other terms."""
    match operator:
        case SparseOperator():
            return operator.a
        case lx.TaggedLinearOperator():
            return _stored_matrix(operator.operator)
        case lx.NegLinearOperator() if a := _stored_matrix(operator.operator):
            return -a
        case lx.MulLinearOperator() if a := _stored_matrix(operator.operator):
            return a * operator.scalar
        case lx.DivLinearOperator() if a := _stored_matrix(operator.operator):
            return a / operator.scalar
        case lx.AddLinearOperator():
            first, second = map(_stored_matrix, (operator.operator1, operator.operator2))
            return first + second if first and second else None
    return None


def find_matrix(operator: lx.AbstractLinearOperator, pattern: Pattern | None) -> CSR | None:
    """Return the matrix that the operator holds, or else recover it if there is a pattern."""
    a = _stored_matrix(operator)
    if a is None and pattern is not None:
        like = jnp.zeros(operator.in_size(), common_dtype(operator))
        a = checked_matrix(flat_product(lx.linearise(operator)), like, pattern).astype(like.dtype)
    return lax.stop_gradient(a)


def require_matrix(name: str, operator: lx.AbstractLinearOperator, pattern: Pattern | None) -> CSR:
    a = find_matrix(operator, pattern)
    if a is None:
        raise ValueError(
            f"{name} needs the entries of this `{type(operator).__name__}`: give the solver a "
            "`pattern`, such as that of `jaxsolve.sparse.detect_pattern`, or use a `SparseOperator`"
        )
    return a
