"""The sizes that the kernels of csrc/kernels/dense take."""

import numpy as np

from jaxsolve import _extension
from jaxsolve._routine import Call

_MAX_PEERS = 32
_MAX_RANK_ORDER = 160  # of rank.cu


def panel_width(dtype: np.dtype) -> int:
    return 32 if dtype.itemsize <= 8 else 16


def panel_rows(dtype: np.dtype) -> int:
    """Return the rows of a panel that one block holds."""
    return 1024 if dtype.itemsize == 4 else 512


def takes_panels(call: Call) -> bool:
    """Tell whether the blocks that a GPU can run at once hold all the rows of a panel."""
    return call.shape[0] <= panel_rows(call.dtype) * min(_MAX_PEERS, _extension.multiprocessors())


def largest_on_chip(dtype: np.dtype, batch: float) -> int:
    """Return the order up to which a block keeps a matrix in shared memory, as in on_chip.cu."""
    kilobytes = _extension.shared_memory_kb()
    if kilobytes >= 227 and batch <= _extension.multiprocessors():
        orders = {4: 224, 8: 160, 16: 112}
    elif kilobytes >= 113:
        orders = {4: 160, 8: 112, 16: 80}
    else:
        orders = {4: 144, 8: 96, 16: 64}
    return orders[dtype.itemsize]


def fits_on_chip(call: Call) -> bool:
    return call.shape[0] <= largest_on_chip(call.dtype, call.batch)


def solves_in_one_launch(call: Call) -> bool:
    """Tell whether stored factors fit on the chip, or are best streamed through it."""
    is_small = call.shape[0] <= (256 if call.dtype.itemsize <= 8 else 192)
    return fits_on_chip(call) or (
        is_small and call.columns <= 4 and call.batch <= _extension.multiprocessors()
    )


def checks_while_solving(call: Call) -> bool:
    """Tell whether the probe of the factors' checks can share a pass over them with all of `b`."""
    return call.shape[0] > 24 and (fits_on_chip(call) or call.columns <= 3)


def tests_rank_in_one_launch(call: Call) -> bool:
    """Tell whether R is one panel, or else fits on the chip of a block that can read the matrix."""
    m, n = call.shape
    fits = n <= min(_MAX_RANK_ORDER, largest_on_chip(call.dtype, call.batch))
    return n <= panel_width(call.dtype) or (fits and m <= 2048)
