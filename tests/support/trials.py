"""What the sweep's further kinds of case have in common."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from support import matrices, random_cases
from support.accuracy import widen
from support.matrices import adjoint
from support.poison import Call


class Trial(NamedTuple):
    call: Call
    check: Callable  # of the call's result
    repeats: bool = True


def pick(rng, choices):
    """Unlike `rng.choice`, this keeps Python's types."""
    return choices[rng.integers(len(choices))]


def describe(**choices):
    """Print what was drawn, which pytest shows if the case fails."""
    print(choices)


def dense_case(rng, is_wanted):
    """Draw from the plain sweep, for its sizes and options, until a case suits."""
    while not is_wanted(case := random_cases.draw(rng)):
        pass
    return case


def orthonormal(rng, shape, dtype):
    """Return columns that are orthonormal in higher precision than `dtype` has."""
    q = np.linalg.qr(matrices.gaussian(rng, shape, np.result_type(dtype, np.float64)))[0]
    if np.finfo(dtype).bits == 32:
        return q
    departure = adjoint(widen(q)) @ widen(q) - np.eye(shape[-1])
    return widen(q) - q @ departure.astype(q.dtype) / 2  # a step of Newton and Schulz
