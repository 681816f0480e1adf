"""The blocked factorisations on tensor cores: through the shim, and large ones on a GPU."""

import jax
import numpy as np
import pytest
import scipy.linalg
from support import dense_shim, matrices
from support.accuracy import assert_at_most, widen
from support.matrices import adjoint
from support.operations import assert_close

import jaxsolve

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
@pytest.mark.parametrize(
    ("n", "dtype"), [(260, "f4"), (261, "f4"), (194, "c8"), (193, "c8"), (150, "f4")]
)
def test_graded_cholesky(rng, n, dtype):
    # The far corners stay normal numbers, in any of the units.
    decay = (1e-18 ** np.abs(np.subtract.outer(range(n), range(n)) / n)).astype(np.float32)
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


def singular_covariance(rng, n):
    """A common factor, and two units: products that round towards zero hide its null vector."""
    is_odd = np.arange(n) % 2 == 1
    null, scales = np.where(is_odd, 1.0, -1), np.where(is_odd, 1.05, 1.5)
    x = rng.standard_normal((2 * n, 1)) + 0.3 * rng.standard_normal((2 * n, n))
    x -= np.outer(x @ null, null) / n
    a = x.T @ x
    return (a / a.mean() * np.outer(scales, scales)).astype(np.float32)


def test_a_correlated_singular_matrix_fails_on_host(rng):
    a = singular_covariance(rng, 260)[None]
    factors = dense_shim.cholesky_and_lengths(a)
    assert not dense_shim.solve("cholesky_checked_solve", factors, a[..., :1])[1].ok.any()


@pytest.mark.parametrize("n", [120, 250, 320, pytest.param(1280, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("solve", [jaxsolve.posv, jaxsolve.gesv])
@pytest.mark.real_kernels
def test_correlated_singular_matrices_fail(rng, solve, n):
    a = np.stack([singular_covariance(rng, n) for _ in range(6)])
    assert not solve(a, a[..., :1], return_info=True)[1].ok.any()


def complete_graphs(n, weights):
    """Laplacians, whose equal entries round alike. These weights drift the furthest."""
    return np.float32(weights)[:, None, None] * (n * np.eye(n, dtype=np.float32) - 1)


@pytest.mark.parametrize(
    ("routine", "columns"), [("chip_posv", 1), ("chip_posv", 4), ("chip_gesv", 1)]
)
def test_singular_matrices_of_equal_entries_fail_on_host(routine, columns):
    a = complete_graphs(140, [1127, 1019])
    assert not dense_shim.solve(routine, [a], np.ones((2, 140, columns), np.float32))[1].ok.any()


def test_singular_matrices_of_equal_entries_fail_in_tiles_without_tensor_cores(monkeypatch):
    monkeypatch.delenv("SHIM_AS_A100")
    factors = dense_shim.cholesky_and_lengths(complete_graphs(249, [197, 394, 788, 1576]))
    assert dense_shim.check("cholesky_check", factors).all()


@pytest.mark.sample(3)
@pytest.mark.parametrize("n", [82, 140, 160, 197, 249])
@pytest.mark.parametrize(
    ("solve", "columns"), [(jaxsolve.posv, 1), (jaxsolve.posv, 4), (jaxsolve.gesv, 1)]
)
@pytest.mark.real_kernels
def test_singular_matrices_of_equal_entries_fail(solve, columns, n):
    a = complete_graphs(n, [1, 7, 15, 197, 453, 1019, 1061, 1127, 1213])
    assert not solve(a, np.ones((9, n, columns), np.float32), return_info=True)[1].ok.any()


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
def test_qr_by_blocks(rng):
    a = matrices.gaussian(rng, (1, 530, 515), "f4")
    a[0, :, 3] = 0
    factors = dense_shim.qr(a)
    tolerance = 16 * EPS
    assert_close(dense_shim.apply_q(factors, np.triu(factors[0]), adjoint=False), a, tolerance)
    assert_close(dense_shim.apply_q(factors, a, adjoint=True), np.triu(factors[0]), tolerance)


def _cholesky(a):
    lower = np.asarray(jaxsolve.cholesky(a))
    return a, lower, adjoint(lower)


def _lu(a):
    lu, pivots = jaxsolve.lu_factor(a)
    lu, order = np.asarray(lu), jax.lax.linalg.lu_pivots_to_permutation(pivots, a.shape[-1])
    permuted = np.take_along_axis(a, np.asarray(order)[..., None], axis=1)
    return permuted, np.tril(lu, -1) + np.eye(a.shape[-1], dtype=a.dtype), np.triu(lu)


def _qr(a):
    return a, *map(np.asarray, jaxsolve.qr(a))


@pytest.mark.sample(3)
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs blocks that run at once")
@pytest.mark.parametrize("factor", [_cholesky, _lu, _qr])
@pytest.mark.parametrize(
    ("batch", "n", "dtype"), [(1, 4300, "f4"), (3, 1701, "f4"), (2, 1300, "c8"), (1, 2100, "f8")]
)
@pytest.mark.real_kernels
def test_steps_that_overlap_give_the_same_right_factors(rng, factor, batch, n, dtype):
    a = matrices.gaussian(rng, (batch, n, n), dtype) / n**0.5
    if factor is _cholesky:
        a = matrices.hermitian_part(a) + 3 * np.eye(n, dtype=dtype)
    scales = units(rng, n, 20)
    a, left, right = first = factor(given := a * np.outer(scales, scales))
    for _ in range(3):
        for again, expected in zip(factor(given), first, strict=True):
            np.testing.assert_array_equal(again, expected)
    columns = rng.choice(n, 16)
    a, left, right = widen(a[..., columns]), widen(left), widen(right[..., columns])
    sizes = np.abs(left) @ np.abs(right)
    if factor is _qr:  # which is accurate by columns, not by entries
        sizes = np.linalg.norm(a, axis=1, keepdims=True)
    assert_at_most(np.abs(a - left @ right), 32 * np.finfo(dtype).eps * sizes)
