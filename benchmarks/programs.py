"""Whole programs that know nothing of jaxsolve."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import multivariate_normal

STATES, SENSORS, STEPS, POINTS, BLOCK = 12, 4, 50, 64, 512


def filter_loss(process_noise: Array, readings: Array) -> Array:
    """The negative log-likelihood of a linear model, by a square-root Kalman filter."""
    identity = jnp.eye(STATES)
    dynamics = 0.9 * identity + 0.05 * jnp.roll(identity, 1, axis=0)

    def assimilate(belief: tuple[Array, Array], reading: Array) -> Any:
        mean = dynamics @ belief[0]
        stacked = jnp.vstack([belief[1].T @ dynamics.T, process_noise * identity])
        upper = jnp.linalg.qr(stacked, mode="r")
        covariance = upper.T @ upper
        spread = jnp.linalg.cholesky(covariance[:SENSORS, :SENSORS] + jnp.eye(SENSORS))
        surprise = solve_triangular(spread, reading - mean[:SENSORS], lower=True)
        gain = solve_triangular(spread, covariance[:SENSORS], lower=True)
        posterior = mean + surprise @ gain, jnp.linalg.cholesky(covariance - gain.T @ gain)
        return posterior, (surprise**2).sum() / 2 + jnp.log(jnp.diagonal(spread)).sum()

    return jax.lax.scan(assimilate, (jnp.zeros(STATES), identity), readings)[1].sum()


def marginal_likelihood(sharpness: Array, places: Array, values: Array) -> Array:
    """That of a Gaussian process with a squared-exponential kernel."""
    kernel = jnp.exp(-sharpness * jnp.subtract.outer(places, places) ** 2)
    return multivariate_normal.logpdf(values, jnp.zeros(POINTS), kernel + jnp.eye(POINTS) / 10)


def soap_step(gradient: Array, statistics: Array, basis: Array) -> tuple[Array, Array]:
    """Precondition a block's gradient, and refresh its basis by a step of subspace iteration."""
    values, vectors = jnp.linalg.eigh(statistics + gradient @ gradient.T)
    direction = vectors @ (jnp.abs(values)[:, None] ** -0.25 * (vectors.T @ gradient))
    return direction, jnp.linalg.qr(statistics @ basis).Q


def best_rotation(source: Array, target: Array) -> Array:
    """Kabsch's alignment of two sets of points."""
    left, _, right = jnp.linalg.svd(source.T @ target)
    handedness = jnp.linalg.det(left @ right)
    return (left * jnp.array([1, 1, handedness])) @ right


def programs(shrink: int) -> dict[str, tuple[Callable[..., Any], list[Array]]]:
    keys = iter(jax.random.split(jax.random.key(0), 10))

    def normal(count: int, *shape: int) -> Array:
        return jax.random.normal(next(keys), (max(count // shrink, 1), *shape))

    blocks = [normal(96, BLOCK, BLOCK) for _ in range(3)]
    return {
        "Kalman filters, value and gradient": (
            jax.vmap(jax.value_and_grad(filter_loss)),
            [0.3 + normal(10_000) ** 2, normal(10_000, STEPS, SENSORS)],
        ),
        "Gaussian processes, value and gradient": (
            jax.vmap(jax.value_and_grad(marginal_likelihood)),
            [1 + normal(4000) ** 2, normal(4000, POINTS), normal(4000, POINTS)],
        ),
        "A step of SOAP": (jax.vmap(soap_step), [blocks[0], blocks[1] @ blocks[1].mT, blocks[2]]),
        "Kabsch's alignment": (jax.vmap(best_rotation), [normal(10**6, 8, 3) for _ in range(2)]),
    }
