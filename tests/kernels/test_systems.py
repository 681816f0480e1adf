"""Cholesky, LU and substitution above the small kernels, run through tests/kernels/shim."""

import numpy as np
import pytest
import scipy.linalg
from support import dense_shim, matrices
from support.accuracy import assert_at_most, assert_solves, norm, unit, widen
from support.matrices import DTYPES, adjoint
from support.operations import assert_close

from jaxsolve import Status
from jaxsolve._core._limits import limit
from jaxsolve._core._status import unpack_status
from jaxsolve.dense.common._hermitian import TRIANGLES
from jaxsolve.dense.systems._factor_checks import Checks
from jaxsolve.dense.triangular._routines import Reading

METHODS = {
    "posv": (matrices.positive_definite, dense_shim.cholesky, "cholesky_solve"),
    "gesv": (matrices.general, dense_shim.matrix_and_lu, "lu_solve"),
}
TWO_DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.complex128])


def read(a, reading):
    return [a, a.swapaxes(-1, -2), adjoint(a)][reading]


def assert_factors(a, product):
    assert_at_most(norm(widen(a) - product), unit(a) * norm(widen(a)))


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", METHODS)
def test_fused_and_stored_solves(rng, name, dtype):
    matrix, factor, stored = METHODS[name]
    largest = {4: 128, 8: 96, 16: 64}[np.dtype(dtype).itemsize]
    for n, columns in [
        (1, 1),
        (7, 35),
        (7, 60),
        (16, 2),
        (27, 1),
        (33, 1),
        (35, 70),
        (49, 5),
        (largest, 1),
        (largest, 4),
    ]:
        a, b = matrix(rng, (2,), n, dtype), matrices.gaussian(rng, (2, n, columns), dtype)
        factors = factor(a)
        ways = [(f"chip_{name}", [a], Reading.PLAIN), (stored, factors, Reading.PLAIN)]
        if name == "gesv":
            ways.append((stored, factors, Reading.TRANSPOSED))
        for routine, operands, reading in ways:
            x, info = dense_shim.solve(routine, operands, b, reading)
            assert info.ok.all()
            assert_solves(read(a, reading), b, x)


@pytest.mark.sample(6)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [17, 33, 47, 64, 65, 90, 97, 128, 129, 177, 256])
@pytest.mark.parametrize(("uplo", "columns"), [(None, 1), ("L", 2), ("U", 3)])
def test_cholesky_solves_in_registers(rng, uplo, columns, n, dtype):
    n = np.clip(n, *(limit(name, np.dtype(dtype)) for name in ("LeastGridOrder", "GridOrder")))
    a = matrices.positive_definite(rng, (5,), n, dtype)
    b = matrices.gaussian(rng, (5, n, columns), dtype)
    a[1, n - 2, n - 2], a[2, 0, -1], a[2, -1, 0], b[3, 0, -1] = -1, np.inf, np.inf, np.nan
    given = a if uplo is None else matrices.spoil_other_triangle(a, uplo)
    x, info = dense_shim.solve("chip_posv", [given], b, TRIANGLES[uplo])
    expected = [0, Status.NOT_POSITIVE_DEFINITE, Status.NOT_FINITE, Status.NOT_FINITE, 0]
    assert info.code.ravel().tolist() == expected
    assert info.index[1] == n - 1
    assert np.isnan(x[1:4]).all()
    assert_solves(a[::4], b[::4], x[::4])


@pytest.mark.sample(4)
@TWO_DTYPES
@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("name", METHODS)
def test_factors_that_stream_through_the_chip(rng, name, columns, dtype):
    matrix, factor, stored = METHODS[name]
    n = 150 if dtype == np.float32 else 70
    a, b = (
        matrix(rng, (3,), n, dtype) * 2**70,
        matrices.gaussian(rng, (3, n, columns), dtype) * 2**60,
    )
    a[1, 0, 0], b[2, 5, -1] = np.nan, np.inf
    factors = factor(a)
    for reading in [Reading.PLAIN, Reading.TRANSPOSED][: 1 + (name == "gesv")]:
        x, info = dense_shim.solve(stored, factors, b, reading)
        assert info.code.ravel().tolist() == [0, Status.NOT_FINITE, Status.NOT_FINITE]
        assert np.isnan(x[1:]).all()
        assert_solves(read(a, reading)[0], b[0], x[0])


