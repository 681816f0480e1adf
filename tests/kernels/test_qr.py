"""Householder QR and the fused kernel of gels, run through tests/kernels/shim."""

import jax
import numpy as np
import pytest
from support import dense_shim, matrices
from support.accuracy import assert_least_squares, assert_solves
from support.matrices import DTYPES, adjoint
from support.operations import assert_close
from support.weighted_problems import errors, exact_fit, weighted_problems

from jaxsolve import Status
from jaxsolve.dense.common._sizes import panel_width
from jaxsolve.dense.qr._householder import Reflectors
from jaxsolve.dense.qr._stored import Fit, StoredQr

FITS = pytest.mark.parametrize("gels", [dense_shim.small_gels, dense_shim.stored_gels])


def on_cpu(function, *operands):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(jax.vmap(function))(*operands)


@pytest.mark.sample(3)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("batch", "m", "n", "columns"),
    [
        (37, 3, 1, 1),
        (5, 40, 7, 2),
        (2, 300, 3, 1),
        (2, 70, 69, 3),
        (1, 1100, 35, 1),
        (1, 64, 40, 1),
    ],
)
def test_factors_are_those_of_the_twin(rng, dtype, batch, m, n, columns):
    a = matrices.gaussian(rng, (batch, m, n), dtype)
    b = matrices.gaussian(rng, (batch, m, columns), dtype)
    tolerance = 300 * np.finfo(dtype).eps
    factors, expected = dense_shim.qr(a), on_cpu(Reflectors.of, a)
    assert_close(factors[0], expected.packed, tolerance)
    assert_close(factors[1], expected.overlaps, tolerance)
    for flag in False, True:
        product = on_cpu(lambda q, x, flag=flag: q.apply(x, flag), expected, b)
        assert_close(dense_shim.apply_q(factors, b, adjoint=flag), product, tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_r_has_lapacks_signs_once_needless_flips_are_undone(rng, dtype):
    a = matrices.general(rng, (4,), 6, dtype)
    a[1], a[2], a[3, 2:, :2] = np.triu(a[1]), -np.eye(6), 0
    packed, overlaps = dense_shim.qr(a)
    flips, _ = on_cpu(Reflectors.needless_flips, Reflectors(packed, overlaps))
    r = np.triu(packed) * np.asarray(flips)[..., None]
    assert_close(r, np.linalg.qr(a, "r"), 100 * np.finfo(dtype).eps)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_q_is_applied_to_many_columns_by_products(rng, dtype):
    a = matrices.gaussian(rng, (1, 100, 40), dtype)
    factors, many = dense_shim.qr(a), np.tile(a, 130)
    rotated = dense_shim.apply_q(factors, many, adjoint=True)
    assert_close(rotated, np.tile(np.triu(factors[0]), 130), 30 * np.finfo(dtype).eps)
    assert_close(
        dense_shim.apply_q(factors, rotated, adjoint=False), many, 30 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize(
    ("shape", "columns", "dtype"),
    [
        ((2, 421, 32), 260, "f4"),
        pytest.param((1, 2100, 16), 250, "c16", marks=pytest.mark.exhaustive),
    ],
)
def test_long_sums_for_a_few_matrices_go_in_pieces(rng, shape, columns, dtype):
    a = matrices.gaussian(rng, shape, dtype)
    mixing = matrices.gaussian(rng, (shape[0], shape[2], columns), dtype)
    factors = [np.asarray(x) for x in jax.tree.leaves(on_cpu(Reflectors.of, a))]
    rotated = dense_shim.apply_q(factors, a @ mixing, adjoint=True)
    assert_close(rotated, np.triu(factors[0]) @ mixing, 30 * np.finfo(dtype).eps)


@pytest.mark.sample(5)
@FITS
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("batch", "m", "n"),
    [(33, 1, 1), (19, 6, 2), (5, 9, 9), (5, 70, 3), (2, 64, 16), (2, 64, 33), (2, 150, 70)],
)
def test_fits(rng, gels, dtype, batch, m, n):
    if gels is dense_shim.small_gels:
        n = min(n, panel_width(np.dtype(dtype)))
    a = matrices.gaussian(rng, (batch, m, n), dtype) * np.float32(3) ** np.arange(
        n, dtype="i2"
    ).clip(0, 3)
    sides = matrices.gaussian(rng, (batch, m + n, 2), dtype)
    f, g = sides[:, :m].copy(), sides[:, m:].copy()
    x, info = gels(a, f, Fit.LEAST_SQUARES, n)
    assert info.ok.all()
    assert_least_squares(a, f, x)
    assert_solves(adjoint(a), g, gels(a, g, Fit.LEAST_NORM, m)[0])
    expected = on_cpu(lambda t, s: StoredQr.of(t, 0.0).fit(s, Fit.AUGMENTED)[0], a, sides)
    (y, scales), _ = gels(a, sides, Fit.AUGMENTED, m + n)
    np.testing.assert_array_equal(scales, on_cpu(lambda t: StoredQr.of(t, 0.0).scales, a))
    assert_close(y, expected, 1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("m", [6, 100, 512])
def test_failed_fits_stay_alone(rng, dtype, m):
    a = matrices.dependent_columns(rng, m, dtype)
    a = np.concatenate([a, matrices.gaussian(rng, (3, m, 3), dtype)])
    b = np.ones((10, m, 2), dtype)
    a[7, 0, 2], a[8, -1, 0], b[9, -1, 0] = np.nan, np.inf, np.inf
    x, info = dense_shim.small_gels(a, b, Fit.LEAST_SQUARES, 3)
    assert info.code.tolist() == [0, *[Status.RANK_DEFICIENT] * 5, 0, *[Status.NOT_FINITE] * 3]
    assert info.index.tolist() == [0, 2, 2, 3, 3, 3, 0, 0, 0, 0]
    assert np.isnan(x[~info.ok]).all()
    assert_least_squares(a[info.ok], b[info.ok], x[info.ok])
    stored = dense_shim.rank(a[:7])
    np.testing.assert_array_equal([stored.code, stored.index], [info.code[:7], info.index[:7]])


@pytest.mark.parametrize(("m", "n"), [(40, 2), (1000, 2), (1024, 32)])
def test_long_sums_of_equal_terms_do_not_hide_a_dependent_column(rng, m, n):
    a = matrices.gaussian(rng, (6, m, n), np.float32)
    a[:, :, 0], a[:, :, -1] = rng.uniform(1, 2, (2, 6, 1))
    _, info = dense_shim.small_gels(a, np.ones((6, m, 1), np.float32), Fit.LEAST_SQUARES, n)
    assert np.all(info.code == Status.RANK_DEFICIENT)
    assert np.all(info.index == n)


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("m", [50, 500])
def test_the_rank_of_several_panels(rng, dtype, m):
    a = matrices.gaussian(rng, (7, m, 35), dtype)
    a[..., [0, 33, 34]] = matrices.dependent_columns(rng, m, dtype)
    a[2] = matrices.gaussian(rng, (m, 35), dtype)
    a[2, :, 0], a[2, :, 34] = 0.7, 0.9
    info = dense_shim.rank(a)
    assert info.code.tolist() == [0, *[Status.RANK_DEFICIENT] * 5, 0]
    assert info.index.tolist() == [0, 34, 35, 35, 35, 35, 0]


@FITS
def test_the_scale_of_a_column_changes_nothing(rng, gels):
    a, b = (matrices.gaussian(rng, (3, 70, k), np.float32) for k in (3, 1))
    scales, size = np.float32([2.0**120, 1, 2.0**10]), np.float32(2.0**125)
    x, _ = gels(a, b, Fit.LEAST_SQUARES, 3)
    scaled, _ = gels(a * scales, b * size, Fit.LEAST_SQUARES, 3)
    np.testing.assert_array_equal(scaled, x * (size / scales[:, None]))
    g, scales = (
        matrices.gaussian(rng, (3, 3, 1), np.float32),
        np.float32(2.0) ** np.float32([110, 0, -110]),
    )
    r, _ = gels(a, g, Fit.LEAST_NORM, 70)
    scaled, _ = gels(a * scales, g * scales[:, None], Fit.LEAST_NORM, 70)
    np.testing.assert_array_equal(scaled, r)


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("m", [12, 100, 400])
@FITS
def test_fits_keep_light_rows(rng, gels, dtype, m):
    heaviest = [1e3, 1e5, 1e10, 1e18, 1e30]
    a, f = weighted_problems(rng, heaviest, np.finfo(dtype).dtype)
    g = matrices.gaussian(rng, (len(a), 4), a.dtype)
    x = np.stack([exact_fit(member, np.eye(4), b) for member, b in zip(a, f, strict=True)])
    r = np.stack([exact_fit(np.eye(4), member.T, b) for member, b in zip(a, g, strict=True)])
    # Rows of zeros spread the problem over the teams, and quarter turns make it complex exactly.
    places = np.eye(m, dtype=dtype)[:, np.linspace(0, m - 1, 12).astype(int)]
    turns = np.ones(4, dtype)
    if np.issubdtype(dtype, np.complexfloating):
        places, turns = places * rng.choice([1, 1j], 12).astype(dtype), dtype([1, 1j, -1j, -1])
    a, f, g, x, r = places @ a * turns, f @ places.T, g / turns, x / turns, r @ places.T

    def solve(sides, fit, rows, a=a):
        y, info = gels(a, np.stack([0 * sides, sides], axis=-1), fit, rows)
        y = y[0] if fit == Fit.AUGMENTED else y
        assert not y[info.ok, :, 0].any()
        assert np.isnan(y[~info.ok]).all()
        assert set(info.code) <= {Status.OK, Status.RANK_DEFICIENT, Status.NOT_CONVERGED}
        # The other structures are dependent once their columns are scaled.
        assert info.ok.reshape(-1, 6)[:-1, [1, 2, 4]].all()
        return y[..., 1]

    scales = 2.0 ** -np.floor(np.log2(np.abs(a).max(axis=1)))
    allowed = np.repeat([1000] * 4 + [1e5], 6) * np.finfo(dtype).eps
    for found, expected in [
        (solve(f, Fit.LEAST_SQUARES, 4), x),
        (solve(g, Fit.LEAST_NORM, m), r),
        (solve(np.pad(f, ((0, 0), (0, 4))), Fit.AUGMENTED, m + 4)[:, m:] * scales, x),
        (solve(np.hstack([0 * f, g * scales]).astype(dtype), Fit.AUGMENTED, m + 4)[:, :m], r),
    ]:
        assert not np.any(errors(found, expected) > allowed)
    # In units that hide the weights, the small unknowns are right within the corrections' reach.
    found = solve(f, Fit.LEAST_SQUARES, 4, (a * scales[:, None]).astype(dtype))
    assert not np.any(errors(found, x / scales) > allowed)
    assert not np.any((errors(found * scales, x) > allowed)[:-6])


@pytest.mark.parametrize(("m", "n"), [(5, 2), (40, 7), (70, 32)])
def test_refining_a_member_leaves_its_neighbours_alone(rng, m, n):
    a, x = (matrices.gaussian(rng, (9, *shape), np.float32) for shape in [(m, n), (n, 1)])
    before, _ = dense_shim.small_gels(a, a @ x, Fit.LEAST_SQUARES, n)
    a[4, -1, 0], a[5, 0, 0] = 1e9, np.nan
    after, info = dense_shim.small_gels(a, a @ x, Fit.LEAST_SQUARES, n)
    assert info.code.tolist() == [0] * 5 + [Status.NOT_FINITE] + [0] * 3
    assert_close(after[4], x[4], 1e-5)
    np.testing.assert_array_equal(np.delete(after, [4, 5], 0), np.delete(before, [4, 5], 0))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_stored_fits_refine_and_fail_one_by_one(rng, dtype):
    a, x = (matrices.gaussian(rng, (4, *shape), dtype) for shape in [(60, 37), (37, 2)])
    a[1, -1, 35] = 1 / np.finfo(dtype).eps
    a[2, :, 36] = a[2, :, 1]
    b = a @ x
    b[3, -1, 1] = np.inf
    found, info = dense_shim.stored_gels(a, b, Fit.LEAST_SQUARES, 37)
    assert info.code.tolist() == [0, 0, Status.RANK_DEFICIENT, Status.NOT_FINITE]
    assert np.isnan(found[2:]).all()
    assert_close(found[:2], x[:2], 100 * np.finfo(dtype).eps)
