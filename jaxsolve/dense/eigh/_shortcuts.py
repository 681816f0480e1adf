"""Eigenvectors without a full reduction, for a caller who accepts a residual.

A shortcut only proposes eigenvectors. They are checked, and a member that fails is solved in full.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core._matrices import matmul, one_norm, squares
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve._jax._batches import any_member
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint, hermitian_matrix
from jaxsolve.dense.common._operation import Outcome
from jaxsolve.dense.eigh._routes import decompose_fully
from jaxsolve.dense.eigh._routines import scaled_matrix
from jaxsolve.dense.eigh._subspaces import complement, condition, gaussian, orthonormalize

_PROBES = 4


def _kept_rank(a: Array) -> int:
    return -(-len(a) // 4)


def _lowrank_vectors(a: Array, rtol: float) -> Array:
    # A negligible multiple of the identity keeps the basis independent, whatever the rank.
    shift = max(rtol / len(a), float(np.finfo(a.dtype).eps)) * one_norm(a)
    shift = jnp.where(shift > 0, shift, 1).astype(a.dtype)
    q = gaussian(len(a), _kept_rank(a), a.dtype)
    for _ in range(2):
        q = condition(matmul(a, q) + shift * q)
        if np.finfo(a.dtype).bits == 64:  # which can hold a condition number of 10^16
            q = condition(condition(q))
    q = orthonormalize(q)
    projection = matmul(adjoint(q), matmul(a, q))
    projection = hermitian_matrix(projection, TRIANGLES[None])
    (_, rotation), _ = decompose_fully(projection, TRIANGLES["L"], vectors=True, with_status=False)
    return jnp.hstack([matmul(q, rotation), complement(q)])


def _looks_lowrank(a: Array, rtol: float) -> Array:
    """Tell whether all but the largest columns are negligible, or else the stable rank is low."""
    rank, columns = _kept_rank(a), jnp.sort(squares(a).sum(axis=0))
    is_graded = columns[:-rank].sum() <= rtol**2 * columns[-1]
    once = matmul(a, gaussian(len(a), _PROBES, a.dtype)) / len(a)
    square_of_norm = (squares(matmul(a, once)).sum(axis=0) / squares(once).sum(axis=0)).max()
    # Eigenvalues that fall geometrically to `rtol` within the kept rank have half of this.
    most_stable_rank = rank / max(-math.log(rtol), 1)
    return is_graded | (columns.sum() <= most_stable_rank * square_of_norm)


def _as_involution(a: Array) -> Array:
    return a * lax.rsqrt(squares(a).sum() / len(a)).astype(a.dtype)


def _involution_vectors(a: Array, rtol: float) -> Array:
    a, n = _as_involution(a), len(a)
    negatives = jnp.round((n - jnp.trace(a).real) / 2)
    signs = jnp.where(jnp.arange(n, dtype=negatives.dtype) < negatives, -1, 1).astype(a.dtype)

    def project(y: Array) -> Array:
        return (y + matmul(a, y) * signs[None, :]) / 2

    # A square random basis is ill conditioned, which magnifies what leaks from the other space.
    return orthonormalize(project(condition(project(gaussian(n, n, a.dtype)))))


def _looks_involutory(a: Array, rtol: float) -> Array:
    a, probes = _as_involution(a), gaussian(len(a), _PROBES, a.dtype)
    defect = matmul(a, matmul(a, probes)) - probes
    return squares(defect).sum() <= (2 * rtol) ** 2 * squares(probes).sum()


class _Shortcut(NamedTuple):
    vectors: Callable[[Array, float], Array]
    looks_suited: Callable[[Array, float], Array]
    least_order_for_auto: int  # from where it is faster than the full solver


SHORTCUTS = {
    "lowrank": _Shortcut(_lowrank_vectors, _looks_lowrank, 4096),
    "involution": _Shortcut(_involution_vectors, _looks_involutory, 4096),
}


def _checked(a: Array, v: Array, rtol: float) -> tuple[Array, Array, Array]:
    """Return the Rayleigh quotients and the vectors, sorted, and whether they are good enough."""
    image = matmul(a, v)
    w = (v.conj() * image).real.sum(axis=0)
    residual = one_norm(image - v * w.astype(a.dtype)[None, :])
    departure = one_norm(matmul(adjoint(v), v) - jnp.eye(len(a), dtype=a.dtype))
    # The check is rounded too, so it keeps a margin.
    unit = max(len(a), 16) * float(np.finfo(a.dtype).eps)
    passed = (residual <= 0.9 * rtol * one_norm(a)) & (departure <= 6 * unit)
    order = jnp.argsort(w)
    return w[order], v[:, order], passed


def shortcuts_for(method: str, a: Array) -> list[_Shortcut]:
    if jax.export.is_symbolic_dim(a.shape[-1]):
        return []
    if method == "auto":
        return [s for s in SHORTCUTS.values() if len(a) >= s.least_order_for_auto]
    return [SHORTCUTS[method]]


def decompose_by_shortcut(
    a: Array, triangle: int, shortcuts: list[_Shortcut], rtol: float, probe: bool
) -> Outcome:
    matrix, size, up, status = scaled_matrix(a, triangle)
    is_trivial = (status != 0) | (size == 0)

    def attempt(shortcut: _Shortcut) -> tuple[Array, Array, Array]:
        v = jnp.where(is_trivial, jnp.eye(len(a), dtype=a.dtype), shortcut.vectors(matrix, rtol))
        return _checked(matrix, v, rtol)

    if probe:
        # One member that fails costs the whole batch a full solve, so all must look suited.
        suited = [~any_member(~(s.looks_suited(matrix, rtol) | is_trivial)) for s in shortcuts]
        attempts = [functools.partial(attempt, s) for s in shortcuts]
        w, v, passed = lax.switch(
            jnp.argmax(jnp.array([*suited, True])),
            [*attempts, lambda: (matrix.real[0], matrix, size < 0)],
        )
    else:
        w, v, passed = attempt(*shortcuts)

    def finish() -> tuple[Array, ...]:
        outcome = first_failure(status, finiteness_status(w * up))
        return nan_if_failed(outcome, w * up), nan_if_failed(outcome, v), outcome

    def repair() -> tuple[Array, ...]:
        outputs, outcome = decompose_fully(a, triangle, vectors=True, with_status=True)
        return tuple(map(functools.partial(lax.select, passed), finish(), (*outputs, outcome)))

    *outputs, status = lax.cond(any_member(~passed), repair, finish)
    return outputs, status
