"""The order of a matrix's rows, and LAPACK's exchanges."""

import jax.numpy as jnp
from jax import Array

from jaxsolve._jax._primitive import solution_results
from jaxsolve._jax._routine import Routine
from jaxsolve._jax._sharding import mapped_with
from jaxsolve.dense.lu._routes import ROUTES


def in_order(x: Array, order: Array) -> Array:
    # On an Explicit mesh JAX cannot gather from one array by a sharded batch of indices.
    return mapped_with(order[:, None], x)[order]


def _exchanges_twin(row: Array) -> list[Array]:
    """Find the place that each step k takes its row from.

    Row j has left its own by then if j < k, so that place is the first of order[k],
    order[order[k]] and so on that is at least k. All steps search at once, in strides that halve.
    """
    [order] = row
    strides = [(order, order)]  # where a stride ends, and the highest place on its way
    while 2 ** len(strides) < len(order):
        end, highest = strides[-1]
        strides.append((end[end], jnp.maximum(highest, highest[end])))
    place = step = jnp.arange(len(order), dtype=order.dtype)
    for end, highest in reversed(strides):
        place = jnp.where(highest[place] < step, end[place], place)
    return [order[place][None]]


_exchanges = Routine(
    "lu_exchanges", [2], solution_results, _exchanges_twin, takes=ROUTES["lu_exchanges"]
)


def exchanges_of(order: Array) -> Array:
    """Return the place that each step takes its row from."""
    return _exchanges(order[None])[0][0]
