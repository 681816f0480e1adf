"""Which calls go to which of Cholesky's kernels. A call that a target declines goes to its twin."""

import numpy as np

from jaxsolve._core._arguments import Shape, is_known
from jaxsolve._core._limits import limit
from jaxsolve.dense.common._sizes import (
    always,
    fits_on_chip,
    has_one_problem,
    is_small_at_any_width,
)
from jaxsolve.dense.systems._routes import (
    checks_while_solving,
    solves_in_one_launch,
)

ROUTES = {
    "chip_posv": fits_on_chip,  # or else cholesky and cholesky_checked_solve
    "cholesky": always,
    "cholesky_factor": always,
    "cholesky_checked_solve": checks_while_solving,  # or else cholesky_check and cholesky_solve
    "cholesky_check": always,
    "cholesky_solve": solves_in_one_launch,  # or else two substitutions
    "cholesky_is_singular": has_one_problem,
}


def is_small(b: Shape, dtype: np.dtype) -> bool:
    """Tell whether `small_posv` goes before `chip_posv`, as a derivative must know."""
    has_few_columns = not is_known(b) or b[1] <= 12  # the largest classes solve one at a time
    return is_small_at_any_width(b) or (has_few_columns and b[0] <= limit("SmallPosvOrder", dtype))
