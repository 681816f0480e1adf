"""`python -m jaxsolve --check`."""

import importlib.util
import os
import warnings

import jax
import numpy as np

from jaxsolve._check._timings import timings
from jaxsolve._check._trials import TRIALS, Trial
from jaxsolve._jax._config import show_config

_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "CUBLAS_", "CUSOLVER_", "XLA_FLAGS")


def _verdict(trial: Trial) -> tuple[bool, str]:
    if trial.needs_diffrax and not importlib.util.find_spec("diffrax"):
        return True, "not run: it needs the extra `jaxsolve[ode]`"
    try:
        with jax.enable_x64(True):
            error = np.max([error() for error in trial.errors])
    except Exception as failure:  # the other families may still work
        return False, f"FAILED: {type(failure).__name__}: {failure}"
    return (True, f"{error:.2f}") if error <= 1 else (False, f"WRONG: {error:.3g}")


def _run_trials() -> list[str]:
    """Print a line for each, and return the names of those that went wrong."""
    print("\nThe largest error, as a fraction of its bound:")
    wrong = []
    for trial in TRIALS:
        is_right, text = _verdict(trial)
        print(f"  {trial.name:<20}{text}", flush=True)
        wrong += [] if is_right else [trial.name]
    return wrong


def _advice(wrong: list[str]) -> str:
    variables = [name for name in os.environ if name.startswith(_OVERRIDES)]
    remedy = "Report it"
    if variables:
        remedy = f"Try again without {', '.join(variables)}. If that does not help, report it"
    return f"Do not rely on {', '.join(wrong)} here. {remedy} with this output."


def check_installation() -> bool:
    """Print what loaded, each family's error, and some times. Tell whether all were right."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jaxsolve is using")  # the first lines say so
        show_config()
        if wrong := _run_trials():
            print(f"\n{_advice(wrong)}")
            return False
        print(f"\n{'In float32:':<22}{'jaxsolve, ms':>12}{'JAX, ms':>10}{'ratio':>8}")
        for case, ours, stock in timings():
            print(f"  {case:<20}{ours:12.3f}{stock:10.3f}{stock / ours:8.1f}", flush=True)
    if jax.default_backend() == "cpu":
        print("On a CPU both call LAPACK, and jaxsolve adds its checks.")
    print("\nEvery result is right.")
    return True
