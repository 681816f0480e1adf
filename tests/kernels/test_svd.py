"""The SVD's own source, run through tests/kernels/shim under ASan and UBSan."""

import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_is_svd, assert_singular_values
from support.matrices import DTYPES
from support.svd_shim import Plan, svd

from jaxsolve import Status


def assert_decomposes(a, *options):
    *triplets, status = svd(a, *options)
    assert not status.any()
    assert_is_svd(a, *triplets)


@pytest.mark.sample(3)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (8, 5), (16, 16), (27, 4), (32, 32)], ids=str)
def test_hard_small_matrices(rng, shape, dtype):
    a = matrices.hard_for_svd(rng, *shape, dtype)
    assert_decomposes(a if shape[1] < 16 else a[rng.permutation(len(a))[:8]], "complete")


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_small_order(rng, dtype):
    for m in range(1, 33):
        for n in {m, rng.integers(1, m + 1)}:
            assert_decomposes(matrices.gaussian(rng, (133 if m <= 3 else 2, m, n), dtype))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", [9, 17])
def test_a_large_batch_gets_fewer_lanes(rng, side, dtype):
    assert_decomposes(matrices.gaussian(rng, (515, side, 2), dtype))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
def test_hard_large_matrices(rng, dtype):
    a = matrices.hard_for_svd(rng, 35, 35, dtype)
    assert_decomposes(a, "reduced", Plan())
    assert_singular_values(a, svd(a, "values", Plan())[1])


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    ("n", "dtype", "plan"),
    [
        (33, np.complex64, ()),
        (34, np.complex128, Plan(blocks=3, rows_on_chip=5)),
        (37, np.float32, Plan(blocks=10, threads=64, row_lanes=32, rows_on_chip=4)),
        (66, np.float64, Plan(threads=128, row_lanes=1, rows_on_chip=20)),
    ],
)
def test_every_plan_is_correct(rng, n, dtype, plan):
    assert_decomposes(matrices.gaussian(rng, (1, n, n), dtype), "reduced", plan)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_value_at_any_power_of_two_beside_many_that_deflate(dtype):
    a = np.tile(np.eye(34, dtype=dtype), (12, 1, 1))
    a[:, 16, 17], a[:, 17, 17] = 0.5, 0.5 ** np.arange(12)
    assert_decomposes(a[..., ::-1].copy(), "reduced", Plan())


@pytest.mark.sample(2)
@pytest.mark.parametrize("wanted", ["values", "right", "reduced"])
@pytest.mark.parametrize("n", [3, 33])
def test_a_member_fails_alone_also_in_pieces(rng, n, wanted):
    a = matrices.gaussian(rng, (4, n, n), np.float32)
    a[0, 1, 2], a[1, -1, 0], a[3] = np.nan, -np.inf, np.finfo("f4").max / 2
    *results, status = svd(a, wanted, Plan(), free_bytes=40_000)
    assert status.tolist() == [Status.NOT_FINITE] * 2 + [Status.OK, Status.NOT_FINITE]
    assert_singular_values(a[2], results[1][2])
    for found, alone in zip(results, svd(a[2:3], wanted, Plan()), strict=False):
        assert np.isnan(found[[0, 1, 3]]).all()
        np.testing.assert_array_equal(found[2], alone[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_block_of_small_values_keeps_their_digits(rng, dtype):
    a, small = np.eye(5, dtype=dtype)[None], matrices.gaussian(rng, (3, 3), dtype) * 1e-20
    a[0, 2:, 2:] = small
    assert_singular_values(small, svd(a, "values")[1][0, 2:])
