"""Jacobians by colouring."""

import sys

import brusselator
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from support.sparse_matrices import arrow, assert_close, every_dtype, normal, scattered

from jaxsolve import sparse
from jaxsolve.sparse import CSR
from jaxsolve.sparse._colouring import colouring


def chain(x):
    return jnp.sin(x[1:]) * x[:-1] ** 2


CHAIN = np.eye(7, 8) + np.eye(7, 8, 1)


@every_dtype
def test_against_the_dense_jacobian(rng, dtype):
    m, x = scattered(rng, (40, 50), 4, dtype), normal(rng, 50, dtype)
    dense = m.toarray()

    def function(x):
        return jnp.matmul(dense, jnp.sin(x), precision="highest")

    ours = jax.jit(lambda x: sparse.jacobian(function, x, m))(x)
    assert ours.dtype == dtype
    assert_close(ours.to_dense(), dense * np.cos(x), 8 * np.finfo(dtype).eps)


def test_the_brusselator_takes_few_colours():
    pattern, state = brusselator.jacobian_pattern(7), brusselator.initial_state(7) + 1
    dense = jax.jacfwd(lambda y: brusselator.vector_field(2, y))(state).reshape(98, 98)
    ours = jax.jit(lambda y: sparse.jacobian(lambda y: brusselator.vector_field(2, y), y, pattern))(
        state
    )
    assert_close(ours.to_dense(), dense, 1e-15)
    assert ours.nnz == 6 * 98
    assert colouring(ours.pattern).size <= 14


def test_pytrees_batches_and_derivatives(rng):
    def total(x):
        pieces = {"a": x[:3], "b": x[3:].reshape(5, 1)}
        joined = sparse.jacobian(lambda p: [chain(jnp.append(p["a"], p["b"]))], pieces, CHAIN)
        return (joined.values**2).sum()

    x = normal(rng, (3, 8))
    expected = jax.vmap(jax.grad(lambda x: (jax.jacfwd(chain)(x) ** 2).sum()))(x)
    assert_close(jax.jit(jax.vmap(jax.grad(total)))(x), expected, 1e-14)


def test_an_entry_outside_the_pattern_is_caught(rng):
    x, lacking = normal(rng, 8), CHAIN.copy()
    lacking[4, 5] = 0
    with pytest.raises(ValueError, match="row 4 of the Jacobian"):
        sparse.jacobian(chain, x, lacking)
    assert np.isnan(jax.jit(lambda x: sparse.jacobian(chain, x, lacking))(x).values).all()
    assert np.isfinite(sparse.jacobian(chain, x, lacking, check=False).values).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_one_missing_entry_is_caught_beside_a_huge_row(dtype):
    band = scipy.sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(60, 60))
    scales = np.append(np.ones(59), 1e20).astype(dtype)

    def first_value(row, column):
        def function(x):
            return (scales * jnp.diff(x, prepend=x[:1])).at[row].add(5 * x[column])

        return sparse.jacobian(function, np.ones(60, dtype), band).values[0]

    rows, columns = np.indices((59, 60)).reshape(2, -1)
    is_caught = np.isnan(jax.jit(jax.vmap(first_value))(rows, columns))
    np.testing.assert_array_equal(is_caught, abs(rows - columns) > 1)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.float64])
def test_any_one_missing_entry_is_caught_if_it_is_small(rng, dtype):
    band = scipy.sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(30, 30))
    x = normal(rng, 30, dtype)

    def first_value(row, column, coupling):
        def function(x):
            return (jnp.diff(jnp.pad(x, 1), 2) + x**2).at[row].add(coupling * x[column])

        return sparse.jacobian(function, x, band).values[0]

    rows, columns = np.indices((30, 30)).reshape(2, -1)
    values = jax.jit(jax.vmap(first_value, (0, 0, None)))
    is_caught = np.isnan(values(rows, columns, dtype(1e-6)))
    np.testing.assert_array_equal(is_caught, abs(rows - columns) > 1)
    is_caught = np.isnan(values(rows, columns, dtype(1e-9)))
    assert is_caught[abs(rows - columns) > 1].mean() > 0.75


def test_a_weak_coupling_raises():
    with pytest.raises(ValueError, match="row 2 of the Jacobian"):
        sparse.jacobian(lambda x: (x**2).at[2].add(1e-6 * x[0]), np.ones(4, np.float32), np.eye(4))


def test_a_term_that_drowns_in_one_that_cancels_is_no_entry(rng):
    def function(x):
        shift = x.mean()
        return jnp.exp(x - shift) * jnp.exp(shift) + ((x + shift) - shift)

    x = normal(rng, (500, 20), np.float32)
    values = jax.jit(jax.vmap(lambda x: sparse.jacobian(function, x, np.eye(20)).values))(x)
    assert_close(values, np.exp(x) + 1, 1e-6)


def test_a_function_that_is_not_holomorphic_is_caught():
    with pytest.raises(ValueError, match="not holomorphic"):
        sparse.jacobian(jnp.conj, np.ones(3, complex), np.eye(3))


@pytest.mark.parametrize(
    "function",
    [lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2, lambda x: jnp.fft.ifft(jnp.fft.fft(x**3)).real],
    ids=["cancellation", "fft"],
)
def test_rounding_is_not_taken_for_an_entry(rng, function):
    x, diagonal = normal(rng, 30_000) * (rng.random(30_000) < 0.5), scipy.sparse.eye_array(30_000)
    ours = jax.jit(lambda x: sparse.jacobian(function, x, diagonal))(x)
    expected = jax.jvp(function, (x,), (np.ones_like(x),))[1]
    np.testing.assert_allclose(ours.values, expected, atol=1e-12)


def test_detection():
    try:
        pattern = sparse.detect_pattern(chain, np.zeros(8))
    except ImportError as error:
        pytest.skip(str(error))
    assert pattern == CSR.from_dense(CHAIN).pattern
    ours = jax.jit(lambda p: sparse.jacobian(lambda x: p * chain(x), [1.0] * 8))(2.0)
    assert_close(ours.to_dense(), 2 * jax.jacfwd(chain)(np.ones(8)), 1e-15)
    assert ours.pattern == pattern
    with pytest.raises(NotImplementedError, match="give the pattern"):
        sparse.detect_pattern(lambda x: ours @ x, np.ones(8))


def test_detection_without_asdex(monkeypatch):
    monkeypatch.setitem(sys.modules, "asdex", None)
    with pytest.raises(ImportError, match="or give the pattern"):
        sparse.jacobian(chain, np.ones(8))


def test_patterns_that_cannot_serve(rng):
    with pytest.raises(ValueError, match="takes 8 numbers and returns 7"):
        sparse.jacobian(chain, np.ones(8), np.eye(8))
    with pytest.raises(TypeError, match="`pattern` must be"):
        sparse.jacobian(chain, np.ones(8), "banded")
    with pytest.raises(ValueError, match="at least 50000 colours"):
        sparse.jacobian(jnp.sin, np.ones(50_000), arrow(rng, 50_000))
