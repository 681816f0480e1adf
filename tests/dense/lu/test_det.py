"""`det`, and its derivatives at any rank."""

import math

import jax
import numpy as np
import pytest
from support import matrices
from support.matrices import DTYPES
from support.operations import BLOCKED, assert_close

import jaxsolve
from jaxsolve import Status


@pytest.mark.sample(3)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 3, 20, BLOCKED])
def test_values(rng, n, dtype):
    a = np.linalg.qr(matrices.general(rng, (3,), n, dtype))[0]
    units = (2.0 ** (np.arange(n) % 41 - 20)).astype(dtype)
    scaled = a * np.roll(units, 1)[:, None] / units
    assert_close(
        jaxsolve.det(scaled), np.linalg.det(a.astype(complex)), 10 * n * np.finfo(dtype).eps
    )


def test_only_the_result_has_to_be_in_range():
    diagonals = np.float32([[1e30, 1e30, 1e-30, 1e-30], [1e20] * 4, [1e-20] * 4, [1, 2, 3, 0]])
    values, info = jaxsolve.det(diagonals[:, None] * np.eye(4, dtype="f4"), return_info=True)
    np.testing.assert_allclose(values, [1, np.nan, 0, 0], rtol=1e-6)
    assert info.code.tolist() == [0, Status.NOT_FINITE, 0, 0]


def test_small_whole_numbers_are_exact():
    a = np.array([[[2.0, 1], [4, 8]], [[3, 3], [7, 7]], [[0, 1], [1, 0]]])
    assert jaxsolve.det(a).tolist() == [12, 0, -1]


def test_second_derivative_at_a_singular_matrix():
    curvature = jax.jit(jax.hessian(lambda t, d: jaxsolve.det(d + t * np.eye(4))))
    assert_close(curvature(0.0, np.diag([2.0, 3, 0, 0])), 12.0)
    assert_close(curvature(0.0, np.diag([1.0, 2, 3, 0])), 22.0)


def of_every_rank(rng, n, dtype):
    spectra = [np.where(np.arange(n) < rank, 1 + np.arange(n) / n, 0) for rank in range(n + 1)]
    spectra += [np.geomspace(1, least, n) for least in (1e-4, 1e-12)]
    return np.stack([matrices.with_singular_values(rng, n, s, dtype) for s in spectra])


def derivatives_along(a, step):
    """det(a + t step) is a polynomial, which its values on a circle give."""
    count = a.shape[-1] + 1
    circle = np.exp(2j * np.pi * np.arange(count) / count)[:, None, None, None]
    coefficients = np.fft.fft(np.linalg.det(a + circle * step), axis=0) / count
    return [math.factorial(order) * c for order, c in enumerate(coefficients)]


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("n", "order"), [(1, 1), (3, 2), (4, 1), (6, 2), (7, 3)])
def test_derivatives_at_any_rank(rng, n, order, dtype):
    a = of_every_rank(rng, n, dtype)
    step = matrices.general(rng, (len(a),), n, dtype) / n**0.5

    def slopes(a):
        values, pullback = jax.vjp(jaxsolve.det, a)
        return (pullback(values * 0 + 1)[0] * step).sum(axis=(1, 2))

    def along(function):
        return lambda a: jax.jvp(function, (a,), (step,))[1]

    functions = [slopes, along(slopes), along(along(slopes))][:order]
    found = jax.jit(lambda a: [function(a) for function in functions])(a)
    for actual, expected in zip(found, derivatives_along(a, step)[1:], strict=False):
        assert_close(actual, expected, 1e-11)


@pytest.mark.parametrize("n", [3, 5])
def test_cofactors_outlive_a_determinant_that_underflows(n):
    diagonal = np.float32([1e-25, 1e-25, 1e10, 1, 1][:n])
    gradient = jax.grad(jaxsolve.det)(np.diag(diagonal))
    expected = np.prod(diagonal, dtype=float) / diagonal
    np.testing.assert_allclose(gradient, np.diag(expected), rtol=1e-6, atol=1e-37)


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [12, 200])
def test_a_triangle_is_the_product_of_its_diagonal(rng, n):
    lower = np.tril(5 * rng.normal(size=(n, n)), -1) + np.diag(np.resize([0.25, -4], n))
    a = np.float32([lower, lower.T, lower * (np.arange(n) != 3)])
    np.testing.assert_allclose(jaxsolve.det(a), [1, 1, 0], rtol=1e-6)
    np.testing.assert_allclose(jaxsolve.slogdet(a), [[1, 1, 0], [0, 0, -np.inf]], atol=1e-4)


@pytest.mark.parametrize("n", [4, 6])
def test_equal_rows_leave_the_others_no_gradient(rng, n):
    a = matrices.general(rng, (), n, np.float32) * np.float32(10) ** rng.integers(-3, 4, (n, 1))
    a = a[[0, *range(n - 1)]].astype(np.float32)
    gradient = np.asarray(jax.jit(jax.grad(jaxsolve.det))(a), float)
    assert_close(gradient[0], -gradient[1], 1e-4)
    terms = np.abs(gradient * a).sum(axis=1)
    assert terms[2:].max() <= 1e-5 * terms[0]


@pytest.mark.exhaustive
def test_fourth_derivative_in_single_precision():
    def function(t, d):
        return jaxsolve.det(d + t * np.eye(7, dtype="f4"))

    for _ in range(4):
        function = jax.jacfwd(function)
    d = np.float32([np.diag(np.arange(7) < rank) for rank in range(5)])
    found = jax.jit(jax.vmap(function, (None, 0)))(np.float32(0), d)
    np.testing.assert_allclose(found, [0, 0, 0, 24, 96], atol=1e-4)


def test_a_triangle_that_no_scaling_keeps_in_range():
    a = np.float32([[1e-30, 0, 0], [1e30, 1e-30, 0], [1, 1e30, 1e38]])
    values = jaxsolve.det(a), jax.jvp(jaxsolve.det, [a], [a])[0]
    np.testing.assert_allclose(values, 1e-22, rtol=1e-6)
