"""The sweep's poison lies where the next call puts its results."""

import numpy as np
import pytest
from support import matrices
from support.operations import ON_GPU
from support.poison import POISONS, addresses, compiled_call, filled, poison_for

import jaxsolve


@pytest.mark.skipif(not ON_GPU, reason="only a GPU's memory is poisoned")
@pytest.mark.parametrize(("batch", "n"), [(41, 5), (3, 70), (2, 230), (5000, 16)])
def test_a_result_lands_on_poison(rng, batch, n):
    a, b = (matrices.general(rng, (batch,), n, np.float64) for _ in range(2))
    call = compiled_call(jaxsolve.gesv, a, b)
    for byte in POISONS:
        poisoned = poison_for(call, byte)
        result = addresses(call.run().block_until_ready())
        is_poisoned = np.zeros(len(result), bool)
        for block in poisoned:
            is_poisoned[max(block.start - result.start, 0) : max(block.stop - result.start, 0)] = 1
        # XLA's pool may give a block a gap of up to twice its size, whose rest stays as it was.
        assert is_poisoned.mean() >= 0.5


@pytest.mark.parametrize("byte", POISONS)
def test_a_block_holds_its_poison(byte):
    assert np.asarray(filled(300, byte)).tobytes() == bytes([byte]) * 300
