"""Each kernel of the public factorisations, on a batch that mixes plain members with hard ones."""

import numpy as np
import pytest
import scipy.linalg
from support import dense_shim, matrices
from support.accuracy import assert_solves, widen
from support.matrices import adjoint
from support.operations import ON_GPU, ON_KERNELS
from support.whole_operations import OnHost, Public

from jaxsolve import Status
from jaxsolve.dense.common._sizes import panel_width

# A team of each size, a block, and the blocked solvers.
_SIZES = [(3, "f4"), (4, "c16"), (7, "c8"), (8, "f8"), (13, "f8"), (16, "f4"), (23, "c16")]
_SIZES += [(19, "c8"), (27, "f8"), (32, "c16"), (32, "f4"), (35, "c8"), (50, "f4"), (70, "c16")]
_PUBLIC_SIZES = [*_SIZES, (128, "f4"), (200, "f8"), (300, "f4")] if ON_KERNELS else [(13, "f4")]


def for_each(sizes, public_sizes):
    ways = [
        ("host", OnHost(), sizes, ()),
        ("public", Public(), public_sizes, pytest.mark.real_kernels),
    ]
    cases = [
        pytest.param(way, *s, id=f"{name}-{s[0]}-{s[1]}".replace(" ", ""), marks=marks)
        for name, way, own, marks in ways
        for s in own
    ]
    return pytest.mark.parametrize(("way", "n", "dtype"), cases)


every_size = for_each(_SIZES, _PUBLIC_SIZES)


def assert_fails_alone(codes, expected, *results):
    assert codes.tolist() == expected
    for x in results:
        flat = x.reshape(len(x), -1)
        np.testing.assert_array_equal(np.isnan(flat).all(axis=1), codes != 0)
        assert np.isfinite(flat[codes == 0]).all()


def assert_near(actual, expected, roundings):
    errors = np.abs(actual - expected).max(axis=(-2, -1))
    eps = np.finfo(actual.dtype).eps
    assert np.all(errors <= roundings * eps * np.abs(expected).max(axis=(-2, -1)))


def units(rng, n, dtype, reach=20):
    return (2.0 ** rng.integers(-reach, reach + 1, (n, 1))).astype(np.finfo(dtype).dtype)


def square_members(rng, n, dtype):
    """Return four well-conditioned matrices, units for their lines, and two members that fail."""
    dense = np.linalg.qr(matrices.general(rng, (3,), n, dtype))[0]
    banded = 4 * np.eye(n) + np.triu(np.tril(rng.uniform(-1, 1, (n, n)), 1), -1)
    a = np.concatenate([dense, [banded[::-1]], dense[:2]]).astype(dtype)
    a[4, -1], a[5, 0, -1] = a[4, 0] / 3, np.inf
    rows, columns = np.ones((2, 6, n, 1), a.real.dtype)
    rows[1], columns[2], rows[3], columns[3] = (units(rng, n, dtype) for _ in range(4))
    with np.errstate(invalid="ignore"):
        return a[:4], rows[:4], columns[:4].mT, rows * a * columns.mT


FAILURES = [0, 0, 0, 0, Status.SINGULAR, Status.NOT_FINITE]


@pytest.mark.sample(6)
@pytest.mark.parametrize("upper", [False, True])
@every_size
def test_cholesky(rng, way, n, dtype, upper):
    a = matrices.positive_definite(rng, (6,), n, dtype)
    expected, scales = np.linalg.cholesky(a[:2].astype("c16")), units(rng, n, dtype, 40)
    a[1] = scales * a[1] * scales.T
    a[2, -1, -1], a[3], a[4, 0, -1] = -1, np.tril(a[3]), np.nan
    a[5] = np.eye(n)
    a[5, 0, -1] = a[5, -1, 0] = 1 - np.finfo(dtype).eps
    factor, codes = way.cholesky(a, upper=upper)
    failures = (
        Status.NOT_POSITIVE_DEFINITE,
        Status.NOT_HERMITIAN,
        Status.NOT_FINITE,
        Status.SINGULAR,
    )
    assert_fails_alone(codes, [0, 0, *failures], factor)
    lower = adjoint(factor[:2]) if upper else factor[:2]
    assert not np.triu(lower, 1).any()
    assert_near(np.stack([lower[0], lower[1] / scales]), expected, 100)


