"""Which calls go to which of LU's kernels. A call that a target declines goes to its twin."""

import numpy as np

from jaxsolve._core._arguments import Shape
from jaxsolve._core._limits import limit
from jaxsolve.dense.common._sizes import always, fits_on_chip, takes_panels
from jaxsolve.dense.systems._routes import checks_while_solving, solves_in_one_launch, suits_a_team

ROUTES = {
    "chip_gesv": fits_on_chip,  # or else lu and lu_checked_solve
    "lu": takes_panels,  # or else cuSOLVER
    "lu_checked_solve": checks_while_solving,  # or else lu_check and lu_solve
    "lu_check": always,
    "lu_solve": solves_in_one_launch,  # or else lu_blocked_solve
    "lu_blocked_solve": always,
    "lu_exchanges": always,
    "lu_factor": takes_panels,  # or else lu and lu_check, as for the next two
    "determinant": takes_panels,
    "inverse": takes_panels,
}


def is_small(b: Shape, dtype: np.dtype) -> bool:
    return suits_a_team(b, dtype, limit("SmallGesvOrder", dtype))
