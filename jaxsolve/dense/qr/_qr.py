"""Q and R as arrays."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_if_failed, nan_where, with_derivatives_of
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand, Shape
from jaxsolve._core._scaling import largest_part, scale_columns, scale_rows, unit_scale
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, succeeded
from jaxsolve.dense.common._solutions import identity_if_failed
from jaxsolve.dense.qr._factor_derivative import complement, reduced_factors
from jaxsolve.dense.qr._householder import Reflectors
from jaxsolve.dense.qr._routes import ROUTES

Mode = Literal["reduced", "complete", "r"]


class QRResult(NamedTuple):
    Q: Array
    R: Array


jax.export.register_namedtuple_serialization(QRResult, serialized_name="jaxsolve.QRResult")


def _reduce_to_r(a: Array) -> tuple[Reflectors, Array, Array]:
    """Return the reflectors, the R that LAPACK would give, and the status."""
    n, k = a.shape[1], min(a.shape)
    sizes = largest_part(a, axis=0)
    status = finiteness_status(sizes)
    down, up = unit_scale(sizes)
    scaled = identity_if_failed(status, scale_columns(a, down))
    # Not the tree of reflectors, whose signs are not LAPACK's.
    reflectors = Reflectors.of(scaled[:, :k])
    r = reflectors.r()
    if n > k:
        r = jnp.concatenate([r, reflectors.apply(scaled[:, k:], adjoint=True)], axis=1)
    r = scale_columns(jnp.triu(scale_rows(r, reflectors.needless_flips()[0])), up)
    return reflectors, r, first_failure(status, finiteness_status(r))


def _results(shape: Shape, dtype: np.dtype, mode: Mode) -> list[Result]:
    m, n = shape
    k = m if mode == "complete" else min(m, n)
    results: list[Result] = [((k, n), dtype), ((), np.int32), ((m, k), dtype)]
    return results[:2] if mode == "r" else results


def _expanded(reflectors: Reflectors, r: Array, status: Array, mode: Mode) -> list[Array]:
    missing = reflectors.packed.shape[0] - r.shape[0] if mode == "complete" else 0
    r = nan_where(status != 0, jnp.pad(r, ((0, missing), (0, 0))))
    if mode == "r":
        return [r, status]
    flips = jnp.pad(reflectors.needless_flips()[0], (0, missing), constant_values=1)
    # This waits for R: two batches of LAPACK calls side by side can deadlock.
    q = reflectors.times_diagonal(jnp.where(status == 0, flips, 0).astype(r.dtype))
    return [r, status, nan_where(status != 0, q)]


def _twin(a: Array, *, mode: Mode) -> list[Array]:
    return _expanded(*_reduce_to_r(a), mode)


def _packed_twin(a: Array) -> list[Array]:
    reflectors, r, status = _reduce_to_r(a)
    (m, n), k = a.shape, len(r)
    vectors = jnp.pad(jnp.tril(reflectors.packed, -1), ((0, 0), (0, n - k)))
    taus = jnp.where(reflectors.needless_flips()[1], 0, reflectors.taus())
    return [nan_where(status != 0, x) for x in (vectors + jnp.pad(r, ((0, m - k), (0, 0))), taus)]


def _routine(name: str, twin: Callable[..., list[Array]]) -> Routine:
    return Routine(name, [2], _results, twin, takes=ROUTES[name], python_options=["mode"])


_factors = _routine("small_qr", _routine("qr_factors", _twin))

# LAPACK's reflectors below R, and their taus.
packed_qr = Routine(
    "qr_packed",
    [2],
    lambda shape, dtype: [(shape, dtype), ((min(shape),), dtype)],
    _packed_twin,
    takes=ROUTES["qr_packed"],
)


def constant_factors(a: Array, mode: Mode) -> Outcome:
    r, status, *q = _factors(a, mode=mode)
    return [*q, r], status


def _differentiable_factors(a: Array, mode: Mode) -> Outcome:
    (m, n), k, constant = a.shape, min(a.shape), lax.stop_gradient(a)
    has_complement = mode == "complete" and m > n
    if has_complement:  # whose derivative needs the reflectors
        reflectors, r, status = _reduce_to_r(constant)
        r, status, whole = _expanded(reflectors, r, status, mode)
    else:
        r, status, whole = _factors(constant, mode="reduced")
    whole = identity_if_failed(status, whole)
    q, r = reduced_factors(a, whole[:, :k], identity_if_failed(status, r[:k]))
    if has_complement:
        _, is_skipped = reflectors.needless_flips()
        reflected = scale_columns(q, jnp.where(is_skipped, -1, 1))
        reflected = jnp.where(status == 0, reflected, -jnp.eye(m, n, dtype=a.dtype))
        q = jnp.concatenate([q, complement(reflected, whole[:, n:])], axis=1)
        r = jnp.pad(r, ((0, m - n), (0, 0)))
    return [nan_if_failed(status, x) for x in ([r] if mode == "r" else [q, r])], status


def _of_empty(a: Array, mode: Mode) -> Outcome:
    m, n = a.shape
    k = m if mode == "complete" else 0
    q, r = (
        jnp.eye(m, k, dtype=a.dtype) + jnp.zeros_like(a, shape=()),
        jnp.zeros_like(a, shape=(k, n)),
    )
    return succeeded(a, r) if mode == "r" else succeeded(a, q, r)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _qr(a: Array, mode: Mode, return_info: bool) -> Any:
    ways = (functools.partial(f, mode=mode) for f in (_differentiable_factors, constant_factors))
    return run_operation(
        functools.partial(with_derivatives_of, *ways),
        [a],
        if_empty=functools.partial(_of_empty, mode=mode),
        result=lambda outputs: outputs[0] if mode == "r" else QRResult(*outputs),
        return_info=return_info,
    )


def qr(a: Operand, mode: Mode = "reduced", *, return_info: bool = False) -> Any:
    """Factorise `a = q @ r`, where `q` has orthonormal columns and `r` is upper triangular.

    Args:
        a: Matrices of shape `(..., m, n)`, of any rank.
        mode: "reduced" gives `q` min(m, n) columns, and "complete" m. "r" returns `r` alone.
        return_info: Whether to return `(result, info)`.

    Returns:
        `QRResult(Q, R)`, with LAPACK's signs unless a pivot is zero. Both are NaN for a member that
        is not finite.
    """
    _arguments.check_option("mode", mode, ("reduced", "complete", "r"))
    return _qr(checked_matrices(a, return_info, square=False), mode, bool(return_info))
