"""eigh with a second matrix, and with a subset."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support import matrices
from support.accuracy import (
    assert_diagonalizes,
    assert_diagonalizes_pencil,
    assert_same_spectrum,
    unit,
)
from support.matrices import DTYPES
from support.operations import BLOCKED, LARGE, ON_KERNELS, SMALL, assert_close

import jaxsolve
from jaxsolve import Status


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, SMALL, LARGE, BLOCKED] if ON_KERNELS else [1, LARGE])
def test_pencils(rng, n, dtype):
    a = matrices.hermitian(rng, (3, 1), n, dtype)
    b = matrices.positive_definite(rng, (2,), n, dtype)
    w, v = jaxsolve.eigh(a, b)
    assert (w.shape, v.shape, v.dtype) == ((3, 2, n), (3, 2, n, n), dtype)
    assert_diagonalizes_pencil(a, b, w, v)
    expected = scipy.linalg.eigvalsh(a[2, 0].astype(complex), b[1].astype(complex))
    assert_close(jaxsolve.eigvalsh(a, b)[2, 1], expected, 30 * unit(a))


def test_the_units_of_a_pencil_do_not_matter(rng):
    a = matrices.hermitian(rng, (), SMALL, np.float32)
    b = matrices.positive_definite(rng, (), SMALL, np.float32)
    units = np.float32(2.0) ** np.float32([[60], [-60], [0], [30], [-10]])

    def squares(t, units):
        w, v = jaxsolve.eigh(units * (a + t) * units.T, units * b * units.T)
        return w, (v * units) ** 2

    with_tangents = jax.jit(lambda units: jax.jvp(lambda t: squares(t, units), (0.0,), (1.0,)))
    plain, scaled = (jax.tree.leaves(with_tangents(x)) for x in (units**0, units))
    for actual, expected in zip(scaled, plain, strict=True):
        assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize("uplo", ["L", "U"])
def test_a_pencil_reads_one_triangle_of_both(rng, uplo):
    a = matrices.hermitian(rng, (), SMALL, np.complex128)
    b = matrices.positive_definite(rng, (), SMALL, np.complex128)
    given = [matrices.spoil_other_triangle(x, uplo) for x in (a, b)]
    assert_diagonalizes_pencil(a, b, *jaxsolve.eigh(*given, uplo=uplo))
    for gradient in jax.grad(lambda *x: jaxsolve.eigvalsh(*x, uplo=uplo)[0], (0, 1))(*given):
        np.testing.assert_array_equal(gradient == 0, np.isnan(given[0]))


@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_a_pencil_fails_alone(rng, n):
    a, b = (matrices.positive_definite(rng, (6,), n, np.float32) for _ in "ab")
    b[1, 2, 2], b[2, 0, 1], a[3, 1, 0] = -1, np.nan, np.inf
    a[4, 0, 0], b[4] = np.nan, 0
    a[5], b[5] = a[5] * 1e30, b[5] * 1e-30
    (w, v), info = jaxsolve.eigh(a, b, return_info=True)
    assert info.code.tolist() == [0, Status.NOT_POSITIVE_DEFINITE, *[Status.NOT_FINITE] * 4]
    assert info.index.tolist() == [0, 3, 0, 0, 0, 0]
    assert np.isnan(w[1:]).all()
    assert np.isnan(v[1:]).all()
    assert_diagonalizes_pencil(a[0], b[0], w[0], v[0])


SUBSETS = [(SMALL, 1, 3, np.complex64), (LARGE, 0, 0, np.float64), (LARGE, 9, 34, np.float32)]
if ON_KERNELS:
    SUBSETS += [
        (n, *ends, dtype)
        for dtype in matrices.DTYPES
        for n in (64, 100, 130, 257, 512, 600)
        for ends in ((n - 16, n - 1), (5, n // 2 + 5))
    ]
    SUBSETS += [(1030, 1, 2, np.float32), (LARGE, 2, 4, np.complex128)]


@pytest.mark.sample(8)
@pytest.mark.parametrize(("n", "lo", "hi", "dtype"), SUBSETS)
def test_subsets_of_hard_matrices(rng, n, lo, hi, dtype):
    a = matrices.hard_hermitian(rng, n, dtype)[:: 1 + n // 200]
    expected = jaxsolve.eigvalsh(a)[:, lo : hi + 1]
    w, v = jaxsolve.eigh(a, subset_by_index=(lo, hi))
    assert v.shape == (len(a), n, hi + 1 - lo)
    assert_diagonalizes(a, w, v)
    assert_same_spectrum(a, w, expected)
    assert_same_spectrum(a, jaxsolve.eigvalsh(a, subset_by_index=(lo, hi)), expected)


@pytest.mark.parametrize("options", [{"method": "cusolver"}, {"method": "lowrank", "rtol": 1e-9}])
def test_every_method_takes_a_subset(rng, options):
    a = matrices.with_spectrum(rng, np.r_[np.zeros(37), 1, 2, 3], np.float64)
    w, v = jaxsolve.eigh(a, subset_by_index=np.array([38, 39]), **options)
    assert_close(w, [2, 3], 1e-9)
    assert_close(a @ v, v * w[None, :], 1e-8)


@pytest.mark.exhaustive
def test_a_subset_has_the_same_signs_when_differentiated(rng):
    a = matrices.hermitian(rng, (4,), 70, np.float64)

    def vectors(a):
        return jaxsolve.eigh(a, subset_by_index=(60, 64)).eigenvectors

    assert_close(jax.vjp(vectors, a)[0], vectors(a))


@pytest.mark.exhaustive
def test_types_and_empty_pencils():
    w, v = jaxsolve.eigh(np.eye(2, dtype=np.float32), np.eye(2, dtype=np.complex128))
    assert (w.dtype, v.dtype) == (np.float64, np.complex128)
    half = jnp.eye(2, dtype=jnp.bfloat16)
    assert jaxsolve.eigvalsh(half, half).dtype == jnp.bfloat16
    assert jaxsolve.eigh(np.ones((0, 0)), np.ones((3, 0, 0))).eigenvectors.shape == (3, 0, 0)
    assert jaxsolve.eigvalsh(np.ones((0, 40, 40)), np.eye(40), subset_by_index=(0, 1)).shape == (
        0,
        2,
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"subset_by_index": (0, 3)}, ValueError, "both ends are included.*n is 3"),
        ({"subset_by_index": (2, 1)}, ValueError, "lo <= hi"),
        ({"subset_by_index": (-1, 1)}, ValueError, "0 <= lo"),
        ({"subset_by_index": (0.0, 1)}, TypeError, "two integers"),
        ({"subset_by_index": 1}, TypeError, "two integers"),
        ({"b": np.eye(2)}, ValueError, "same order"),
        ({"b": np.ones((4, 3, 3))}, ValueError, "broadcast"),
        ({"b": "L"}, TypeError, "uplo='L'"),
        ({"b": np.eye(3), "method": "lowrank", "rtol": 0.1}, ValueError, "does not take `b`"),
    ],
)
def test_misuse(options, error, message):
    with pytest.raises(error, match=message):
        jaxsolve.eigh(np.ones((2, 3, 3)), **options)


def test_the_vectors_of_a_pencil_stay_normalised_as_b_moves(rng):
    a, db = matrices.hermitian(rng, (2,), 3, np.float64)
    b = matrices.positive_definite(rng, (), 3, np.float64)
    v, dv = jax.jit(lambda b: jax.jvp(lambda b: jaxsolve.eigh(a, b)[1], (b,), (db,)))(b)
    np.testing.assert_allclose(dv.T @ b @ v + v.T @ db @ v + v.T @ b @ dv, 0, atol=1e-10)
