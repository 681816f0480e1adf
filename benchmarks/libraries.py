"""Other people's libraries, used as their manuals show. They know nothing of jaxsolve."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optimistix
import tinygp
from jax import Array
from numpyro import distributions
from numpyro.infer import SVI, Trace_ELBO, autoguide

POINTS, SAMPLES, OUTCOMES = 128, 100, 8


def light_curve_likelihood(time_scale: Array, times: Array, fluxes: Array) -> Any:
    kernel = tinygp.kernels.Matern32(time_scale)
    return tinygp.GaussianProcess(kernel, times, diag=0.1).log_probability(fluxes)


def fit_of_a_decay(times: Array, readings: Array) -> Any:
    def residuals(p: Array, _: None) -> Array:
        return p[0] * jnp.exp(-p[1] * times) + p[2] - readings

    solver = optimistix.LevenbergMarquardt(rtol=1e-3, atol=1e-3)
    start = jnp.array([1.5, 0.7, 0.0])
    return optimistix.least_squares(residuals, solver, start, max_steps=20, throw=False).value


def mixed_effects(designs: Array, outcomes: Array) -> None:
    """Each subject's outcomes have a covariance of their own."""
    scales = numpyro.sample("scales", distributions.LogNormal(0, 1).expand([4]).to_event(1))
    covariance = jnp.einsum("sik,k,sjk->sij", designs, scales[1:], designs, precision="highest")
    with numpyro.plate("subjects", len(designs)):
        law = distributions.MultivariateNormal(0, covariance + scales[0] * jnp.eye(OUTCOMES))
        numpyro.sample("outcomes", law, obs=outcomes)


def variational_fit(designs: Array, outcomes: Array) -> Any:
    guide = autoguide.AutoNormal(mixed_effects, init_loc_fn=numpyro.infer.init_to_mean)
    svi = SVI(mixed_effects, guide, numpyro.optim.Adam(0.05), Trace_ELBO())
    start = svi.init(jax.random.key(0), designs, outcomes)
    _, losses = jax.lax.scan(lambda now, _: svi.update(now, designs, outcomes), start, length=50)
    return losses[None]


def programs(shrink: int) -> dict[str, tuple[Callable[..., Any], list[Array]]]:
    rng = np.random.default_rng(0)

    def normal(count: int, *shape: int) -> np.ndarray:
        return rng.standard_normal((max(count // shrink, 1), *shape), np.float32)

    times, ages = np.sort(5 * normal(2000, POINTS)), np.abs(2 * normal(10_000, SAMPLES))
    jobs: dict[str, tuple[Callable[..., Any], list[np.ndarray]]] = {
        "tinygp: 2000 light curves of 128 points, value and gradient": (
            jax.vmap(jax.value_and_grad(light_curve_likelihood)),
            [1 + normal(2000) ** 2, times, np.sin(times) + normal(2000, POINTS) / 3],
        ),
        "optimistix: 10,000 Levenberg-Marquardt fits to 100 samples": (
            jax.vmap(fit_of_a_decay),
            [ages, 2 * np.exp(-ages) + normal(10_000, SAMPLES) / 100],
        ),
        "NumPyro: 50 steps of SVI, for 20,000 subjects with 8 outcomes": (
            variational_fit,
            [normal(20_000, OUTCOMES, 3), normal(20_000, OUTCOMES)],
        ),
    }
    return {name: (f, list(map(jnp.asarray, arrays))) for name, (f, arrays) in jobs.items()}