@pytest.mark.parametrize(("problems", "columns"), [(1, 3), (1, 300), (5, 1), (3, 40)])
@pytest.mark.parametrize(("batch", "stored"), [(1, False), (4, False), (4, True)])
def test_problems_that_share_a_matrix_fail_separately(rng, batch, stored, problems, columns):
    a = matrices.general(rng, (batch,), 20, np.float32)
    b = matrices.gaussian(rng, (batch, 20, problems * columns), np.float32)
    b[0, 3, -1] = np.nan
    a[1:2, :, 4] = 0
    routine, operands = ("lu_solve", dense_shim.matrix_and_lu(a)) if stored else ("chip_gesv", [a])
    x, info = dense_shim.solve(routine, operands, b, problems=problems)
    expected = np.zeros((batch, problems), int)
    expected[0, -1], expected[1:2] = Status.NOT_FINITE, Status.SINGULAR
    np.testing.assert_array_equal(info.code, expected)
    b, x = (y.reshape(batch, 20, problems, columns).swapaxes(1, 2) for y in (b, x))
    assert np.isnan(x[~info.ok]).all()
    assert_solves(a[np.nonzero(info.ok)[0]], b[info.ok], x[info.ok])


@pytest.mark.sample(12)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [11, 37, 100, 161, 200, 260])
@pytest.mark.parametrize("uplo", [None, "L", "U"])
def test_cholesky(rng, uplo, n, dtype):
    a = matrices.positive_definite(rng, (2,), n, dtype)
    if uplo is None:
        noise = matrices.general(rng, (2,), n, dtype) / 1000
        given = a + (noise - matrices.hermitian_part(noise))
        a = matrices.hermitian_part(given)
    else:
        given = matrices.spoil_other_triangle(a, uplo)
    upper, status = dense_shim.cholesky(given, TRIANGLES[uplo])
    assert not status.any()
    assert np.isfinite(upper).all()
    upper = np.triu(upper).astype(np.complex128)
    assert_factors(a, adjoint(upper) @ upper)


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        *((n, dtype) for n in (11, 37) for dtype in DTYPES),
        (161, np.float32),
        (161, np.complex128),  # in bands, as are all that no block holds
        pytest.param(161, np.float64, marks=pytest.mark.exhaustive),
        pytest.param(161, np.complex64, marks=pytest.mark.exhaustive),
        pytest.param(288, np.float32, marks=pytest.mark.exhaustive),
        pytest.param(520, np.float64, marks=pytest.mark.exhaustive),
    ],
)
def test_lu_has_lapacks_pivots(rng, n, dtype):
    a = matrices.general(rng, (1 + (n < 200),), n, dtype)
    lu, order, shifts, status = dense_shim.lu(a)
    assert not status.any()
    assert not shifts.any()
    wide = lu.astype(np.complex128)
    permuted = np.take_along_axis(a, order[..., None], axis=1)
    assert_factors(permuted, (np.tril(wide, -1) + np.eye(n)) @ np.triu(wide))
    for member, rows in zip(a, order, strict=True):
        np.testing.assert_array_equal(np.argsort(scipy.linalg.lu(member, p_indices=True)[0]), rows)


