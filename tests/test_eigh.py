"""eigh and eigvalsh: accuracy on every route."""

import jax
import matrices
import numpy as np
import pytest
from accuracy import assert_diagonalizes, assert_same_spectrum
from matrices import DTYPES

import jaxsolve

ON_GPU = jax.default_backend() == "gpu"


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_orders(rng, dtype):
    # On the CPU every order is the same LAPACK call.
    for n in range(1, 33) if ON_GPU else (1, 2, 32):
        a = np.concatenate(
            [matrices.hermitian(rng, (600,), n, dtype), matrices.hard_hermitian(rng, n, dtype)]
        )
        (w, v), info = jaxsolve.eigh(a, return_info=True)
        assert np.all(info.ok)
        assert_diagonalizes(a, w, v)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("n", "method"), [(13, "auto"), (32, "auto"), (7, "cusolver"), (33, "auto"), (130, "auto")]
)
def test_hard_matrices(rng, dtype, n, method):
    a = matrices.hard_hermitian(rng, n, dtype)
    w, v = jaxsolve.eigh(a, method=method)
    assert_diagonalizes(a, w, v)
    assert_same_spectrum(a, jaxsolve.eigvalsh(a, method=method), w)


@pytest.mark.parametrize(("batch", "n"), [(70_000, 3), (1, 300), (1, 2048)])
def test_large_sizes(rng, batch, n):
    a = matrices.hermitian(rng, (batch,), n, np.float32)
    assert_diagonalizes(a, *jaxsolve.eigh(a))


@pytest.mark.skipif(not ON_GPU, reason="only the GPU's routines limit the batch")
def test_more_members_than_one_vendor_call_takes(rng):
    a = matrices.hermitian(rng, (40_000,), 6, np.float32)
    assert_diagonalizes(a, *jaxsolve.eigh(a, method="cusolver"))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("n", [5, 40])
@pytest.mark.parametrize("uplo", ["L", "U"])
def test_reads_one_triangle(rng, uplo, n, dtype):
    a = matrices.hermitian(rng, (3,), n, dtype)
    assert_diagonalizes(a, *jaxsolve.eigh(matrices.spoil_other_triangle(a, uplo), uplo=uplo))


@pytest.mark.parametrize("n", [5, 40])
def test_uses_the_hermitian_part(rng, n):
    a = matrices.general(rng, (3,), n, np.complex64)
    assert_diagonalizes(matrices.hermitian_part(a), *jaxsolve.eigh(a))


@pytest.mark.parametrize("method", ["auto", "cusolver"])
def test_entries_near_overflow(method):
    w = jaxsolve.eigvalsh(np.diag(np.float32([2e38, 1e38])), method=method)
    np.testing.assert_array_equal(w, np.float32([1e38, 2e38]))


def test_small_eigenvalues_of_a_separate_block_keep_their_digits():
    a = np.zeros((3, 3), np.float32)
    a[0, 0], a[1:, 1:] = 1e6, [[2e-6, 1e-6], [1e-6, 2e-6]]
    np.testing.assert_allclose(jaxsolve.eigvalsh(a), [1e-6, 3e-6, 1e6], rtol=1e-6)


def test_result_has_named_fields():
    result = jaxsolve.eigh([[2.0, 1.0], [1.0, 2.0]])
    np.testing.assert_allclose(result.eigenvalues, [1, 3])
    np.testing.assert_allclose(np.abs(result.eigenvectors), 0.5**0.5)
