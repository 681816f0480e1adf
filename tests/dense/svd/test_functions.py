"""`polar`, `low_rank` and `pinv`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support import matrices
from support.differences import assert_differentiable
from support.operations import assert_close

import jaxsolve

REAL_AND_COMPLEX = pytest.mark.parametrize("dtype", [np.float64, np.complex128])
SHAPES = pytest.mark.parametrize("shape", [(4, 4), (6, 4), (4, 6)], ids=str)


def with_values(rng, shape, values, dtype=np.float64):
    a = matrices.with_singular_values(rng, max(shape), values, dtype)
    return a if a.shape == shape else a.T


def joined(factors):
    return jnp.concatenate([x.ravel() for x in factors])


@pytest.mark.sample(2)
@REAL_AND_COMPLEX
@SHAPES
@pytest.mark.parametrize("side", ["right", "left"])
def test_polar_and_its_derivatives_at_ties(rng, shape, side, dtype):
    a = with_values(rng, shape, [2, 2, 1, 1], dtype)
    assert_close(joined(jaxsolve.polar(a, side)), joined(scipy.linalg.polar(a, side)))
    assert_differentiable(rng, lambda a: joined(jaxsolve.polar(a, side)), a)


def test_gradient_of_the_polar_factor_of_a_rotation():
    gradient = jax.grad(lambda a: jaxsolve.polar(a).unitary[0, 0])(np.array([[0.0, -1], [1, 0]]))
    assert_close(gradient, np.eye(2) / 2)


@pytest.mark.sample(2)
@pytest.mark.parametrize("last", [1, -1, 0])
def test_the_nearest_rotation(rng, last):
    rotation, basis = (scipy.linalg.expm(x - x.T) for x in rng.normal(size=(2, 3, 3)))
    stretch = basis * [2, 2, last] @ basis.T
    u, p = jaxsolve.polar(rotation @ stretch, proper=True)
    assert_close(joined([u, p]), joined([rotation, stretch]))
    assert_differentiable(rng, lambda a: joined(jaxsolve.polar(a, proper=True)), rotation @ stretch)


@pytest.mark.parametrize("proper", [False, True])
def test_a_polar_factor_that_is_one_of_many_has_no_derivative(proper):
    a = np.diag([2.0, 1, -1] if proper else [2.0, 1, 0])
    (u, p), (du, _) = jax.jvp(lambda a: jaxsolve.polar(a, proper=proper), (a,), (np.ones((3, 3)),))
    assert_close(u @ p, a)
    assert_close(u.T @ u, np.eye(3))
    assert np.isnan(du).all()


@pytest.mark.parametrize("a", [np.ones((3, 2)), np.eye(2) * 1j], ids=["tall", "complex"])
def test_only_a_real_square_matrix_has_a_nearest_rotation(a):
    with pytest.raises(ValueError, match="real square"):
        jaxsolve.polar(a, proper=True)


@pytest.mark.sample(1)
@REAL_AND_COMPLEX
@SHAPES
@pytest.mark.parametrize("rest", [1, 0])
def test_low_rank_with_ties_on_both_sides_of_the_cut(rng, shape, rest, dtype):
    a = with_values(rng, shape, [2, 2, rest, rest], dtype)
    u, s, vh = np.linalg.svd(a)
    assert_close(jaxsolve.low_rank(a, 2), u[:, :2] * s[:2] @ vh[:2])
    assert_differentiable(rng, lambda a: jaxsolve.low_rank(a, 2), a)


def test_a_cut_through_a_tie_has_no_derivative(rng):
    a = with_values(rng, (4, 3), [2, 1, 1])
    value, tangent = jax.jvp(lambda a: jaxsolve.low_rank(a, 2), (a,), (a**2,))
    assert_close(np.linalg.norm(a - value), 1)
    assert np.isnan(tangent).all()


def test_ranks_at_the_ends(rng):
    a = matrices.gaussian(rng, (4, 3), np.float64)
    for k, expected in (0, 0 * a), (3, a), (9, a):
        np.testing.assert_array_equal(jaxsolve.low_rank(a, k), expected)
    with pytest.raises(ValueError, match="`k` must be at least 0"):
        jaxsolve.low_rank(a, -1)


@pytest.mark.sample(1)
@pytest.mark.parametrize(("start", "count"), [(0, 1000), (2000, 21)])
def test_pinv_keeps_a_column_in_small_units(start, count):
    t = np.arange(start, start + count, dtype="f4")
    inverse = np.asarray(jaxsolve.pinv(np.stack([np.ones_like(t), t], axis=1)), float)
    np.testing.assert_allclose(inverse @ (5 + 2 * t), [5, 2], rtol=1e-3 if start == 0 else 2e-2)


@pytest.mark.sample(1)
@REAL_AND_COMPLEX
@SHAPES
@pytest.mark.parametrize("rcond", [None, 0.1])
def test_pinv_and_its_derivative_at_a_constant_rank(rng, shape, rcond, dtype):
    a = with_values(rng, shape, [2, 2, 0, 0], dtype)
    left, right = (matrices.general(rng, (), size, dtype) for size in shape)
    step = left @ a + a @ right
    value, tangent = jax.jit(lambda a: jax.jvp(lambda a: jaxsolve.pinv(a, rcond), (a,), (step,)))(a)
    assert_close(value, np.linalg.pinv(a, 0.1))
    after, before = (np.linalg.pinv(a + h * step, 0.1) for h in (1e-6, -1e-6))
    assert_close(tangent, (after - before) / 2e-6, 1e-6)
