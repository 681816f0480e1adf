"""`rcond` and `refine` on posv and gesv. The true answers come from `exact_solve`."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from support import matrices
from support.matrices import DTYPES
from support.operations import BLOCKED, LARGE, ON_KERNELS, SMALL

import jaxsolve
from jaxsolve import Status

SOLVERS = pytest.mark.parametrize("solver", [jaxsolve.posv, jaxsolve.gesv])
ORDERS = pytest.mark.parametrize("n", [SMALL, LARGE, BLOCKED] if ON_KERNELS else [SMALL, LARGE])
REALS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def conditioned(rng, solver, n, condition, dtype):
    values = np.geomspace(1, 1 / condition, n)
    if solver is jaxsolve.posv:
        return matrices.with_spectrum(rng, values, dtype)
    return matrices.with_singular_values(rng, n, values, dtype)


def true_solution(a, b):
    if not np.iscomplexobj(a):
        return np.asarray(jaxsolve.exact_solve(a, b).to_float())
    x = true_solution(np.block([[a.real, -a.imag], [a.imag, a.real]]), np.vstack([b.real, b.imag]))
    return x[: len(b)] + 1j * x[len(b) :]


def error_in_eps(x, expected):
    errors = np.abs(np.asarray(x) - expected).max(axis=0) / np.abs(expected).max(axis=0)
    return errors.max() / np.finfo(x.dtype).eps


def test_rcond_catches_a_matrix_that_rounding_made_regular():
    a = [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]
    x, info = jaxsolve.solve(a, [1.0, 0.0, 0.0], rcond=1e-15, return_info=True)
    assert info.code == Status.SINGULAR
    assert np.isnan(x).all()
    with pytest.raises(np.linalg.LinAlgError, match="SINGULAR"):
        info.check()


@pytest.mark.sample(1)
@SOLVERS
@ORDERS
@pytest.mark.parametrize("refine", [False, True])
def test_rcond_fails_only_the_ill_conditioned(rng, solver, n, refine):
    a = np.stack([conditioned(rng, solver, n, c, np.float64) for c in (1e4, 1e9, 1, 1)])
    a[2, 1, 1] = np.nan
    a[3, 1, :] = a[3, :, 1] = 0
    x, info = solver(a, np.ones(n), rcond=1e-8, refine=refine, return_info=True)
    plain, plain_info = solver(a, np.ones(n), return_info=True)
    assert info.code.tolist() == [0, Status.SINGULAR, *plain_info.code[2:].tolist()]
    assert info.index.tolist() == [0, 0, 0, 2]
    assert np.isnan(x[1:]).all()
    np.testing.assert_allclose(x[0], plain[0], rtol=1e-7)


@pytest.mark.sample(1)
@SOLVERS
def test_rcond_sees_two_equal_rows(solver):
    pairs = [(i, j) for i in range(LARGE) for j in range(i)]
    a = np.tile(np.eye(LARGE), (len(pairs), 1, 1))
    for member, (i, j) in zip(a, pairs, strict=True):
        member[i, j] = member[j, i] = 1 - 1e-13
    _, info = solver(a, np.ones(LARGE), rcond=1e-13, return_info=True)
    assert np.all(info.code == Status.SINGULAR)


@pytest.mark.sample(1)
@SOLVERS
def test_refinement_keeps_small_entries(solver):
    b = np.float32([1e20, 1e-20])
    np.testing.assert_array_equal(solver(np.eye(2, dtype=np.float32), b, refine=True), b)


def test_refinement_does_not_overflow_an_indefinite_matrix():
    a = np.float32([[[0, 1], [1, 0]], [[1e-37, 1e3], [1e3, 1e-37]]])
    _, info = jaxsolve.posv(a, np.ones(2, np.float32), refine=True, return_info=True)
    assert np.all(info.code == Status.NOT_POSITIVE_DEFINITE)


def test_rcond_fails_a_matrix_whose_inverse_overflows():
    a = np.eye(200, dtype=np.float32) - np.tri(200, k=-1, dtype=np.float32)
    assert jaxsolve.gesv(a, 0 * a[0], rcond=1e-30, return_info=True)[1].code == Status.SINGULAR


@pytest.mark.sample(1)
@SOLVERS
@ORDERS
@pytest.mark.parametrize("dtype", DTYPES)
def test_refinement_reaches_an_ulp(rng, solver, n, dtype):
    eps = np.finfo(dtype).eps
    a = np.stack([conditioned(rng, solver, n, c, dtype) for c in (10, 0.01 / eps)])
    # One solution is as large as it can be, one is not, and one is zero.
    b = matrices.gaussian(rng, (2, n, 3), dtype)
    b[..., 1:] = a @ (b[..., 1:] * np.float32([1, 0]))
    x, info = solver(a, b, refine=True, return_info=True)
    assert np.all(info.ok)
    assert np.all(x[..., 2] == 0)
    expected = [true_solution(a[i], b[i, :, :2]) for i in range(2)]
    assert max(error_in_eps(x[i, :, :2], expected[i]) for i in range(2)) <= 1
    assert error_in_eps(solver(a, b)[1, :, :2], expected[1]) > 100


@pytest.mark.sample(1)
@SOLVERS
@REALS
def test_the_compensation_survives_constant_folding_and_no_x64(rng, solver, dtype):
    a = conditioned(rng, solver, 12, 0.01 / np.finfo(dtype).eps, dtype)
    b = matrices.gaussian(rng, (3, 12, 7), dtype)
    with jax.enable_x64(dtype == np.float64):
        x = jax.jit(lambda: jax.vmap(lambda side: solver(a, side, refine=True))(b))()
    assert error_in_eps(np.hstack(x), true_solution(a, np.hstack(b))) <= 1


@pytest.mark.sample(1)
@SOLVERS
@REALS
def test_refinement_is_right_or_says_that_it_is_not(rng, solver, dtype):
    eps = float(np.finfo(dtype).eps)
    a = np.stack([conditioned(rng, solver, 8, c / eps, dtype) for c in np.geomspace(0.1, 1e4, 40)])
    b = a @ matrices.gaussian(rng, (40, 8, 1), dtype)
    x, info = jax.device_get(solver(a, b, rcond=0, refine=True, return_info=True))
    assert info.ok[0]
    assert Status.NOT_CONVERGED in info.code
    assert np.isnan(x[~info.ok]).all()
    for i in np.flatnonzero(info.ok):
        assert error_in_eps(x[i], true_solution(a[i], b[i])) <= 2


def test_a_zero_residual_does_not_prove_a_singular_system_solved(rng):
    halves = rng.integers(-9, 10, (20, 6, 5)), rng.integers(-9, 10, (20, 5, 6))
    a = (halves[0] @ halves[1]).astype(float)
    x, info = jaxsolve.gesv(a, a[..., :1], rcond=0, refine=True, return_info=True)
    assert Status.NOT_CONVERGED in info.code
    assert np.isnan(x).all()


@pytest.mark.sample(1)
@SOLVERS
@REALS
def test_refinement_at_any_scale(rng, solver, dtype):
    limits = np.finfo(dtype)
    plain = conditioned(rng, solver, 6, 1e-3 / limits.eps, dtype)
    grading = np.geomspace(limits.tiny**0.3, limits.max**0.3, 6)
    tiny, huge = limits.tiny * 2**12, limits.max / 8
    a = np.stack([plain * tiny, plain * huge, plain * huge, grading[:, None] * plain * grading])
    a = (matrices.hermitian_part(a) if solver is jaxsolve.posv else a).astype(dtype)
    sizes = np.array([tiny, huge, 2.0**12, 1], dtype)[:, None, None]
    b = rng.uniform(1, 2, (4, 6, 1)).astype(dtype) * sizes
    x, info = solver(a, b, refine=True, return_info=True)
    assert np.all(info.ok)
    assert max(error_in_eps(x[i], true_solution(a[i], b[i])) for i in range(4)) <= 1


@pytest.mark.parametrize("uplo", [None, "L", "U"])
def test_posv_refines_the_matrix_that_it_is_given(rng, uplo):
    a = conditioned(rng, jaxsolve.posv, 6, 1e12, np.float64)
    a = np.nextafter(a, np.tri(6) * 9 - 4)  # so that the mean of the triangles is not a float
    a += np.triu(np.spacing(a), 1)
    exact = np.vectorize(Fraction)(a)
    lower = np.tri(6, dtype=bool)
    meant = {
        None: (exact + exact.T) / 2,
        "L": np.where(lower, exact, exact.T),
        "U": np.where(lower, exact.T, exact),
    }[uplo]
    given, b = a if uplo is None else matrices.spoil_other_triangle(a, uplo), np.ones((6, 1))
    assert (
        error_in_eps(jaxsolve.posv(given, b, uplo=uplo, refine=True), true_solution(meant, b)) <= 1
    )


def test_the_gradient_is_refined_too(rng):
    a = conditioned(rng, jaxsolve.gesv, 9, 1e13, np.float64)
    gradient = jax.grad(lambda b: jaxsolve.gesv(a, b, refine=True).sum())(np.ones((9, 1)))
    assert error_in_eps(gradient, true_solution(a.T, np.ones((9, 1)))) <= 1


@pytest.mark.sample(1)
@SOLVERS
def test_refinement_keeps_the_other_causes(solver):
    a = np.stack([np.eye(3), np.eye(3), np.diag([1, np.inf, 1]), 1e-200 * np.eye(3)])
    b = np.array([[1, 2, 3], [1, np.nan, 3], [1, 2, 3], [1e200, 1, 1]])
    x, info = solver(a, b, refine=True, return_info=True)
    assert info.code.tolist() == [0, *[Status.NOT_FINITE] * 3]
    np.testing.assert_array_equal(x, [[1, 2, 3], *[[np.nan] * 3] * 3])
    assert solver(a[0], np.ones((3, 0)), refine=True).shape == (3, 0)
