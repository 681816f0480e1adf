"""What the linear solvers share: reading `b`, reporting failure, and differentiation."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _checks, _sharding
from jaxsolve._checks import Operand, Shape
from jaxsolve._info import Info, finiteness_status, first_failure, nan_if_failed, unpack_status
from jaxsolve._primitive import Result
from jaxsolve.dense._members import map_members, narrow

# A solution, and its packed status if that was asked for.
Solution = tuple[Array, Array | None]
Solver = Callable[[Array], Solution]


def checked_operands(
    a: Operand, b: Operand, vector: bool | None, return_info: bool
) -> tuple[Array | np.ndarray, Array | np.ndarray]:
    _checks.check_flag("vector", vector, optional=True)
    _checks.check_flag("return_info", return_info)
    return _checks.as_operand("a", a), _checks.as_operand("b", b)


def solve_batch(
    solve_member: Callable[[Array, Array], Solution],
    a: Array,
    b: Array,
    *,
    square: bool,
    vector: bool | None,
    return_info: bool,
) -> Array | tuple[Array, Info]:
    """Run a solver for one matrix, which is not empty, on the caller's operands."""
    _checks.check_matrices(a, square=square)
    as_vectors = _checks.reads_as_vectors(a.shape, b.shape, vector)
    dtype, working_dtype = _checks.floating_dtypes(a, b)

    def member(a: Array, b: Array) -> Solution:
        status: Array | None
        if a.size == 0:
            x, status = checked_solution(jnp.matmul(a.mT, b), finiteness_status(b))
        else:
            x, status = solve_member(*_sharding.vary_together(a, b))
        [x], status = narrow([x], status, dtype)
        return x, status

    b = b[..., None] if as_vectors else b
    x, status = map_members(member, a.astype(working_dtype), b.astype(working_dtype))
    x = x[..., 0] if as_vectors else x
    return (x, unpack_status(status)) if return_info else x


def checked_solution(x: Array, matrix_status: Array) -> tuple[Array, Array]:
    """Fail `x` if its matrix failed or it is not finite, which also catches a non-finite `b`."""
    status = first_failure(matrix_status, finiteness_status(x))
    return nan_if_failed(status, x), status


def identity_if_failed(status: Array, a: Array) -> Array:
    """Keep NaN and infinity from the vendor's routines, which make no promises about them."""
    return jnp.where(status == 0, a, jnp.eye(a.shape[0], a.shape[1], dtype=a.dtype))


def first_true(flags: Array) -> Array:
    """Return the position of the first flag that is set, counted from 1, or 0."""
    end = flags.size + 1
    first = jnp.min(jnp.where(flags, jnp.arange(1, end, dtype=jnp.int32), end))
    return jnp.where(first == end, 0, first)


def solution_results(
    shape: Shape, dtype: np.dtype, with_status: bool = False, **_: Any
) -> list[Result]:
    """Describe the results of a routine that solves for right-hand sides of this shape."""
    return [(shape, dtype), ((), np.int32)] if with_status else [(shape, dtype)]


def as_solution(results: list[Array]) -> Solution:
    return results[0], results[1] if len(results) > 1 else None


def as_results(solution: Solution, with_status: bool) -> list[Array]:
    x, status = solution
    return [x, status] if with_status and status is not None else [x]


def hermitian_transpose(solve: Solver) -> Solver:
    """Return the solver for the plain transpose of a Hermitian matrix, which is its conjugate."""

    def solve_transposed(b: Array) -> Solution:
        x, status = solve(b.conj())
        return x.conj(), status

    return solve_transposed


def differentiable_solve(
    multiply: Callable[[Array], Array], b: Array, solve: Solver, solve_transposed: Solver
) -> Solution:
    """Return `solve(b)`, differentiable to any order through dx = A^-1 (db - dA x).

    Derivatives flow through `multiply(x)`, which is A x, and not through the solvers.
    """
    x = lax.custom_linear_solve(
        multiply, b, lambda _, rhs: solve(rhs)[0], lambda _, rhs: solve_transposed(rhs)[0]
    )
    # XLA merges this call with the one above. As an auxiliary output of that one, the status
    # would be mapped by any `vmap`, even that inside `jacfwd`.
    _, status = solve(lax.stop_gradient(b))
    return x, status
