"""The sweep's poison lies where the next call puts its results."""

import jax
import numpy as np
import pytest
from support import matrices
from support.operations import ON_GPU
from support.poison import POISONS, compiled_call, poisoned_blocks

import jaxsolve


def addresses(array):
    start = array.unsafe_buffer_pointer()
    return range(start, start + array.nbytes)


def overlap(first, second):
    return len(range(max(first.start, second.start), min(first.stop, second.stop)))


@pytest.mark.skipif(not ON_GPU, reason="only a GPU's memory is poisoned")
@pytest.mark.parametrize(("batch", "n"), [(41, 5), (3, 70), (2, 230), (5000, 16)])
def test_a_result_lands_on_poison(rng, batch, n):
    a, b = (matrices.general(rng, (batch,), n, np.float64) for _ in range(2))
    call = compiled_call(jaxsolve.gesv, a, b)
    for byte in POISONS:
        blocks = poisoned_blocks(byte)
        assert np.all(jax.device_get(blocks[-1]) == byte)
        poisoned = list(map(addresses, blocks))
        del blocks
        result = addresses(call().block_until_ready())
        # XLA's pool may give a block a gap of up to twice its size, whose rest stays as it was.
        assert 2 * sum(overlap(result, block) for block in poisoned) >= len(result)
