"""Each public function in one form, beside a plain JAX equivalent, for the transformation tests."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import matrices
import numpy as np
import pytest
from matrices import adjoint, hermitian_part

import jaxsolve

SMALL, LARGE = 5, 35  # one order for the fused kernels, and one for the routes above them


@dataclasses.dataclass(frozen=True)
class Operation:
    ours: Callable
    reference: Callable
    matrix: Callable

    def operands(self, rng, batch, n, dtype=np.float64, columns=2):
        a = self.matrix(rng, batch, n, dtype)
        return a, matrices.gaussian(rng, (*batch, a.shape[-2], columns), dtype)


def _through_eigh(eigh):
    """Apply a function of the matrix to b, which the eigenvectors' phases do not affect."""

    def apply(a, b):
        w, v = eigh(a)
        return jnp.matmul(v * jnp.sin(w)[..., None, :], _matmul(adjoint(v), b))

    return apply


def _matmul(a, b):
    return jnp.einsum("...ij,...jk->...ik", a, b)


def _least_squares(a, b):
    if a.shape[-2] >= a.shape[-1]:
        return jnp.linalg.solve(adjoint(a) @ a, _matmul(adjoint(a), b))
    return _matmul(adjoint(a), jnp.linalg.solve(a @ adjoint(a), b))


def _well_conditioned(rng, batch, n, dtype):
    return matrices.general(rng, batch, n, dtype) + (3 * n**0.5 * np.eye(n)[::-1]).astype(dtype)


OPERATIONS = {
    "posv": Operation(
        lambda a, b: jaxsolve.posv(a, b, vector=False),
        lambda a, b: jnp.linalg.solve(hermitian_part(a), b),
        matrices.positive_definite,
    ),
    "gesv": Operation(
        lambda a, b: jaxsolve.gesv(a, b, vector=False), jnp.linalg.solve, _well_conditioned
    ),
    "gels-tall": Operation(
        lambda a, b: jaxsolve.gels(a, b, vector=False),
        _least_squares,
        lambda rng, batch, n, dtype: matrices.gaussian(rng, (*batch, 2 * n, n), dtype),
    ),
    "gels-wide": Operation(
        lambda a, b: jaxsolve.gels(a, b, vector=False),
        _least_squares,
        lambda rng, batch, n, dtype: matrices.gaussian(rng, (*batch, n, 2 * n), dtype),
    ),
    "eigh": Operation(
        _through_eigh(jaxsolve.eigh), _through_eigh(jnp.linalg.eigh), matrices.hermitian
    ),
}

_ROUTES = [(name, SMALL) for name in OPERATIONS] + [(n, LARGE) for n in ("posv", "gesv", "eigh")]
every_route = pytest.mark.parametrize(
    ("operation", "n"), [pytest.param(OPERATIONS[name], n, id=f"{name}-{n}") for name, n in _ROUTES]
)


def assert_close(actual, expected, tolerance=1e-10):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()
