"""`solve_triangular`."""

import jax
import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_solves
from support.differences import assert_differentiable
from support.matrices import DTYPES, adjoint
from support.operations import assert_close

import jaxsolve
from jaxsolve import Status


def triangle_and_matrix(rng, batch, n, dtype, lower, trans, unit_diagonal):
    """Return an array with NaN wherever it must not be read, and the matrix that it stands for."""
    a = (matrices.general(rng, batch, n, dtype) / n + np.eye(n)).astype(dtype)
    stored = matrices.spoil_other_triangle(a, "L" if lower else "U")
    matrix = np.nan_to_num(stored)
    if unit_diagonal:
        stored[..., range(n), range(n)], matrix[..., range(n), range(n)] = np.nan, 1
    return stored, [matrix, matrix.mT, adjoint(matrix)][trans]


def every_form(test):
    for name, values in ("lower", "LU"), ("trans", "NTC"), ("diagonal", ["unit", "stored"]):
        test = pytest.mark.parametrize(name, values)(test)
    return test


@pytest.mark.sample(4)
@every_form
@pytest.mark.parametrize(("n", "dtype"), list(zip([70, 1, 7, 33], DTYPES, strict=True)))
def test_reads_one_triangle(rng, n, dtype, lower, trans, diagonal):
    form = {"lower": lower == "L", "trans": "NTC".index(trans), "unit_diagonal": diagonal == "unit"}
    a, matrix = triangle_and_matrix(rng, (2,), n, dtype, **form)
    b = matrices.gaussian(rng, (2, n, 3), dtype)
    assert_solves(matrix, b, jaxsolve.solve_triangular(a, b, **{**form, "trans": trans}))


@pytest.mark.sample(3)
@every_form
def test_derivatives(rng, lower, trans, diagonal):
    form = {"lower": lower == "L", "trans": "NTC".index(trans), "unit_diagonal": diagonal == "unit"}
    a, _ = triangle_and_matrix(rng, (), 4, np.complex128, **form)
    assert_differentiable(
        rng,
        lambda a: jaxsolve.solve_triangular(
            a, a[2, 1 if form["lower"] else 3] + np.arange(4), **form
        ),
        a,
    )


def test_failures_stay_alone():
    a, b = np.tile(np.eye(3, dtype=np.float32), (6, 1, 1)), np.zeros((6, 3), np.float32)
    a[1, 1, 1], a[2, 2, 2], a[3, 0, 2], b[4, 0] = 0, np.inf, np.nan, np.inf
    a[5, 0, 0], b[5, 0] = 1e-30, 1e30
    x, info = jaxsolve.solve_triangular(a, b, return_info=True)
    assert info.code.tolist() == [0, Status.SINGULAR, *[Status.NOT_FINITE] * 4]
    assert info.index.tolist() == [0, 2, 0, 0, 0, 0]
    np.testing.assert_array_equal(np.isnan(x).all(axis=1), ~info.ok)


@pytest.mark.parametrize(("n", "dtype"), [(4, np.complex64), (40, np.complex128)])
def test_huge_complex_pivots_keep_their_phases(rng, n, dtype):
    limits = np.finfo(dtype)
    phases = np.exp(1j * np.geomspace(limits.eps, 1, n))
    a = np.triu(rng.uniform(-1, 1, (n, n)), 1) / n + np.diag(phases)
    a = (2.0 ** np.arange(limits.maxexp - 70, limits.maxexp - 2)[:, None, None] * a).astype(dtype)
    b = a.sum(axis=2, keepdims=True)
    for x in jaxsolve.solve_triangular(a, b), jaxsolve.lu_solve(jaxsolve.lu_factor(a), b):
        np.testing.assert_allclose(x, 1, atol=16 * limits.eps, rtol=0)


def test_the_ends_of_the_range():
    a = [[[3e38, 0], [0, 2e-38]], [[1e30, 1e-30], [0, 1e-30]], [[2e-36, 1e-36], [0, 1]]]
    b = [[3e38, 2e-38], [2, 1], [3e-38, 1e-2]]
    x = jaxsolve.solve_triangular(np.float32(a), np.float32(b))
    np.testing.assert_allclose(x, [[1, 1], [1e-30, 1e30], [1e-2, 1e-2]], rtol=1e-6)


@pytest.mark.parametrize("n", [2, 33])
def test_a_heavy_row_whose_products_would_overflow(n):
    a = np.eye(n, dtype=np.float32)
    a[-1, 0], a[-1, -1] = 3e38, 1e30
    x = jaxsolve.solve_triangular(a, np.full(n, 4, np.float32), lower=True)
    np.testing.assert_allclose(x, [4] * (n - 1) + [-1.2e9], rtol=1e-6)


def test_linear_transpose(rng):
    a, b = np.triu(matrices.positive_definite(rng, (), 4, np.float64)), rng.normal(size=4)
    [y] = jax.linear_transpose(lambda b: jaxsolve.solve_triangular(a, b), b)(b)
    assert_close(y, np.linalg.solve(a.T, b))
