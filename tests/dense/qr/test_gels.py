"""gels: accuracy, and the test of rank."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_least_squares, assert_solves
from support.matrices import DTYPES, adjoint
from support.operations import assert_close

import jaxsolve
from jaxsolve import Status


@pytest.mark.sample(3)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("batch", "m", "n", "columns"),
    [
        (1, 1, 1, 1),
        (1, 20, 3, 2),
        (50, 40, 7, 3),
        (3, 500, 40, 1),
        (2, 150, 70, 66),
        (5, 600, 16, 1),
        (2, 1500, 3, 40),
        (1, 40_000, 33, 2),
        (3, 1300, 100, 1),
        (2, 200, 160, 1),
    ],
)
def test_tall(rng, dtype, batch, m, n, columns):
    a = matrices.gaussian(rng, (batch, m, n), dtype)
    b = matrices.gaussian(rng, (batch, m, columns), dtype)
    assert_least_squares(a, b, jaxsolve.gels(a, b))


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "m", "n"), [(1, 3, 200), (2, 4, 3001), (30, 5, 40), (30, 9, 9)])
def test_wide_and_square_give_the_least_norm(rng, dtype, batch, m, n):
    a = matrices.gaussian(rng, (batch, m, n), dtype)
    b = matrices.gaussian(rng, (batch, m, 2), dtype)
    x = jaxsolve.gels(a, b)
    assert_solves(a, b, x)
    if m < n:
        expected = np.linalg.pinv(a.astype(np.complex128)) @ b
        assert np.abs(x - expected).max() <= 100 * np.finfo(dtype).eps * np.abs(expected).max()


def test_more_members_than_one_vendor_call_takes(rng):
    a = matrices.gaussian(rng, (70_000, 6, 2), np.float32)
    b = matrices.gaussian(rng, (70_000, 6, 1), np.float32)
    assert_least_squares(a, b, jaxsolve.gels(a, b))


def read_nist(path):
    text = path.read_text()
    lines = text.splitlines()

    def section(title):
        first, last = map(int, re.search(title + r"\s+\(lines (\d+) to (\d+)\)", text).groups())
        return [line.split() for line in lines[first - 1 : last] if line.strip()]

    certified = [float(w[1]) for w in section("Certified Values") if re.fullmatch(r"B\d+", w[0])]
    data = np.array(section("Data"), float)
    if data.shape[1] > 2:
        design = np.column_stack([np.ones(len(data)), data[:, 1:]])
    else:
        design = data[:, 1:] ** np.arange(len(certified))
    return design, data[:, 0], np.array(certified)


@pytest.mark.sample(1)
@pytest.mark.parametrize("copies", [1, 64])  # a batch takes other routines on a GPU
@pytest.mark.parametrize(
    ("name", "digits"),
    [("Norris", 12), ("Pontius", 11), ("Filip", 7), ("Longley", 10), ("Wampler1", 9)],
)
def test_nist_certified_digits(reference_data, name, digits, copies):
    a, b, certified = read_nist(reference_data / "nist" / f"{name}.dat")
    x = np.asarray(jaxsolve.gels(np.stack([a] * copies), b))
    assert np.abs(x / certified - 1).max() <= 10.0**-digits


@pytest.mark.sample(1)
@pytest.mark.parametrize("batch", [1, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_column_scaling_changes_at_most_the_last_bits(rng, dtype, batch):
    a = matrices.gaussian(rng, (batch, 12, 3), dtype)
    b = matrices.gaussian(rng, (batch, 12, 1), dtype)
    scales = np.float32([2.0**100, 1, 2.0**-100])
    scaled = np.asarray(jaxsolve.gels(a * scales, b))
    x = np.asarray(jaxsolve.gels(a, b))
    gaps = np.abs(scaled * scales[:, None] - x).max(axis=1) / np.abs(x).max(axis=1)
    # The units decide whether a small unknown matters enough to be refined.
    assert np.count_nonzero(gaps) <= 1 + batch // 10
    assert gaps.max() <= 8 * np.finfo(dtype).eps


def test_many_rows_do_not_tighten_the_rank_test():
    t = np.linspace(1000, 1010, 1_000_000, dtype=np.float32)
    x, info = jaxsolve.gels(np.stack([t**0, t], axis=1), 5 + 2 * t, return_info=True)
    assert info.ok
    np.testing.assert_allclose(x[1], 2, rtol=1e-2)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("m", [6, 5000, 200_000])
def test_deficient_rank_is_reported(rng, dtype, m):
    a = matrices.dependent_columns(rng, m, dtype)
    x, info = jaxsolve.gels(a, np.ones(m, dtype), return_info=True)
    assert info.code.tolist() == [0, *[Status.RANK_DEFICIENT] * 5, 0]
    assert info.index.tolist() == [0, 2, 2, 3, 3, 3, 0]
    assert np.isnan(x[1:6]).all()
    assert np.isfinite(x[::6]).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "n"), [(1000, 41), (30_000, 9), (30_000, 41)])
def test_the_dummy_variable_trap_with_many_categories(dtype, m, n):
    a = np.column_stack([np.full(m, 0.7), np.arange(m)[:, None] % (n - 1) == np.arange(n - 1)])
    b = a[:, 1:] @ np.arange(n - 1)
    a, b = a.astype(dtype), b.astype(dtype)
    assert jaxsolve.gels(a, b, return_info=True)[1].code == Status.RANK_DEFICIENT
    assert_close(
        jaxsolve.gels(a, b, method="svd"),
        np.linalg.pinv(a.astype(float), 1e-6) @ b,
        300 * np.finfo(dtype).eps,
    )


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [4, 40])
def test_rcond_is_the_tolerance_of_the_rank_test(rng, n):
    a = matrices.with_singular_values(rng, 3 * n, np.geomspace(1, 1e-6, n), np.float64)
    for scales in np.ones(n), np.geomspace(1e-9, 1e9, n):
        codes = [
            jaxsolve.gels(a * scales, np.ones(3 * n), rcond=r, return_info=True)[1].code
            for r in (1e-4, 1e-7, 0)
        ]
        assert codes == [Status.RANK_DEFICIENT, Status.OK, Status.OK]


@pytest.mark.sample(1)
@pytest.mark.parametrize("rcond", [1e-14, 0])
def test_a_tiny_rcond_does_not_overflow_the_rank_test(rcond):
    a = (np.eye(3) + 1e5 * np.eye(3, k=1)).astype(np.float32)
    assert jaxsolve.gels(a, np.ones(3, np.float32), rcond=rcond, return_info=True)[1].ok


def by_svd(a, b, damp=0.0, rank=None):
    u, s, vh = np.linalg.svd(a.astype(np.result_type(a, np.float64)), full_matrices=False)
    u, s, vh = u[:, :rank], s[:rank, None], vh[:rank]
    return adjoint(vh) @ (s / (s**2 + damp**2) * (adjoint(u) @ b))


@pytest.mark.sample(1)
@pytest.mark.parametrize("method", ["qr", "svd"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("m", "n"), [(12, 4), (4, 12), (70, 40)])
def test_damping_of_any_size_for_each_member(rng, method, dtype, m, n):
    a, b = matrices.gaussian(rng, (m, n), dtype), matrices.gaussian(rng, (m, 2), dtype)
    damps = np.array([0, 1e-9, 0.7, -0.7, 1e9, np.nan])
    x, info = jax.jit(lambda d: jaxsolve.gels(a, b, damp=d, method=method, return_info=True))(damps)
    assert x.dtype == dtype
    assert info.code.tolist() == [0] * 5 + [Status.NOT_FINITE]
    for member, damp in zip(x[:5], damps, strict=False):
        assert_close(member, by_svd(a, b, damp), 100 * np.finfo(dtype).eps)


def test_damping_mends_a_deficient_rank():
    a, b = np.ones((3, 2)), np.arange(3.0)
    x, info = jaxsolve.gels([a, a], b, damp=[0, 0.1], return_info=True)
    assert info.code.tolist() == [Status.RANK_DEFICIENT, 0]
    assert_close(x[1], by_svd(a, b[:, None], 0.1)[:, 0])


@pytest.mark.sample(1)
@pytest.mark.parametrize("method", ["qr", "svd"])
@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_derivatives_in_the_damping(rng, method, shape):
    a, b = (matrices.gaussian(rng, s, np.float64) for s in (shape, shape[:1]))
    u, s, vh = np.linalg.svd(a, full_matrices=False)

    def two_orders(function):
        return jax.jit(jax.vmap(jax.value_and_grad(jax.grad(function))))(jnp.array([0, 0.3, -2]))

    ours = two_orders(lambda damp: jaxsolve.gels(a, b, damp=damp, method=method).sum())
    assert_close(ours, two_orders(lambda damp: (vh.T @ (s / (s**2 + damp**2) * (b @ u))).sum()))


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), [(9, 5), (5, 9), (60, 45)])
def test_svd_gives_the_least_norm_at_any_rank(rng, dtype, m, n):
    size = min(m, n)
    ranks = [size, size - 1, 1, 0]
    a = np.stack(
        [
            matrices.gaussian(rng, (m, r), dtype) @ matrices.gaussian(rng, (r, n), dtype)
            for r in ranks
        ]
    )
    b = matrices.gaussian(rng, (m, 2), dtype)
    x, info = jaxsolve.gels(a, b, method="svd", return_info=True)
    assert np.all(info.ok)
    for member, solution, rank in zip(a, x, ranks, strict=True):
        values = np.linalg.svd(member, compute_uv=False)
        condition = values[0] / values[rank - 1] if rank else 1
        assert_close(solution, by_svd(member, b, rank=rank), 30 * condition * np.finfo(dtype).eps)


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", [(3, 2), (100_000, 3), (1000, 40), (500, 500)])
def test_svd_of_a_constant_matrix(shape):
    a = np.float32([1, 0.7, 1.3])[:, None, None] * np.ones(shape, np.float32)
    b = np.arange(shape[0], dtype=np.float32)
    x = jaxsolve.gels(a, b, method="svd")
    assert_close(x * a[:, 0], np.full(x.shape, b.mean() / shape[1]), 1e-4)


@pytest.mark.sample(1)
@pytest.mark.parametrize("method", ["qr", "svd"])
def test_many_rows_do_not_truncate_a_line(method):
    t = np.linspace(0, 1000, 10_000, dtype=np.float32)
    x = jaxsolve.gels(np.stack([t**0, t], axis=1), 5 + 2 * t, method=method)
    np.testing.assert_allclose(x, [5, 2], rtol=1e-3)


@pytest.mark.exhaustive
def test_svd_reports_what_is_not_finite():
    a = np.tile(np.eye(3), (4, 1, 1))
    b = np.ones((4, 3))
    a[1, 0, 1], a[2, 2, 2], a[3, 0, 0], b[3, 0] = np.inf, np.nan, 0, np.inf
    x, info = jaxsolve.gels(a, b, method="svd", return_info=True)
    assert info.code.tolist() == [0, *[Status.NOT_FINITE] * 3]
    assert np.isnan(x[1:]).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("values", [[2, 2, 0.3, 0.3], [2, 1, 0, 0]], ids=["cut", "deficient"])
@pytest.mark.parametrize(("wide", "dtype"), [(False, np.float64), (True, np.complex128)])
def test_derivatives_of_the_truncated_svd(rng, wide, dtype, values):
    a = matrices.with_singular_values(rng, 6, values, dtype)
    a = a.T if wide else a
    b, direction = (
        matrices.gaussian(rng, (len(a), 1), dtype),
        matrices.gaussian(rng, a.shape, dtype),
    )

    def loss(t):
        return (jnp.abs(jaxsolve.gels(a + t * direction, b, method="svd", rcond=0.25)) ** 2).sum()

    steps = np.arange(-3, 4) * 1e-3
    losses = [(abs(by_svd(a + t * direction, b, rank=2)) ** 2).sum() for t in steps]
    curve = np.polynomial.Polynomial.fit(steps, losses, 6)
    first, second = jax.jit(jax.value_and_grad(jax.grad(loss)))(0.0)
    assert_close(first, curve.deriv(1)(0), 1e-6)
    assert_close(second, curve.deriv(2)(0), 1e-6)


@pytest.mark.sample(1)
@pytest.mark.parametrize("shape", [(2500, 3), (3, 2500)])
def test_gradient_through_blocks_of_rows(rng, shape):
    a, b = matrices.gaussian(rng, shape, np.float64), matrices.gaussian(rng, shape[:1], np.float64)
    ours = jax.grad(lambda a: (jaxsolve.gels(a, b) ** 2).sum())(a)
    assert_close(ours, jax.grad(lambda a: ((jnp.linalg.pinv(a) @ b) ** 2).sum())(a))


def test_wide_matrix_with_dependent_rows():
    _, info = jaxsolve.gels([[1, 2, 3], [2, 4, 6]], [1, 2], return_info=True)
    assert info.code == Status.RANK_DEFICIENT


def test_gradient_includes_the_residual_term():
    gradient = jax.grad(lambda a: jaxsolve.gels(a, [1.0, 2.0, 3.0]).sum())(np.eye(3, 2))
    np.testing.assert_allclose(gradient, [[-1, -2], [-1, -2], [3, 3]])
