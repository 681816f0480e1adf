"""Which eigensolver takes a matrix."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsolve._core._limits import limit
from jaxsolve._jax import _extension
from jaxsolve.dense.common._operation import Outcome
from jaxsolve.dense.eigh._routines import (
    decompose_by_vendor,
    large_eigh,
    large_eigh_unless,
    pick,
    sliced,
    small_eigh,
)


class _Route(NamedTuple):
    routine: Callable[..., list[Array]]
    dtypes: str
    most_order: int
    least_shared_memory_kb: int = 0


# The first row that fits is taken, and what fits none goes to cuSOLVER.
_ROUTES = [
    _Route(
        functools.partial(sliced, small_eigh),
        "float32 float64 complex64 complex128",
        limit("SmallEighOrder"),
    ),
    _Route(large_eigh, "float32", 2048),
    _Route(large_eigh, "float64 complex64", 1024),
    _Route(large_eigh, "complex128", 512),
    _Route(large_eigh, "float32", 4096, least_shared_memory_kb=160),
    _Route(large_eigh, "float64 complex64", 2048, least_shared_memory_kb=160),
    _Route(large_eigh, "complex128", 1024, least_shared_memory_kb=160),
]


def _fits(route: _Route, n: int, dtype: np.dtype) -> bool:
    return (
        dtype.name in route.dtypes.split()
        and not jax.export.is_symbolic_dim(n)
        and n <= route.most_order
        and (
            route.least_shared_memory_kb == 0
            or _extension.shared_memory_kb() >= route.least_shared_memory_kb
        )
    )


def route_for(n: int, dtype: np.dtype) -> _Route | None:
    return next((route for route in _ROUTES if _fits(route, n, dtype)), None)


def decompose_fully(
    a: Array, triangle: int, vectors: bool, with_status: bool, subset: range | None = None
) -> Outcome:
    route = route_for(a.shape[-1], a.dtype)
    if route is None:
        return pick(subset, decompose_by_vendor(a, triangle, vectors))
    wanted = subset or range(len(a))
    results = route.routine(
        a,
        triangle=triangle,
        vectors=vectors,
        with_status=with_status,
        first=wanted.start,
        count=len(wanted),
    )
    return (results[:-1], results[-1]) if with_status else (results, None)


def decompose_with_status(a: Array, triangle: int) -> list[Array]:
    outputs, status = decompose_fully(a, triangle, vectors=True, with_status=True)
    assert status is not None
    return [*outputs, status]


def decompose_unless(is_done: Array, a: Array, triangle: int) -> list[Array]:
    """Return the values, the vectors and the status. They may be anything if it `is_done`."""
    route = route_for(a.shape[-1], a.dtype)
    if route is not None and route.routine is large_eigh:
        return large_eigh_unless(is_done, a, triangle=triangle)
    return decompose_with_status(a, triangle)


def shortcuts_pay(n: int, dtype: np.dtype) -> bool:
    """Tell whether they gain enough, and their probes cost little enough, for "auto"."""
    return n >= (1024 if dtype == np.complex64 else 512)
