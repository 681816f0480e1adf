"""The units of a square system's rows and columns do not change its solution."""

import dataclasses

import jax
import numpy as np
import pytest
from support import dense_shim, matrices
from support.square_routes import for_each_route

from jaxsolve import Status, factorize, gesv


def well_conditioned(rng, route):
    """Return dense, triangular and banded matrices, most of which need pivoting."""
    n, count = route.n, min(route.batch, 40)
    dense = np.linalg.qr(matrices.general(rng, (count,), n, route.dtype))[0]
    banded = np.tril(np.triu(rng.uniform(0.5, 1, (count, n, n)), -1), 1) + 2 * np.eye(n)
    # A poor scaling would take the tiny entries for pivots.
    shifted = np.roll(banded, 2, axis=1) + 1e-8 * np.eye(n)
    kinds = [shifted, dense, np.triu(banded), banded[:, ::-1]]
    return np.stack([kinds[i % 4][i] for i in range(count)]).astype(route.dtype)


def powers_of_two(rng, shape, reach=30):
    return 2.0 ** rng.integers(-reach, reach + 1, shape)


def error(x, exact):
    return np.abs(x - exact).max(axis=(1, 2)) / np.abs(exact).max(axis=(1, 2))


def solution(a, b):
    """Return it to more digits than float64 has, or LAPACK's own would seem to have no error."""
    x = np.linalg.solve(a.astype("c16"), b.astype("c16")).astype(np.clongdouble)
    return x + np.linalg.solve(a.astype("c16"), (b - a @ x).astype("c16"))


@pytest.mark.sample(6)
@pytest.mark.parametrize("scaled", ["rows", "columns"])
@for_each_route()
def test_scaling_leaves_gesv_alone(rng, route, scaled):
    a = well_conditioned(rng, route)
    b = matrices.gaussian(rng, (len(a), route.n, 1), route.dtype)
    exact, scales = solution(a, b), powers_of_two(rng, b.shape)
    rows, columns = (scales, scales**0) if scaled == "rows" else (scales**0, scales)
    plain, _ = route.solve("gesv", a, b)
    x, codes = route.solve("gesv", rows * a * columns.mT, rows * b)
    assert not codes.any()
    assert np.all(error(x * columns, exact) <= 100 * np.maximum(error(plain, exact), route.eps))


def mostly_zeros(rng, count, n, dtype):
    """Return well-conditioned matrices: tridiagonal, bidiagonal, and with scattered entries."""
    entries = rng.uniform(-1, 1, (count, n, n))
    if np.dtype(dtype).kind == "c":
        entries = entries * np.exp(2j * np.pi * rng.random(entries.shape))
    scattered = rng.random(entries.shape) < 2 / n
    kinds = [np.tril(np.triu(entries, -1), 1), np.eye(n, k=-1) + 0 * entries, entries * scattered]
    return np.stack([4 * np.eye(n) + kinds[i % 3][i] for i in range(count)]).astype(dtype)


@for_each_route()
def test_a_sparse_matrix_with_units_on_both_sides(rng, route):
    a = mostly_zeros(rng, min(route.batch, 30), route.n, route.dtype)
    b = matrices.gaussian(rng, (len(a), route.n, 1), route.dtype)
    rows, columns = powers_of_two(rng, (2, *b.shape), reach=20)
    rows[-1] = columns[-1] = 1
    x, codes = route.solve("gesv", rows * a * columns.mT, rows * b)
    assert not codes.any()
    assert error(x * columns, solution(a, b)).max() <= 100 * route.eps


@pytest.mark.sample(7)
@for_each_route()
def test_scaling_leaves_posv_alone(rng, route):
    a = matrices.positive_definite(rng, (min(route.batch, 40),), route.n, route.dtype)
    b = matrices.gaussian(rng, (len(a), route.n, 1), route.dtype)
    exact, scales = solution(a, b), powers_of_two(rng, b.shape)
    plain, _ = route.solve("posv", a, b)
    x, codes = route.solve("posv", scales * a * scales.mT, scales * b)
    assert not codes.any()
    assert np.all(error(x * scales, exact) <= 100 * np.maximum(error(plain, exact), route.eps))


