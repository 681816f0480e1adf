"""Align many pairs of point clouds, and learn which points to trust, through `polar`.

Each cloud is a flat marker of 12 points, seen again after a rotation. Some points are noisier than
others. The best rotation for given weights is the polar factor of a 3 x 3 matrix (Kabsch), and the
weights are trained on the error of that rotation. Needs `pip install ".[examples]"`.
"""

import argparse
import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
from jax import Array, lax

import jaxsolve

POINTS, STEPS, RATE = 12, 30, 4.0
NOISE = jnp.geomspace(0.01, 0.3, POINTS)

NearestRotation = Callable[[Array], Array]


def with_jaxsolve(a: Array) -> Array:
    return jaxsolve.polar(a, proper=True)[0]  # type: ignore[no-any-return]


def with_jnp_linalg(a: Array) -> Array:
    u, _, vh = jnp.linalg.svd(a)
    return u.at[:, :, 2].multiply(jnp.linalg.det(u @ vh)[:, None]) @ vh


def log_error(nearest: NearestRotation, logits: Array, clouds: tuple[Array, Array, Array]) -> Array:
    before, after, rotations = clouds
    found = nearest(jnp.einsum("p,cpi,cpj->cij", jax.nn.softmax(logits), before, after))
    return jnp.log(((found - rotations) ** 2).mean()) / 2


def train(nearest: NearestRotation, clouds: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    def step(logits: Array, _: None) -> tuple[Array, Array]:
        value, gradient = jax.value_and_grad(log_error, 1)(nearest, logits, clouds)
        return logits - RATE * gradient, jnp.exp(value)

    logits, errors = lax.scan(step, jnp.zeros(POINTS), length=STEPS)
    return jax.nn.softmax(logits), errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clouds", type=int, default=20_000)
    parser.add_argument("--plot", default="registration.png")
    options = parser.parse_args()
    points_key, rotation_key, noise_key = jax.random.split(jax.random.key(0), 3)
    before = jax.random.normal(points_key, (options.clouds, POINTS, 3)).at[..., 2].set(0)
    rotations = with_jaxsolve(jax.random.normal(rotation_key, (options.clouds, 3, 3)))
    after = before @ rotations + NOISE[:, None] * jax.random.normal(noise_key, before.shape)

    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    for name, nearest, style in (
        ("jaxsolve", with_jaxsolve, "-"),
        ("jnp.linalg", with_jnp_linalg, ":"),
    ):
        clouds = before, after, rotations
        compiled = jax.jit(functools.partial(train, nearest)).lower(clouds).compile()
        jax.block_until_ready(compiled(clouds))
        start = time.perf_counter()
        weights, errors = jax.block_until_ready(compiled(clouds))
        milliseconds = 1000 * (time.perf_counter() - start) / STEPS
        print(f"{name}: {milliseconds:.3g} ms a step, error {errors[0]:.3g} to {errors[-1]:.3g}")
        left.semilogy(errors, style, label=name)
        right.loglog(NOISE, weights, style, marker=".")
    left.set(xlabel="step", ylabel="error of the rotations' entries")
    left.legend()
    right.set(xlabel="noise of a point", ylabel="its learnt weight")
    plt.savefig(options.plot)
    print(f"Wrote {options.plot}")


if __name__ == "__main__":
    with jax.default_matmul_precision("highest"):
        main()
