"""What the linear solvers share: reading `b`, and reporting failure."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve import _checks, _sharding
from jaxsolve._checks import Operand
from jaxsolve._info import Info, finiteness_status, first_failure, nan_if_failed, unpack_status
from jaxsolve._linear_solve import Solver
from jaxsolve._members import map_members, narrow

# A solution, and its packed status.
Solution = tuple[Array, Array]


class Factors(Solver):
    """A `Solver` that holds the factors of its matrix."""

    status: Array

    def judge(self, b: Array, x: Array) -> Array:
        return first_failure(self.status, super().judge(b, x))


def checked_operands(
    a: Operand, b: Operand, vector: bool | None, return_info: bool
) -> tuple[Array | np.ndarray, Array | np.ndarray]:
    _checks.check_flag("vector", vector, optional=True)
    _checks.check_flag("return_info", return_info)
    return _checks.as_operand("a", a), _checks.as_operand("b", b)


def solve_batch(
    solve_member: Callable[..., Solution],
    a: Array,
    b: Array,
    *others: Any,
    square: bool,
    vector: bool | None,
    return_info: bool,
) -> Array | tuple[Array, Info]:
    """Run a solver for one matrix, which is not empty, on the caller's operands.

    `others` are further stacks for `map_members`.
    """
    _checks.check_matrices(a, square=square)
    as_vectors = _checks.reads_as_vectors(a.shape, b.shape, vector)
    dtype, working_dtype = _checks.floating_dtypes(a, b)

    def member(a: Array, b: Array, *others: Any) -> tuple[Array, Array | None]:
        if a.size == 0:
            x, status = checked_solution(jnp.matmul(a.mT, b), finiteness_status(b))
        else:
            x, status = solve_member(*_sharding.vary_together(a, b), *others)
        [x], narrowed_status = narrow([x], status if return_info else None, dtype)
        return x, narrowed_status

    b = b[..., None] if as_vectors else b
    x, status = map_members(member, a.astype(working_dtype), b.astype(working_dtype), *others)
    x = x[..., 0] if as_vectors else x
    return (x, unpack_status(status)) if return_info else x


def checked_solution(x: Array, matrix_status: Array) -> Solution:
    """Fail `x` if its matrix failed or it is not finite, which also catches a non-finite `b`."""
    status = first_failure(matrix_status, finiteness_status(x))
    return nan_if_failed(status, x), status


def after_verdict(status: Array, b: Array) -> Array:
    """Make a solve wait for the checks: two batches of LAPACK calls side by side can deadlock."""
    return jnp.where(status == 0, b, 0)


def identity_if_failed(status: Array, a: Array) -> Array:
    """Keep NaN and infinity from the vendor's routines, which make no promises about them."""
    return jnp.where(status == 0, a, jnp.eye(a.shape[0], a.shape[1], dtype=a.dtype))


def slogdet_of_diagonal(diagonal: Array) -> tuple[Array, Array]:
    """Return the sign and the logarithm of the product of `diagonal`."""
    return jnp.sign(jnp.sign(diagonal).prod()), jnp.log(jnp.abs(diagonal)).sum()
