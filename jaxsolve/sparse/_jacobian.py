"""Sparse Jacobians, from Jacobian-vector products."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._autodiff._rules import nan_where
from jaxsolve._core import _arguments
from jaxsolve.sparse._arguments import as_floats
from jaxsolve.sparse._colouring import matrix_of
from jaxsolve.sparse._conversion import Entries
from jaxsolve.sparse._csr import CSR, as_pattern
from jaxsolve.sparse._linear_map import flattened
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._pattern_check import rows_beyond_pattern


def _on_vectors(fn: Callable[[Any], Any], x: Any) -> tuple[Callable[[Array], Array], Array]:
    vector, unflatten = flattened(as_floats("x", x))
    return lambda v: flattened(fn(unflatten(v)))[0], vector


def jacobian(fn: Callable[[Any], Any], x: Any, pattern: Any = None, *, check: bool = True) -> CSR:
    """Return the Jacobian of `fn` at `x`, from one Jacobian-vector product for each colour.

    Args:
        fn: A function of one array or pytree. If that is complex, `fn` must be holomorphic.
        x: Where to differentiate. It and the result are flattened as `ravel_pytree` does.
        pattern: Where the Jacobian may have entries: a `Pattern`, or a sparse or dense matrix.
            With None, `detect_pattern` finds it.
        check: Whether to test the pattern, which triples the products. An entry outside it
            raises a `ValueError` or, on traced values, makes the whole matrix NaN.
    """
    _arguments.check_flag("check", check)
    pattern = detect_pattern(fn, x) if pattern is None else as_pattern(pattern)
    on_vectors, vector = _on_vectors(fn, x)

    def product(v: Array) -> Array:
        return jax.jvp(on_vectors, (vector,), (v,))[1]  # type: ignore[no-any-return]

    matrix = matrix_of(product, vector, pattern)
    if not check:
        return matrix
    is_wrong = rows_beyond_pattern(product, vector, matrix)
    if isinstance(is_wrong, jax.core.Tracer):
        return matrix.with_values(nan_where(is_wrong.any(), matrix.values))
    if np.any(np.asarray(is_wrong)):
        raise ValueError(
            f"row {np.argmax(np.asarray(is_wrong))} of the Jacobian has an entry outside the "
            f"pattern{', or `fn` is not holomorphic' if jnp.iscomplexobj(vector) else ''}. An "
            "inexact derivative, as of an iterative solve, looks the same and needs `check=False`"
        )
    return matrix


def detect_pattern(fn: Callable[[Any], Any], x: Any) -> Pattern:
    """Return where the Jacobian of `fn` may have entries, for any argument shaped like `x`."""
    try:
        import asdex
    except (ImportError, AttributeError) as error:  # it uses parts of JAX that come and go
        raise ImportError(
            f"detecting a pattern needs asdex, which does not import ({error}); install a version "
            "that suits this JAX, or give the pattern"
        ) from error
    on_vectors, vector = _on_vectors(fn, x)
    traced = jax.make_jaxpr(on_vectors)(vector)
    # asdex reads the values of constants, so those that are traced must be arguments.
    unknown = {i: c for i, c in enumerate(traced.consts) if isinstance(c, jax.core.Tracer)}

    def function(v: Array, arguments: dict[int, Array]) -> Array:
        constants = [arguments.get(i, c) for i, c in enumerate(traced.consts)]
        return jax.core.eval_jaxpr(traced.jaxpr, constants, v)[0]  # type: ignore[no-any-return]

    operands = jax.tree.map(lambda a: np.ones(a.shape, a.dtype), (vector, unknown))
    try:
        found = asdex.jacobian_sparsity(function, *operands, argnums=0)
    except NotImplementedError as error:
        raise NotImplementedError(
            "asdex cannot follow an operation in `fn`, such as one of jaxsolve's; give the pattern"
        ) from error
    rows, columns = np.asarray(found.rows), np.asarray(found.cols)
    return Entries(rows, columns, np.ones(rows.size, bool), found.shape).locate()[0]
