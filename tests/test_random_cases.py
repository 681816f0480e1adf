"""A seeded sweep. `--stress` makes it 2000 cases."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import random_cases
from operations import ON_GPU


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(2000 if metafunc.config.getoption("--stress") else 16))


@functools.partial(jax.jit, static_argnums=0)
def filled(size, byte):
    return jnp.full(size, byte, np.uint8)


def poison_free_memory(byte):
    """Fill blocks of every size and free them, for the next call's buffers to land in."""
    if ON_GPU:
        jax.block_until_ready(
            [filled(4**k, byte) for k in range(14, 3, -1) for _ in range(1 + (k < 12) * 3)]
        )


def test_a_random_case_is_right_and_repeats_its_bits(seed):
    rng = np.random.default_rng(seed)
    case = random_cases.draw(rng)
    print(case)
    operands = case.operands(rng)
    on_device = jax.device_put(case.given(*operands))
    function, results = case.function().lower(*on_device).compile(), []
    for byte in 0xFF, 0x7E:  # NaN, and a huge number
        poison_free_memory(byte)
        results.append(jax.device_get(function(*on_device)))
    if seed % 16 == 15:
        jax.clear_caches()  # or the programs would fill the GPU
    case.check(operands, results[0])
    first, second = ([x.tobytes() for x in jax.tree.leaves(result)] for result in results)
    is_repeated = first == second  # pytest would take minutes to explain a difference
    assert is_repeated