EXTREMES = [
    ("gesv", [[1, 1e10], [1, 1]], [1e10, 2], [1, 1]),
    ("gesv", [[1e24, 0], [0, 1e-24]], [1e24, 1e-24], [1, 1]),
    ("gesv", [[1e20, 1e-20], [0, 1e-20]], [2, 1], [1e-20, 1e20]),
    ("gesv", [[1e20, 1e-20], [1e20, -1e-20]], [2, 0], [1e-20, 1e20]),
    ("gesv", [[1, 3e38], [-1, 3e38]], [6e30, 0], [3e30, 1e-8]),
    ("gesv", [[1, 0], [0, 1]], [1e24, 1e-24], [1e24, 1e-24]),
    ("posv", [[1e24, 0], [0, 1e-24]], [1e24, 1e-24], [1, 1]),
]


@pytest.mark.sample(30)
@pytest.mark.parametrize(("operation", "block", "sides", "expected"), EXTREMES)
@for_each_route(lambda route: route.dtype in ("f4", "c8"))
def test_extreme_units(route, operation, block, sides, expected):
    a, b = np.eye(route.n), np.ones(route.n)
    a[:2, :2], b[:2] = block, sides
    x, codes = route.solve(operation, a[None], b[None, :, None])
    assert not codes.any()
    np.testing.assert_allclose(x[0, :, 0], [*expected, *b[2:]], rtol=1e-6)


@pytest.mark.sample(2)
@pytest.mark.parametrize(("n", "columns"), [(5, 1), (20, 40), (70, 1), (230, 1), (230, 5)])
def test_derivatives_and_determinants_in_any_units(rng, n, columns):
    a = mostly_zeros(rng, 1, n, "f4")[0]
    b, weights = matrices.gaussian(rng, (2, n, columns), "f4")
    rows, units = powers_of_two(rng, (2, n, 1), reach=20).astype("f4")
    scaled = rows * a * units.T
    x, pull_back = jax.vjp(lambda b: gesv(scaled, rows * b) * units, b)
    np.testing.assert_allclose(x, np.linalg.solve(a, b), atol=1e-5)
    np.testing.assert_allclose(pull_back(weights)[0], np.linalg.solve(a.T, weights), atol=1e-5)
    sign, logarithm = factorize(scaled, "lu").slogdet()
    expected = np.linalg.slogdet(a.astype("f8"))
    assert sign == expected.sign
    np.testing.assert_allclose(logarithm, expected[1] + np.log(rows * units).sum(), atol=2e-3)


@pytest.mark.parametrize(("n", "columns"), [(10, 1), (40, 1), (40, 40), (236, 1)])
@pytest.mark.parametrize("transpose", [False, True])
def test_stored_factors_keep_their_scales_on_host(rng, transpose, n, columns):
    a = mostly_zeros(rng, 1, n, "f4")
    b = matrices.gaussian(rng, (1, n, columns), "f4")
    rows, units = powers_of_two(rng, (2, 1, n, 1), reach=20).astype("f4")
    before, after = (units, rows) if transpose else (rows, units)
    factors = dense_shim.matrix_and_lu(rows * a * units.mT)
    x, _ = dense_shim.solve("lu_solve", factors, before * b, transpose)
    np.testing.assert_allclose(x * after, np.linalg.solve(a.mT if transpose else a, b), atol=1e-5)


@pytest.mark.parametrize(
    ("n", "problems", "columns"), [(6, 3, 2), (6, 1, 40), (20, 1, 3), (20, 2, 50)]
)
def test_every_column_is_refined_on_host(rng, n, problems, columns):
    a = mostly_zeros(rng, 3, n, "f4")
    b = matrices.gaussian(rng, (3, n, problems * columns), "f4")
    rows, units = powers_of_two(rng, (2, 3, n, 1), reach=20).astype("f4")
    x, _ = dense_shim.solve("chip_gesv", [rows * a * units.mT], rows * b, problems=problems)
    np.testing.assert_allclose(x * units, np.linalg.solve(a, b), atol=1e-5)

    blocks = np.stack(np.split(rows * b, problems, axis=2), axis=1)
    for transpose in False, True:
        given = rows * a * units.mT
        x, _ = dense_shim.small_solve("gesv", given.mT if transpose else given, blocks, transpose)
        x = np.concatenate(x.swapaxes(0, 1), axis=2)
        np.testing.assert_allclose(x * units, np.linalg.solve(a, b), atol=1e-5)


