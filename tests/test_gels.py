"""gels: accuracy, and the test of rank."""

import re

import jax
import matrices
import numpy as np
import pytest
from accuracy import assert_at_most, assert_solves, norm, widen
from matrices import DTYPES, adjoint

import jaxsolve
from jaxsolve import Status


def assert_least_squares(a, b, x):
    """Check that the residual is orthogonal to the columns, as far as a stable method makes it."""
    assert x.dtype == a.dtype
    bound = max(a.shape[-1], 16) * np.finfo(a.dtype).eps
    a, b, x = widen(a), widen(b), widen(x)
    size = norm(adjoint(a)) * (norm(a) * norm(x) + norm(b))
    assert_at_most(norm(adjoint(a) @ (b - a @ x)), bound * size)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("batch", "m", "n", "columns"),
    [(1, 1, 1, 1), (1, 20, 3, 2), (50, 40, 7, 3), (3, 500, 40, 1), (2, 150, 70, 66)],
)
def test_tall(rng, dtype, batch, m, n, columns):
    a = matrices.gaussian(rng, (batch, m, n), dtype)
    b = matrices.gaussian(rng, (batch, m, columns), dtype)
    assert_least_squares(a, b, jaxsolve.gels(a, b))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "m", "n"), [(1, 3, 200), (30, 5, 40), (30, 9, 9)])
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


@pytest.mark.parametrize("copies", [1, 64])  # a batch takes other routines on a GPU
@pytest.mark.parametrize(
    ("name", "digits"),
    [("Norris", 12), ("Pontius", 11), ("Filip", 7), ("Longley", 10), ("Wampler1", 9)],
)
def test_nist_certified_digits(reference_data, name, digits, copies):
    a, b, certified = read_nist(reference_data / "nist" / f"{name}.dat")
    x = np.asarray(jaxsolve.gels(np.stack([a] * copies), b))
    assert np.abs(x / certified - 1).max() <= 10.0**-digits


@pytest.mark.parametrize("batch", [1, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_column_scaling_changes_nothing(rng, dtype, batch):
    a = matrices.gaussian(rng, (batch, 12, 3), dtype)
    b = matrices.gaussian(rng, (batch, 12, 1), dtype)
    scales = np.float32([2.0**100, 1, 2.0**-100])
    scaled = np.asarray(jaxsolve.gels(a * scales, b))
    np.testing.assert_array_equal(scaled * scales[:, None], jaxsolve.gels(a, b))


def test_many_rows_do_not_tighten_the_rank_test():
    t = np.linspace(1000, 1010, 1_000_000, dtype=np.float32)
    x, info = jaxsolve.gels(np.stack([t**0, t], axis=1), 5 + 2 * t, return_info=True)
    assert info.ok
    np.testing.assert_allclose(x[1], 2, rtol=1e-2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("m", [6, 5000, 200_000])
def test_deficient_rank_is_reported(rng, dtype, m):
    a = matrices.gaussian(rng, (7, m, 3), dtype)
    year = 2000 + np.arange(m) % 20
    a[1, :, 1] = 0
    a[2] = 1
    a[3, :, 2] = a[3, :, 0] - 2 * a[3, :, 1]
    a[4] = np.stack([year**0, year, year - 2000], axis=1)  # R's diagonal does not show this one
    a[5] = np.stack([year**0, year % 2, 1 - year % 2], axis=1)  # the dummy-variable trap
    x, info = jaxsolve.gels(a, np.ones(m, dtype), return_info=True)
    assert info.code.tolist() == [0, *[Status.RANK_DEFICIENT] * 5, 0]
    assert info.index.tolist() == [0, 2, 2, 3, 3, 3, 0]
    assert np.isnan(x[1:6]).all()
    assert np.isfinite(x[::6]).all()


def test_wide_matrix_with_dependent_rows():
    _, info = jaxsolve.gels([[1, 2, 3], [2, 4, 6]], [1, 2], return_info=True)
    assert info.code == Status.RANK_DEFICIENT


def test_gradient_includes_the_residual_term():
    gradient = jax.grad(lambda a: jaxsolve.gels(a, [1.0, 2.0, 3.0]).sum())(np.eye(3, 2))
    np.testing.assert_allclose(gradient, [[-1, -2], [-1, -2], [3, 3]])
