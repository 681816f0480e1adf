"""Which calls go to which of Cholesky's kernels. A call that a target declines goes to its twin."""

import numpy as np

from jaxsolve._core._arguments import Shape
from jaxsolve._core._limits import limit
from jaxsolve.dense.common._sizes import (
    always,
    fits_on_chip,
    has_one_problem,
)
from jaxsolve.dense.systems._routes import (
    checks_while_solving,
    solves_in_one_launch,
    suits_a_team,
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
    return suits_a_team(b, dtype, limit("SmallPosvOrder", dtype))
