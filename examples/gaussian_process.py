"""Fit a Gaussian process to the Mauna Loa CO2 record by differentiating through `factorize`.

The data (C. D. Keeling and T. P. Whorf, Scripps Institution of Oceanography; public domain) ship
with statsmodels. Needs `pip install ".[examples]"`.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure
from statsmodels.datasets import co2

import jaxsolve

jax.config.update("jax_enable_x64", True)

Parameters = dict[str, Array]
FIRST_HELD_OUT_YEAR = 1996
# Sizes are in ppm and times in years; the shape is that of the seasonal cycle.
FIRST_GUESS = {
    "trend_size": 50.0,
    "trend_time": 50.0,
    "season_size": 2.0,
    "season_time": 100.0,
    "season_shape": 1.0,
    "wobble_size": 0.5,
    "wobble_time": 1.0,
    "noise": 0.3,
}


def monthly_record() -> tuple[np.ndarray, np.ndarray]:
    series = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    return np.asarray(series.index.year + (series.index.month - 0.5) / 12), series.to_numpy()


def covariance(p: Parameters, s: Array, t: Array) -> Array:
    """A slow trend, a yearly cycle that may drift, and irregular wobbles."""
    lag = jnp.abs(s[:, None] - t[None, :])
    trend = p["trend_size"] ** 2 * jnp.exp(-0.5 * (lag / p["trend_time"]) ** 2)
    cycle = 2 * (jnp.sin(jnp.pi * lag) / p["season_shape"]) ** 2
    season = p["season_size"] ** 2 * jnp.exp(-0.5 * (lag / p["season_time"]) ** 2 - cycle)
    return trend + season + p["wobble_size"] ** 2 * jnp.exp(-lag / p["wobble_time"])


def noisy_covariance(p: Parameters, t: Array) -> Array:
    return covariance(p, t, t) + p["noise"] ** 2 * jnp.eye(len(t))


def negative_log_likelihood(p: Parameters, t: Array, y: Array) -> Array:
    k = jaxsolve.factorize(noisy_covariance(p, t), "cholesky")
    return (y @ k.solve(y) + k.slogdet().logabsdet + len(t) * jnp.log(2 * jnp.pi)) / 2


def fit(t: Array, y: Array) -> Parameters:
    guess, unravel = ravel_pytree(FIRST_GUESS)
    loss = jax.jit(
        jax.value_and_grad(lambda logs: negative_log_likelihood(unravel(jnp.exp(logs)), t, y))
    )
    start = np.log(guess)
    bounds = list(zip(start - 3, start + 3, strict=True))
    result = scipy.optimize.minimize(
        lambda logs: jax.device_get(loss(logs)), start, jac=True, bounds=bounds, tol=1e-6
    )
    print(f"negative log likelihood: {loss(start)[0]:.1f} at first, {result.fun:.1f} when fitted")
    return unravel(jnp.exp(result.x))


def predict(p: Parameters, t: Array, y: Array, new_t: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of new measurements."""
    cross = covariance(p, t, new_t)
    weights, info = jaxsolve.posv(noisy_covariance(p, t), cross, return_info=True)
    info.check()
    variance = jnp.diagonal(noisy_covariance(p, new_t)) - (cross * weights).sum(axis=0)
    return y @ weights, jnp.sqrt(variance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="gaussian_process.png", help="where to save the plot")
    path = parser.parse_args().plot

    years, ppm = monthly_record()
    seen = years < FIRST_HELD_OUT_YEAR
    level = ppm[seen].mean()
    t, y = jnp.asarray(years[seen]), jnp.asarray(ppm[seen] - level)
    parameters = fit(t, y)
    print(", ".join(f"{name} {value:.3g}" for name, value in parameters.items()))
    mean, deviation = predict(parameters, t, y, jnp.asarray(years))
    mean += level
    error = np.sqrt(np.mean((mean - ppm)[~seen] ** 2))
    print(f"RMS error of the forecast from {FIRST_HELD_OUT_YEAR} on: {error:.2f} ppm")

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(years[seen], ppm[seen], "k.", markersize=3, label="fitted months")
    axes.plot(years[~seen], ppm[~seen], "r.", markersize=3, label="held-out months")
    axes.plot(years, mean, linewidth=0.8, label="posterior mean")
    axes.fill_between(years, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3, label="±2 s.d.")
    axes.set(xlabel="year", ylabel="CO$_2$ (ppm)", title="Carbon dioxide at Mauna Loa")
    axes.legend()
    figure.savefig(path, dpi=130)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
