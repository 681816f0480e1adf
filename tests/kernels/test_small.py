"""The fused kernels' own source, run through tests/kernels/shim under ASan and UBSan."""

import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_diagonalizes, assert_same_spectrum, assert_solves
from support.dense_shim import small_solve
from support.eigh_shim import small_eigh
from support.matrices import DTYPES

from jaxsolve import Status
from jaxsolve._core._limits import limit
from jaxsolve.dense.common._hermitian import TRIANGLES

SOLVERS = {"posv": matrices.positive_definite, "gesv": matrices.general}


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operation", SOLVERS)
def test_solves_at_every_order(rng, operation, dtype):
    largest = limit(f"Small{operation.title()}Order", np.dtype(dtype))
    for n in range(1, largest + 1):
        batch = 133 if n <= 4 else 5  # ends inside a warp, past the first block
        a = SOLVERS[operation](rng, (batch,), n, dtype)
        b = matrices.gaussian(rng, (batch, 1, n, 1 + n % 3), dtype)
        x, info = small_solve(operation, a, b)
        assert info.ok.all()
        assert_solves(a[:, None], b, x)


@pytest.mark.parametrize("n", [3, 8, 23])
def test_the_scale_of_a_column_does_not_change_a_transposed_solve(rng, n):
    a, b = (
        matrices.general(rng, (5,), n, np.float32),
        matrices.gaussian(rng, (5, 1, n, 2), np.float32),
    )
    scales = np.float32(2.0) ** rng.integers(-110, 110, n).astype(np.float32)
    x, _ = small_solve("gesv", a * scales, b * scales[:, None], option=True)
    assert_solves(a[:, None].mT, b, x)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
def test_eigh_at_every_order(rng, dtype):
    for n in range(1, 33):
        a = matrices.hermitian(rng, (133 if n <= 3 else 2,), n, dtype)
        w, v, info = small_eigh(a)
        assert info.ok.all()
        assert_diagonalizes(a, w, v)


@pytest.mark.sample(4)
@pytest.mark.parametrize("n", [2, 3, 7, 16, 32])
@pytest.mark.parametrize("dtype", DTYPES)
def test_eigh_of_hard_matrices(rng, dtype, n):
    a = matrices.hard_hermitian(rng, n, dtype)
    w, v, info = small_eigh(a)
    assert info.ok.all()
    assert_diagonalizes(a, w, v)
    assert_same_spectrum(a, small_eigh(a, vectors=False)[0], w)


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (39, np.float32),
        (48, np.float32),
        (42, np.float64),
        (35, np.complex64),
    ],
)
def test_eigh_just_past_32(rng, n, dtype):
    a = matrices.hard_hermitian(rng, n, dtype)[::3]
    w, v, info = small_eigh(a)
    assert info.ok.all()
    assert_diagonalizes(a, w, v)


@pytest.mark.parametrize(("n", "constant"), [(32, 3.6e-7), (48, 4.1e-7)])
def test_eigh_where_equal_terms_round_the_same_way(n, constant):
    a = (np.eye(n) + constant).astype(np.float32)[None]
    assert_diagonalizes(a, *small_eigh(a)[:2])


@pytest.mark.parametrize("n", [3, 11])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("uplo", [None, "L", "U"])
def test_triangles(rng, uplo, dtype, n):
    a = matrices.positive_definite(rng, (3,), n, dtype)
    if uplo is None:
        noise = matrices.general(rng, (3,), n, dtype) / 1000
        given = a + (noise - matrices.hermitian_part(noise))
        a = matrices.hermitian_part(given)
    else:
        given = matrices.spoil_other_triangle(a, uplo)
    b = matrices.gaussian(rng, (3, 1, n, 1), dtype)
    assert_solves(a[:, None], b, small_solve("posv", given, b, TRIANGLES[uplo])[0])
    assert_diagonalizes(a, *small_eigh(given, uplo)[:2])


@pytest.mark.parametrize("n", [2, 7, 32])
def test_transposed_solve(rng, n):
    a = matrices.general(rng, (3,), n, np.complex64)
    b = matrices.gaussian(rng, (3, 1, n, 2), np.complex64)
    assert_solves(a.swapaxes(-1, -2)[:, None], b, small_solve("gesv", a, b, option=True)[0])


@pytest.mark.parametrize("n", [3, 9, 32])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("operation", "code"), [("posv", Status.NOT_POSITIVE_DEFINITE), ("gesv", Status.SINGULAR)]
)
def test_failed_solves_stay_alone(rng, operation, code, dtype, n):
    a = SOLVERS[operation](rng, (7,), n, dtype)
    b = matrices.gaussian(rng, (7, 1, n, 2), dtype)
    a[1, 0, -1], a[2], b[3, 0, -1, 1] = np.inf, np.nan, np.inf
    a[5, 1, :] = a[5, :, 1] = 0
    x, info = small_solve(operation, a, b)
    assert info.code[:, 0].tolist() == [0, *[Status.NOT_FINITE] * 3, 0, code, 0]
    assert info.index[:, 0].tolist() == [0, 0, 0, 0, 0, 2, 0]
    assert np.isnan(x[[1, 2, 3, 5]]).all()
    assert_solves(a[[0, 4, 6], None], b[[0, 4, 6]], x[[0, 4, 6]])


@pytest.mark.parametrize("n", [9, 32])
def test_eigh_of_many_matrices_has_its_own_layout(rng, n):
    a = np.zeros((513, n, n), np.float32)
    hard = matrices.hard_hermitian(rng, n, np.float32)
    a[-len(hard) :] = hard
    assert_diagonalizes(a, *small_eigh(a)[:2])


@pytest.mark.parametrize("dtype", DTYPES)
def test_failed_eigenproblems_stay_alone(rng, dtype):
    a = matrices.hermitian(rng, (5,), 6, dtype)
    a[1, 2, 3], a[2, 0, 0], a[3] = np.nan, np.inf, np.finfo(dtype).max
    w, v, info = small_eigh(a)
    assert info.code.tolist() == [0, *[Status.NOT_FINITE] * 3, 0]
    assert np.isnan(w[1:4]).all()
    assert np.isnan(v[1:4]).all()
    assert_diagonalizes(a[::4], w[::4], v[::4])


@pytest.mark.parametrize(("problems", "columns"), [(1, 131), (37, 1), (3, 17), (2, 0)])
@pytest.mark.parametrize("operation", SOLVERS)
def test_teams_share_many_right_hand_sides(rng, operation, problems, columns):
    a = SOLVERS[operation](rng, (2,), 5, np.float32)
    b = matrices.gaussian(rng, (2, problems, 5, columns), np.float32)
    failed = np.zeros((2, problems), bool)
    if columns:
        b[1, -1, 2, -1], failed[1, -1] = np.nan, True
    x, info = small_solve(operation, a, b)
    np.testing.assert_array_equal(info.code, failed * Status.NOT_FINITE)
    assert np.isnan(x[failed]).all()
    assert_solves(a.repeat(problems, axis=0)[~failed.ravel()], b[~failed], x[~failed])
