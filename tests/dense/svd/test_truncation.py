import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.operations import assert_close

from jaxsolve.dense.svd import _truncation


@pytest.mark.parametrize("rank", [1, 2])
def test_the_projector_keeps_its_digits_when_most_vectors_are_dropped(rank):
    width = 500 // rank
    a = np.kron(np.eye(rank), np.ones((width, width)))
    projector, _, _ = _truncation.kept_projector(jnp.asarray(a, np.float32), 1e-4)
    assert_close(projector, a / width, 1e-4)


@pytest.mark.parametrize("rank", [0, 1, 4, 5, 7, 8])
def test_the_projector_needs_only_the_span_of_its_vectors(rng, rank):
    exact, _ = np.linalg.qr(matrices.gaussian(rng, (8, 8), np.complex128))
    kept = np.arange(8) < rank
    mixing = np.eye(8) + 1e-8 * matrices.gaussian(rng, (8, 8), np.complex128)
    vectors = exact @ np.where(kept[:, None] == kept[None, :], mixing, 0)
    projector = _truncation._onto_kept(jnp.asarray(vectors), jnp.asarray(kept))
    if rank in (0, 8):
        np.testing.assert_array_equal(projector, np.diag(kept))
    assert_close(projector, exact[:, :rank] @ exact[:, :rank].conj().T, 1e-14)
