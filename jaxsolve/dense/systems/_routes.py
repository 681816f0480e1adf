"""The conditions that the routes of Cholesky and LU share."""

import numpy as np

from jaxsolve._core._arguments import Shape, is_known
from jaxsolve._core._limits import limit
from jaxsolve._jax import _extension
from jaxsolve._jax._routine import Call
from jaxsolve.dense.common._sizes import fits_on_chip, largest_on_chip


def may_fit_on_chip(n: int, dtype: np.dtype) -> bool:
    """Whether it does depends on the batch, which is not known until the lowering."""
    return is_known((n,)) and n <= largest_on_chip(dtype, batch=1)


def suits_a_team(b: Shape, dtype: np.dtype, largest_order: int) -> bool:
    """Tell whether a small kernel goes before the one on the chip, as a derivative must know."""
    has_few_columns = not is_known(b) or b[1] <= 12
    # The code for many complex columns of a higher order overflows the instruction cache.
    widest = 16 if dtype.kind == "c" else limit("SmallWideOrder")
    return b[0] <= (largest_order if has_few_columns else widest)


def solves_in_one_launch(call: Call) -> bool:
    """Tell whether stored factors fit on the chip, or are best streamed through it."""
    is_small = call.shape[0] <= (limit("MaxStreamedOrder") if call.dtype.itemsize <= 8 else 192)
    is_narrow = call.columns <= limit("ChainColumns")
    is_streamed = is_small and is_narrow and call.batch <= _extension.multiprocessors()
    return fits_on_chip(call) or is_streamed


def checks_while_solving(call: Call) -> bool:
    """Tell whether the probe of the factors' checks can share a pass over them with all of `b`."""
    return call.shape[0] > 24 and (fits_on_chip(call) or call.columns < limit("ChainColumns"))


def has_gradient_kernel(n: int, columns: int) -> bool:
    """Below the lower limits XLA's kernel is faster."""
    return (
        is_known((n, columns))
        and 8 <= n <= limit("MaxGradientOrder")
        and 64 / n <= columns <= limit("MaxGradientColumns")
    )
