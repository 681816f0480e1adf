"""Readings of the caller's arguments that the sparse functions share."""

from typing import Any

import jax
import numpy as np

from jaxsolve._core import _arguments
from jaxsolve.sparse._programs import SMALL_PROGRAMS, bounded_jit


def working_dtype(*operands: Any) -> np.dtype:
    return _arguments.floating_dtypes(*operands)[1]


@bounded_jit(SMALL_PROGRAMS, static_argnums=(1,))
def _cast(x: jax.Array, dtype: jax.typing.DTypeLike) -> jax.Array:
    return x.astype(dtype)


def as_array(x: jax.Array | np.ndarray, dtype: jax.typing.DTypeLike) -> jax.Array:
    """Do as `jnp.asarray` does, which would keep a program for each shape."""
    if isinstance(x, jax.Array):
        return x if x.dtype == dtype and not jax.typeof(x).weak_type else _cast(x, dtype)
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.array(x, dtype))  # type: ignore[no-any-return]


def known(what: str, value: Any, advice: str) -> np.ndarray:
    """Return the numbers of an array that must not be traced."""
    # Under `jit`, `jnp.asarray` makes a tracer even of a constant, as in the constructor of `BCOO`.
    while hasattr(value, "get_const") and (constant := value.get_const()) is not None:
        value = constant
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(f"{what} must be known at trace time; {advice}") from None


def as_floats(name: str, tree: Any) -> Any:
    """Read a pytree of arrays. A list of numbers is one array, as elsewhere."""
    is_listed = isinstance(tree, list) and all(map(np.isscalar, jax.tree.leaves(tree)))

    def convert(leaf: Any) -> jax.Array:
        array = _arguments.as_operand(name, leaf)
        return as_array(array, working_dtype(array))

    return convert(tree) if is_listed else jax.tree.map(convert, tree)
