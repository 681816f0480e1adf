"""Which calls go to which of the SVD's kernels. A call that both decline goes to the vendor."""

import numpy as np

from jaxsolve._core._arguments import Shape, is_known
from jaxsolve._core._limits import limit
from jaxsolve._jax import _extension
from jaxsolve._jax._routine import Call
from jaxsolve.dense.common._sizes import takes_panels


def is_small(tall: Shape) -> bool:
    return is_known(tall) and tall[0] <= limit("SmallSvdSide")


def is_too_tall_for_panels(tall: Shape, dtype: np.dtype) -> bool:
    return not takes_panels(Call(tall, dtype, 1, 1, tall[1]))


def takes_order(call: Call) -> bool:
    """A block keeps four rows' worth of vectors in shared memory, and U comes from QR."""
    n, row_kb = min(call.shape), 32 if _extension.shared_memory_kb() >= 160 else 16
    return n * call.dtype.itemsize <= row_kb * 1024 and takes_panels(call._replace(shape=(n, n)))


def suits_one_block(call: Call) -> bool:
    """Tell whether an elimination is faster in one block than with several launches a step."""
    return call.problems == 1 and call.shape[0] <= 512
