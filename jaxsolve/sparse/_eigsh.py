"""A few eigenpairs of a large Hermitian matrix or pencil."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_where, undifferentiable_where
from jaxsolve._core import _arguments
from jaxsolve._core._memory import check_memory
from jaxsolve._core._scaling import scale_rows
from jaxsolve._core._status import finiteness_status, first_failure, unpack_status
from jaxsolve._jax import _sharding
from jaxsolve.dense.eigh import EighResult
from jaxsolve.sparse._arguments import working_dtype
from jaxsolve.sparse._corrections import corrector_for
from jaxsolve.sparse._csr import CSR, check_square
from jaxsolve.sparse._eigen_derivative import Found, eigenpairs
from jaxsolve.sparse._iteration import default_rtol
from jaxsolve.sparse._krylov import IterationInfo, as_preconditioner, own_status
from jaxsolve.sparse._linear_map import LinearMap, trace_together, vector_to_trace
from jaxsolve.sparse._lobpcg import iterate, limits
from jaxsolve.sparse._pencil import random_columns, scaled_problem
from jaxsolve.sparse._preconditioner import Preconditioner
from jaxsolve.sparse._programs import LARGE_PROGRAMS, bounded_jit
from jaxsolve.sparse._selection import Ends, Selection

Function = Callable[[Array], Array]
Which = Literal["LM", "SM", "LA", "SA", "BE"]

_VECTORS_PER_PAIR = 48  # that a step holds at once


class _Request(NamedTuple):
    order: int
    dtype: np.dtype
    pairs: int
    ends: Ends
    is_inverted: bool
    rtol: float
    max_steps: int


@bounded_jit(LARGE_PROGRAMS, static_argnums=(0,))
def _eigsh(
    request: _Request, a: Any, m: Any, shift: Array, preconditioner: Any
) -> tuple[EighResult, IterationInfo]:
    n, dtype, count, ends, is_inverted, rtol, max_steps = request
    a, m, shift, preconditioner = _sharding.vary_together(a, m, shift, preconditioner)
    shift, preconditioner = lax.stop_gradient((shift, preconditioner))
    given = scaled_problem(a, m, n, dtype)
    problem = lax.stop_gradient(given)
    selection = Selection(shift / problem.value_unit, count, ends, is_inverted)
    corrector, status = corrector_for(problem, selection, preconditioner, max_steps)
    for earlier in own_status(preconditioner), finiteness_status(selection.shift), problem.status:
        status = first_failure(earlier, status)

    start = random_columns((n, selection.block(n)), dtype)
    pairs, steps, status = iterate(
        problem._replace(status=status), selection, corrector, start, rtol, max_steps
    )
    residual = rtol * (pairs.errors / limits(pairs, rtol))[:count].max()
    status = first_failure(status, finiteness_status(pairs.values[:count] * problem.value_unit))
    found = Found.among(pairs, count, problem.pencil, corrector, rtol / 16, max_steps)

    def in_given_units(found: Found, pencil: Any) -> EighResult:
        w, v = eigenpairs(found, pencil)
        w, v = w * problem.value_unit, scale_rows(v, problem.m_units)
        return EighResult(nan_where(status != 0, w), nan_where(status != 0, v))

    result = undifferentiable_where(status != 0, in_given_units, found, given.pencil)
    info = unpack_status(status)
    return result, IterationInfo(info.ok, info.code, info.index, steps, residual)


def _vector_type(matrices: dict[str, Any], like: Any) -> tuple[int, np.dtype]:
    stored = {name: check_square(x, name) for name, x in matrices.items() if not callable(x)}
    shapes = {name: x.shape[:1] for name, x in stored.items()}
    typed: list[Any] = [x.values for x in stored.values()]
    if like is not None:
        like = (
            like if isinstance(like, jax.ShapeDtypeStruct) else _arguments.as_operand("like", like)
        )
        if like.ndim != 1:
            raise ValueError(f"`like` must be a vector, but its shape is {like.shape}")
        shapes["like"] = like.shape
        typed.append(np.zeros((), like.dtype))
    if not shapes:
        raise TypeError(
            "`a` is a function, so pass `like`: a vector of the size and dtype that it takes"
        )
    if len(set(shapes.values())) > 1:
        sizes = ", ".join(f"`{name}` has {size}" for name, (size,) in shapes.items())
        raise ValueError(f"the numbers of rows differ: {sizes}")
    return next(iter(shapes.values()))[0], working_dtype(*typed)


def _as_shift(sigma: Any, dtype: np.dtype) -> Array | np.ndarray:
    shift = _arguments.as_operand("sigma", 0.0 if sigma is None else sigma)
    if shift.shape != () or jnp.iscomplexobj(shift):
        raise TypeError(f"`sigma` must be a real number, but got {sigma!r}")
    return shift.astype(np.finfo(dtype).dtype)


def eigsh(
    a: CSR | Function,
    k: int = 6,
    M: CSR | Function | None = None,
    sigma: float | Array | None = None,
    which: Which = "LM",
    *,
    preconditioner: Preconditioner | CSR | Function | None = None,
    rtol: float | None = None,
    max_steps: int = 10_000,
    like: Any = None,
    return_info: bool = False,
) -> Any:
    """Find `k` pairs of `a v = w M v`. An eigenvalue that repeats is found as often as it does.

    Args:
        a: A Hermitian matrix, both of whose triangles are stored, or a linear function of a vector.
        k: How many pairs, from 1 to the order.
        M: Like `a`, and positive definite. By default it is the identity.
        sigma: A shift. `which` then speaks of `1 / (w - sigma)`, so "LM" means the nearest.
        which: The largest or smallest in magnitude, "LM" or "SM"; the largest or smallest, "LA" or
            "SA"; or half from each end, "BE".
        preconditioner: Something Hermitian that is close to the inverse of `a - sigma M`, or of `a`
            for "SA" and "SM". With it, no matrix is factored.
        rtol: Each pair has `|a v - w M v| <= rtol |w M v|`, or is as close as rounding allows. By
            default 1e-8 in double precision and 1e-4 in single.
        max_steps: The most steps of the block iteration, and of each iteration inside it.
        like: A vector with the eigenvectors' size and dtype, needed if neither matrix is a `CSR`.
        return_info: Whether to return `((eigenvalues, eigenvectors), info)`, an `IterationInfo`.

    Returns:
        `(eigenvalues, eigenvectors)`: ascending, with the vectors in columns and `v^H M v = I`.
        Both are NaN if the call failed. Their derivatives are those of `jaxsolve.eigh`.
    """
    _arguments.check_option("which", which, ("LM", "SM", "LA", "SA", "BE"))
    _arguments.check_flag("return_info", return_info)
    count = _arguments.as_count("k", k, least=1)
    max_steps = _arguments.as_count("max_steps", max_steps, least=0)
    rtol = _arguments.as_tolerance("rtol", rtol)
    matrices = {"a": a} if M is None else {"a": a, "M": M}
    n, dtype = _vector_type(matrices, like)
    if count > n:
        raise ValueError(f"`k` is {count}, but a matrix of order {n} has only {n} eigenvalues")
    check_memory(f"finding {count} eigenvectors", _VECTORS_PER_PAIR * count * n * dtype.itemsize)

    def trace(vector: Any) -> tuple[dict[str, Any], Any]:
        operators = {
            name: LinearMap.of(name, x, vector, "like") if callable(x) else x.astype(dtype)
            for name, x in matrices.items()
        }
        return operators, as_preconditioner(preconditioner, vector, vector, "like")

    shift: Any = _as_shift(sigma, dtype)
    operators, inverse = trace_together(trace, vector_to_trace(n, dtype, like), shift)
    # The smallest of w are the largest of 1 / w, and likewise with a shift.
    ends: Ends = "LM" if which == "SM" else which
    is_inverted = (sigma is None) == (which == "SM")
    rtol = default_rtol(dtype) if rtol is None else max(rtol, float(np.finfo(dtype).eps))
    request = _Request(n, dtype, count, ends, is_inverted, rtol, max_steps)
    with jax.numpy_dtype_promotion("standard"):
        result, info = _eigsh(request, operators["a"], operators.get("M"), shift, inverse)
    return (result, info) if return_info else result