@pytest.mark.sample(6)
@every_size
def test_lu_factor(rng, way, n, dtype):
    plain, rows, columns, a = square_members(rng, n, dtype)
    packed, pivots, codes = way.lu_factor(a)
    assert_fails_alone(codes, FAILURES, packed)
    np.testing.assert_array_equal(pivots[4:], [np.arange(n)] * 2)
    product = (np.tril(widen(packed[:4]), -1) + np.eye(n)) @ np.triu(widen(packed[:4]))
    for member, k in np.ndindex(4, n):
        exchanged = [n - 1 - k, pivots[member, n - 1 - k]]
        product[member, exchanged] = product[member, exchanged[::-1]]
    assert_near((product / rows / columns).astype(dtype)[:3], plain[:3], 10 * n)
    np.testing.assert_array_equal(pivots[0], scipy.linalg.lu_factor(plain[0])[1])


@pytest.mark.sample(3)
@for_each([(3, "f4"), (35, "f4")], [(3, "f4"), (35, "f4")])
def test_factors_that_do_not_fit_their_dtype_fail(way, n, dtype):
    a = np.tile(np.eye(n, dtype=dtype), (2, 1, 1))
    a[1, :2, :2] = [[1e30, 1e29], [1e-30, 1e-29]]
    packed, _, codes = way.lu_factor(a)
    assert_fails_alone(codes, [0, Status.UNSTABLE], packed)


