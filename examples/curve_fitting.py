"""Fit a peak on a sloping background to each of many noisy curves, by damped Gauss-Newton steps.

The same program runs with `jaxsolve.gels` and with `jnp.linalg`, and prints both times.
"""

import argparse
import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax

import jaxsolve

SAMPLES, STEPS, NOISE = 64, 20, 0.02
# Height, centre and width of the peak; offset and slope of the background.
TYPICAL = (2.0, 0.0, 0.3, 0.5, 0.0)

DampedSolver = Callable[[Array, Array, Array], Array]


def model(parameters: Array) -> Array:
    height, centre, width, offset, slope = parameters
    t = jnp.linspace(-1, 1, SAMPLES)
    return height * jnp.exp(-0.5 * ((t - centre) / width) ** 2) + offset + slope * t


def with_jaxsolve(jacobian: Array, residual: Array, damp: Array) -> Array:
    return jaxsolve.gels(jacobian, residual, damp=damp)


def with_jnp_linalg(jacobian: Array, residual: Array, damp: Array) -> Array:
    """QR and a triangular solve, which on a GPU is faster than `jnp.linalg.lstsq`."""
    q, r = jnp.linalg.qr(jnp.concatenate([jacobian, damp * jnp.eye(jacobian.shape[1])]))
    rotated = jnp.matmul(residual, q[: len(residual)], precision="highest")
    return jax.scipy.linalg.solve_triangular(r, rotated)


def fit(solve: DampedSolver, curve: Array) -> Array:
    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        parameters, damp = state
        residual = curve - model(parameters)
        trial = parameters + solve(jax.jacfwd(model)(parameters), residual, damp)
        # A failed solve is NaN, which is no improvement either.
        improved = jnp.linalg.norm(curve - model(trial)) < jnp.linalg.norm(residual)
        return jnp.where(improved, trial, parameters), damp * jnp.where(improved, 0.5, 3)

    return lax.fori_loop(0, STEPS, step, (jnp.array(TYPICAL), jnp.array(1.0)))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=int, default=20_000, help="how many curves to fit")
    count = parser.parse_args().curves

    truth_key, noise_key = jax.random.split(jax.random.key(0))
    truth = jnp.array([TYPICAL]) + jax.random.uniform(
        truth_key, (count, 5), minval=-0.15, maxval=0.15
    )
    curves = jax.vmap(model)(truth) + NOISE * jax.random.normal(noise_key, (count, SAMPLES))
    print(f"{count} curves of {SAMPLES} samples, {STEPS} steps, on {jax.devices()[0].device_kind}")

    for name, solve in ("jaxsolve", with_jaxsolve), ("jnp.linalg", with_jnp_linalg):
        program = jax.jit(jax.vmap(functools.partial(fit, solve)))
        program(curves).block_until_ready()  # compiles
        start = time.perf_counter()
        fitted = program(curves).block_until_ready()
        milliseconds = 1000 * (time.perf_counter() - start)
        error = jnp.median(jnp.abs(fitted - truth).max(axis=1))
        print(f"{name}: {milliseconds:.3g} ms, median error of the parameters {error:.2g}")


if __name__ == "__main__":
    main()
