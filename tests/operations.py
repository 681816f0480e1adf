"""Each public function in one form, beside a plain JAX equivalent, for the transformation tests."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import matrices
import numpy as np
import pytest
from matrices import adjoint, hermitian_part

import jaxsolve

# In float64, orders for a team of lanes, for a block, and for the blocked solvers.
SMALL, LARGE, BLOCKED = 5, 35, 230
OWN_GRADIENT = 32  # with several right-hand sides, the gradient in the matrix has a kernel
ON_GPU = jax.default_backend() == "gpu"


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


def _top_of_pencil(eigh):
    def apply(a, b):
        w, v = eigh(
            a, a @ adjoint(a) / a.shape[-1] + jnp.exp(-(jnp.abs(a) ** 2)) * _identity_like(a)
        )
        return jnp.matmul(v * w[..., None, :], _matmul(adjoint(v), b))

    return apply


def _reference_top_of_pencil(a, b):
    root = _function_of(b, lambda w: w**-0.5)
    w, v = jnp.linalg.eigh(root @ hermitian_part(a) @ root)
    return w[..., -2:], root @ v[..., -2:]


def _function_of(a, fn):
    w, v = jnp.linalg.eigh(a)
    return (v * fn(w)[..., None, :]) @ adjoint(v)


def _identity_like(a):
    return jnp.eye(a.shape[-1]).reshape(*[1] * (a.ndim - 2), *a.shape[-1:] * 2)


def _for_each_member(function):
    def apply(a, b):
        return function(a, b) if a.ndim == 2 else jax.vmap(apply)(a, b)

    return apply


def _spectral(function, projector):
    """The function closes over a traced number."""

    def apply(a, b):
        shift = (b[0, 0] * a[0, 0]).real
        return (function(a, lambda w: jnp.sin(w + shift)) + projector(a)) @ b

    return _for_each_member(apply)


def _matmul(a, b):
    return jnp.einsum("...ij,...jk->...ik", a, b)


def _least_squares(a, b):
    if a.shape[-2] >= a.shape[-1]:
        return jnp.linalg.solve(adjoint(a) @ a, _matmul(adjoint(a), b))
    return _matmul(adjoint(a), jnp.linalg.solve(a @ adjoint(a), b))


def _well_conditioned(rng, batch, n, dtype):
    return matrices.general(rng, batch, n, dtype) + (3 * n**0.5 * np.eye(n)[::-1]).astype(dtype)


def _damped(a, b, damp):
    gram = adjoint(a) @ a + damp**2 * _identity_like(adjoint(a) @ a)
    return jnp.linalg.solve(gram, _matmul(adjoint(a), b))


def _with_determinant(x, sign, logarithm):
    weight = (sign + logarithm / 100)[..., None, None]
    return jnp.einsum("...ij,...ij->...ij", x, weight)


def _through_factors(kind):
    def apply(a, b):
        f = jaxsolve.factorize(a, kind)
        return _with_determinant(f.solve(b, vector=False), *f.slogdet())

    return apply


def _solve_and_slogdet(a, b):
    return _with_determinant(jnp.linalg.solve(a, b), *jnp.linalg.slogdet(a))


def _wide(rng, batch, n, dtype):
    return matrices.gaussian(rng, (*batch, n, 2 * n), dtype)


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
        _wide,
    ),
    "svd": Operation(
        lambda a, b: jaxsolve.gels(a, b, vector=False, method="svd", damp=0.5),
        lambda a, b: _damped(a, b, 0.5),
        _wide,
    ),
    "refined": Operation(
        lambda a, b: jaxsolve.gesv(a, b, vector=False, refine=True, rcond=1e-9),
        jnp.linalg.solve,
        _well_conditioned,
    ),
    "cholesky": Operation(
        _through_factors("cholesky"),
        lambda a, b: _solve_and_slogdet(hermitian_part(a), b),
        matrices.positive_definite,
    ),
    "lu": Operation(_through_factors("lu"), _solve_and_slogdet, _well_conditioned),
    "qr": Operation(_through_factors("qr"), _solve_and_slogdet, _well_conditioned),
    "eigh": Operation(
        _through_eigh(jaxsolve.eigh), _through_eigh(jnp.linalg.eigh), matrices.hermitian
    ),
    "pencil": Operation(
        _top_of_pencil(
            lambda a, b: jaxsolve.eigh(a, b, subset_by_index=(a.shape[-1] - 2, a.shape[-1] - 1))
        ),
        _top_of_pencil(_reference_top_of_pencil),
        matrices.hermitian,
    ),
    "spectral": Operation(
        _spectral(jaxsolve.hermitian_function, lambda a: jaxsolve.spectral_projector(a, (0, 1))),
        _spectral(_function_of, lambda a: _function_of(a, lambda w: jnp.arange(w.size) < 2)),
        matrices.hermitian,
    ),
}

_ROUTES = [(name, SMALL) for name in OPERATIONS] + [(n, LARGE) for n in ("posv", "gesv", "eigh")]
_ROUTES.append(("posv", OWN_GRADIENT))
if ON_GPU:  # elsewhere these are the same LAPACK calls
    _ROUTES += [("posv", BLOCKED), ("gesv", BLOCKED), ("gels-tall", LARGE), ("pencil", LARGE)]
every_route = pytest.mark.parametrize(
    ("operation", "n"), [pytest.param(OPERATIONS[name], n, id=f"{name}-{n}") for name, n in _ROUTES]
)


def assert_close(actual, expected, tolerance=1e-10):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()
