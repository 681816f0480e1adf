"""Time the stiff solvers at known errors beside their peers, and print Markdown tables.

python benchmarks/stiff.py [precision] [ensembles]

"precision" is the Brusselator of examples/brusselator.py over a range of tolerances, with a plot:
by the direct solver up to N = 32, and beyond that by GMRES with multigrid.
"ensembles" is Robertson's reaction with a set of rates for each member. Both are in float64.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import brusselator
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
from jax import Array
from matplotlib.figure import Figure
from parts import parse_with_parts, run_parts
from sparse import another_process, compiled, scipy_bdf
from tables import print_header, print_row
from timing import timed

from jaxsolve import ode

jax.config.update("jax_enable_x64", True)

RTOLS, REFERENCE_RTOL = [1e-4, 1e-6, 1e-8], 1e-10
MOST_DENSE = 32  # the largest N for Kvaerno5, which factors a dense Jacobian
END, RATES, CHECKED_MEMBERS = 1e5, np.array([0.04, 1e4, 3e7]), 16

# The tolerance, seconds, steps and last state of an integration.
Run = tuple[float, float, int, np.ndarray]


def series(integrate: Callable[[float, float], Any], most_seconds: float) -> list[Run]:
    runs: list[Run] = []
    for rtol in RTOLS:
        milliseconds, (*_, steps, state) = timed(integrate, rtol, rtol / 100)
        runs.append((rtol, milliseconds / 1000, int(steps), np.asarray(state)))
        if milliseconds / 1000 > most_seconds:
            break
    return runs


def on_device(n: int, most_seconds: float) -> tuple[np.ndarray, dict[str, list[Run]]]:
    """Return the reference, and each solver's runs."""
    configuration = "direct" if n <= MOST_DENSE else "amg"
    solvers = {
        method.__name__: brusselator.make_solver(configuration, n, method)
        for method in (ode.Rodas5P, ode.Rosenbrock23)
    }
    if n <= MOST_DENSE:
        solvers["diffrax's Kvaerno5"] = diffrax.Kvaerno5()
    programs = {name: compiled(solver, n)[1] for name, solver in solvers.items()}
    # This also pays for the analysis.
    reference = np.asarray(programs["Rodas5P"](REFERENCE_RTOL, REFERENCE_RTOL / 100)[1])
    return reference, {name: series(run, most_seconds) for name, run in programs.items()}


def plot(points: dict[int, dict[str, list[tuple[float, float]]]], path: Path) -> None:
    """Take the seconds and the errors, by N and by solver."""
    figure = Figure(figsize=(5.5 * len(points), 4), layout="constrained")
    names = list(dict.fromkeys(name for lines in points.values() for name in lines))
    for n, axes in zip(points, figure.subplots(1, len(points), squeeze=False)[0], strict=True):
        for name, line in points[n].items():
            axes.loglog(*zip(*line, strict=True), f"C{names.index(name)}o-", label=name)
        axes.set(title=f"Brusselator, N = {n}", xlabel="seconds", ylabel="largest relative error")
        axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def precision(sizes: list[int], most_seconds: float, path: Path) -> None:
    print_header(["solver", "N", "rtol", "s", "steps", "error"])
    by_scipy = {
        n: another_process().submit(series, functools.partial(scipy_bdf, n), most_seconds)
        for n in sizes
    }
    points: dict[int, dict[str, list[tuple[float, float]]]] = {n: {} for n in sizes}
    for n in sizes:
        reference, runs = on_device(n, most_seconds)
        for name, found in {**runs, "SciPy's BDF": by_scipy[n].result()}.items():
            for rtol, seconds, steps, state in found:
                error = np.abs(state / reference - 1).max()
                print_row(
                    [name, str(n), f"{rtol:.0e}", f"{seconds:.3g}", str(steps), f"{error:.1e}"]
                )
                points[n].setdefault(name, []).append((seconds, error))
    plot(points, path)


def robertson(t: Any, y: Any, rates: Any) -> list[Any]:
    decay, back, fast = rates[0] * y[0], rates[1] * y[1] * y[2], rates[2] * y[1] ** 2
    return [back - decay, decay - back - fast, fast]


def robertson_at_end(solver: diffrax.AbstractSolver, rates: Array) -> tuple[Array, Array]:
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda *arguments: jnp.array(robertson(*arguments))),
        solver,
        t0=0.0,
        t1=END,
        dt0=None,
        y0=jnp.array([1.0, 0, 0]),
        args=rates,
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-14),
        max_steps=100_000,
    )
    return solution.stats["num_steps"], solution.ys[-1]


def by_radau(rates: np.ndarray) -> np.ndarray:
    options = {"args": (rates,), "rtol": 1e-12, "atol": 1e-18}
    return scipy.integrate.solve_ivp(robertson, (0, END), [1.0, 0, 0], "Radau", **options).y[:, -1]


def ensembles(members: int) -> None:
    print_header(["solver", "members", "compile, s", "run, s", "most steps", "digits"])
    rates = RATES * np.random.default_rng(0).uniform(0.5, 1.5, (members, 3))
    reference = np.array([by_radau(x) for x in rates[:CHECKED_MEMBERS]])
    for solver in ode.Rodas5P(), diffrax.Kvaerno5():
        mapped = jax.jit(jax.vmap(functools.partial(robertson_at_end, solver)))
        compiling, program = timed(lambda mapped=mapped: mapped.lower(rates).compile())
        milliseconds, (steps, states) = timed(program, jnp.asarray(rates))
        if milliseconds < 1000:  # the first run also loads the kernels
            milliseconds, _ = timed(program, jnp.asarray(rates))
        digits = -np.log10(np.abs(states[:CHECKED_MEMBERS] / reference - 1).max())
        seconds = (f"{x / 1000:.3g}" for x in (compiling, milliseconds))
        print_row(
            [type(solver).__name__, str(members), *seconds, str(steps.max()), f"{digits:.1f}"]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[32, 128], help="the grid's N")
    parser.add_argument(
        "--seconds", type=float, default=10, help="a solver that takes longer gets no finer rtol"
    )
    parser.add_argument("--plot", type=Path, default=Path("build/precision.png"))
    parser.add_argument("--members", type=int, default=100_000, help="of the ensemble")
    parts = {
        "precision": lambda: precision(options.sizes, options.seconds, options.plot),
        "ensembles": lambda: ensembles(options.members),
    }
    options = parse_with_parts(parser, parts)
    run_parts(parts, options)


if __name__ == "__main__":
    main()
