"""Which calls go to which of LU's kernels. A call that a target declines goes to its twin."""

import numpy as np

from jaxsolve._core._arguments import Shape
from jaxsolve._core._limits import limit
from jaxsolve.dense.common._sizes import always, fits_on_chip, takes_panels
from jaxsolve.dense.systems._routes import (
    checks_while_solving,
    has_few_columns,
    solves_in_one_launch,
)

ROUTES = {
    "chip_gesv": fits_on_chip,  # or else lu and lu_checked_solve
    "lu": takes_panels,  # or else cuSOLVER
    "lu_checked_solve": checks_while_solving,  # or else lu_check and lu_solve
    "lu_check": always,
    "lu_solve": solves_in_one_launch,  # or else two substitutions
}


def is_small(b: Shape, dtype: np.dtype) -> bool:
    """Tell whether `small_gesv` goes before `chip_gesv`, as a derivative must know."""
    return has_few_columns(b) and b[0] <= limit("SmallGesvOrder", dtype)
