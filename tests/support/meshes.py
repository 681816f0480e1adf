"""Four CPU devices as a mesh, and a function's gradient to check on it."""

import jax
from jax.sharding import AxisType


def make_mesh(mode=AxisType.Auto):
    return jax.make_mesh((4,), ("members",), (mode,), devices=jax.devices("cpu")[:4])


def with_gradient(function):
    def evaluate(*arrays):
        x, pullback = jax.vjp(function, *arrays)
        return x, *pullback(x)

    return evaluate
