"""A seeded sweep. `--stress` makes it 2000 plain dense cases, and 37 of each other kind."""

import functools
import zlib

import jax
import numpy as np
import pytest
from support import (
    random_cases,
    random_exact,
    random_factors,
    random_least_squares,
    random_sparse,
    random_spectral,
)
from support.poison import assert_same_bits, compiled_call, results_on_poison

from jaxsolve import sparse
from jaxsolve.sparse._methods import settings

DRAWS = {
    "cholesky": random_factors.draw_cholesky,
    "lu": random_factors.draw_lu,
    "triangle": random_factors.draw_triangle,
    "qr": random_factors.draw_qr,
    "decomposition": random_factors.draw_svd,
    "svd": functools.partial(random_least_squares.draw, method="svd"),
    "damped": functools.partial(random_least_squares.draw, method="qr"),
    "pencil": random_spectral.draw_pencil,
    "power": random_spectral.draw_power,
    "exact_solve": random_exact.draw_solve,
    "exact_matmul": random_exact.draw_product,
    "exact_det": random_exact.draw_determinant,
    "sparse_product": random_sparse.draw_product,
    "sparse_solve": random_sparse.draw_direct,
    "gmres": functools.partial(random_sparse.draw_iterative, solver="gmres"),
    "cg": functools.partial(random_sparse.draw_iterative, solver="cg"),
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        few, many = (1, 37) if "kind" in metafunc.fixturenames else (16, 2000)
        metafunc.parametrize("seed", range(many if metafunc.config.getoption("--stress") else few))


@pytest.fixture
def deterministic_cudss():
    before = settings.deterministic
    sparse.configure(deterministic=True)
    yield
    sparse.configure(deterministic=before)


def run_twice(call, seed):
    results = results_on_poison(call)
    if seed % 16 == 15:
        jax.clear_caches()  # or the programs would fill the GPU
    return results


@pytest.mark.sample(2)
def test_a_random_case_is_right_and_repeats_its_bits(seed):
    rng = np.random.default_rng(seed)
    case = random_cases.draw(rng)
    print(case)
    operands = case.operands(rng)
    first, second = run_twice(compiled_call(case.function(), *case.given(*operands)), seed)
    case.check(operands, first)
    assert_same_bits(first, second)


@pytest.mark.sample(2)
@pytest.mark.usefixtures("deterministic_cudss")
@pytest.mark.parametrize("kind", DRAWS)
def test_a_random_case_of_another_kind(kind, seed):
    rng = np.random.default_rng([zlib.crc32(kind.encode()), seed])
    trial = DRAWS[kind](rng)
    first, second = run_twice(trial.call, seed)
    trial.check(first)
    if trial.repeats:
        assert_same_bits(first, second)
    else:
        trial.check(second)
