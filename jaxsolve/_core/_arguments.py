"""Checks on what the caller passed: types, options and shapes."""

import numbers
import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Operand = ArrayLike | Sequence[Any]
Shape = tuple[int, ...]


def check_unmasked(name: str, value: object) -> None:
    if np.ma.is_masked(value):
        raise TypeError(f"`{name}` has masked entries; fill them first, with `{name}.filled(...)`")


def as_operand(name: str, value: Operand) -> Array | np.ndarray:
    """Return `value` as an array that `jit` takes without changing a number's size."""
    if isinstance(value, Array):
        return value
    if hasattr(value, "todense") or hasattr(value, "to_dense"):
        raise TypeError(
            f"`{name}` is a sparse matrix ({type(value).__name__}), but this needs a dense array; "
            "`jaxsolve.sparse.solve` solves with a sparse one"
        )
    if hasattr(value, "__jax_array__"):
        return jnp.asarray(value)
    check_unmasked(name, value)
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"`{name}` is not a rectangular array: {error}") from None
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"`{name}` must hold machine numbers, but its dtype is {array.dtype}")
    if array.dtype.kind in "iu":
        # Without jax_enable_x64, JAX would wrap these around to 32 bits.
        narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        return narrowed if np.array_equal(narrowed, array) else array.astype(np.float32)
    return array


def check_option(name: str, value: object, choices: Collection[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        allowed = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {allowed}, but got {value!r}")


def check_flag(name: str, value: object, *, optional: bool = False) -> None:
    if not (isinstance(value, bool | np.bool_) or (optional and value is None)):
        allowed = "True, False or None" if optional else "True or False"
        raise TypeError(f"`{name}` must be {allowed}, known at trace time, but got {value!r}")


def as_tolerance(name: str, value: Any) -> float | None:
    if value is None:
        return None
    is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    if not is_number or isinstance(value, bool | jax.core.Tracer) or jnp.iscomplexobj(value):
        raise TypeError(f"`{name}` must be a real number known at trace time, but got {value!r}")
    if not 0 <= float(value) < 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1, but got {value!r}")
    return float(value)


def as_count(name: str, value: Any, *, least: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(
            f"`{name}` must be an integer known at trace time, but got {value!r}"
        ) from None
    if not least <= count < 2**31:
        raise ValueError(f"`{name}` must be at least {least} and below 2^31, but got {count}")
    return count


def as_pair(names: str, value: Any) -> tuple[Any, Any]:
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise TypeError(
            f"the first argument must be a pair `{names}`, but is a {type(value).__name__}"
        )
    return value[0], value[1]


def as_subset(value: Any, order: int) -> range:
    try:
        lo, hi = map(operator.index, value)
    except (TypeError, ValueError):
        raise TypeError(
            f"`subset_by_index` must be two integers (lo, hi), known at trace time, "
            f"but got {value!r}"
        ) from None
    if not 0 <= lo <= hi < order:
        raise ValueError(
            f"`subset_by_index` must have 0 <= lo <= hi < n, since both ends are included, but "
            f"it is ({lo}, {hi}) and n is {order}"
        )
    return range(lo, hi + 1)


def member_numbers(name: str, value: Array, batch: Shape, dtype: np.dtype) -> Array:
    """Return a real number for each member as a stack of 1 x 1 matrices, at `dtype`'s precision."""
    if jnp.iscomplexobj(value):
        raise TypeError(f"`{name}` must be real, but its dtype is {value.dtype}")
    if not broadcasts(value.shape, batch):
        raise ValueError(
            f"`{name}` of shape {value.shape} does not broadcast against the batch's shape "
            f"{batch}: it holds one number for each member"
        )
    return value.astype(jnp.finfo(dtype).dtype)[..., None, None]


def floating_dtypes(*operands: Array) -> tuple[np.dtype, np.dtype]:
    """Return the dtype of the result, and the one to compute it in."""
    for operand in operands:
        whole = jnp.issubdtype(operand.dtype, jnp.integer) or operand.dtype == bool
        if not (whole or (jnp.issubdtype(operand.dtype, jnp.inexact) and operand.itemsize > 1)):
            raise TypeError(f"dtype {operand.dtype} is not supported; cast to float32 first")
    dtype = jnp.result_type(*operands)
    if not jnp.issubdtype(dtype, jnp.inexact):
        dtype = np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    return dtype, np.dtype(np.float32) if dtype.itemsize < 4 else dtype


def check_matrices(a: Array | np.ndarray, *, square: bool, name: str = "a") -> None:
    if a.ndim < 2:
        raise ValueError(
            f"`{name}` must be a matrix or a stack of them, with at least two axes, but its shape "
            f"is {a.shape}"
        )
    if square and a.shape[-1] != a.shape[-2]:
        hint = "; `gels` solves rectangular systems" if name == "a" else ""
        raise ValueError(
            f"`{name}` must be square, of shape (..., n, n), but its shape is {a.shape}{hint}"
        )


def is_known(shape: Shape) -> bool:
    return not any(map(jax.export.is_symbolic_dim, shape))


def broadcasts(first: Shape, second: Shape) -> bool:
    return all(i == j or 1 in (i, j) for i, j in zip(first[::-1], second[::-1], strict=False))


def reads_as_vectors(a: Shape, b: Shape, vector: bool | None) -> bool:
    """Tell whether `b` holds vectors rather than matrices, and check that it fits `a`."""

    def fits(as_vectors: bool) -> bool:
        rank = 1 if as_vectors else 2
        return len(b) >= rank and b[-rank] == a[-2] and broadcasts(a[:-2], b[:-rank])

    if vector is not None:
        readings = [bool(vector)]
    elif len(b) > 1 and len(b) == len(a) - 1:
        readings = [True, False]
    else:
        readings = [len(b) <= 1]
    fitting = [reading for reading in readings if fits(reading)]
    if len(fitting) == 2:
        raise ValueError(
            f"with `a` of shape {a}, `b` of shape {b} could be a stack of vectors or hold "
            "matrices to broadcast; pass `vector=True` or `vector=False`"
        )
    if not fitting:
        shapes = " or ".join(f"(..., {a[-2]}{'' if r else ', k'})" for r in readings)
        hint = (
            "; for a stack of vectors pass `vector=True`" if vector is None and fits(True) else ""
        )
        raise ValueError(
            f"`b` of shape {b} does not fit `a` of shape {a}: it must have shape {shapes}, with "
            f"leading axes that broadcast against {a[:-2]}{hint}"
        )
    return fitting[0]