def graded(n):
    """Return a matrix whose rows are alike, the units that it has all the same, and it without."""
    plain = 4 * np.eye(n) + 0.875 * np.eye(n, k=-1) + 0.75 * np.eye(n, k=1)
    units = 8.0 ** np.clip(np.arange(n) - n // 2, -6, 6)[:, None]
    return units * plain / units.T, units, plain


@for_each_route(lambda route: route.n >= 20)
def test_units_that_the_sizes_of_the_rows_do_not_show(rng, route):
    a, units, plain = graded(route.n)
    b = matrices.gaussian(rng, (1, route.n, 1), route.dtype)
    x, codes = route.solve("gesv", a[None], units * b)
    assert not codes.any()
    assert error(x / units, solution(plain[None], b)) <= 100 * route.eps


@pytest.mark.parametrize(("n", "columns"), [(14, 2), (14, 40), (30, 1), (161, 1)])
def test_stored_factors_refine_a_graded_solution_on_host(rng, n, columns):
    a, units, plain = graded(n)
    b = matrices.gaussian(rng, (1, n, columns), "f4")
    factors = dense_shim.matrix_and_lu(a[None].astype("f4"))
    x, _ = dense_shim.solve("lu_solve", factors, (units * b).astype("f4"))
    np.testing.assert_allclose(x / units, np.linalg.solve(plain, b), atol=1e-5)


def test_inverse_iteration_finds_a_graded_eigenvector(rng):
    a = np.diag(np.arange(30.0)) + np.eye(30, k=1) + np.eye(30, k=-1)
    w, v = np.linalg.eigh(a)
    x = gesv(a - w[:, None, None] * np.eye(30), rng.standard_normal(30), rcond=0)
    found = np.abs((x * v.T).sum(axis=1)) / np.linalg.norm(x, axis=1)
    is_regular = [np.linalg.det(a - shift * np.eye(30)) != 0 for shift in w]
    np.testing.assert_allclose(found[np.array(is_regular)], 1, atol=1e-9)


def test_the_noise_in_the_zeros_of_an_inverse_is_no_stall(rng):
    a = 4 * np.eye(20) + np.eye(20, k=-1) * rng.uniform(-1, 1, (200, 20, 20))
    rows, units = powers_of_two(rng, (2, 200, 20, 1), reach=60)
    x, info = gesv(rows * a * units.mT, rows * np.eye(20), return_info=True)
    assert info.ok.all()
    np.testing.assert_allclose(x * units, np.linalg.inv(a), atol=1e-14)


def beside_wrong_factors(rng, n, columns):
    """Return matrices, others with the same units, and b. Member 0 of both is the same."""
    rows, units = powers_of_two(rng, (2, 2, n, 1), reach=10).astype("f4")
    a = rows * mostly_zeros(rng, 2, n, "f4") * units.mT
    b = rows * matrices.gaussian(rng, (2, n, columns), "f4")
    return a, a * np.float32([1, 2])[:, None, None], b


def test_a_refinement_that_stalls_fails(rng):
    a, other, b = beside_wrong_factors(rng, 10, 2)
    x, info = dataclasses.replace(factorize(a, "lu"), a=other).solve(b, return_info=True)
    assert info.code.tolist() == [Status.OK, Status.UNSTABLE]
    assert np.isnan(x[1]).all()


@pytest.mark.parametrize(
    ("routine", "n", "columns"),
    [
        ("lu_solve", 10, 2),
        ("lu_solve", 30, 1),
        ("lu_solve", 30, 5),
        ("lu_solve", 161, 2),
        ("lu_checked_solve", 161, 2),
    ],
)
def test_a_refinement_that_stalls_fails_on_host(rng, routine, n, columns):
    a, other, b = beside_wrong_factors(rng, n, columns)
    factors = dense_shim.lu(a) if routine == "lu_solve" else dense_shim.lu_and_lengths(a)
    x, info = dense_shim.solve(routine, [other, *factors], b)
    assert info.code.ravel().tolist() == [Status.OK, Status.UNSTABLE]
    assert np.isnan(x[1]).all()
