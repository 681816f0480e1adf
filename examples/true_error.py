"""Measure the true error of `gesv` and `posv` on ill-conditioned systems, with `exact_solve`.

A small residual says little about the error, and a reference in floats is as wrong as the answer.
`exact_solve` takes the same floats at their exact value. Needs `pip install ".[examples]"`.
"""

import argparse
from collections.abc import Callable
from fractions import Fraction

import jax
import numpy as np
import scipy.linalg
from matplotlib.figure import Figure

import jaxsolve

jax.config.update("jax_enable_x64", True)

EPSILON = np.finfo(np.float64).eps
SOLVERS = {"gesv": jaxsolve.gesv, "posv": jaxsolve.posv}
MARKERS = {"gesv": "o", "posv": "x"}


def gaussian_kernel(length_scale: float) -> np.ndarray:
    points = np.arange(30)
    return np.exp(-0.5 * ((points[:, None] - points) / length_scale) ** 2)


def geometric_spectrum(decades: float) -> np.ndarray:
    basis, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 30)))
    a = basis * np.logspace(0, -decades, 30) @ basis.T
    return (a + a.T) / 2


FAMILIES = {
    "Hilbert": [scipy.linalg.hilbert(n) for n in range(2, 14, 2)],
    "Gaussian kernel": [gaussian_kernel(scale) for scale in np.linspace(0.5, 3.5, 9)],
    "geometric spectrum": [geometric_spectrum(decades) for decades in range(1, 17, 2)],
}


def condition_number(a: np.ndarray) -> float:
    """In the infinity norm. Near 1/eps, only an exact inverse gives a true figure."""
    inverse = jaxsolve.exact_inverse(a).to_float()
    return np.linalg.norm(a, np.inf) * np.linalg.norm(inverse, np.inf)


def true_error(solver: Callable[..., jax.Array], a: np.ndarray) -> float:
    """Return the relative error in the infinity norm, or NaN if the solver reports a failure."""
    b = np.random.default_rng(1).normal(size=len(a))
    x, info = solver(a, b, return_info=True)
    if not info.ok:
        return np.nan
    exact = jaxsolve.exact_solve(a, b).to_fractions()
    errors = np.array([Fraction(entry) for entry in x.tolist()]) - exact
    return float(abs(errors).max() / abs(exact).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="true_error.png", help="where to save the plot")
    path = parser.parse_args().plot

    figure = Figure(figsize=(7, 5), layout="constrained")
    axes = figure.subplots()
    matrices = [a for family in FAMILIES.values() for a in family]
    names = np.repeat(list(FAMILIES), [len(family) for family in FAMILIES.values()])
    conditions = np.array([condition_number(a) for a in matrices])
    for name, solver in SOLVERS.items():
        errors = np.array([true_error(solver, a) for a in matrices])
        print(
            f"{name}: errors from {np.nanmin(errors):.1e} to {np.nanmax(errors):.1e}, at most "
            f"{np.nanmax(errors / (conditions * EPSILON)):.2f} times eps x condition number; "
            f"{np.isnan(errors).sum()} of {len(errors)} systems reported as failed"
        )
        for colour, family in enumerate(FAMILIES):
            points = conditions[names == family], errors[names == family]
            style = {"color": f"C{colour}", "fillstyle": "none", "label": f"{name}, {family}"}
            axes.loglog(*points, MARKERS[name], **style)
    ends = np.array([1, conditions.max()])
    axes.loglog(ends, EPSILON * ends, "k--", linewidth=0.8, label="eps x condition number")
    axes.set(xlabel="condition number", ylabel="relative error", title="True error in float64")
    axes.legend()
    figure.savefig(path, dpi=130)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