@pytest.mark.sample(6)
@every_size
def test_determinants(rng, way, n, dtype):
    plain, rows, columns, a = square_members(rng, n, dtype)
    # Both triangles are singular to working precision.
    triangle = (np.tril(np.full((n, n), -(2.0**30)), -1) + np.diag((-1.0) ** np.arange(n))) / 2
    a = np.concatenate([a, [triangle, triangle.T, 0 * triangle]]).astype(dtype)
    signs, logarithms = np.linalg.slogdet(plain.astype("c16"))
    logarithms += np.log(rows, dtype="f8").sum((1, 2)) + np.log(columns, dtype="f8").sum((1, 2))
    signs = [*signs, 0, np.nan, *[(-1) ** (n // 2)] * 2, 0]
    logarithms = np.array([*logarithms, -np.inf, np.nan, *[-n * np.log(2)] * 2, -np.inf])
    eps = np.finfo(dtype).eps
    sign, logarithm, codes = way.slogdet(a)
    assert codes.tolist() == [0] * 5 + [Status.NOT_FINITE] + [0] * 3
    np.testing.assert_allclose(sign, signs, atol=20 * n * eps)
    np.testing.assert_allclose(logarithm, logarithms, rtol=8 * eps, atol=20 * n * eps)

    a[1] = np.eye(n)[::-1] * np.finfo(dtype).max ** 0.5
    value, codes = way.det(a)
    assert codes[[0, 1, 4, 5, 6]].tolist() == [0, Status.NOT_FINITE, 0, Status.NOT_FINITE, 0]
    np.testing.assert_allclose(value[0], signs[0] * np.exp(logarithms[0]), rtol=20 * n * eps)
    exact = np.array((-1) ** (n // 2) * 2.0**-n, dtype)
    np.testing.assert_array_equal(value[[1, 4, 5, 6, 7, 8]], [np.nan, 0, np.nan, exact, exact, 0])


@pytest.mark.sample(6)
@every_size
def test_inv(rng, way, n, dtype):
    plain, rows, columns, a = square_members(rng, n, dtype)
    inverse, codes = way.inv(a)
    assert_fails_alone(codes, FAILURES, inverse)
    assert_near(columns.mT * inverse[:4] * rows.mT, np.linalg.inv(plain.astype("c16")), 20 * n)


@pytest.mark.skipif(not ON_GPU, reason="needs two real streams")
@pytest.mark.parametrize("name", ["cholesky", "lu_factor", "inv", "qr"])
@pytest.mark.parametrize(
    ("batch", "n", "dtype"),
    [
        (255, 260, "f4"),
        pytest.param(263, 160, "c8", marks=pytest.mark.exhaustive),  # a half fits on the chip
        pytest.param(151, 530, "c8", marks=pytest.mark.exhaustive),  # blocks share the panels
    ],
)
@pytest.mark.real_kernels
def test_public_factors_of_a_batch_that_outgrows_the_cache(rng, name, batch, n, dtype):
    few = matrices.positive_definite(rng, (5,), n, dtype)
    few[3, 0, 0] = np.nan
    places = rng.integers(5, size=batch)
    *expected, expected_codes = getattr(Public(), name)(few)
    *results, codes = getattr(Public(), name)(few[places])
    assert_fails_alone(codes, expected_codes[places].tolist(), results[0])
    for result, of_few in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, of_few[places], atol=1e-4 * np.nanmax(np.abs(of_few)))


def test_an_inverse_by_three_bands_on_host(rng):
    a = matrices.general(rng, (1,), 130, "f4")
    assert_solves(a, np.eye(130, dtype="f4"), OnHost().inv(a)[0])


@pytest.mark.sample(3)
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("n", "columns", "dtype"), [(40, 2, "f8"), (37, 35, "f4"), (19, 9, "c8")])
def test_blocked_solves_with_lu_on_host(rng, n, columns, dtype, transpose):
    plain, before, after, a = square_members(rng, n, dtype)
    b = matrices.gaussian(rng, (6, n, columns), dtype)
    plain, before, after = (plain.mT, after.mT, before) if transpose else (plain, before, after.mT)
    exact = np.linalg.solve(plain.astype("c16"), b[:4])
    b[:4] *= before
    b[4, 0, -1], a[4] = np.nan, a[0]
    x, info = dense_shim.solve("lu_blocked_solve", dense_shim.matrix_and_lu(a), b, transpose)
    assert_fails_alone(info.code[:, 0], [0] * 4 + [Status.NOT_FINITE] * 2, x)
    assert_near(x[:4] * after, exact, 20 * n)


@pytest.mark.sample(4)
@pytest.mark.parametrize("operation", ["posv", "gesv", "transposed"])
@pytest.mark.parametrize(("n", "dtype"), [size for size in _SIZES if size[0] <= 32])
def test_small_solves_with_many_columns_on_host(rng, n, dtype, operation):
    plain, before, after, a = square_members(rng, n, dtype)
    if operation == "posv":
        plain, after = matrices.positive_definite(rng, (4,), n, dtype), before.mT
        a[:4], a[4], a[5] = before * plain * after, 1, np.inf
    if operation == "transposed":
        plain, before, after = plain.mT, after.mT, before.mT
    b = matrices.gaussian(rng, (6, n, n + 8), dtype)
    exact, sizes = np.linalg.solve(plain.astype("c16"), b[:4]), np.ones(n + 8, b.real.dtype)
    b[:4] *= before
    sizes[:2] = np.finfo(dtype).max / 1000, np.finfo(dtype).tiny * 1e6
    b[0] *= sizes
    name = "posv" if operation == "posv" else "gesv"
    x, info = dense_shim.small_solve(name, a, b[:, None], operation == "transposed")
    assert info.ok[:, 0].tolist() == [True] * 4 + [False] * 2
    assert np.isnan(x[4:]).all()
    x = x[:4, 0] * after.mT
    x[0] /= sizes
    assert_near(x, exact, 50 * n)


@pytest.mark.sample(8)
@pytest.mark.parametrize("columns", [1, 12, 37])
@pytest.mark.parametrize("form", ["UN", "LN", "UT", "LC", "UC1", "LN1"])
@every_size
def test_solve_triangular(rng, way, n, dtype, form, columns):
    lower, trans, is_unit = form[0] == "L", "NTC".index(form[1]), form[-1] == "1"
    limits = np.finfo(dtype)
    matrix = (matrices.general(rng, (7,), n, dtype) / n + np.eye(n)).astype(dtype)
    matrix = np.tril(matrix) if lower == (trans == 0) else np.triu(matrix)
    if is_unit:
        matrix[:, range(n), range(n)] = 1
    b = matrices.gaussian(rng, (7, n, columns), dtype)
    rows, sizes = np.ones((7, n, 1), limits.dtype), np.ones((7, 1, columns), limits.dtype)
    sizes[1, 0, 0], sizes[2, 0, -1] = 2.0 ** (limits.maxexp - 5), 2.0 ** (limits.minexp + 20)
    if not is_unit:
        rows[3, 0], rows[3, -1] = 2.0 ** (limits.minexp + 20), 2.0 ** (limits.maxexp - 4)
    given, sides = rows * matrix, rows * b * sizes
    given[4, 1, 1], sides[6, 1, -1] = 0, np.nan
    given[(5, -1, 0) if lower == (trans == 0) else (5, 0, -1)] = np.inf
    stored = matrices.spoil_other_triangle([given, given.mT, adjoint(given)][trans], form[0])
    x, codes = way.solve_triangular(stored, sides, lower=lower, trans=trans, unit_diagonal=is_unit)
    failures = [0 if is_unit else Status.SINGULAR, Status.NOT_FINITE, Status.NOT_FINITE]
    assert_fails_alone(codes, [0, 0, 0, 0, *failures], x)
    assert_solves(matrix[:4], b[:4], x[:4] / sizes[:4])


def test_subnormal_columns_keep_their_digits_on_host(rng):
    matrix = np.triu(matrices.general(rng, (1,), 8, "f8")) + 4 * np.eye(8)
    b = rng.integers(-99, 99, (1, 8, 8)).astype("f8")
    x, _ = OnHost().solve_triangular(
        np.ldexp(matrix, -100), np.ldexp(b, -1070), lower=False, trans=0, unit_diagonal=False
    )
    assert_solves(matrix, b, np.ldexp(x, 970))


_SHAPES = [((3, 4), "f4"), ((4, 4), "c8"), ((8, 5), "f8"), ((13, 16), "c16"), ((16, 16), "f4")]
_SHAPES += [((24, 7), "f4"), ((32, 12), "c8"), ((20, 29), "f8"), ((32, 32), "f4"), ((1, 2), "c16")]
_SHAPES += [((40, 5), "f8"), ((45, 35), "f4"), ((18, 40), "c16")]


@pytest.mark.sample(6)
@pytest.mark.parametrize("mode", ["reduced", "complete"])
@for_each(_SHAPES, [*_SHAPES, ((70, 40), "f4"), ((100, 130), "c8")] if ON_KERNELS else [])
def test_qr(rng, way, n, dtype, mode):
    a = matrices.gaussian(rng, (7, *n), dtype)
    a[1], a[2], a[3] = np.triu(a[1]), np.eye(*n), 0
    expected_q, expected_r = np.linalg.qr(a[:5].astype("c16"), mode)
    scales = np.ones((5, 1, n[1]), a.real.dtype)
    scales[4] = units(rng, n[1], dtype, 100).T
    a[:5] *= scales
    a[5, -1, -1] = np.nan
    a[6] = np.finfo(dtype).max * (1 + 1j if a.dtype.kind == "c" else 1)
    q, r, codes = way.qr(a, mode=mode)
    assert_fails_alone(codes, [0] * 5 + [Status.NOT_FINITE] * 2, q, r)
    assert not np.tril(r[:5], -1).any()
    assert_near(q[:5], expected_q, 50 * max(n))
    assert_near(r[:5] / scales, expected_r, 50 * max(n))


@pytest.mark.skipif(not ON_GPU, reason="too large to emulate")
@pytest.mark.parametrize("shape", [(2, 611, 305), (3, 450, 700)], ids=str)
@pytest.mark.real_kernels
def test_public_qr_of_a_few_large_matrices(rng, shape):
    a = matrices.gaussian(rng, shape, "f4")
    for found, expected in zip(Public().qr(a)[:2], np.linalg.qr(a.astype("f8")), strict=True):
        assert_near(found, expected, 2000)


@pytest.mark.sample(1)
@pytest.mark.parametrize(("m", "n", "dtype"), [(9, 4, "f8"), (70, 20, "c16")])
def test_lapacks_reflectors_on_host(rng, m, n, dtype):
    a = matrices.gaussian(rng, (3, m, n), dtype)
    a[1], a[2, 0, 0] = np.triu(a[1].real), np.inf
    width = min(n, panel_width(a.dtype))
    outputs = [(a.shape, dtype), ((3, n), dtype), ((3, n, width), dtype)]
    packed, taus, overlaps = dense_shim.run("qr_packed", [a], outputs)
    assert_fails_alone(np.array([0, 0, 1]), [0, 0, 1], packed, taus)
    transposed, expected_taus = np.linalg.qr(a[:2], "raw")
    assert_near(packed[:2], transposed.mT, 10 * m)
    np.testing.assert_allclose(taus[:2], expected_taus, atol=1e-13)
    assert_near(overlaps[:1], dense_shim.qr(a[:1])[1], 10 * m)
