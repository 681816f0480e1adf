"""The sparse kernels' own source, run through tests/kernels/shim under ASan and UBSan."""

import numpy as np
import pytest
import scipy.sparse
from support import host_shim
from support.sparse_matrices import (
    arrow,
    assert_close,
    dominant,
    every_dtype,
    incomplete_lu,
    normal,
    scattered,
)

from jaxsolve.sparse import CSR, _levels

FACTORS = np.array([1, -2])  # the two members of each batch


def run(routine, matrices, numbers, inputs, outputs):
    dtype, sizes, arrays = matrices[0].dtype, [], []
    for m in matrices:
        sizes += m.shape[0], m.nnz
        a = CSR.from_scipy(m)
        arrays += a.pattern.indptr, a.pattern.indices, np.outer(FACTORS, a.values).astype(dtype)
    shapes = [(shape, dtype) for shape in outputs]
    return host_shim.run(
        "sparse", [routine, dtype.name], (2, *sizes, *numbers), [*arrays, *inputs], shapes
    )


@pytest.mark.sample(5)
@every_dtype
@pytest.mark.parametrize("per_row", [0, 3, 8, 20, 40, 300])
def test_products_with_vectors(rng, dtype, per_row):
    m = scattered(rng, (301, 600), per_row, dtype).tolil()
    m[-1] = normal(rng, 600, dtype)  # too long for its own lanes
    x = normal(rng, (2, 2, 600), dtype)
    [y] = run("multiply", [m], (600, 2), [x], [(2, 2, 301)])
    assert_close(y, FACTORS[:, None, None] * x @ m.toarray().T, 16 * np.finfo(dtype).eps)


@every_dtype
def test_products_of_rows(rng, dtype):
    left, right = arrow(rng, 40, dtype), scattered(rng, (23, 40), 2, dtype)
    wanted = scattered(rng, (40, 23), 3, dtype)
    [values] = run("rows", [left, right, wanted], (), [], [(2, wanted.nnz)])
    expected = (left @ right.T).toarray()[wanted.nonzero()]
    assert_close(values, np.outer(FACTORS**2, expected), 8 * np.finfo(dtype).eps)


def check_ilu(rng, m):
    n, tolerance = m.shape[0], 16 * np.finfo(m.dtype).eps
    schedule = _levels.schedule(CSR.from_scipy(m).pattern)
    b = normal(rng, (2, 3, n), m.dtype)
    numbers = 3, len(schedule.offsets) - 1, len(schedule.runs) // 3
    factors, x = run("ilu", [m], numbers, [*schedule, b], [(2, m.nnz), b.shape])
    lower, upper = incomplete_lu(m)
    unit = np.tril(lower, -1) + np.triu(upper / upper.diagonal()[:, None], 1)
    assert_close(factors[0], (unit + np.diag(upper.diagonal()))[m.nonzero()], tolerance)
    assert_close(x, b @ np.linalg.inv(lower @ upper).T / FACTORS[:, None, None], tolerance)
    return schedule.runs.reshape(-1, 3)


@every_dtype
def test_ilu(rng, dtype):
    check_ilu(rng, dominant(rng, 90, dtype, per_row=12).sorted_indices())
    check_ilu(rng, arrow(rng, 50, dtype))


@pytest.mark.parametrize(("width", "launches"), [(1024, 1), (1025, 2)])
def test_ilu_with_a_level_as_wide_as_a_block(rng, width, launches):
    blocks = [arrow(rng, 5), scipy.sparse.eye_array(width - 141), *[arrow(rng, 2)] * 140]
    assert len(check_ilu(rng, scipy.sparse.block_diag(blocks, "csr"))) == launches


@pytest.mark.parametrize("count", [1, 512, 2051])
def test_a_comparison_sees_each_bit(rng, count):
    def compare(words, reference):
        return host_shim.run(
            "sparse", ["compare", "float32"], [count], [words, reference], [(2, np.int64)]
        )[0]

    words = rng.integers(2**32, size=count, dtype=np.uint32)
    other = words.copy()
    other[-1] ^= 1
    same, differing, changed = compare(words, words), compare(words, other), compare(other, words)
    assert (same[0], differing[0]) == (0, 1)
    assert same[1] == differing[1] != changed[1]
