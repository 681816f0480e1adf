"""What this process's GPUs can hold, for the families' tables of routes."""

import numpy as np

from jaxsolve._core._limits import limit, limits
from jaxsolve._jax import _extension
from jaxsolve._jax._routine import Call


def always(call: Call) -> bool:
    return True


def has_one_problem(call: Call) -> bool:
    return call.problems == 1


def panel_width(dtype: np.dtype) -> int:
    return limit("PanelWidth", dtype)


def panel_rows(dtype: np.dtype) -> int:
    return limit("PanelRows", dtype)


def takes_panels(call: Call) -> bool:
    """Tell whether the blocks that a GPU can run at once hold all the rows of a panel."""
    blocks = min(limit("MaxPeers"), _extension.multiprocessors())
    return call.shape[0] <= panel_rows(call.dtype) * blocks


def largest_on_chip(dtype: np.dtype, batch: float) -> int:
    """Return the order up to which a block keeps a matrix in shared memory."""
    large, middle, _ = (_extension.shared_memory_kb() >= kb for kb in limits("ChipKilobytes"))
    if large and batch <= _extension.multiprocessors():
        return limit("LargeChipOrder", dtype)
    return limit("MiddleChipOrder" if middle else "SmallChipOrder", dtype)


def fits_on_chip(call: Call) -> bool:
    return call.shape[0] <= largest_on_chip(call.dtype, call.batch)
