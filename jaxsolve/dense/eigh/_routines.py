"""The targets of the full eigensolvers, and their twins."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core._arguments import Shape
from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve._core._status import Status, finiteness_status, first_failure, status_if
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._hermitian import hermitian_matrix, symmetry_status
from jaxsolve.dense.common._operation import Outcome
from jaxsolve.dense.common._sizes import has_one_problem
from jaxsolve.dense.eigh._cusolver_guard import guard, in_order, restore_orthogonality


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
    w, v = lax.platform_dependent(w, v, cuda=in_order, default=lambda w, v: (w, v))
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


def pick(subset: range | None, whole: Outcome) -> Outcome:
    return [in_subset(subset, x) for x in whole[0]], whole[1]


def _twin(a: Array, *, triangle: int, vectors: bool, with_status: bool) -> list[Array]:
    outputs, status = decompose_by_vendor(a, triangle, vectors)
    return [*outputs, status] if with_status else outputs


def sliced(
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


small_eigh = Routine("small_eigh", [2], _results, _twin, python_options=["with_status"])
large_eigh = Routine(
    "large_eigh", [2], _results, functools.partial(sliced, _twin), python_options=["with_status"]
)
large_eigh_unless = Routine(
    "large_eigh_unless",
    [0, 2],
    functools.partial(_results, vectors=True, with_status=True),
    lambda _, a, triangle: _twin(a, triangle=triangle, vectors=True, with_status=True),
    takes=has_one_problem,
)
