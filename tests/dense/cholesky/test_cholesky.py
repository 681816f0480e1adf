"""`cholesky` and `cho_solve`."""

import jax
import jax.scipy.linalg
import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_solves
from support.differences import assert_differentiable
from support.matrices import DTYPES, adjoint
from support.operations import BLOCKED, assert_close

import jaxsolve
from jaxsolve import Status


@pytest.mark.sample(4)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "uplo"), [(1, None), (7, "L"), (40, "U"), (BLOCKED, None)])
@pytest.mark.parametrize("upper", [False, True])
def test_factor_and_solve(rng, n, uplo, upper, dtype):
    a = matrices.positive_definite(rng, (2,), n, dtype)
    given = matrices.spoil_other_triangle(a, uplo) if uplo else a
    c = np.asarray(jaxsolve.cholesky(given, upper=upper, uplo=uplo))
    lower = adjoint(c) if upper else c
    assert not np.triu(lower, 1).any()
    assert not np.diagonal(c, axis1=1, axis2=2).imag.any()
    assert_close(lower, np.linalg.cholesky(a.astype(complex)), 100 * np.finfo(dtype).eps)
    b = matrices.gaussian(rng, (2, n, 2), dtype)
    spoiled = matrices.spoil_other_triangle(c, "U" if upper else "L")
    assert_solves(a, b, jaxsolve.cho_solve((spoiled, not upper), b))


def test_gradient_of_the_upper_factor():
    gradient = jax.grad(lambda a: jaxsolve.cholesky(a, upper=True, uplo="U").sum())
    assert_close(gradient(np.array([[9.0, 3], [3, 5]])), [[5 / 36, 1 / 6], [0, 1 / 4]])


@pytest.mark.sample(1)
@pytest.mark.parametrize("uplo", [None, "L", "U"])
def test_derivatives(rng, uplo):
    a = matrices.positive_definite(rng, (), 4, np.complex128)
    assert_differentiable(rng, lambda a: jaxsolve.cholesky(a, uplo=uplo), a)


def test_each_kind_of_failure():
    a = np.float32([[[4, 2], [2, 2]], [[2, 2], [2, 2]], [[1, 2], [2, 1]], [[2, 2], [0, 2]]])
    c, info = jaxsolve.cholesky(a, return_info=True)
    assert info.code[1] in (Status.SINGULAR, Status.NOT_POSITIVE_DEFINITE)
    assert np.delete(info.code, 1).tolist() == [
        0,
        Status.NOT_POSITIVE_DEFINITE,
        Status.NOT_HERMITIAN,
    ]
    assert np.isnan(c[1:]).all()
    assert_close(c[0], [[2, 0], [1, 1]], 1e-6)


def test_rcond_sets_the_limit():
    a = np.float32([[1, 1], [1, 1 + 2**-22]])
    assert jaxsolve.cholesky(a, return_info=True)[1].code == Status.SINGULAR
    assert_close(jaxsolve.cholesky(a, rcond=0), [[1, 0], [1, 2**-11]], 1e-6)
    assert not jaxsolve.cholesky(np.diag([1, 1e-3]), rcond=1e-2, return_info=True)[1].ok


def test_a_zero_on_the_diagonal_fails_the_solve():
    x, info = jaxsolve.cho_solve((np.diag([1.0, 0]), False), np.ones(2), return_info=True)
    assert (info.code, info.index) == (Status.SINGULAR, 2)
    assert np.isnan(x).all()


def test_takes_what_cho_factor_returns():
    a = np.tile([[4.0, 2], [2, 2]], (3, 1, 1))
    factor = jax.vmap(jax.scipy.linalg.cho_factor)(a)
    assert_close(jaxsolve.cho_solve(factor, [6, 4]), np.ones((3, 2)))
