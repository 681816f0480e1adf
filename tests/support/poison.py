"""Runs a call twice, on memory that holds different rubbish, to show any that it fails to write."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from support.operations import ON_GPU

POISONS = 0xFF, 0x7E  # NaN, and a huge number


@functools.partial(jax.jit, static_argnums=0)
def _filled(size, byte):
    return jnp.full(size, byte, np.uint8)


def poisoned_blocks(byte):
    """Fill blocks of every size. Once they are freed, the next call's buffers land in them."""
    return jax.block_until_ready(
        [_filled(4**k, byte) for k in range(14, 3, -1) for _ in range(1 + (k < 12) * 3)]
    )


def compiled_call(function, *operands):
    """Compile and transfer now, since either would overwrite the poison."""
    on_device = jax.device_put(operands)
    return functools.partial(jax.jit(function).lower(*on_device).compile(), *on_device)


def results_on_poison(call):
    results = []
    for byte in POISONS:
        if ON_GPU:
            poisoned_blocks(byte)
        results.append(jax.device_get(call()))
    return results


def _bits(result):
    leaves = map(np.asarray, jax.tree.leaves(result))
    return [x.tolist() if x.dtype == object else x.tobytes() for x in leaves]


def assert_same_bits(first, second):
    is_repeated = _bits(first) == _bits(second)  # pytest would take minutes to explain a difference
    assert is_repeated
