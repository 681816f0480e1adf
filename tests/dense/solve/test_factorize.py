"""Stored factors: solves, determinants, condition numbers, and life as a pytree."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_least_squares, assert_solves
from support.matrices import DTYPES
from support.operations import BLOCKED, LARGE, ON_GPU, ON_KERNELS, SMALL, assert_close

import jaxsolve
from jaxsolve import Status

MATRICES = {"cholesky": matrices.positive_definite, "lu": matrices.general, "qr": matrices.general}
KINDS = pytest.mark.parametrize("kind", MATRICES)
ORDERS = pytest.mark.parametrize("n", [SMALL, LARGE, BLOCKED] if ON_KERNELS else [SMALL, LARGE])


def assert_estimates(estimate, a):
    """An estimate of rcond is never too small, and seldom three times too large."""
    a = a.astype(np.complex128)
    exact = 1 / np.linalg.matrix_norm(a, ord=1) / np.linalg.matrix_norm(np.linalg.pinv(a), ord=1)
    ratio = np.asarray(estimate) / exact
    assert np.all((ratio > 0.99) & (ratio < (1.01 if a.shape[-2] <= 32 else 3)))


@pytest.mark.sample(2)
@KINDS
@ORDERS
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_use(rng, kind, n, dtype):
    a = MATRICES[kind](rng, (2, 3), n, dtype)
    f = jaxsolve.factorize(a, kind)
    assert f.info.ok.shape == (2, 3)
    f.info.check()
    for columns in 1, 50:
        b = matrices.gaussian(rng, (3, n, columns), dtype)
        assert_solves(a, b, f.solve(b, vector=False))
    sign, logarithm = f.slogdet()
    expected = np.linalg.slogdet(a.astype(np.complex128))
    assert (sign.dtype, logarithm.dtype) == (dtype, a.real.dtype)
    tolerance = np.finfo(dtype).eps / np.asarray(f.rcond())
    assert np.all(np.abs(sign - expected.sign) <= tolerance)
    assert np.all(np.abs(logarithm - expected.logabsdet) <= tolerance * (1 + np.abs(logarithm)))
    assert_estimates(f.rcond(), a)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("m", "n"), [(20, 4), (1500, 6), (6, 1500)])
def test_rectangular_qr(rng, dtype, m, n):
    a, b = matrices.gaussian(rng, (2, m, n), dtype), matrices.gaussian(rng, (2, m, 3), dtype)
    f = jaxsolve.factorize(a, "qr")
    (assert_least_squares if m > n else assert_solves)(a, b, f.solve(b))
    assert_estimates(f.rcond(), a)


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("kind", "call"), [("cholesky", "potrf|_cholesky"), ("lu", "getrf|_lu"), ("qr", "geqrf|_qr")]
)
@ORDERS
def test_a_log_likelihood_and_its_gradient_factorise_once(rng, kind, call, n):
    def log_likelihood(k, y):
        f = jaxsolve.factorize(k, kind)
        return -(y @ f.solve(y) + f.slogdet().logabsdet) / 2

    k, y = matrices.positive_definite(rng, (), n, np.float64), rng.standard_normal(n)
    lowered = jax.jit(jax.value_and_grad(log_likelihood, (0, 1))).lower(k, y)
    # Before XLA has merged anything. On a CPU, a loop finds a failing pivot, and is not counted.
    assert (
        len(
            re.findall(
                rf"jaxsolve_{kind}\b",
                str(jax.make_jaxpr(jax.value_and_grad(log_likelihood, (0, 1)))(k, y)),
            )
        )
        == 1
    )
    compiled = lowered.compile()
    entry = compiled.as_text().split("ENTRY")[1]
    assert len(re.findall(rf'custom_call_target="\w*({call})(_ffi)?"', entry)) == 1
    _, (in_k, in_y) = compiled(k, y)
    weights = np.linalg.solve(k, y)
    assert_close(in_k, (np.outer(weights, weights) - np.linalg.inv(k)) / 2)
    assert_close(in_y, -weights)


@pytest.mark.sample(1)
@KINDS
def test_factors_pass_through_jit_scan_and_indexing(rng, kind):
    a = MATRICES[kind](rng, (3,), SMALL, np.float64)
    b = matrices.gaussian(rng, (SMALL,), np.float64)

    def carried(a):
        def step(carry, _):
            f, x = carry
            return (f, f.solve(x)), f.slogdet().logabsdet

        f = jax.jit(jaxsolve.factorize, static_argnums=1)(a[0], kind)
        (_, x), logarithms = jax.lax.scan(step, (f, b), length=3)
        return x.sum() + logarithms.sum()

    def expected(a):
        m = matrices.hermitian_part(a[0]) if kind == "cholesky" else a[0]
        return (jnp.linalg.matrix_power(m, -3) @ b).sum() + 3 * jnp.linalg.slogdet(m)[1]

    assert_close(jax.grad(carried)(a), jax.grad(expected)(a))
    stack = jaxsolve.factorize(a, kind)
    solutions = np.linalg.solve(a, b)
    assert_close(jax.lax.map(lambda f: f.solve(b), stack), solutions)
    assert_close(jax.vmap(lambda f: f.solve(b))(stack), solutions)
    assert_close(jax.tree.map(lambda x: x[1], stack).solve(b), solutions[1])


@pytest.mark.sample(3)
@pytest.mark.skipif(not ON_GPU, reason="needs two kinds of device")
@KINDS
@ORDERS
def test_factors_serve_on_another_device(rng, kind, n):
    a, b = MATRICES[kind](rng, (2,), n, np.complex64), matrices.gaussian(rng, (2, n, 1), "c8")
    devices = [jax.devices()[0], jax.devices("cpu")[0]]
    for first, second in devices, devices[::-1]:
        f = jax.device_put(jaxsolve.factorize(jax.device_put(a, first), kind), second)
        assert_solves(a, b, f.solve(b))


@pytest.mark.sample(1)
@ORDERS
@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("cholesky", Status.NOT_POSITIVE_DEFINITE),
        ("lu", Status.SINGULAR),
        ("qr", Status.RANK_DEFICIENT),
    ],
)
def test_what_comes_from_a_failed_member(rng, kind, code, n):
    a = matrices.positive_definite(rng, (4,), n, np.float32)
    b = np.ones((4, n, 1), np.float32)
    a[1, 2, :] = a[1, :, 2] = 0
    a[2, 0, 1], b[3, 0] = np.nan, np.inf
    f = jaxsolve.factorize(a, kind)
    assert f.info.code.tolist() == [0, code, Status.NOT_FINITE, 0]
    assert f.info.index.tolist() == [0, 3, 0, 0]
    for result, of_singular in zip([*f.slogdet(), f.rcond()], [0, -np.inf, 0], strict=True):
        assert np.isnan(result).tolist() == [False, False, True, False]
        assert result[1] == of_singular
    x, info = f.solve(b, return_info=True)
    assert info.code.tolist() == [0, code, Status.NOT_FINITE, Status.NOT_FINITE]
    assert np.isnan(x[1:]).all()
    assert_solves(a[0], b[0], x[0])


@pytest.mark.sample(1)
@KINDS
@pytest.mark.parametrize("scale", [2.0**120, 2.0**-110])
def test_determinant_and_condition_near_the_ends_of_the_range(rng, kind, scale):
    a = MATRICES[kind](rng, (), LARGE, np.float32)
    plain, scaled = (jaxsolve.factorize(a * np.float32(s), kind) for s in (1, scale))
    assert_close(scaled.rcond(), plain.rcond(), 1e-3)
    assert_close(scaled.slogdet()[1], plain.slogdet()[1] + LARGE * np.log(scale), 1e-6)
    assert scaled.slogdet().sign == plain.slogdet().sign


@pytest.mark.sample(1)
@pytest.mark.parametrize("uplo", ["L", "U"])
def test_one_triangle(rng, uplo):
    a = matrices.positive_definite(rng, (), SMALL, np.complex128)
    given = matrices.spoil_other_triangle(a, uplo)
    f = jaxsolve.factorize(given, "cholesky", uplo=uplo)
    assert_close(f.solve(a), np.eye(SMALL))
    assert_estimates(f.rcond(), a)
    gradient = jax.grad(lambda a: jaxsolve.factorize(a, "cholesky", uplo=uplo).slogdet()[1])(given)
    assert np.all(gradient[np.isnan(given)] == 0)
    assert_close(np.diagonal(gradient), np.diagonal(np.linalg.inv(a)))


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_rcond_has_a_derivative(rng, n):
    a, direction = matrices.general(rng, (2,), n, np.float64)

    def rcond(t):
        return jaxsolve.factorize(a + t * direction, "lu").rcond()

    assert_close(jax.grad(rcond)(0.0), (rcond(1e-7) - rcond(-1e-7)) / 2e-7, 1e-5)


@pytest.mark.sample(1)
@KINDS
def test_b_promotes_as_in_the_solvers(rng, kind):
    a = MATRICES[kind](rng, (), SMALL, np.float32)
    f = jaxsolve.factorize(a, kind)
    for dtype in np.int8, np.complex64, np.float64:
        b = (9 * matrices.gaussian(rng, (SMALL, 1), np.result_type(dtype, np.float32))).astype(
            dtype
        )
        promoted = jnp.result_type(a, b)
        assert_solves(a.astype(promoted), b.astype(promoted), f.solve(b))


def test_half_precision_and_integers():
    half = jaxsolve.factorize(2 * np.eye(3, dtype=np.float16), "cholesky")
    assert half.solve(np.ones(3, np.float16)).dtype == half.rcond().dtype == np.float16
    assert_close(half.slogdet().logabsdet, np.log(8), 1e-3)
    assert_close(jaxsolve.factorize([[0, 2], [3, 0]], "lu").slogdet(), [-1, np.log(6)])


def test_the_callers_array_may_change_afterwards():
    a = np.eye(16)
    f = jaxsolve.factorize(a, "lu")
    a[:] = 7
    assert f.rcond() == 1


@pytest.mark.sample(1)
@KINDS
@pytest.mark.parametrize(("batch", "n"), [(0, 3), (2, 0)])
def test_empty(kind, batch, n):
    f = jaxsolve.factorize(np.ones((batch, n, n)), kind)
    assert f.solve(np.ones((batch, n, 2))).shape == (batch, n, 2)
    assert f.info.ok.tolist() == f.slogdet().sign.tolist() == f.rcond().tolist() == [1] * batch
    assert f.slogdet().logabsdet.tolist() == [0] * batch


def test_solves_with_the_same_qr_factors_do_not_spoil_each_other(rng):
    a = matrices.general(rng, (50,), 12, np.float64)
    stored, sides = jaxsolve.factorize(a, "qr"), matrices.gaussian(rng, (4, 50, 12, 1), np.float64)
    expected = np.linalg.solve(a, sides)
    solve_all = jax.jit(lambda stored, sides: [stored.solve(b) for b in sides])
    for _ in range(200):
        np.testing.assert_allclose(solve_all(stored, list(sides)), expected, atol=1e-7)


@pytest.mark.parametrize("kind", ["cholesky", "lu"])
def test_gradients_of_a_complex_matrix(rng, kind):
    a = matrices.positive_definite(rng, (), 3, np.complex128) + (kind == "lu") * np.eye(3, k=1)
    b = matrices.gaussian(rng, (3,), np.complex128)

    def outputs(a, b):
        f = jaxsolve.factorize(a, kind)
        return f.slogdet().logabsdet, f.solve(b)

    in_a, in_b = jax.jit(lambda a, b: jax.vjp(outputs, a, b)[1]((1.0, b)))(a, b)
    y = np.linalg.solve(a.T, b)
    through_x = -np.outer(y, np.linalg.solve(a, b))
    through_x = matrices.hermitian_part(through_x) if kind == "cholesky" else through_x
    assert_close(in_b, y)
    assert_close(in_a, np.linalg.inv(a).T + through_x)
