"""Which calls go to which of Cholesky's kernels. A call that a target declines goes to its twin."""

import numpy as np

from jaxsolve._core._arguments import Shape
from jaxsolve._core._limits import limit
from jaxsolve.dense.common._sizes import always, fits_on_chip, has_one_problem
from jaxsolve.dense.systems._routes import (
    checks_while_solving,
    has_few_columns,
    solves_in_one_launch,
)

ROUTES = {
    "chip_posv": fits_on_chip,  # or else cholesky and cholesky_checked_solve
    "cholesky": always,
    "cholesky_checked_solve": checks_while_solving,  # or else cholesky_check and cholesky_solve
    "cholesky_check": always,
    "cholesky_solve": solves_in_one_launch,  # or else two substitutions
    "cholesky_is_singular": has_one_problem,
}


def is_small(b: Shape, dtype: np.dtype) -> bool:
    """Tell whether `small_posv` goes before `chip_posv`, as a derivative must know."""
    return has_few_columns(b) and b[0] <= limit("SmallPosvOrder", dtype)
