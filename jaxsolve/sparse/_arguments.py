"""Readings of the caller's arguments that the sparse functions share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsolve import _checks


def working_dtype(*operands: Any) -> np.dtype:
    return _checks.floating_dtypes(*operands)[1]


def known(what: str, value: Any, advice: str) -> np.ndarray:
    """Return the numbers of an array that must not be traced."""
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(f"{what} must be known at trace time; {advice}") from None


def as_floats(name: str, tree: Any) -> Any:
    """Read a pytree of arrays. A list of numbers is one array, as elsewhere."""
    is_listed = isinstance(tree, list) and all(map(np.isscalar, jax.tree.leaves(tree)))

    def convert(leaf: Any) -> jax.Array:
        array = _checks.as_operand(name, leaf)
        return jnp.asarray(array, working_dtype(array))

    return convert(tree) if is_listed else jax.tree.map(convert, tree)
