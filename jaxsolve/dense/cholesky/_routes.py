"""Which calls go to which of Cholesky's kernels. A call that a target declines goes to its twin."""

import numpy as np

from jaxsolve._core._arguments import Shape, is_known
from jaxsolve._core._limits import limit
from jaxsolve._jax import _extension
from jaxsolve._jax._routine import Call
from jaxsolve.dense.common._sizes import (
    always,
    fits_on_chip,
    has_one_problem,
)
from jaxsolve.dense.systems._routes import (
    checks_while_solving,
    may_fit_on_chip,
    solves_in_one_launch,
    suits_a_team,
)


def _suits_registers(n: int, dtype: np.dtype, columns: float) -> bool:
    has_order = limit("LeastGridOrder", dtype) <= n <= limit("GridOrder", dtype)
    return has_order and columns < limit("ChainColumns")


def _takes_one_launch(call: Call) -> bool:
    """Mapped sides get the factors that one would, so a Jacobian fails only with its value."""
    if _suits_registers(call.shape[0], call.dtype, call.columns / call.problems):
        return has_one_problem(call)
    return fits_on_chip(call)


ROUTES = {
    "chip_posv": _takes_one_launch,  # or else cholesky and cholesky_checked_solve
    "cholesky": always,
    "cholesky_factor": always,
    "cholesky_checked_solve": checks_while_solving,  # or else cholesky_check and cholesky_solve
    "cholesky_check": always,
    "cholesky_solve": solves_in_one_launch,  # or else two substitutions
    "cholesky_is_singular": has_one_problem,
}


def may_fuse(b: Shape, dtype: np.dtype) -> bool:
    return may_fit_on_chip(b[0], dtype) or (is_known(b) and _suits_registers(b[0], dtype, b[1]))


def factors_anew(b: Shape, dtype: np.dtype) -> bool:
    in_registers = _extension.has_gpu() and is_known(b) and _suits_registers(b[0], dtype, b[1])
    return is_small(b, dtype) or (in_registers and may_fit_on_chip(b[0], dtype))


def is_small(b: Shape, dtype: np.dtype) -> bool:
    return suits_a_team(b, dtype, limit("SmallPosvOrder", dtype))
