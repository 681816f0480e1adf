"""`lu_factor` and `lu_solve`."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support import matrices
from support.accuracy import assert_solves
from support.differences import assert_differentiable
from support.matrices import DTYPES, adjoint
from support.operations import BLOCKED, assert_close

import jaxsolve
from jaxsolve import Status
from jaxsolve.dense.lu._pivots import exchanges_of


def exchanged(rows, pivots):
    rows = np.array(rows)
    for i, j in enumerate(np.asarray(pivots)):
        rows[[i, j]] = rows[[j, i]]
    return rows


@pytest.mark.sample(4)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(1, 1), (9, 9), (40, 40), (BLOCKED, BLOCKED), (9, 4), (4, 9)], ids=str
)
def test_factors_are_scipys(rng, shape, dtype):
    a = matrices.gaussian(rng, shape, dtype)
    (lu, piv), (expected, pivots) = jaxsolve.lu_factor(a), scipy.linalg.lu_factor(a)
    np.testing.assert_array_equal(piv, pivots, strict=True)
    assert_close(lu, expected, 50 * max(shape) * np.finfo(dtype).eps)


@pytest.mark.sample(3)
@pytest.mark.parametrize("trans", [0, 1, 2])
@pytest.mark.parametrize(("n", "dtype"), [(6, np.complex64), (70, np.complex128)])
def test_solves_with_scipys_factors(rng, n, dtype, trans):
    a, b = matrices.general(rng, (), n, dtype), matrices.gaussian(rng, (3, n, 2), dtype)
    x = jaxsolve.lu_solve(scipy.linalg.lu_factor(a), b, trans)
    assert_solves([a, a.T, adjoint(a)][trans], b, x)


@pytest.mark.parametrize("n", [5, 33])
def test_exchanges_give_the_order(rng, n):
    rolls = [np.roll(np.arange(n), k) for k in range(n)]
    others = itertools.permutations(range(n)) if n == 5 else (rng.permutation(n) for _ in range(50))
    orders = np.array([*rolls, *others], np.int32)
    for order, pivots in zip(
        orders, np.asarray(jax.jit(jax.vmap(exchanges_of))(orders)), strict=True
    ):
        assert np.all(pivots >= np.arange(n))
        np.testing.assert_array_equal(exchanged(range(n), pivots), order)


def test_units_choose_no_pivots_and_stay_in_the_factors(rng):
    plain, x = matrices.general(rng, (20,), 6, np.float32), np.ones((20, 6), np.float32)
    rows = np.float32(2) ** rng.integers(-30, 30, (20, 6, 1)).astype(np.float32)
    a = plain * rows
    lu, piv = jaxsolve.lu_factor(a)
    for member, packed, pivots, units in zip(a, np.asarray(lu, float), piv, rows, strict=True):
        product = (np.tril(packed, -1) + np.eye(6)) @ np.triu(packed)
        units = exchanged(units, pivots)
        assert_close(product / units, exchanged(member, pivots) / units, 1e-6)
    found = jaxsolve.lu_solve((lu, piv), a.sum(axis=-1), vector=True)
    assert np.all(np.abs(found - x).max(axis=1) < 1e-6 * np.linalg.cond(plain))


def test_a_heavy_row_and_what_cannot_be_stored():
    a = np.float32([[[1, 1e10], [1, 1]], [[3, 3], [7, 7]], [[1e24, 1e24], [1e-24, 2e-24]]])
    factors, info = jaxsolve.lu_factor(a, return_info=True)
    assert info.code.tolist() == [0, Status.SINGULAR, Status.UNSTABLE]
    assert np.isnan(factors[0][1:]).all()
    x = jaxsolve.lu_solve(factors, np.float32([1e10, 2]))
    assert_close(x[0], [1, 1], 1e-6)
    assert np.isnan(x[1:]).all()


def test_a_rectangular_matrix_may_have_any_rank():
    (lu, _), info = jaxsolve.lu_factor(np.ones((3, 2)), return_info=True)
    assert info.ok
    np.testing.assert_array_equal(lu, [[1, 1], [1, 0], [1, 0]])
    assert np.isnan(jax.grad(lambda a: jaxsolve.lu_factor(a)[0].sum())(np.ones((3, 2)))).all()


def test_traced_pivots_out_of_range_fail():
    pivots = jnp.array([[1, 1], [1, 2], [-1, 1]])
    x, info = jaxsolve.lu_solve((np.tile(np.eye(2), (3, 1, 1)), pivots), [1, 2], return_info=True)
    assert info.code.tolist() == [0, Status.SINGULAR, Status.SINGULAR]
    np.testing.assert_array_equal(x, [[2, 1], [np.nan] * 2, [np.nan] * 2])


def test_half_precision_keeps_whole_pivots():
    lu, piv = jaxsolve.lu_factor(np.float16([[1, 2], [2, 1]]))
    np.testing.assert_array_equal(lu, np.float16([[2, 1], [0.5, 1.5]]), strict=True)
    np.testing.assert_array_equal(piv, np.int32([1, 1]), strict=True)


@pytest.mark.sample(2)
@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5)], ids=str)
def test_derivatives(rng, shape):
    a = matrices.gaussian(rng, shape, np.complex128)
    assert_differentiable(rng, lambda a: jaxsolve.lu_factor(a)[0], a)


def test_rectangular_factors_at_the_ends_of_the_range():
    a = np.float32([[[2e38, 1], [1e38, 2], [1e38, 3]], [[1e24, 1e24], [1e-24, 2e-24], [0, 0]]])
    (lu, _), info = jaxsolve.lu_factor(a, return_info=True)
    assert info.code.tolist() == [0, Status.UNSTABLE]
    np.testing.assert_allclose(lu[0], [[2e38, 1], [0.5, 2.5], [0.5, 0.6]], rtol=1e-6)


def test_units_that_half_precision_cannot_store():
    a = np.float16([[[1e4, 1e4], [1e-4, 2e-4]], [[1e-4, 2e-4], [1e4, 3e4]]])
    assert jaxsolve.lu_factor(a, return_info=True)[1].code.tolist() == [Status.UNSTABLE] * 2


@pytest.mark.parametrize(("n", "columns"), [(2, 1), (2, 9), (40, 1)])
def test_rows_at_both_ends_of_the_range(n, columns):
    a = np.diag(np.float32([1e-37, 1e37, *[1] * (n - 2)]))
    x = jaxsolve.lu_solve(jaxsolve.lu_factor(a), a @ np.ones((n, columns), np.float32))
    np.testing.assert_allclose(x, 1, rtol=1e-6)


def test_a_zero_pivot_is_reported_before_a_bad_side():
    factors = np.array([[1.0, 1], [0, 0]]), np.arange(2)
    _, info = jaxsolve.lu_solve(factors, np.array([np.nan, 1]), return_info=True)
    assert (info.code, info.index) == (Status.SINGULAR, 2)
