"""Sparse test matrices, as SciPy holds them, and NumPy's answers for them."""

import jax
import numpy as np
import pytest
import scipy.sparse

from jaxsolve import sparse

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
every_dtype = pytest.mark.parametrize("dtype", DTYPES)
real_and_complex = pytest.mark.parametrize("dtype", [np.float64, np.complex128])
ON_GPU = jax.default_backend() == "gpu"
needs_cudss = pytest.mark.skipif(not (ON_GPU and sparse.load_cudss()), reason="needs cuDSS")


def normal(rng, shape, dtype=np.float64):
    parts = rng.normal(size=(2, *np.atleast_1d(shape)))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def scattered(rng, shape, per_row=4, dtype=np.float64):
    return scipy.sparse.csr_array(
        normal(rng, shape, dtype) * (rng.random(shape) < per_row / shape[1])
    )


def dominant(rng, n, dtype=np.float64, per_row=4):
    """Well conditioned, and symmetric in neither values nor pattern."""
    a = scattered(rng, (n, n), per_row, dtype)
    return (a + scipy.sparse.diags_array(1 + abs(a).sum(axis=1))).astype(dtype).tocsr()


def definite(rng, n, dtype=np.float64):
    a = scattered(rng, (n, n), 2, dtype)
    a = a + a.T.conj()
    return (a + scipy.sparse.diags_array(1 + abs(a).sum(axis=1))).astype(dtype).tocsr()


def poisson(n, wind=0.0):
    """On an n x n grid, with upwind convection."""
    line = scipy.sparse.diags_array([-1.0 - wind, 2 + wind, -1], offsets=[-1, 0, 1], shape=(n, n))
    return scipy.sparse.kronsum(line, line, "csr")


def graph_laplacian(rng, n, links):
    """Each node is joined to so many others, drawn at random."""
    starts = np.repeat(np.arange(n), links)
    ends = (starts + rng.integers(1, n, starts.size)) % n
    weights = scipy.sparse.coo_array((np.ones(starts.size), (starts, ends)), (n, n))
    weights = weights + weights.T
    return (scipy.sparse.diags_array(weights.sum(axis=1)) - weights).tocsr()


def arrow(rng, n, dtype=np.float64):
    """Its first and last rows and columns are full."""
    a = scipy.sparse.lil_array((n, n), dtype=dtype)
    a[[0, -1], :], a[:, [0, -1]] = normal(rng, (2, n), dtype), normal(rng, (n, 2), dtype)
    a.setdiag(2 * n)
    return a.tocsr()


def backward_error(a, x, b):
    a, x = a.astype(np.complex128), np.asarray(x, np.complex128)
    return np.abs(b - a @ x).max() / (abs(a).sum(axis=1).max() * np.abs(x).max() + np.abs(b).max())


def incomplete_lu(a):
    """Return the dense L and U of ILU(0), by its definition."""
    factors = a.toarray()
    kept = (factors != 0) | np.eye(len(factors), dtype=bool)
    factors = factors.astype(np.promote_types(a.dtype, np.float64))
    for k in range(len(factors)):
        below, after = (k + 1 + np.flatnonzero(line[k + 1 :]) for line in (kept[:, k], kept[k]))
        factors[below, k] /= factors[k, k]
        block = np.ix_(below, after)
        factors[block] -= kept[block] * np.outer(factors[below, k], factors[k, after])
    return np.tril(factors, -1) + np.eye(len(factors)), np.triu(factors)


def assert_close(actual, expected, tolerance):
    """Compare in the largest entry, relative to that of `expected`."""
    assert np.shape(actual) == np.shape(expected)
    largest = np.abs(expected).max(initial=0)
    assert np.abs(np.asarray(actual) - expected).max(initial=0) <= tolerance * largest
