"""Every way to a square solve: the public calls, and each family of kernels on the host."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from support import dense_shim

import jaxsolve

_KINDS = {"posv": "cholesky", "gesv": "lu"}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _public(operation, stored, a, b):
    if stored:
        return jaxsolve.factorize(a, _KINDS[operation]).solve(b, return_info=True)
    return getattr(jaxsolve, operation)(a, b, return_info=True)


def _small_on_host(operation, a, b):
    x, info = dense_shim.small_solve(operation, a, b[:, None])
    return x[:, 0], info


def _stored_on_host(operation, at_once, a, b):
    kind = _KINDS[operation]
    factors = getattr(dense_shim, f"{kind}_and_lengths")(a)
    matrix = [a] if kind == "lu" else []
    if at_once:
        return dense_shim.solve(f"{kind}_checked_solve", [*matrix, *factors], b)
    verdicts = dense_shim.check(f"{kind}_check", factors)
    return dense_shim.solve(f"{kind}_solve", [*matrix, *factors[:-2], verdicts], b)


_WAYS = {
    "solve": lambda operation, a, b: _public(operation, False, a, b),
    "factorize": lambda operation, a, b: _public(operation, True, a, b),
    "small_on_host": _small_on_host,
    "chip_on_host": lambda operation, a, b: dense_shim.solve(f"chip_{operation}", [a], b),
    "stored_on_host": lambda operation, a, b: _stored_on_host(operation, False, a, b),
    "blocked_on_host": lambda operation, a, b: _stored_on_host(operation, True, a, b),
}


@dataclasses.dataclass(frozen=True)
class Route:
    way: str
    n: int
    dtype: str
    batch: int

    def solve(self, operation, a, b):
        """Fill the batch up, so that a route compiles once, and no host kernel calls cuSOLVER."""
        count = len(a)
        size = max(count, 2) if self.way.endswith("on_host") else self.batch
        a, b = (np.resize(x.astype(self.dtype), (size, *x.shape[1:])) for x in (a, b))
        x, info = _WAYS[self.way](operation, a, b)
        return np.asarray(x)[:count], np.asarray(info.code).ravel()[:count]

    @property
    def eps(self):
        return float(np.finfo(self.dtype).eps)


# On a GPU the orders reach the small kernels, the teams, the chip, and the blocked solvers.
ROUTES = [
    *(Route("solve", 3, dtype, 300) for dtype in ("f4", "f8", "c8", "c16")),
    *(Route("solve", 20, dtype, 300) for dtype in ("f4", "c16")),
    *(Route("solve", 100, dtype, 100) for dtype in ("f4", "f8")),
    *(Route("solve", 230, dtype, 8) for dtype in ("f4", "c16")),
    Route("factorize", 7, "f4", 300),
    Route("factorize", 30, "c8", 300),
    Route("factorize", 70, "f8", 100),
    *(Route("small_on_host", 3, dtype, 300) for dtype in ("f4", "c16")),
    Route("small_on_host", 7, "f8", 30),
    Route("small_on_host", 30, "f4", 8),
    Route("chip_on_host", 37, "f4", 6),
    Route("chip_on_host", 20, "c16", 6),
    Route("stored_on_host", 6, "c8", 30),
    Route("stored_on_host", 35, "f8", 6),
    Route("blocked_on_host", 161, "f4", 2),
    Route("blocked_on_host", 83, "c16", 2),
]


def for_each_route(condition=lambda _: True):
    chosen = [route for route in ROUTES if condition(route)]
    return pytest.mark.parametrize("route", chosen, ids=lambda r: f"{r.way}-{r.n}-{r.dtype}")
