"""posv and gesv: accuracy on every route."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_solves
from support.matrices import DTYPES
from support.operations import BLOCKED, ON_GPU, ON_KERNELS

import jaxsolve

SOLVERS = pytest.mark.parametrize(
    ("solver", "matrix"),
    [(jaxsolve.posv, matrices.positive_definite), (jaxsolve.gesv, matrices.general)],
    ids=["posv", "gesv"],
)
# One order for each route, in float32 and in the wider dtypes.
ORDERS = pytest.mark.parametrize("n", [6, 40, 72, BLOCKED] if ON_KERNELS else [6, 72])


@pytest.mark.sample(1)
@SOLVERS
@pytest.mark.parametrize("dtype", DTYPES)
def test_small_orders(rng, solver, matrix, dtype):
    # On the CPU every order is the same LAPACK call.
    for n in range(1, 33) if ON_KERNELS else (1, 2, 32):
        a = matrix(rng, (301,), n, dtype)
        b = matrices.gaussian(rng, (301, n, 1 + n % 3), dtype)
        x, info = solver(a, b, return_info=True)
        assert np.all(info.ok)
        assert_solves(a, b, x)


@pytest.mark.sample(3)
@SOLVERS
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("batch", "n", "columns"), [(1, 33, 1), (1, 70, 3), (40, 33, 1), (40, 65, 4), (2, 300, 1)]
)
def test_large_orders(rng, solver, matrix, dtype, batch, n, columns):
    a = matrix(rng, (batch,), n, dtype)
    b = matrices.gaussian(rng, (batch, n, columns), dtype)
    assert_solves(a, b, solver(a, b))


@pytest.mark.sample(4)
@pytest.mark.skipif(not ON_KERNELS, reason="only the GPU has these routes")
@SOLVERS
@pytest.mark.parametrize("dtype", DTYPES)
def test_both_sides_of_each_change_of_route(rng, solver, matrix, dtype):
    limits = [48, 64, 80, 96, 112, 128, 160, 192, 224, 256]
    orders = [*limits, *(n + 1 for n in limits), 513, 1030]
    for n, batch, columns in [(n, 3, 1) for n in orders] + [
        (24, 300, 40),
        (70, 300, 70),
        (200, 40, 200),
        (170, 140, 1),
        (110, 3, 4),
    ]:
        a = matrix(rng, (batch,), n, dtype)
        b = matrices.gaussian(rng, (batch, n, columns), dtype)
        assert_solves(a[-2:], b[-2:], np.asarray(solver(a, b))[-2:])


@pytest.mark.exhaustive  # takes over a gigabyte of a GPU
@pytest.mark.skipif(not ON_GPU, reason="only the GPU shares a panel between blocks")
def test_more_shared_panels_than_the_gpu_holds_at_once(rng):
    a = np.resize(matrices.general(rng, (3,), 1100, np.float32), (70, 1100, 1100))
    b = matrices.gaussian(rng, (70, 1100, 1), np.float32)
    assert_solves(a, b, jaxsolve.gesv(a, b))


@pytest.mark.sample(3)
@SOLVERS
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [72, 600])
def test_long_sums_of_equal_terms(solver, matrix, dtype, n):
    sides = np.arange(n) < n // 3
    a = np.stack(
        [
            0.9 + 0.1 * np.eye(n),
            0.31 + 1e-3 * np.eye(n),
            0.7 * (sides[:, None] == sides) + 0.01 * np.eye(n),
        ]
    ).astype(dtype)
    b = np.full((3, n, 1), 0.3, dtype)
    assert_solves(a, b, solver(a, b))


@pytest.mark.sample(2)
@SOLVERS
@pytest.mark.parametrize(
    ("batch", "n", "columns"),
    [(70_000, 3, 1), (1, 7, 70_001), (3, 32, 100), (1, 33, 70_001), (3, 33, 70_001), (2, 1100, 2)],
)
def test_sizes_that_are_cut_into_pieces(rng, solver, matrix, batch, n, columns):
    a = matrix(rng, (batch,), n, np.float32)
    b = matrices.gaussian(rng, (batch, n, columns), np.float32)
    assert_solves(a, b, solver(a, b))


@pytest.mark.exhaustive  # takes over a gigabyte of a GPU
@pytest.mark.skipif(not ON_GPU, reason="only the GPU's routines limit the batch")
@SOLVERS
def test_more_large_members_than_one_vendor_call_takes(rng, solver, matrix):
    a, b = (
        matrix(rng, (100,), 81, np.complex128),
        matrices.gaussian(rng, (100, 81, 1), np.complex128),
    )
    x = solver(*(jnp.tile(y, (660, 1, 1)) for y in (a, b)))
    assert_solves(a, b, x[-100:])


@pytest.mark.sample(2)
@SOLVERS
@pytest.mark.parametrize("dtype", DTYPES)
@ORDERS
def test_badly_scaled_and_ill_conditioned(rng, solver, matrix, dtype, n):
    limits = np.finfo(dtype)
    plain = matrix(rng, (), n, dtype)
    grading = np.geomspace(1e-6, 1e6, n)
    a = np.stack(
        [
            plain * limits.max**0.8,
            plain * limits.tiny**0.7,
            grading[:, None] * plain * grading,
            matrices.with_spectrum(rng, np.geomspace(1, 100 * limits.eps, n), dtype),
        ]
    ).astype(dtype)
    b = matrices.gaussian(rng, (4, n, 1), dtype)
    assert_solves(a, b, solver(a, b))


@pytest.mark.sample(2)
@SOLVERS
@pytest.mark.parametrize("dtype", DTYPES)
@ORDERS
def test_both_operands_near_the_ends_of_the_range(rng, solver, matrix, dtype, n):
    limits = np.finfo(dtype)
    scales = np.array([limits.max / 1000, limits.tiny * 1e4], dtype)[:, None, None]
    a = matrix(rng, (2,), n, dtype) * scales
    b = matrices.gaussian(rng, (2, n, 1), dtype) * scales
    if not ON_GPU:  # XLA's CPU back end reads subnormal numbers as zero
        for parts in a.view(limits.dtype), b.view(limits.dtype):
            parts[np.abs(parts) < limits.tiny] = 0
    assert_solves(a, b, solver(a, b))


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [2, 40, 72, BLOCKED])
@pytest.mark.parametrize("solver", [jaxsolve.posv, jaxsolve.gesv, jaxsolve.gels])
def test_pivots_whose_reciprocals_are_subnormal(solver, n):
    a = np.kron(np.eye(n // 2), [[2, 1], [1, 2]]).astype(np.float32) * np.float32(5e37)
    np.testing.assert_allclose(solver(a, np.full(n, 5e37, np.float32)), 1 / 3, rtol=1e-6)


@ORDERS
def test_gesv_pivots(rng, n):
    a = np.eye(n)[rng.permutation(n)] + 1e-20 * np.eye(n)
    b = matrices.gaussian(rng, (n, 1), np.float64)
    assert_solves(a, b, jaxsolve.gesv(a, b))


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@ORDERS
@pytest.mark.parametrize("uplo", ["L", "U"])
def test_posv_reads_one_triangle(rng, uplo, n, dtype):
    a = matrices.positive_definite(rng, (3,), n, dtype)
    b = matrices.gaussian(rng, (3, n, 1), dtype)
    assert_solves(a, b, jaxsolve.posv(matrices.spoil_other_triangle(a, uplo), b, uplo=uplo))


@ORDERS
def test_posv_uses_the_hermitian_part(rng, n):
    noise = matrices.general(rng, (), n, np.complex128) / 1000
    a = matrices.positive_definite(rng, (), n, np.complex128) + noise - matrices.adjoint(noise)
    b = matrices.gaussian(rng, (n, 1), np.complex128)
    assert_solves(matrices.hermitian_part(a), b, jaxsolve.posv(a, b))


@pytest.mark.parametrize("n", [2, 40, 72, BLOCKED])
def test_the_hermitian_part_does_not_overflow(n):
    x = jaxsolve.posv(np.eye(n, dtype=np.float32) * 3e38, np.full(n, 1.5e38, np.float32))
    np.testing.assert_allclose(x, 0.5, rtol=1e-6)


def test_solve_chooses_by_assume_a():
    a, b = np.array([[2.0, 1.0], [0.0, 2.0]]), np.array([4.0, 4.0])
    np.testing.assert_allclose(jaxsolve.solve(a, b), [1, 2])
    assert np.isnan(jaxsolve.solve(a, b, assume_a="pos")).all()
    x, info = jaxsolve.solve(a, b, assume_a="pos", uplo="L", return_info=True)
    np.testing.assert_allclose(x, [2, 2])
    assert info.ok


@pytest.mark.skipif(not ON_KERNELS, reason="only the fused kernels promise this")
@pytest.mark.parametrize("solver", [jaxsolve.posv, jaxsolve.gesv])
@pytest.mark.parametrize("n", [4, 70])
def test_asking_for_info_launches_no_second_kernel(solver, n):
    operands = np.ones((9, n, n), np.float32), np.ones((9, n, 1), np.float32)
    compiled = jax.jit(lambda a, b: solver(a, b, return_info=True)).lower(*operands).compile()
    assert compiled.as_text().count("custom_call_target") == 1
