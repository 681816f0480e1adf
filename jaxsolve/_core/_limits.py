"""The limits that Python shares with the kernels, from the one file that states them."""

import importlib.resources
import re

import numpy as np

_HEADER = importlib.resources.files(__package__).joinpath("kernel_limits.h").read_text()
_LIMITS = {
    name: [int(number) for number in re.findall(r"\d+", value)]
    for name, value in re.findall(r"constexpr int k(\w+)\S* = (.*);", _HEADER)
}


def limits(name: str) -> list[int]:
    return _LIMITS[name]


def limit(name: str, dtype: np.dtype | None = None) -> int:
    """Return a limit that is the same for all scalars, or else that for `dtype`."""
    return _LIMITS[name][0 if dtype is None else (4, 8, 16).index(dtype.itemsize)]
