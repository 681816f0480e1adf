"""Jacobians by colouring."""

import sys

import brusselator
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sparse_matrices import arrow, assert_close, every_dtype, normal, scattered

from jaxsolve import sparse
from jaxsolve.sparse import CSR
from jaxsolve.sparse._jacobian import colouring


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


def test_a_function_that_is_not_holomorphic_is_caught():
    with pytest.raises(ValueError, match="not holomorphic"):
        sparse.jacobian(jnp.conj, np.ones(3, complex), np.eye(3))


@pytest.mark.parametrize(
    "function",
    [lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2, lambda x: jnp.fft.ifft(jnp.fft.fft(x**3)).real],
    ids=["cancellation", "fft"],
)
def test_rounding_is_not_taken_for_an_entry(rng, function):
    x = normal(rng, 30) * (np.arange(30) > 3)
    ours = jax.jit(lambda x: sparse.jacobian(function, x, np.eye(30)))(x)
    np.testing.assert_allclose(ours.values, jax.jacfwd(function)(x).diagonal(), atol=1e-13)


def test_detection():
    try:
        pattern = sparse.detect_pattern(chain, np.zeros(8))
    except ImportError as error:
        pytest.skip(str(error))
    assert pattern == CSR.from_dense(CHAIN).pattern
    ours = jax.jit(lambda x: sparse.jacobian(chain, x))(np.ones(8))
    assert_close(ours.to_dense(), jax.jacfwd(chain)(np.ones(8)), 1e-15)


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
