"""`qr`."""

import jax
import numpy as np
import pytest
from support import matrices
from support.differences import assert_differentiable
from support.matrices import DTYPES, adjoint
from support.operations import assert_close

import jaxsolve
from jaxsolve import Status


@pytest.mark.sample(5)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (9, 4), (4, 9), (70, 40), (1100, 3)], ids=str)
def test_factors_are_numpys(rng, shape, mode, dtype):
    a = matrices.gaussian(rng, (3, *shape), dtype)
    a[1], a[2] = np.triu(a[1]), np.eye(*shape)
    ours, expected = (jax.tree.leaves(qr(a, mode)) for qr in (jaxsolve.qr, np.linalg.qr))
    for x, wanted in zip(ours, expected, strict=True):
        assert x.dtype == dtype
        assert_close(x, wanted, 300 * np.finfo(dtype).eps)
    assert not np.tril(ours[-1], -1).any()


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_any_rank_and_any_units(rng, dtype):
    units = np.float32([1e30, 1e-30, 1])
    a = matrices.dependent_columns(rng, 8, dtype)
    (q, r), info = jaxsolve.qr(a * units, return_info=True)
    assert info.ok.all()
    q = np.asarray(q)
    assert_close(adjoint(q) @ q, np.tile(np.eye(3), (7, 1, 1)), 1e-6)
    errors = np.abs(np.asarray(q, complex) @ (np.asarray(r, complex) / units) - a)
    assert np.all(errors <= 1e-6 * np.linalg.norm(a, axis=1, keepdims=True))


def test_a_symbolic_number_of_rows():
    a = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m + 4, 4"), np.float32)
    assert jax.eval_shape(jaxsolve.qr, a).Q.shape == a.shape


def test_an_r_that_overflows_fails():
    (q, r), info = jaxsolve.qr(np.full((4, 1), 3e38, np.float32), return_info=True)
    assert info.code == Status.NOT_FINITE
    assert np.isnan(q).all()
    assert np.isnan(r).all()


def test_gradient_of_a_wide_r():
    gradient = jax.grad(lambda a: jaxsolve.qr(a, "r")[0, 2] ** 2)(
        np.array([[3.0, 1, 2], [4, 2, 1]])
    )
    assert_close(gradient, [[0.64, 0, 2.4], [-0.48, 0, 3.2]])


def joined(mode):
    return lambda a: jax.numpy.concatenate([x.ravel() for x in jaxsolve.qr(a, mode)])


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(
    ("m", "n", "mode"),
    [(4, 4, "reduced"), (3, 5, "reduced"), (5, 3, "reduced"), (5, 2, "complete")],
)
def test_derivatives(rng, m, n, mode, dtype):
    assert_differentiable(rng, joined(mode), matrices.gaussian(rng, (m, n), dtype))


@pytest.mark.exhaustive
def test_a_complete_q_has_a_derivative_where_lapack_skips_a_step(rng):
    a, step = np.eye(4, 2) + np.eye(4, 2, 1), rng.normal(size=(4, 2))
    (q, r), (dq, dr) = jax.jvp(lambda a: jaxsolve.qr(a, "complete"), (a,), (step,))
    assert_close(dq @ r + q @ dr, step)
    assert_close(q.T @ dq, -dq.T @ q)


def test_dependent_columns_have_no_derivative(rng):
    a = matrices.dependent_columns(rng, 8, np.float64)
    gradient = jax.jit(jax.grad(lambda a, used: (jaxsolve.qr(a).Q * used[:, None, None]).sum()))
    assert np.isnan(gradient(a, np.ones(7))).all(axis=(1, 2)).tolist() == [0, 1, 1, 1, 1, 1, 0]
    assert not np.any(gradient(a, np.eye(7)[0])[1:])


@pytest.mark.exhaustive
def test_the_last_column_of_a_real_square_matrix_may_be_dependent(rng):
    a = rng.normal(size=(3, 2)) @ rng.normal(size=(2, 3))
    assert_differentiable(rng, joined("reduced"), a)


def test_an_imaginary_column_is_reflected():
    a = np.array([[1, 1], [1j, 2]])
    assert_close(jaxsolve.qr(a, "r"), np.linalg.qr(a, "r"))


@pytest.mark.exhaustive
def test_more_rows_than_a_panel_holds(rng):
    a = matrices.gaussian(rng, (70_000, 2), np.float32)
    for x, expected in zip(jaxsolve.qr(a), np.linalg.qr(a.astype(float)), strict=True):
        assert_close(x, expected, 1e-4)
