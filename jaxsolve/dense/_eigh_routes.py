"""The full eigensolvers, for one matrix, and the table that chooses among them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _extension
from jaxsolve._checks import Shape
from jaxsolve._info import Status, finiteness_status, first_failure, nan_if_failed, status_if
from jaxsolve._primitive import Result
from jaxsolve._routine import Routine
from jaxsolve._scaling import largest_part, unit_scale
from jaxsolve.dense._cusolver_guard import guard, restore_orthogonality
from jaxsolve.dense._hermitian import hermitian_matrix, symmetry_status

# The eigenvalues and perhaps the eigenvectors, and the packed status if that was asked for.
Decomposition = tuple[Sequence[Array], Array | None]


def _syevd_twin(a: Array, *, vectors: bool) -> list[Array]:
    return list(lax.linalg.eigh(a, symmetrize_input=False))


_syevd = Routine(
    "syevd",
    [2],
    lambda shape, dtype, vectors: [(shape, dtype), (shape[:1], np.finfo(dtype).dtype)],
    _syevd_twin,
    layout="columns",
    in_place=True,
)


def scaled_matrix(a: Array, triangle: int) -> tuple[Array, Array, Array, Array]:
    """Return the Hermitian matrix at a size of about 1, or zero if it fails.

    With it come its true size, the factor that restores that, and its status.
    """
    matrix = hermitian_matrix(a, triangle)
    size = largest_part(matrix)
    down, up = unit_scale(size)
    weights = jnp.broadcast_to(jnp.sqrt(down), a.shape[:1])
    status = first_failure(finiteness_status(size), symmetry_status(a, triangle, weights, matrix))
    return jnp.where(status == 0, matrix * down.astype(a.dtype), 0), size, up, status


def decompose_by_vendor(a: Array, triangle: int, vectors: bool) -> tuple[list[Array], Array]:
    matrix, size, up, status = scaled_matrix(a, triangle)
    matrix, scale, shift = lax.platform_dependent(
        matrix,
        size,
        cuda=lambda m, size: guard(m, size > 0),
        default=lambda m, size: (m, jnp.ones_like(size), jnp.zeros_like(size)),
    )
    v, w = _syevd(matrix, vectors=vectors)
    has_failed = jnp.isnan(w).any()
    if vectors:
        v, is_skewed = lax.platform_dependent(
            v, cuda=restore_orthogonality, default=lambda v: (v, has_failed)
        )
        has_failed |= is_skewed
    status = first_failure(status, status_if(has_failed, Status.NOT_CONVERGED))
    w = (w * scale - shift) * up
    status = first_failure(status, finiteness_status(w))
    return [nan_if_failed(status, x) for x in ([w, v] if vectors else [w])], status


def in_subset(subset: range | None, x: Array) -> Array:
    """Slice eigenvalues or eigenvectors. A status, which has no axes, passes through."""
    return x if subset is None or x.ndim == 0 else x[..., subset.start : subset.stop]


def pick(subset: range | None, whole: Decomposition) -> Decomposition:
    return [in_subset(subset, x) for x in whole[0]], whole[1]


def _twin(a: Array, *, triangle: int, vectors: bool, with_status: bool) -> list[Array]:
    outputs, status = decompose_by_vendor(a, triangle, vectors)
    return [*outputs, status] if with_status else outputs


def _sliced(
    solver: Callable[..., list[Array]], a: Array, *, first: int, count: int, **options: Any
) -> list[Array]:
    """Take a subset from a solver that finds all pairs."""
    return [in_subset(range(first, first + count), x) for x in solver(a, **options)]


def _results(
    shape: Shape, dtype: np.dtype, vectors: bool, with_status: bool, **options: Any
) -> list[Result]:
    count = options.get("count", shape[0])
    results: list[Result] = [((count,), np.finfo(dtype).dtype)]
    if vectors:
        results.append(((shape[0], count), dtype))
    if with_status:
        results.append(((), np.int32))
    return results


_small_eigh = Routine("small_eigh", [2], _results, _twin, python_options=["with_status"])
_large_eigh = Routine(
    "large_eigh", [2], _results, functools.partial(_sliced, _twin), python_options=["with_status"]
)


class _Route(NamedTuple):
    routine: Callable[..., list[Array]]
    dtypes: str
    most_order: int
    least_shared_memory_kb: int = 0


# The first row that fits is taken, and what fits none goes to cuSOLVER.
_ROUTES = [
    _Route(functools.partial(_sliced, _small_eigh), "float32 float64 complex64 complex128", 32),
    _Route(_large_eigh, "float32", 2048),
    _Route(_large_eigh, "float64", 1024),
    _Route(_large_eigh, "float32", 4096, least_shared_memory_kb=160),
    _Route(_large_eigh, "float64", 2048, least_shared_memory_kb=160),
]


def _fits(route: _Route, a: Array) -> bool:
    return (
        a.dtype.name in route.dtypes.split()
        and not jax.export.is_symbolic_dim(a.shape[-1])
        and a.shape[-1] <= route.most_order
        and (
            route.least_shared_memory_kb == 0
            or _extension.shared_memory_kb() >= route.least_shared_memory_kb
        )
    )


def decompose_fully(
    a: Array, triangle: int, vectors: bool, with_status: bool, subset: range | None = None
) -> Decomposition:
    route = next((route for route in _ROUTES if _fits(route, a)), None)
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
