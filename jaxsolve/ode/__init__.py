"""Solvers for stiff differential equations, to give to `diffrax.diffeqsolve`."""

import importlib.util as _util

if _util.find_spec("diffrax") is None:
    raise ImportError(
        "`jaxsolve.ode` needs diffrax: install the extra `jaxsolve[ode]`", name="diffrax"
    )

from jaxsolve.ode._rosenbrock import Rodas5P, Rosenbrock23

__all__ = ["Rodas5P", "Rosenbrock23"]
