"""gels and the QR factorisation, whatever the units of the rows and columns."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest
from support import matrices
from support.matrices import DTYPES
from support.operations import assert_close
from support.weighted_problems import errors, exact_fit, weighted_problems

import jaxsolve
from jaxsolve import Status
from jaxsolve.dense.qr._refinement import RefinedQr
from jaxsolve.dense.qr._stored import Fit
from jaxsolve.lineax import QR


def through_lineax(a, b):
    def solve(a, b):
        return lx.linear_solve(lx.MatrixLinearOperator(a), b, QR(), throw=False).value

    return jax.vmap(solve)(a, b)


SOLVERS = {
    "qr": lambda a, b: jaxsolve.gels(a, b, vector=True),
    "svd": lambda a, b: jaxsolve.gels(a, b, vector=True, method="svd"),
    "damped": lambda a, b: jaxsolve.gels(a, b, vector=True, damp=1e-20),
    "factors": lambda a, b: jaxsolve.factorize(a, "qr").solve(b, vector=True),
    "lineax": through_lineax,
}


def powers_of_two(rng, shape):
    return (2.0 ** rng.integers(-30, 31, shape)).astype(np.float32)


def test_a_trend_over_years():
    t = np.arange(2000, 2021, dtype=np.float32)
    x = jaxsolve.gels(np.stack([t**0, t], axis=1), 3 + (t - 2000) / 2, method="svd")
    np.testing.assert_allclose(x, [-997, 0.5], rtol=1e-4)


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["qr", "svd", "factors", "lineax"])
def test_square_matrices_with_extreme_rows(name):
    cases = [
        ([[2e4, 1e4], [1e-4, 3e-4]], [3e4, 4e-4]),
        ([[1, 1e10], [1, 1]], [1e10, 2]),
        ([[1e24, 0], [0, 1e-24]], [1e24, 1e-24]),
    ]
    a, b = (np.float32(x) for x in zip(*cases, strict=True))
    np.testing.assert_allclose(SOLVERS[name](a, b), np.ones((3, 2)), rtol=1e-6)


def square_families(rng, n, dtype):
    def gaussian():
        return matrices.gaussian(rng, (n, n), dtype)

    identity, band, places = np.eye(n), np.eye(n, k=1) + np.eye(n, k=-1), np.arange(n)
    arrow = np.where((places == 0) | (places[:, None] == 0), 1, 0) + n * identity
    families = [
        gaussian(),
        np.triu(gaussian()) / n**0.5 + 2 * identity,
        np.tri(n),
        2 * identity - band,
        4 * identity + gaussian() * band,
        identity - np.eye(n, k=1) / 100,
        rng.permutation(gaussian() * (rng.random((n, n)) < 3 / n) + 5 * identity),
        arrow,
        identity + gaussian() * 10 ** rng.uniform(-15, -1, (n, n)),
    ]
    return np.stack(families).astype(dtype)


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    [("qr", 6, np.complex64), ("qr", 40, np.float32), ("svd", 6, np.float32), ("factors", 6, "d")],
)
def test_scaling_a_square_matrix_changes_little(rng, name, n, dtype):
    a = np.concatenate([square_families(rng, n, dtype) for _ in range(5)])
    x = matrices.gaussian(rng, (len(a), n), dtype)
    b = np.einsum("kij,kj->ki", a, x)
    before = np.maximum(errors(SOLVERS[name](a, b), x), np.finfo(dtype).eps)
    assert np.median(before) <= 20 * np.finfo(dtype).eps
    ones, rows, columns = np.ones_like(b.real), *powers_of_two(rng, (2, *b.shape))
    for r, c in (rows, ones), (ones, columns), (rows, columns):
        after = errors(SOLVERS[name](a * r[:, :, None] * c[:, None, :], b * r) * c, x)
        assert not np.any(after > 100 * before)
        # Both at once can hide the scales of a banded matrix, which is then refused.
        assert np.isnan(after).mean() <= (0.1 if r is rows and c is columns else 0)


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["qr", "svd"])
def test_scaling_the_columns_of_a_tall_matrix_or_the_rows_of_a_wide_one(rng, name):
    a = matrices.gaussian(rng, (60, 12, 4), np.float32) * (rng.random((60, 12, 4)) < 0.5)
    a += np.eye(12, 4, dtype=np.float32) * 3
    f, g = (matrices.gaussian(rng, (60, size), np.float32) for size in (12, 4))
    scales, inverse = powers_of_two(rng, (60, 4)), np.linalg.pinv(a.astype(float))
    scaled = a * scales[:, None, :]
    assert (
        errors(SOLVERS[name](scaled, f) * scales, np.einsum("kij,kj->ki", inverse, f)).max() < 1e-5
    )
    assert (
        errors(SOLVERS[name](scaled.mT, g * scales), np.einsum("kji,kj->ki", inverse, g)).max()
        < 1e-5
    )


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("name", "wide"),
    [*((name, False) for name in ("qr", "svd", "damped", "factors")), ("qr", True), ("svd", True)],
)
def test_heavy_weights_give_the_right_answer_or_none(rng, name, wide):
    heaviest = np.repeat([1e3, 1e5, 1e7, 1e10, 1e18, 1e30], 6)
    a, b = weighted_problems(rng, heaviest[::6], np.float32)
    if wide:
        a, b = a.mT, matrices.gaussian(rng, (36, 4), np.float32)
    factors = [(np.eye(4), member) if wide else (member, np.eye(4)) for member in a]
    expected = np.stack([exact_fit(*f, sides) for f, sides in zip(factors, b, strict=True)])
    error = errors(SOLVERS[name](a, b), expected)
    assert not np.any(error > np.where(heaviest < 1e30, 1e-4, 1e-2))
    assert np.isfinite(error[heaviest <= (1e18 if name == "svd" else 1e3)]).all()


@pytest.mark.parametrize("name", ["qr", "factors"])
def test_heavy_weights_that_the_units_hide(rng, name):
    a, b = weighted_problems(rng, [1e4, 1e5, 1e6, 1e7, 1e10, 1e18], np.float32)
    expected = np.stack([exact_fit(m, np.eye(4), sides) for m, sides in zip(a, b, strict=True)])
    units = np.float32(2) ** -np.floor(np.log2(np.abs(a).max(axis=1)))
    error = errors(SOLVERS[name](a * units[:, None, :], b) * units, expected).reshape(6, 6)
    assert not np.any(error > 1e-4)
    assert np.isfinite(error[:, [1, 2, 4]]).all()


def test_heavy_weights_with_an_imaginary_b(rng):
    a, b = weighted_problems(rng, [1e4, 1e5], np.float32)
    expected = np.stack([exact_fit(m, np.eye(4), sides) for m, sides in zip(a, b, strict=True)])
    x = SOLVERS["factors"](a.astype(np.complex64), 1j * b)
    assert np.nanmax(errors(x.imag, expected)) <= 1e-4


def test_gradients_beside_heavy_weights(rng):
    a, b = weighted_problems(rng, [1e3, 1e6], np.float32)
    a, b, cotangent = a[[1, 2, 7, 8]], b[[1, 2, 7, 8]], np.float32([1, -2, 3, 1])
    sizes = np.abs(a).max(axis=2)

    def loss(b):
        return (SOLVERS["qr"](a, b) @ cotangent).sum()

    expected = np.stack([exact_fit(np.eye(4), member.T, cotangent) for member in a])
    assert errors(jax.jit(jax.grad(loss))(b) * sizes, expected * sizes).max() < 1e-5


@pytest.mark.parametrize("fit", Fit)
def test_ordinary_problems_are_not_refined(rng, fit):
    a = matrices.gaussian(rng, (90, 48, 4), np.float32)
    a[30:60] = rng.uniform(-1, 1, (30, 48, 1)) ** np.arange(4)
    a[60:, :4] = np.eye(4) * np.geomspace(1e-6, 10, 30)[:, None, None]
    sides = matrices.gaussian(rng, (90, [48, 4, 52][fit], 1), np.float32)

    def is_refined(a, sides):
        qr = RefinedQr.of(a, 0.0)
        return qr.may_have_lost_digits(sides, qr.plain.fit(sides, fit)[0], fit)

    assert jax.jit(jax.vmap(is_refined))(a, sides).sum() <= 1


@pytest.mark.sample(1)
@pytest.mark.parametrize("shape", [(12, 4), (4, 12), (5, 5)])
def test_the_least_norm_at_a_deficient_rank_in_any_units(rng, shape):
    m, n = max(shape), min(shape)
    twins = np.eye(n - 2, n) + np.eye(n - 2, n, k=n - 2)
    mixings = [
        rng.integers(1, 30, (n - 1, n)),
        rng.integers(1, 30, (2, n)),
        twins,
        np.eye(n - 1, n),
    ]
    factors = [
        (rng.integers(-30, 31, (m, len(mixing))), mixing * powers_of_two(rng, n))
        for mixing in mixings * 10
    ]
    factors = factors if shape[0] >= shape[1] else [(right.T, left.T) for left, right in factors]
    a = np.float32([left @ right for left, right in factors])
    b = matrices.gaussian(rng, a.shape[:2], np.float32) * np.abs(a).max(axis=2)
    expected = np.stack([exact_fit(*f, sides) for f, sides in zip(factors, b, strict=True)])
    assert errors(SOLVERS["svd"](a, b), expected).max() < 1e-3


def two_derivatives(function):
    def slope(t):
        return jax.grad(function)(t)

    return np.array(jax.jit(lambda t: jax.jvp(slope, (t,), (jnp.ones_like(t),)))(0.0))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("wide", "dtype"), [(False, np.complex128), (True, np.float64)])
def test_derivatives_at_a_deficient_rank_are_those_of_the_truncated_svd(rng, wide, dtype):
    a = matrices.with_singular_values(rng, 6, [2, 1, 0, 0], dtype) * [1, 8, 0.25, 2]
    a = a.T if wide else a
    b, direction = (matrices.gaussian(rng, shape, dtype) for shape in (len(a), a.shape))

    def truncated(t):
        u, s, _ = np.linalg.svd(a + t * direction)
        return (np.abs(b @ u[:, :2].conj() / s[:2]) ** 2).sum()

    def ours(t):
        return (jnp.abs(jaxsolve.gels(a + t * direction, b, method="svd")) ** 2).sum()

    steps = np.arange(-3, 4) * 1e-3
    curve = np.polynomial.Polynomial.fit(steps, list(map(truncated, steps)), 6)
    np.testing.assert_allclose(two_derivatives(ours), [curve.deriv(k)(0) for k in (1, 2)], 1e-6)


@pytest.mark.sample(1)
@pytest.mark.parametrize(("name", "shape"), [("qr", (4, 4)), ("svd", (4, 4)), ("svd", (9, 4))])
def test_gradients_follow_the_units(rng, name, shape):
    a = matrices.gaussian(rng, (20, *shape), np.float32) + 4 * np.eye(*shape, dtype=np.float32)
    b, columns = matrices.gaussian(rng, a.shape[:2], np.float32), powers_of_two(rng, (20, 4))
    rows = powers_of_two(rng, b.shape) if shape[0] == shape[1] else np.ones_like(b)

    def ours(a, b):
        return (SOLVERS[name](a * rows[:, :, None] * columns[:, None, :], b * rows) * columns).sum()

    def reference(a, b):
        return jnp.linalg.solve(a.mT @ a, a.mT @ b[..., None]).sum()

    expected = jax.jit(jax.grad(reference, (0, 1)))(a.astype(float), b.astype(float))
    for gradient, wanted in zip(jax.jit(jax.grad(ours, (0, 1)))(a, b), expected, strict=True):
        assert_close(gradient, wanted, 1e-4)


def test_the_gradient_beside_a_repeated_column_of_other_units(rng):
    basis, b = (matrices.gaussian(rng, shape, np.float32) for shape in [(9, 3), 9])

    def ours(basis, units):
        a = basis[:, [0, 1, 2, 0]] * units[None, :]
        return (jaxsolve.gels(a, b, method="svd") * units).sum()

    expected = jax.grad(lambda basis: (jnp.linalg.pinv(basis) @ b).sum())(basis.astype(float))
    gradient = jax.jit(jax.grad(ours))
    # Much larger twins are ill conditioned: an ulp in one tilts their null vector to column 2.
    for power in -20, 5:
        units = np.float32(2.0 ** np.array([power, 0, -power, power]))
        assert_close(gradient(basis, units), expected, 1e-4)


def test_the_determinant_of_scaled_rows(rng):
    a = matrices.gaussian(rng, (20, 6, 6), np.float32) * powers_of_two(rng, (20, 6, 1))
    sign, logarithm = jaxsolve.factorize(a, "qr").slogdet()
    expected = np.linalg.slogdet(a.astype(float))
    np.testing.assert_array_equal(sign, expected.sign)
    np.testing.assert_allclose(logarithm, expected.logabsdet, atol=1e-3)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), [(3, 3), (40, 40), (32, 8), (100, 40)])
def test_the_rank_test_parts_singular_matrices_from_ill_conditioned_ones(rng, dtype, m, n):
    left, right = (matrices.gaussian(rng, (100, *s), dtype) for s in [(m, n - 1), (n - 1, n)])
    least = 100 * np.finfo(dtype).eps
    spectra = [np.geomspace(1, least, n), np.append(np.ones(n - 1), least)] * 50
    regular = np.stack([matrices.with_singular_values(rng, m, s, dtype) for s in spectra])
    a = np.concatenate([left @ right, regular]) * powers_of_two(rng, (200, 1, n))
    _, info = jaxsolve.gels(a, np.ones(m, dtype), return_info=True)
    assert np.sum(info.code[:100] == Status.RANK_DEFICIENT) >= 99
    assert info.ok[100:].all()
