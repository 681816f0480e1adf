"""Which calls go to which of the SVD's kernels. A call that both decline goes to the vendor."""

import numpy as np

from jaxsolve._core._arguments import Shape, is_known
from jaxsolve._core._limits import limit
from jaxsolve._jax import _extension
from jaxsolve._jax._routine import Call


def is_small(tall: Shape) -> bool:
    return is_known(tall) and tall[0] <= limit("SmallSvdSide")


def largest_order(dtype: np.dtype) -> int:
    """A block keeps four rows' worth of vectors in shared memory."""
    row_kb = 32 if _extension.shared_memory_kb() >= 160 else 16
    return row_kb * 1024 // dtype.itemsize


def takes_order(call: Call) -> bool:
    return min(call.shape) <= largest_order(call.dtype)
