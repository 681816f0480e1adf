"""Short ways to call diffrax with our solvers, and problems for them."""

import diffrax
import jax.numpy as jnp
from support.sparse_matrices import poisson

from jaxsolve.ode import Rosenbrock23

DIFFUSION = -30 * poisson(4, wind=0.5)
WAYS = {
    "dense": {},
    "direct": {"pattern": DIFFUSION},
    "matrix-free": {"linear_solver": "gmres"},
    "gmres": {"pattern": DIFFUSION, "linear_solver": "gmres"},
    "ilu0": {"pattern": DIFFUSION, "linear_solver": "gmres", "preconditioner": "ilu0"},
    "amg": {"pattern": DIFFUSION, "linear_solver": "gmres", "preconditioner": "amg"},
}


def solve(field, y0, solver=None, t0=0.0, t1=1.0, dt0=None, rtol=1e-6, atol=1e-9, **options):
    options.setdefault("stepsize_controller", diffrax.PIDController(rtol, atol))
    solver = solver or Rosenbrock23()
    return diffrax.diffeqsolve(diffrax.ODETerm(field), solver, t0, t1, dt0, y0, **options)


def one_step(field, y0, h, solver=None):
    solver, term = solver or Rosenbrock23(), diffrax.ODETerm(field)
    state = solver.init(term, 0.3, 0.3 + h, y0, None)
    y1, error, dense, _, result = solver.step(term, 0.3, 0.3 + h, y0, None, state, False)
    return y1, error, solver.interpolation_cls(t0=0.3, t1=0.3 + h, **dense), result


def robertson(t, y, _=None):
    slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return jnp.array([-slow, slow - fast, fast])
