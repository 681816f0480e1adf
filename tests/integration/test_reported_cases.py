"""Small forms of faults that people have met in other libraries, with their right results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.accuracy import assert_diagonalizes

import jaxsolve
from jaxsolve import Status

D = np.diag([1.0, 1, 4])
E = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "root",
    [
        lambda a: jaxsolve.hermitian_power(a, 0.5),
        lambda a: jaxsolve.hermitian_function(a, jnp.sqrt),
    ],
    ids=["power", "function"],
)
def test_square_root_at_a_tie_in_any_basis(rng, root):
    q = np.linalg.qr(rng.standard_normal((200, 3, 3)))[0]
    tangent = jax.jit(lambda a, e: jax.jvp(root, (a,), (e,))[1])(q @ D @ q.mT, q @ E @ q.mT)
    assert_allclose(tangent, q @ E @ q.mT / 2, atol=1e-14, rtol=0)


def test_isolated_eigenvector_beside_a_tie():
    def entry(a):
        v = jaxsolve.eigh(a).eigenvectors
        return v[0, 2] * v[2, 2]

    assert_allclose(jax.grad(entry)(D), [[0, 0, 1 / 6], [0, 0, 0], [1 / 6, 0, 0]], atol=1e-16)


@pytest.mark.exhaustive
def test_second_derivative_of_a_logarithm_at_the_identity():
    def trace(t):
        return jnp.trace(jaxsolve.hermitian_function(np.eye(3) + t * E, jnp.log))

    assert_allclose(jax.jit(jax.grad(jax.grad(trace)))(0.0), -2, rtol=1e-14)


def test_generalized_and_partial_eigh():
    assert_allclose(jaxsolve.eigh([[2, 1], [1, 2]], 2 * np.eye(2)).eigenvalues, [0.5, 1.5], 1e-15)
    assert_allclose(jaxsolve.eigh(D, subset_by_index=(2, 2)).eigenvalues, [4], 1e-15)


def test_one_triangle():
    assert_allclose(jaxsolve.eigvalsh([[2, 0], [1, 2]], uplo="L"), [1, 3], 1e-15)


def test_eigenvalues_near_overflow():
    assert_allclose(jaxsolve.eigvalsh(np.diag(np.float32([2e38, 1e38]))), [1e38, 2e38], 1e-7)


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "call",
    [
        lambda **info: jaxsolve.eigh([[np.nan, 1], [1, 2]], **info),
        lambda **info: jaxsolve.gesv([[np.inf, 1], [1, 2]], [1, 1], **info),
        lambda **info: jaxsolve.gels(np.diag([1, np.inf, 1]), np.ones(3), **info),
        lambda **info: jaxsolve.gels(np.diag([1, np.inf, 1]), np.ones(3), method="svd", **info),
    ],
    ids=["eigh", "gesv", "qr", "svd"],
)
def test_input_that_is_not_finite(call):
    outputs, info = call(return_info=True)
    assert info.code == Status.NOT_FINITE
    assert all(np.isnan(x).all() for x in jax.tree.leaves(outputs))


def test_gradient_past_a_failed_member():
    def total(s, masked):
        a = s * np.array([np.eye(2), [[1, 2], [2, 1]]])
        x, info = jaxsolve.posv(a, np.ones(2), return_info=True)
        return (jnp.where(info.ok[:, None], x, 0) if masked else x).sum()

    assert_allclose(jax.grad(total)(1.0, True), -2, 1e-15)
    assert np.isnan(jax.grad(total)(1.0, False))


@pytest.mark.sample(1)
@pytest.mark.parametrize("method", ["qr", "svd"])
def test_least_squares_gradient_at_equal_singular_values(method):
    gradient = jax.grad(lambda a: jaxsolve.gels(a, [1, 2, 3], method=method).sum())(np.eye(3, 2))
    assert_allclose(gradient, [[-1, -2], [-1, -2], [3, 3]], 1e-14)


@pytest.mark.sample(1)
@pytest.mark.parametrize("method", ["qr", "svd"])
def test_a_line_through_many_points(method):
    x = np.linspace(0, 1000, 10_000, dtype=np.float32)
    fit = jaxsolve.gels(np.stack([np.ones_like(x), x], axis=1), 5 + 2 * x, method=method)
    assert fit.dtype == np.float32
    # Rounding y moves it by up to 6e-5.
    assert_allclose(fit, [5, 2], rtol=1e-4)


def test_deficient_rank():
    a, b = np.ones((3, 2)), [1, 2, 3]
    assert jaxsolve.gels(a, b, return_info=True)[1].code == Status.RANK_DEFICIENT
    assert_allclose(jaxsolve.gels(a, b, method="svd"), [1, 1], 1e-14)


@pytest.mark.parametrize("a", [np.ones((512, 512), np.float32), np.zeros((64, 64))], ids=["1", "0"])
def test_constant_matrices(a):
    assert_diagonalizes(a, *jaxsolve.eigh(a))
