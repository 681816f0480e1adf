"""A failed member's derivatives are NaN, but it adds nothing to them once its output is masked."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.operations import (
    BLOCKED,
    LARGE,
    ON_KERNELS,
    OPERATIONS,
    OWN_GRADIENT,
    SMALL,
    assert_close,
)

import jaxsolve

FUNCTIONS = {name: operation.reporting for name, operation in OPERATIONS.items()}
CASES = [(name, SMALL) for name in FUNCTIONS] + [("posv", OWN_GRADIENT)]
if ON_KERNELS:
    CASES += itertools.product(["posv", "gesv", "gels-tall", "pencil"], [LARGE, BLOCKED])


def total(function, a, b, *, masked):
    outputs, info = function(a, b)

    def of(x):
        keep = info.ok.reshape(-1, *[1] * (x.ndim - 1)) | jnp.logical_not(masked)
        return jnp.cos(jnp.where(keep, x, 0)).sum() - jnp.where(keep, 0, jnp.ones_like(x)).sum()

    return sum(map(of, jax.tree.leaves(outputs)))


def batch_with_failures(rng, n):
    a = matrices.positive_definite(rng, (5,), n, np.float64)
    b = matrices.gaussian(rng, (5, n, 3), np.float64)
    a[1], a[2, 2, 1], a[3, 1, 1], b[4, 1, 1] = 0, np.nan, np.inf, np.nan
    return a, b


@pytest.mark.sample(2)
@pytest.mark.parametrize(("name", "n"), CASES)
def test_gradient(rng, name, n):
    a, b = batch_with_failures(rng, n)
    function = FUNCTIONS[name]
    gradient = jax.jit(jax.grad(lambda a, b, masked: total(function, a, b, masked=masked), (0, 1)))
    ok = np.asarray(function(a, b)[1].ok)
    assert ok[0]
    assert not ok[2:4].any()
    healthy = [np.where(ok[:, None, None], x, x[:1]) for x in (a, b)]
    for masked, expected in zip(gradient(a, b, True), gradient(*healthy, True), strict=True):
        np.testing.assert_array_equal(masked, np.where(ok[:, None, None], expected, 0))
    unmasked = np.asarray(gradient(a, b, False)[0])
    assert np.isfinite(unmasked[ok]).all()
    assert np.isnan(unmasked[~ok, 1:, :-1]).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["posv", "gels-tall", "cholesky", "pencil", "spectral"])
def test_second_derivatives_in_a_shared_parameter(rng, name):
    a, b = batch_with_failures(rng, SMALL)
    a, b = a[:4], b[:4]
    step = matrices.hermitian(rng, (1,), SMALL, np.float64)

    @jax.jit
    def derivatives(a, b, masked):
        def loss(t):
            return total(FUNCTIONS[name], a + t * step, b + t, masked=masked)

        pairs = (jax.jacfwd, jax.grad), (jax.grad, jax.jacfwd), (jax.grad, jax.grad)
        return jnp.array([outer(inner(loss))(0.0) for outer, inner in pairs])

    healthy = derivatives(a[[0] * 4], b[[0] * 4], True) / 4
    assert_close(derivatives(a, b, True), healthy)
    assert np.isnan(derivatives(a, b, False)).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["posv", "pencil"])
def test_second_derivative_through_scan(rng, name):
    a, b = batch_with_failures(rng, SMALL)

    @jax.jit
    @jax.hessian
    def curvature(t, a):
        def step(a):
            return total(FUNCTIONS[name], a[None] + t * np.eye(SMALL)[None], b[:1] + t, masked=True)

        return jax.lax.map(step, a).sum()

    assert_close(curvature(0.0, a[:3]), curvature(0.0, a[[0] * 3]) / 3)


def test_one_matrix_serves_a_masked_right_hand_side(rng):
    a, b = matrices.positive_definite(rng, (), SMALL, np.float64), np.ones((2, SMALL, 2))
    b[1, 0, 0] = np.inf
    gradient = jax.grad(lambda a, b: total(FUNCTIONS["posv"], a, b, masked=True))
    assert_close(gradient(a, b), gradient(a, b[:1]))


def test_a_function_that_fails_leaves_its_parameter_a_gradient():
    def loss(shift, masked):
        def logarithm(a, _):
            return jaxsolve.hermitian_function(a, lambda w: jnp.log(w + shift), return_info=True)

        return total(logarithm, np.array([[[2.0]], [[-2.0]]]), None, masked=masked)

    assert_close(jax.grad(loss)(1.0, True), -np.sin(np.log(3)) / 3)
    assert np.isnan(jax.grad(loss)(1.0, False))


def test_half_precision_that_overflows_can_be_masked():
    def loss(a):
        x, info = jaxsolve.gesv(a, np.float16([1e3]), return_info=True)
        return jnp.where(info.ok[:, None], x, 0).sum()

    assert jax.grad(loss)(np.float16([[[10]], [[1e-3]]])).ravel().tolist() == [-10, 0]


@pytest.mark.sample(2)
@pytest.mark.parametrize("name", ["posv", "gels-tall", "pencil", "spectral"])
def test_the_tangent_of_a_failed_member_is_nan(rng, name):
    a, b = batch_with_failures(rng, SMALL)
    tangents = jax.jit(
        lambda a: jax.jvp(lambda a: FUNCTIONS[name](a, b)[0], (a,), (jnp.ones_like(a),))[1]
    )(a)
    for tangent in jax.tree.leaves(tangents):
        assert np.isfinite(tangent[0]).all()
        assert np.isnan(tangent[2:4]).all()
