"""Other libraries' numbers and matrices, known by their methods so that none is imported."""

import numbers
import operator
from typing import Any

import numpy as np


def not_finite(name: str, value: object) -> ValueError:
    return ValueError(f"`{name}` holds {value}, but every entry must be finite")


def ratio(name: str, value: Any) -> tuple[int, int]:
    """Return the exact numerator and denominator of an entry of the operand `name`."""
    if isinstance(value, numbers.Integral | np.bool_) and not isinstance(value, np.timedelta64):
        return int(value), 1
    if is_quotient(value):
        return operator.index(value.numerator), operator.index(value.denominator)
    if isinstance(value, np.generic) and value.dtype.kind == "V":  # ml_dtypes' scalars
        value = value.item()
    if not hasattr(value, "as_integer_ratio"):
        if hasattr(value, "__index__"):
            return operator.index(value), 1
        raise TypeError(f"`{name}` must hold real numbers, but holds a {type(value).__name__}")
    try:
        numerator, denominator = value.as_integer_ratio()
    except (OverflowError, ValueError):
        raise not_finite(name, value) from None
    return int(numerator), int(denominator)


def is_quotient(value: Any) -> bool:
    """python-flint's numbers are not registered as `numbers.Rational`."""
    has_terms = hasattr(getattr(value, "denominator", None), "__index__")
    return has_terms and not isinstance(value, np.timedelta64)


def is_flint_matrix(value: Any) -> bool:
    return all(hasattr(value, method) for method in ("nrows", "ncols", "entries"))


def object_array(value: Any) -> np.ndarray:
    if is_flint_matrix(value):
        return np.fromiter(value.entries(), object).reshape(apparent_shape(value))
    return np.array(value, dtype=object)


def apparent_shape(value: Any) -> tuple[int, ...]:
    """Return the shape without a pass over the entries: nested lists are judged by their first."""
    if is_flint_matrix(value):
        return value.nrows(), value.ncols()
    lengths: list[int] = []
    while isinstance(value, list | tuple) and len(lengths) < 3:  # a list may hold itself
        lengths.append(len(value))
        value = value[0] if value else None
    return (*lengths, *getattr(value, "shape", ()))
