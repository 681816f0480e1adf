"""`exact_solve` and `exact_inverse`."""

import functools
import math
from typing import Any

import numpy as np

from jaxsolve._core._arguments import check_flag
from jaxsolve.exact import _entries, _footprint, _integers, _operands
from jaxsolve.exact._any_solution import solve_any
from jaxsolve.exact._dixon import solve_integers
from jaxsolve.exact._integers import WORD_BYTES
from jaxsolve.exact._operands import ScaledRows
from jaxsolve.exact._progress import Progress, eager_call
from jaxsolve.exact._proof import with_least_denominator
from jaxsolve.exact._rational_array import RationalArray
from jaxsolve.exact._reconstruction import Solution
from jaxsolve.exact._traced import solve_traced


def _solve_eagerly(
    a: ScaledRows, b: ScaledRows, any_solution: bool, progress: Progress
) -> tuple[np.ndarray, ...]:
    sides, sides_denominator = _operands.right_hand_sides(a, b)
    numerators, denominator = (
        solve_any(a, sides, progress)
        if any_solution
        else solve_integers(a.integers, sides, progress)
    )
    progress.start("reducing")
    solution = with_least_denominator(Solution(numerators, denominator * sides_denominator))
    width = WORD_BYTES * (solution.denominator.bit_length() // 32 + 1)
    return (
        solution.numerators.view("<u4"),
        _integers.from_ints(solution.denominator, width).view("<u4"),
        np.zeros((), np.int32),
        np.zeros((len(numerators), 1), np.uint32),
    )


def exact_solve(
    a: Any, b: Any, *, any_solution: bool = False, progress: bool = False
) -> RationalArray:
    """Solve `a @ x = b` over the rationals, and prove the answer.

    Args:
        a: A square matrix of integers of any size, fractions, or floats at their exact value.
            Under `jit` and `vmap`, of integers.
        b: A vector or a matrix, likewise.
        any_solution: Whether `a` may have any shape and rank. The free variables, whose columns
            depend on those before them, are then zero. Such a call cannot be traced.
        progress: Whether an eager call shows a progress bar.

    Returns:
        `x`, with a row for each column of `a`, and a vector if `b` is. In a traced call a singular
        `a` shows in its `info`.

    Raises:
        SingularMatrixError: If `a` is singular, in an eager call without `any_solution`.
        InconsistentSystemError: With `any_solution`, if there is no solution.
        MemoryError: If it may need more memory than `set_memory_limit` allows.
    """
    check_flag("any_solution", any_solution)
    check_flag("progress", progress)
    count = math.prod(_entries.apparent_shape(b)[1:2])
    check_shape = _footprint.check_any_shape if any_solution else _footprint.check_solve_shape
    _operands.check_size(a, functools.partial(check_shape, sides=count))
    a, b = _operands.as_array("a", a), _operands.as_array("b", b)
    _operands.check_matrix(a, square=False)
    if not any_solution and a.shape[0] != a.shape[1]:
        raise ValueError(
            f"`a` must be square, but its shape is {a.shape}; for any shape, pass "
            "`any_solution=True`"
        )
    if b.ndim not in (1, 2) or len(b) != len(a):
        raise ValueError(
            f"`b` must have shape ({len(a)},) or ({len(a)}, k) to match `a`, but has {b.shape}"
        )
    sides = b[:, None] if b.ndim == 1 else b
    if _operands.is_traced(a) or _operands.is_traced(b):
        if any_solution:
            raise TypeError(
                "`any_solution=True` needs concrete values, since the size of the system to solve "
                "depends on the rank; call it outside `jit` and `vmap`"
            )
        operands = _operands.traceable_integers("a", a), _operands.traceable_integers("b", sides)
        _footprint.check_traced_solve(*operands)
        numerators, *others = solve_traced(*operands)
    else:
        with eager_call(progress) as bar:
            bar.start("reading the input")
            numerators, *others = _solve_eagerly(
                _operands.scaled_rows("a", a), _operands.scaled_rows("b", sides), any_solution, bar
            )
    return RationalArray(numerators[:, 0] if b.ndim == 1 else numerators, *others)


def exact_inverse(a: Any, *, progress: bool = False) -> RationalArray:
    """Return the inverse of `a`: `exact_solve` with the identity for `b`."""
    _operands.check_size(a, functools.partial(_footprint.check_solve_shape, sides=None))
    a = _operands.as_array("a", a)
    _operands.check_matrix(a, square=True)
    return exact_solve(a, np.eye(len(a), dtype=np.int8), progress=progress)
