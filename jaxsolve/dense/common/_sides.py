"""From the caller's `a` and `b` to a solver for one matrix, and back."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._status import finiteness_status
from jaxsolve.dense.common._operation import Outcome, run_operation
from jaxsolve.dense.common._solutions import Solution, checked_solution


def checked_operands(
    a: Operand, b: Operand, vector: bool | None, return_info: bool
) -> tuple[Array | np.ndarray, Array | np.ndarray]:
    _arguments.check_flag("vector", vector, optional=True)
    _arguments.check_flag("return_info", return_info)
    return _arguments.as_operand("a", a), _arguments.as_operand("b", b)


def _solve_empty(a: Array, b: Array) -> Outcome:
    x, status = checked_solution(jnp.matmul(a.mT, b), finiteness_status(b))
    return [x], status


def solve_batch(
    solve_member: Callable[..., Solution],
    a: Array,
    b: Array,
    *others: Any,
    square: bool,
    vector: bool | None,
    return_info: bool,
) -> Any:
    """Run a solver for one matrix, which is not empty, as `run_operation` does."""
    _arguments.check_matrices(a, square=square)
    as_vectors = _arguments.reads_as_vectors(a.shape, b.shape, vector)

    def member(*operands: Any) -> Outcome:
        x, status = solve_member(*operands)
        return [x], status

    return run_operation(
        member,
        [a, b[..., None] if as_vectors else b],
        *others,
        if_empty=_solve_empty,
        result=lambda outputs: outputs[0][..., 0] if as_vectors else outputs[0],
        return_info=return_info,
    )
