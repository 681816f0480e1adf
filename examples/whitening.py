"""Train a whitening layer from an identity start, by differentiating through `hermitian_power`.

The layer mixes its inputs with a matrix W, and whitens the result with C^(-1/2), where C is its
covariance. It learns to unmix signals. The inputs are white and W starts as the identity, so all of
C's eigenvalues start equal. C^(-1/2) is smooth there, but its eigenvectors are not.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

import jaxsolve

SIGNALS, SAMPLES, STEPS, RATE, FLOOR = 8, 4096, 200, 0.5, 1e-6

InverseRoot = Callable[[Array], Array]


def with_jaxsolve(covariance: Array) -> Array:
    return jaxsolve.hermitian_power(covariance, -0.5, eps=FLOOR)


def with_jnp_linalg(covariance: Array) -> Array:
    w, v = jnp.linalg.eigh(covariance)
    return v * jnp.maximum(w, FLOOR) ** -0.5 @ v.T


def layer(inverse_root: InverseRoot, weights: Array, inputs: Array) -> Array:
    # The inputs' covariance is the identity, so that of their mixture is W^T W.
    return inputs @ weights @ inverse_root(weights.T @ weights)


def error(inverse_root: InverseRoot, weights: Array, inputs: Array, signals: Array) -> Array:
    return ((layer(inverse_root, weights, inputs) - signals) ** 2).mean()


def main() -> None:
    signal_key, mixing_key = jax.random.split(jax.random.key(0))
    noise = jax.random.laplace(signal_key, (SAMPLES, SIGNALS))
    signals = noise @ with_jaxsolve(noise.T @ noise / SAMPLES)
    turn = jax.random.normal(mixing_key, (SIGNALS, SIGNALS)) / 4
    inputs = signals @ jax.scipy.linalg.expm(turn - turn.T)
    start = jnp.eye(SIGNALS)

    stock = jax.grad(error, 1)(with_jnp_linalg, start, inputs, signals)
    print(f"The first gradient through jnp.linalg.eigh is finite: {jnp.isfinite(stock).all()}")

    def step(weights: Array, _: None) -> tuple[Array, Array]:
        loss = functools.partial(error, with_jaxsolve)
        value, gradient = jax.value_and_grad(loss)(weights, inputs, signals)
        return weights - RATE * gradient, value

    _, errors = jax.jit(lambda weights: lax.scan(step, weights, length=STEPS))(start)
    print(f"Through hermitian_power: error {errors[0]:.3g} at first, {errors[-1]:.3g} after")


if __name__ == "__main__":
    with jax.default_matmul_precision("highest"):
        main()
