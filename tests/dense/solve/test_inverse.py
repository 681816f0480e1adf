"""`inv` and `slogdet`."""

import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_solves
from support.matrices import DTYPES, adjoint
from support.operations import BLOCKED, assert_close

import jaxsolve
from jaxsolve import Status


@pytest.mark.sample(3)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 6, 40, BLOCKED])
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_values(rng, assume_a, n, dtype):
    a = (matrices.general if assume_a == "gen" else matrices.positive_definite)(rng, (2,), n, dtype)
    options = {"assume_a": "pos", "uplo": "U"} if assume_a == "pos" else {}
    given = matrices.spoil_other_triangle(a, "U") if options else a
    inverse = jaxsolve.inv(given, **options)
    assert_solves(a, np.eye(n, dtype=dtype), inverse)
    assert not options or np.array_equal(inverse, adjoint(inverse))
    expected = np.linalg.slogdet(a.astype(complex))
    tolerance = np.linalg.cond(a).max() * 10 * np.finfo(dtype).eps
    for actual, wanted in zip(jaxsolve.slogdet(given, **options), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance)


def test_a_singular_matrix_has_no_inverse():
    inverse, info = jaxsolve.inv(
        np.float32([[[3, 3], [7, 7]], [[1, 1e10], [1, 1]]]), return_info=True
    )
    assert info.code.tolist() == [Status.SINGULAR, 0]
    assert np.isnan(inverse[0]).all()
    np.testing.assert_allclose(inverse[1], [[-1e-10, 1], [1e-10, -1e-10]], rtol=1e-6)


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_to_be_singular_is_no_failure_of_slogdet(assume_a, dtype):
    a = np.array([[[2, 2], [2, 2]], [[2, 0], [0, 4]], [[1, 0], [0, np.inf]]], dtype)
    result, info = jaxsolve.slogdet(a, assume_a=assume_a, return_info=True)
    assert info.code.tolist() == [0, 0, Status.NOT_FINITE]
    np.testing.assert_array_equal(result.sign, np.array([0, 1, np.nan], dtype), strict=True)
    np.testing.assert_allclose(result.logabsdet, [-np.inf, np.log(8), np.nan], np.finfo(dtype).eps)


def test_slogdet_of_an_indefinite_matrix():
    a = np.array([[1.0, 2], [2, 1]])
    assert_close(jaxsolve.slogdet(a), [-1, np.log(3)])
    result, info = jaxsolve.slogdet(a, assume_a="pos", return_info=True)
    assert info.code == Status.NOT_POSITIVE_DEFINITE
    assert np.isnan(result).all()
