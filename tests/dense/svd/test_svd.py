import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_is_svd, assert_singular_values
from support.differences import assert_differentiable
from support.matrices import DTYPES
from support.operations import ON_GPU, assert_close, reference_low_rank

import jaxsolve
from jaxsolve import Status

SHAPES = [(1, 1), (3, 3), (9, 4), (5, 21), (35, 35), (40, 3)]
SHAPES += [(32, 32), (90, 70), (200, 200)] if ON_GPU else []


@pytest.mark.sample(4)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("full_matrices", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_hard_matrices(rng, shape, full_matrices, dtype):
    a = matrices.hard_for_svd(rng, *shape, dtype)
    result = jax.device_get(jaxsolve.svd(a, full_matrices))
    expected = np.linalg.svd(a[:1], full_matrices)
    assert [x.shape[1:] for x in result] == [x.shape[1:] for x in expected]
    assert_is_svd(a, result.U, result.S, result.Vh)
    assert_singular_values(a, np.asarray(jaxsolve.svdvals(a)))


@pytest.mark.sample(2)
@pytest.mark.skipif(not ON_GPU, reason="only a GPU's blocks share a matrix")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((390, 390), np.float32), ((33_000, 5), np.float32), ((530, 530), np.complex128)],
    ids=str,
)
def test_hard_matrices_that_blocks_share(rng, shape, dtype):
    a = matrices.hard_for_svd(rng, *shape, dtype)
    for part in a[:-1], a[-1:]:
        assert_is_svd(part, *jax.device_get(jaxsolve.svd(part, full_matrices=False)))


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(4, 4), (34, 34), (40, 3), (3, 40)], ids=str)
def test_what_is_not_finite_fails_its_member(rng, shape, dtype):
    a = matrices.gaussian(rng, (3, *shape), dtype)
    a[0, 1, 2], a[2, -1, 0] = np.nan, np.inf
    result, info = jax.device_get(jaxsolve.svd(a, return_info=True))
    assert info.code.tolist() == [Status.NOT_FINITE, Status.OK, Status.NOT_FINITE]
    assert all(np.isnan(x[::2]).all() for x in result)
    assert_is_svd(a[1], *(x[1] for x in result))


def test_a_value_that_overflows_fails():
    a = np.full((2, 3, 3), np.finfo("f4").max, "f4")
    a[0] /= 4
    result, info = jaxsolve.svd(a, return_info=True)
    assert info.code.tolist() == [Status.OK, Status.NOT_FINITE]
    assert all(np.isnan(x[1]).all() and np.isfinite(x[0]).all() for x in result)


@pytest.mark.parametrize("shape", [(2, 0, 3), (2, 3, 0), (0, 3, 2)], ids=str)
def test_empty_matrices(shape):
    a = np.zeros(shape)
    for found, expected in zip(jaxsolve.svd(a), np.linalg.svd(a), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def leading_term(a):
    u, s, vh = jaxsolve.svd(a)
    return s[0] * jnp.outer(u[:, 0], vh[0])


def test_a_tie_of_zeros_spoils_only_its_own_vectors():
    a = np.diag([2.0, 0, 0])

    def entry(a):
        u, s, vh = jaxsolve.svd(a)
        return u[0, 0] * s[0] * vh[0, 1]

    assert_close(jax.grad(entry)(a), np.outer([1, 0, 0], [0, 1, 0]))
    tangents = jax.jvp(jaxsolve.svd, (a,), (np.ones((3, 3)),))[1]
    for vectors in tangents.U.T, tangents.Vh:
        assert np.isnan(vectors).all(axis=1).tolist() == [False, True, True]


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("values", [[3, 1, 1, 0], [3, 0, 0, 0]], ids=str)
@pytest.mark.parametrize("is_wide", [False, True])
def test_an_isolated_triplet_has_all_its_derivatives(rng, values, is_wide, dtype):
    a = matrices.with_singular_values(rng, 6, values, dtype)
    assert_differentiable(rng, leading_term, a.T if is_wide else a)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("is_wide", [False, True])
def test_a_single_null_vector_has_derivatives(rng, is_wide, dtype):
    def onto_null_space(a):
        vector = jaxsolve.svd(a).Vh[-1]
        return jnp.outer(vector, vector.conj())

    a = matrices.with_singular_values(rng, 4, [2, 2, 1] if is_wide else [2, 2, 0], dtype)
    assert_differentiable(rng, onto_null_space, a.T if is_wide else a)


@pytest.mark.sample(1)
@pytest.mark.parametrize("values", [[1, 0.5, 1e-6], [1, 1e-3, 3e-4]], ids=str)
def test_small_values_leave_second_derivatives_their_digits(rng, values):
    a = matrices.with_singular_values(rng, 3, values, np.float32)
    step = matrices.gaussian(rng, a.shape, np.float32)

    def curvatures(svd, low_rank, a):
        def smooth(t):
            u, _, vh = svd(a + t * step)
            return jnp.outer(u[:, 2], u[:, 2]), jnp.outer(vh[2], vh[2]), low_rank(a + t * step, 2)

        return jax.jit(jax.jacfwd(jax.jacfwd(smooth)))(a.dtype.type(0))

    expected = curvatures(jnp.linalg.svd, reference_low_rank, a.astype(float))
    found = curvatures(jaxsolve.svd, jaxsolve.low_rank, a)
    for ours, reference in zip(found, expected, strict=True):
        assert_close(ours, reference, 100 * np.finfo("f4").eps / (values[1] - values[2]))


def test_several_more_columns_have_no_derivative(rng):
    a = matrices.gaussian(rng, (4, 2), np.float64)
    du = jax.jvp(jaxsolve.svd, (a,), (a**2,))[1].U
    assert np.isnan(du).all(axis=0).tolist() == [False, False, True, True]


def test_values_have_a_gradient_at_a_tie_but_no_second_one(rng):
    a = matrices.with_singular_values(rng, 4, [2, 2, 0], np.float64)
    gradient = jax.grad(lambda a: (jaxsolve.svdvals(a) ** 2).sum())
    value, curvature = jax.jvp(gradient, (a,), (a**2,))
    assert_close(value, 2 * a)
    assert np.isnan(curvature).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_derivatives_do_not_depend_on_the_scale(rng, scale):
    a, step = matrices.gaussian(rng, (2, 4, 3), np.float32)
    tangent = jax.jit(lambda s: jax.jvp(leading_term, (a * s,), (step * s,))[1] / s)
    assert_close(tangent(np.float32(scale)), tangent(np.float32(1)), 1e-5)
