"""The blocked factorisations as a GPU with fast tensor cores runs them, through the shim."""

import numpy as np
import pytest
import scipy.linalg
from support import dense_shim, matrices
from support.accuracy import assert_at_most, widen
from support.matrices import adjoint
from support.operations import assert_close

EPS = np.finfo(np.float32).eps


@pytest.fixture(autouse=True)
def as_a100(monkeypatch):
    monkeypatch.setenv("SHIM_AS_A100", "1")


def assert_product_in_each_entry(a, left, right):
    """Unlike a bound in norms, this one holds the small entries of a graded matrix too."""
    left, right = widen(left), widen(right)
    assert_at_most(np.abs(a - left @ right), 8 * EPS * (np.abs(left) @ np.abs(right)))


def units(rng, n, bits):
    return np.exp2(rng.integers(-bits, bits, n)).astype(np.float32)


@pytest.mark.sample(2)
@pytest.mark.parametrize(("n", "dtype"), [(196, "f4"), (197, "f4"), (146, "c8"), (145, "c8")])
def test_graded_cholesky(rng, n, dtype):
    decay = np.float32(0.8) ** np.abs(np.subtract.outer(range(n), range(n))).astype(np.float32)
    scales = units(rng, n, 30)
    a = matrices.positive_definite(rng, (1,), n, dtype) * decay * np.outer(scales, scales)
    upper, status = dense_shim.cholesky(a)
    assert not status.any()
    assert_product_in_each_entry(a, adjoint(upper), upper)


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (197, "f4"),
        pytest.param(196, "f4", marks=pytest.mark.exhaustive),
        pytest.param(145, "c8", marks=pytest.mark.exhaustive),
        pytest.param(530, "c8", marks=pytest.mark.exhaustive),
    ],
)
def test_graded_lu(rng, n, dtype):
    decay = np.float32(0.95) ** np.abs(np.subtract.outer(range(n), range(n))).astype(np.float32)
    a = matrices.general(rng, (1,), n, dtype) * decay * np.outer(*units(rng, (2, n), 25))
    lu, order, shifts, status = (x[0] for x in dense_shim.lu(a))
    assert not status
    scaled = widen(a[0]) * np.exp2(shifts[:, :1] + shifts[:, 1:].T, dtype=np.float64)
    assert_product_in_each_entry(scaled[order], np.tril(lu, -1) + np.eye(n), np.triu(lu))


@pytest.mark.parametrize("n", [40, 200])
def test_of_equal_pivots_lu_takes_lapacks(rng, n):
    """Two entries of 1 in each row, so that elimination is exact and ties abound."""
    a = np.eye(n, dtype=np.float32) + np.eye(n, k=-1, dtype=np.float32)
    a = a[rng.permutation(n)][:, rng.permutation(n)]
    order = dense_shim.lu(a[None])[1][0]
    np.testing.assert_array_equal(order, np.argsort(scipy.linalg.lu(a, p_indices=True)[0]))


@pytest.mark.parametrize("dtype", ["f4", pytest.param("c8", marks=pytest.mark.exhaustive)])
def test_qr_by_panels(rng, dtype):
    a = matrices.gaussian(rng, (1, 300, 70), dtype)
    r = np.triu(dense_shim.qr(a)[0][:, :70])
    assert_close(r, np.linalg.qr(widen(a), "r"), 8 * EPS)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_qr_by_blocks(rng, dtype):
    a = matrices.gaussian(rng, (1, 530, 515), dtype)
    a[0, :, 3] = 0
    factors = dense_shim.qr(a)
    tolerance = 16 * np.finfo(dtype).eps
    assert_close(dense_shim.apply_q(factors, np.triu(factors[0]), adjoint=False), a, tolerance)
    assert_close(dense_shim.apply_q(factors, a, adjoint=True), np.triu(factors[0]), tolerance)
