"""Which calls go to which of QR's kernels. A call that a target declines goes to its twin."""

import numpy as np

from jaxsolve._core._arguments import Shape, is_known
from jaxsolve._core._limits import limit
from jaxsolve._jax import _extension
from jaxsolve._jax._routine import Call
from jaxsolve.dense.common._sizes import (
    always,
    has_one_problem,
    panel_rows,
    panel_width,
    takes_panels,
)


def _suits_strips(call: Call) -> bool:
    m, n = call.shape
    return m <= limit("MaxStripRows") and n <= limit("MaxStripColumns")


def _tests_rank_in_one_launch(call: Call) -> bool:
    return call.shape[1] <= panel_width(call.dtype) or _suits_strips(call)


def _fits_by_columns(call: Call) -> bool:
    """A block for each column reads the factors again, so they must be few."""
    is_few = call.columns <= 2 or call.batch * call.columns <= _extension.multiprocessors()
    return _suits_strips(call) and is_few and has_one_problem(call)


ROUTES = {
    "small_gels": has_one_problem,  # or else qr, rank and stored_gels
    "stored_gels": _fits_by_columns,  # or else apply_q and substitutions
    "qr": takes_panels,  # or else cuSOLVER
    "rank": _tests_rank_in_one_launch,  # or else substitutions and products
    "apply_q": always,
    "small_qr": lambda call: max(call.shape) <= limit("SmallQrSide"),  # or else qr_factors
    "qr_factors": takes_panels,  # or else cuSOLVER, as for the next
    "qr_packed": takes_panels,
    "qr_overlaps": has_one_problem,
}


def is_small(tall: Shape, dtype: np.dtype, columns: int) -> bool:
    """Tell whether to try `small_gels`, which takes one panel, and columns one after another."""
    m, n = tall
    is_one_panel = is_known((m, n, columns)) and m <= panel_rows(dtype) and n <= panel_width(dtype)
    return is_one_panel and columns <= 32


def row_blocks(tall: Shape, dtype: np.dtype) -> int:
    """Return the blocks of rows to factor apart. Only the shape and the dtype may decide that."""
    m, n = tall
    if not is_known(tall) or m <= max(panel_rows(dtype), 16 * n):
        return 1
    return -(-m // max(512, 8 * n))
