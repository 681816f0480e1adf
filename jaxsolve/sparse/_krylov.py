"""The iterative solvers."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import without_derivative
from jaxsolve._core import _arguments
from jaxsolve._core._status import (
    Info,
    Status,
    finiteness_status,
    first_failure,
    status_if,
    unpack_status,
)
from jaxsolve.sparse._arguments import as_array, as_floats, working_dtype
from jaxsolve.sparse._cg import CgCycle
from jaxsolve.sparse._csr import CSR, check_square, checked_sides
from jaxsolve.sparse._cycles import Cycle
from jaxsolve.sparse._gmres import GmresCycle
from jaxsolve.sparse._implicit import by_columns, implicit_solve
from jaxsolve.sparse._iteration import Iteration, default_rtol
from jaxsolve.sparse._linear_map import LinearMap, flattened, trace_together, vector_to_trace
from jaxsolve.sparse._marking import marked_solve
from jaxsolve.sparse._preconditioner import Preconditioner
from jaxsolve.sparse._programs import LARGE_PROGRAMS, bounded_jit

Function = Callable[[Any], Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class IterationInfo(Info):
    """An `Info` that also tells how far an iteration came, even one that failed.

    Attributes:
        iterations: The steps of the last attempt, each with one product by the matrix and the
            preconditioner.
        residual: The 2-norm of the true residual, as a fraction of that of `b`. For `eigsh` it is
            the largest over the pairs, as a fraction of `|w M v|` where that is above rounding.
    """

    iterations: Array
    residual: Array


def gmres(
    a: CSR | Function,
    b: Any,
    *,
    preconditioner: Preconditioner | CSR | Function | None = None,
    x0: Any = None,
    rtol: float | Array | None = None,
    atol: float | Array = 0.0,
    restart: int = 30,
    max_steps: int = 10_000,
    return_info: bool = False,
) -> Any:
    """Solve `a x = b` by restarted GMRES, until `|b - a x| <= max(rtol |b|, atol)`.

    If the rows or columns differ in size, the residual must be as small a fraction of `b` on scaled
    rows too. Without a preconditioner it then makes up to three attempts, with and without scaling.

    Args:
        a: A square matrix, or a linear function that takes and returns what is shaped like `b`.
        b: With a matrix, a vector (n,) or right-hand sides (n, k). With a function, any pytree.
        preconditioner: Something close to the inverse of `a`: the result of `ilu0` or `amg`, a
            matrix, or a function. It is applied on the right.
        x0: A first guess, shaped like `b`.
        rtol: By default 1e-8 in double precision and 1e-4 in single, or as little as rounding
            allows if that is more.
        atol: It does not apply to derivatives.
        restart: The most steps in a cycle. Each keeps a vector, or two with a preconditioner.
        max_steps: The most steps in all the cycles of an attempt.
        return_info: Whether to return `(x, info)`, with an `IterationInfo`.

    Returns:
        x, which is NaN if the iteration failed.
    """
    cycle = GmresCycle(_arguments.as_count("restart", restart, least=1))
    return solve_by(cycle, a, b, preconditioner, x0, rtol, atol, max_steps, return_info)


def cg(
    a: CSR | Function,
    b: Any,
    *,
    preconditioner: Preconditioner | CSR | Function | None = None,
    x0: Any = None,
    rtol: float | Array | None = None,
    atol: float | Array = 0.0,
    max_steps: int = 10_000,
    return_info: bool = False,
) -> Any:
    """Solve `a x = b` by conjugate gradients. The arguments are those of `gmres`.

    `a` and the preconditioner must be Hermitian and positive definite.
    """
    return solve_by(CgCycle(), a, b, preconditioner, x0, rtol, atol, max_steps, return_info)


def solve_by(
    cycle: Cycle,
    a: Any,
    b: Any,
    preconditioner: Any,
    x0: Any,
    rtol: Any,
    atol: Any,
    max_steps: int,
    return_info: bool,
    *,
    accepts_rounding: bool = False,
    units: Array | None = None,
) -> Any:
    """See `gmres`, and `Iteration` for the last two arguments."""
    _arguments.check_flag("return_info", return_info)
    max_steps = _arguments.as_count("max_steps", max_steps, least=0)
    if callable(a):
        like = as_floats("b", b)
        sides, restore = flattened(like)
    else:
        b = checked_sides("b", b, check_square(a).shape)
        sides, restore = as_array(b, working_dtype(a.values, b)), lambda x: x
        like = vector_to_trace(len(sides), sides.dtype, sides)

    def trace(like: Any) -> tuple[Any, Any]:
        matrix = LinearMap.of("a", a, like) if callable(a) else a
        return matrix, as_preconditioner(preconditioner, like, sides)

    guess = None if x0 is None else _as_guess(x0, restore(sides), sides)
    relative = _as_tolerance(
        "rtol", default_rtol(sides.dtype) if rtol is None else rtol, sides.dtype
    )
    absolute = _as_tolerance("atol", atol, sides.dtype)
    matrix, inverse = trace_together(trace, like, sides, guess, relative, absolute, units)
    if isinstance(cycle, GmresCycle):
        cycle.check_basis(sides, preconditioner is not None)
    solver = Iteration(
        matrix,
        inverse,
        guess=guess,
        rtol=relative,
        atol=absolute,
        units=units,
        cycle=cycle,
        max_steps=max_steps,
        accepts_rounding=accepts_rounding or rtol is None,
    )
    x, info = _iterate(solver, sides, isinstance(absolute, jax.core.Tracer) or bool(absolute))
    return (restore(x), info) if return_info else restore(x)


def _as_guess(x0: Any, b: Any, sides: Array) -> Array:
    x0 = as_floats("x0", x0)
    given, wanted = jax.tree.map(np.shape, x0), jax.tree.map(np.shape, b)
    if given != wanted:
        raise ValueError(f"`x0` must have the shape of `b`, {wanted}, but has {given}")
    return as_array(flattened(x0)[0], sides.dtype)


def _as_tolerance(name: str, value: Any, dtype: np.dtype) -> Array | np.ndarray:
    array = _arguments.as_operand(name, value)
    if array.shape != () or jnp.iscomplexobj(array):
        raise TypeError(f"`{name}` must be a real number, but got {value!r}")
    if not isinstance(array, jax.core.Tracer) and not 0 <= float(array) < np.inf:
        raise ValueError(f"`{name}` must be finite and at least 0, but got {value!r}")
    return array.astype(np.finfo(dtype).dtype)


def as_preconditioner(given: Any, like: Any, sides: Any, typed_by: str = "b") -> Any:
    if callable(given):
        return LinearMap.of("preconditioner", given, like, typed_by)
    if given is None:
        return None
    if not isinstance(given, Preconditioner | CSR):
        raise TypeError(
            "`preconditioner` must be the result of `sparse.ilu0` or `sparse.amg`, a `CSR`, a "
            f"function or None, but got {given!r}"
        )
    if given.shape != (len(sides),) * 2:
        raise ValueError(
            f"`preconditioner` has shape {given.shape}, but there are {len(sides)} rows"
        )
    if given.dtype.kind == "c" and not jnp.iscomplexobj(sides):
        raise TypeError(f"`preconditioner` is complex, but the system's dtype is {sides.dtype}")
    return _InDtype(given)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _InDtype:
    """Lets a preconditioner have a precision of its own."""

    inner: Preconditioner | CSR

    @property
    def T(self) -> "_InDtype":
        return _InDtype(self.inner.T)

    def __matmul__(self, x: Array) -> Array:
        return (self.inner @ x).astype(x.dtype)


def own_status(preconditioner: Any) -> Array:
    if isinstance(preconditioner, _InDtype) and isinstance(preconditioner.inner, Preconditioner):
        return preconditioner.inner._status
    return jnp.zeros((), np.int32)


def _offset_status(a: CSR | LinearMap, b: Array) -> Array:
    """With an offset, such as a boundary term, it might converge but have wrong derivatives."""
    if isinstance(a, CSR):
        return jnp.zeros((), np.int32)
    offset = lax.stop_gradient(a) @ jnp.zeros_like(b, shape=len(b))
    return first_failure(
        finiteness_status(offset), status_if((offset != 0).any(), Status.NOT_CONVERGED)
    )


@bounded_jit(LARGE_PROGRAMS, static_argnums=(2,))
def _iterate(solver: Iteration, b: Array, has_atol: bool) -> tuple[Array, IterationInfo]:
    a, solver = solver.a, lax.stop_gradient(solver)
    status = first_failure(_offset_status(a, b), own_status(solver.preconditioner))
    if solver.guess is not None:
        status = first_failure(status, finiteness_status(solver.guess))
    solver = dataclasses.replace(solver, first_status=status)
    is_transposable = _is_transposable(a)
    if is_transposable and _is_transposable(solver.preconditioner):
        x, report = (marked_solve if has_atol else implicit_solve)(a, solver, b)
    else:
        a, b = without_derivative(_NOT_TRANSPOSABLE, (a, b))
        solver = dataclasses.replace(solver, a=a, is_transposable=is_transposable)
        x, report = by_columns(lambda r: solver.solve_and_report(r, False), b)
    info = unpack_status(report.status)
    return x, IterationInfo(info.ok, info.code, info.index, *report[1:])  # type: ignore[arg-type]


def _is_transposable(matrix: Any) -> bool:
    return not isinstance(matrix, LinearMap) or matrix.is_transposable()


_NOT_TRANSPOSABLE = (
    "this solve has no derivative, because `jax.linear_transpose` fails on the function that is "
    "its matrix or its preconditioner"
)