@pytest.mark.sample(3)
@TWO_DTYPES
@pytest.mark.parametrize("n", [9, 40, 170, pytest.param(260, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    ("name", "code"), [("posv", Status.NOT_POSITIVE_DEFINITE), ("gesv", Status.SINGULAR)]
)
def test_failed_factorizations_stay_alone(rng, name, code, n, dtype):
    matrix, factor, _ = METHODS[name]
    a = matrix(rng, (6,), n, dtype)
    healthy = factor(a)
    a[1, 0, -1], a[2] = np.inf, np.nan
    for member, pivot in (3, 2), (4, n - 1), (1, 5):
        a[member, pivot - 1, :] = a[member, :, pivot - 1] = 0
    factors = factor(a)
    info = unpack_status(factors[-1])
    assert info.code.tolist() == [0, Status.NOT_FINITE, Status.NOT_FINITE, code, code, 0]
    assert info.index.tolist() == [0, 0, 0, 2, n - 1, 0]
    for beside_failures, expected in zip(factors, healthy, strict=True):
        np.testing.assert_array_equal(beside_failures[::5], expected[::5])
    if name == "gesv":
        assert np.all(np.sort(factors[2]) == np.arange(n))


@pytest.mark.parametrize(("n", "columns"), [(10, 1), (40, 1), (40, 40)])
@pytest.mark.parametrize("name", METHODS)
def test_operands_near_the_ends_of_the_range(rng, name, n, columns):
    scales = np.float32([5e37, 1e-35])[:, None, None]
    matrix, factor, stored = METHODS[name]
    a = matrix(rng, (2,), n, np.float32) * scales
    b = matrices.gaussian(rng, (2, n, columns), np.float32) * scales
    assert_solves(a, b, dense_shim.solve(f"chip_{name}", [a], b)[0])
    x, _ = dense_shim.solve(stored, factor(a), b, Reading.TRANSPOSED)
    assert_solves(a.swapaxes(-1, -2), b, x)


@pytest.mark.parametrize(("first", "second", "side"), [(1e-36, 1e27, 3e-10), (1e30, 1e-10, 1e20)])
def test_variances_at_both_ends_of_the_range(first, second, side):
    a, b = np.eye(70, dtype=np.float32), np.zeros((70, 1), np.float32)
    a[0, 0], a[-1, -1], b[-1] = first, second, side
    a[0, -1] = a[-1, 0] = 0.3 * (first * second) ** 0.5
    x, _ = dense_shim.solve("chip_posv", [a[None]], b[None])
    expected = [-0.3 * side / (first * second) ** 0.5 / 0.91, side / second / 0.91]
    np.testing.assert_allclose(x[0, [0, -1], 0], expected, rtol=1e-6)


def test_equal_rows_cancel_in_registers_as_in_the_small_kernels(rng):
    a = matrices.positive_definite(rng, (20,), 20, np.complex128)
    a = a[:, [*range(19), 0]][:, :, [*range(19), 0]].copy()
    _, info = dense_shim.solve("chip_posv", [a], a[..., :1].copy(), checks=Checks.NONE)
    assert np.all(info.code == Status.NOT_POSITIVE_DEFINITE)


@pytest.mark.parametrize(("n", "columns"), [(10, 1), (40, 1), (40, 40), (236, 1)])
def test_transposed_solve_with_columns_of_any_scale(rng, n, columns):
    a = matrices.general(rng, (1,), n, np.float32) + 3 * n**0.5 * np.eye(n, dtype=np.float32)
    b = matrices.gaussian(rng, (1, n, columns), np.float32)
    scales = np.float32(2.0) ** rng.integers(-110, 110, n).astype(np.float32)
    x, _ = dense_shim.solve(
        "lu_solve", dense_shim.matrix_and_lu(a * scales), b * scales[:, None], True
    )
    assert_solves(a.mT, b, x)


@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize(
    ("n", "columns", "dtype"), [(3, 2, "f8"), (32, 64, "f4"), (17, 5, "c8"), (16, 33, "c16")]
)
def test_gradient_in_the_matrix(rng, n, columns, dtype, hermitian):
    x, y = matrices.gaussian(rng, (2, 3, n, columns), dtype)
    x[1:], y[1], y[2] = np.nan, 0, np.nan
    gradient = dense_shim.matrix_gradient(x, y, hermitian=hermitian)
    expected = -y[0] @ x[0].T
    expected = matrices.hermitian_part(expected) if hermitian else expected
    assert_close(gradient[0], expected, 16 * np.finfo(dtype).eps)
    assert not gradient[1].any()
    assert np.isnan(gradient[2]).all()


@TWO_DTYPES
def test_unused_columns_of_a_failed_member_become_zero(rng, dtype):
    b, x = matrices.gaussian(rng, (2, 50, 7, 3), dtype)
    failed = np.arange(50) % 4 == 1
    b[:, :-1], b[:, :, 1] = 0, 0
    expected = np.where(failed[:, None, None], [np.nan, 0, np.nan], x)
    np.testing.assert_array_equal(dense_shim.settle_failures(failed, b, x), expected)


def test_blocked_lu_scales_extreme_columns(rng):
    a = matrices.general(rng, (1,), 170, np.float32)
    extreme = a * np.where(np.arange(170) % 2, 2.0**125, 2.0**-100).astype(np.float32)
    _, order, shifts, status = dense_shim.lu(extreme)
    assert not status.any()
    scaled = np.ldexp(extreme, shifts[..., :1] + shifts[..., 1:].mT)
    assert np.all(np.floor(np.log2([np.abs(scaled).max(axis=axis) for axis in (1, 2)])) == 0)
    np.testing.assert_array_equal(order, dense_shim.lu(scaled)[1])


@pytest.mark.sample(4)
@pytest.mark.parametrize(
    ("n", "columns", "dtype"),
    [
        (5, 2, "f8"),
        (50, 130, "c8"),
        (150, 6, "f4"),
        (100, 1, "c16"),
        (132, 1, "f4"),
        (130, 420, "c16"),
    ],
)
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("reading", Reading)
def test_substitution_reads_one_triangle(rng, reading, upper, n, columns, dtype):
    batch = 1 + (columns < 400)
    a = matrices.general(rng, (batch,), n, dtype) / n + np.eye(n, dtype=dtype)
    given = matrices.spoil_other_triangle(a, "U" if upper else "L")
    a = np.triu(a) if upper else np.tril(a, -1) + np.eye(n, dtype=dtype)
    b = matrices.gaussian(rng, (batch, n, columns), dtype)
    x = dense_shim.substitute(given, b, upper=upper, reading=reading, unit_diagonal=not upper)
    assert_solves(read(a, reading), b, x)
