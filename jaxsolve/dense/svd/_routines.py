"""The SVD of one matrix, without derivatives: the targets and their twin."""

from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core._arguments import Shape, is_known
from jaxsolve._core._matrices import matmul
from jaxsolve._core._scaling import largest_part, unit_scale
from jaxsolve._core._status import Status, finiteness_status, first_failure, status_if
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.common._operation import Outcome
from jaxsolve.dense.common._sizes import always
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.qr._derivative import as_tall, is_tall
from jaxsolve.dense.qr._householder import ReflectorTree
from jaxsolve.dense.qr._qr import constant_factors
from jaxsolve.dense.svd._routes import is_small, is_too_tall_for_panels, takes_order

# S alone; S and V; or those and U, in one of the shapes of Q.
Wanted = Literal["values", "right", "reduced", "complete"]

_COPIES = 5  # of a square batch that the kernels may take as workspace


def _results(shape: Shape, dtype: np.dtype, wanted: Wanted, **_: int) -> list[Result]:
    m, n = shape
    results: list[Result] = [((n,), np.finfo(dtype).dtype), ((), np.int32), ((n, n), dtype)]
    results.append(((m, m if wanted == "complete" else n), dtype))
    return results[: {"values": 2, "right": 3}.get(wanted, 4)]


def _at_unit_size(
    decompose: Callable[[Array, Wanted], list[Array]], tall: Array, wanted: Wanted
) -> list[Array]:
    size = largest_part(tall)
    status = finiteness_status(size)
    down, up = unit_scale(jnp.where(status == 0, size, 1))
    values, *vectors = decompose(identity_if_failed(status, tall * down.astype(tall.dtype)), wanted)
    status = first_failure(status, status_if(jnp.isnan(values[0]), Status.NOT_CONVERGED))
    status = first_failure(status, finiteness_status(values * up))
    values, *vectors = (nan_if_failed(status, x) for x in (values * up, *vectors))
    return [values, status, *vectors]


def _by_vendor(unit: Array, wanted: Wanted) -> list[Array]:
    if wanted == "values":
        return [lax.linalg.svd(unit, compute_uv=False)]
    u, values, vh = lax.linalg.svd(unit, full_matrices=wanted == "complete")
    return [values, vh] if wanted == "right" else [values, vh, u]


def _by_blocks_of_rows(unit: Array, wanted: Wanted) -> list[Array]:
    tree = ReflectorTree.of(unit)
    values, _, *vectors = tall_svd(tree.root.r(), wanted)
    return [values, *vectors[:1], *(tree.rotate_back(u, None, len(unit)) for u in vectors[1:])]


def _through_qr(tall: Array, *, wanted: Wanted) -> list[Array]:
    m, n = tall.shape
    copies = _COPIES if m >= 2 * n else _COPIES - 2  # R and its U count too
    if wanted != "complete" and is_too_tall_for_panels(tall.shape, tall.dtype):
        return _at_unit_size(_by_blocks_of_rows, tall, wanted)
    if wanted == "values" or wanted == "right":
        return tall_svd(constant_factors(tall, "r")[0][0], wanted, copies)
    (q, r), _ = constant_factors(tall, wanted)
    values, status, vh, u = tall_svd(r[:n], "reduced", copies)
    rest = nan_if_failed(status, q[:, n:])
    return [values, status, vh, jnp.concatenate([matmul(q[:, :n], u), rest], axis=1)]


def _twin(tall: Array, wanted: Wanted, **_: int) -> list[Array]:
    return _at_unit_size(_by_vendor, tall, wanted)


def _routine(name: str, **options: Any) -> Routine:
    return Routine(name, [2], _results, _twin, python_options=["wanted"], **options)


_small = _routine("small_svd", takes=always)
_square = _routine("large_svd", takes=takes_order)
_tall = _routine("tall_svd", on_gpu=_through_qr)


def tall_svd(tall: Array, wanted: Wanted, copies: int = _COPIES) -> list[Array]:
    """Return S, the status, and V^H and U as far as they are wanted. All are NaN if it fails."""
    m, n = tall.shape
    if is_small((m, n)):
        return _small(tall, wanted=wanted)
    if is_known((m, n)) and m > n:
        return _tall(tall, wanted=wanted)
    return _square(tall, wanted=wanted, copies=copies)


def constant_triplets(a: Array, wanted: Wanted) -> Outcome:
    """Return S, or else U, S and V^H, for a matrix of any shape."""
    values, status, *vectors = tall_svd(as_tall(a), wanted)
    if wanted == "values":
        return [values], status
    vh, u = vectors
    return [u, values, vh] if is_tall(a) else [adjoint(vh), values, adjoint(u)], status
