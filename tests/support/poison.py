"""Runs a call twice, on memory that holds different rubbish, to show any that it fails to write."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from support.operations import ON_GPU

POISONS = 0xFF, 0x7E  # NaN, and a huge number
_LADDER = [4**k for k in range(14, 3, -1) for _ in range(1 + (k < 12) * 3)]


@functools.partial(jax.jit, static_argnums=0)
def filled(size, byte):
    return jnp.full(size, byte, np.uint8)


def addresses(array):
    start = array.unsafe_buffer_pointer()
    return range(start, start + array.nbytes)


@functools.cache
def _on_device(byte):
    """Sent with each fill, it could take the gap that the fill is meant for."""
    return jnp.uint8(byte)


def _poison_blocks(sizes, byte):
    blocks = jax.block_until_ready([filled(size, _on_device(byte)) for size in sizes])
    return list(map(addresses, blocks))


class Call(NamedTuple):
    run: Callable
    buffer_sizes: tuple[int, ...] = ()  # in bytes, where they are known


def compiled_call(function, *operands):
    """Compile and transfer now, since either would overwrite the poison."""
    operands = jax.device_put(operands)
    program = jax.jit(function).lower(*operands).compile()
    results = [x.size * x.dtype.itemsize for x in jax.tree.leaves(program.out_info)]
    sizes = filter(None, [*results, program.memory_analysis().temp_size_in_bytes])
    return Call(functools.partial(program, *operands), tuple(sizes))


def poison_for(call, byte):
    """Fill and free the blocks that its buffers will land in, and return their addresses."""
    _poison_blocks(call.buffer_sizes, byte)  # to compile these fills before the poison is laid
    # XLA takes the gap that fits best, which in a used pool may be one that the ladder missed.
    return _poison_blocks(_LADDER, byte) + _poison_blocks(call.buffer_sizes, byte)


def results_on_poison(call):
    results = []
    for byte in POISONS:
        if ON_GPU:
            poison_for(call, byte)
        results.append(jax.device_get(call.run()))
    return results


def _bits(result):
    leaves = map(np.asarray, jax.tree.leaves(result))
    return [x.tolist() if x.dtype == object else x.tobytes() for x in leaves]


def assert_same_bits(first, second):
    is_repeated = _bits(first) == _bits(second)  # pytest would take minutes to explain a difference
    assert is_repeated
