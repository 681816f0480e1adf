"""Refuses work that is too large. The factors in the estimates of memory are measured on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsolve._core._memory import check_memory, fits
from jaxsolve.exact import _bareiss, _bounds, _primes
from jaxsolve.exact._integers import PLANE_BYTES, WORD_BYTES, Integers, padded_length
from jaxsolve.exact._lifting import MAX_ORDER
from jaxsolve.exact._reconstruction import steps_needed

_INVERSION_BYTES = 32  # for each entry
_RESIDUAL_BYTES = 32  # for each byte of a right-hand side
_DIGIT_COPIES, _TRACED_DIGIT_COPIES = 5, 7  # a traced loop also carries its buffers
_TABLE_COPIES, _MINOR_COPIES, _PROOF_COPIES = 8, 2, 4
_OVERSHOOT = 3  # of the first attempt at reconstruction that has enough digits
_POINTER_BYTES, _INT_BYTES = 8, 32  # of an entry of an object array
_FEW_ENTRIES = 1 << 16  # which are soon read, and then give an estimate that suffices


def check_order(order: int) -> None:
    if order > MAX_ORDER:
        raise ValueError(f"the system has order {order}, but the limit is {MAX_ORDER}")


def check_elimination(rows: int, columns: int, width: int = 1) -> None:
    check_memory(
        f"eliminating a matrix of shape {rows, columns}, with entries of {8 * width} bits,",
        padded_length(rows) * padded_length(columns) * (_INVERSION_BYTES + 2 * width),
    )


def check_basis(length: int, count: int) -> None:
    check_memory(f"a basis of shape {length, count}", length * count * _POINTER_BYTES)


def check_nullspace_shape(rows: int, columns: int) -> None:
    check_basis(columns, max(columns - rows, 0))
    check_elimination(rows, columns)


def check_product(rows: int, columns: int) -> None:
    check_memory(
        f"an exact product of shape {rows, columns}", rows * columns * (_POINTER_BYTES + _INT_BYTES)
    )


def _lifting_bytes(a: Any, b: Any, solution_bits: int, copies: int = _DIGIT_COPIES) -> int:
    """Only the shapes of `a` and `b` matter."""
    order, width = padded_length(len(a)), a.shape[-1]
    entries = order * (padded_length(b.shape[1]) if b.shape[1] > 4 else max(b.shape[1], 1))
    steps = steps_needed(solution_bits, _primes.LEAST_PRIME_BITS)
    table_rows = steps // 2 if steps <= 32 * entries else 0
    return int(
        order**2 * (_INVERSION_BYTES + PLANE_BYTES * width)
        + _RESIDUAL_BYTES * entries * max(width, b.shape[-1])
        + WORD_BYTES * (copies * steps * entries + _TABLE_COPIES * table_rows**2)
    )


def _elimination_bytes(a: Any, b: Any, solution_bits: int) -> int:
    return int(_MINOR_COPIES * len(a) * (len(a) + 4 * b.shape[1]) * solution_bits // 8)


def _describe(a: Any, b: Any) -> str:
    return (
        f"an exact solve of order {len(a)}, with {b.shape[1]} right-hand sides and entries of "
        f"{8 * max(a.shape[-1], b.shape[-1])} bits,"
    )


def _bits_for_widths(a: Any, b: Any) -> int:
    return _bounds.solution_bits_for_widths(len(a), a.shape[-1], b.shape[-1])


def check_solve_shape(rows: int, columns: int, sides: int | None = 1) -> None:
    """Refuse what is too large even with the shortest entries. An inverse has None for `sides`."""
    order = min(rows, columns)
    sides = order if sides is None else sides
    check_order(order)
    if order * (order + sides) > _FEW_ENTRIES:
        a, b = (np.broadcast_to(np.uint8(0), (order, k, 1)) for k in (order, sides))
        check_memory(f"even with a short answer, {_describe(a, b)}", _lifting_bytes(a, b, 0))


def check_any_solution(rows: int, columns: int, sides: int, width: int = WORD_BYTES) -> None:
    """The proof and the result cover all rows and columns, however low the rank is."""
    check_memory(
        f"an exact solve of shape {rows, columns}, with {sides} right-hand sides,",
        (_PROOF_COPIES * rows + columns) * sides * width,
    )


def check_any_shape(rows: int, columns: int, sides: int) -> None:
    check_elimination(rows, columns)
    check_any_solution(rows, columns, sides)


def check_traced_solve(a: Any, b: Any) -> None:
    check_memory(
        _describe(a, b), _lifting_bytes(a, b, _bits_for_widths(a, b), _TRACED_DIGIT_COPIES)
    )


def check_eager_solve(a: Integers, b: Integers, measure_bits: Callable[[], int]) -> None:
    """Each bound on the answer's length costs more than the last, and is found only if needed."""
    estimate = _elimination_bytes if _bareiss.is_faster_than_lifting(a, b) else _lifting_bytes
    if fits(estimate(a, b, _bits_for_widths(a, b))):
        return
    bits = _bounds.solution_bits(a, b) if b.size else _bounds.determinant_bits(a)
    # Hadamard's bound alone would refuse many columns of short answers, which lifting finds early.
    can_measure = (
        estimate is _lifting_bytes and b.shape[1] > 1 and fits(estimate(a, b[:, :1], bits))
    )
    if can_measure and not fits(estimate(a, b, bits)) and fits(estimate(a, b, 0)):
        bits = min(bits, _OVERSHOOT * measure_bits())
    check_memory(_describe(a, b), estimate(a, b, bits))
