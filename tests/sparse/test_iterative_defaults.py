"""GMRES and CG are right by default, whatever the units, or else they fail."""

import functools

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from support.sparse_matrices import assert_close, definite, dominant, normal, poisson, scattered

import jaxsolve.lineax
from jaxsolve import Status, sparse
from jaxsolve.sparse import CSR
from jaxsolve.sparse._sizes import scattered_probe

N = 100
FULL = CSR.from_dense(np.ones((N, N)))
SECOND_DIFFERENCE = 2 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1)

both_solvers = pytest.mark.parametrize("solver", [sparse.gmres, sparse.cg])
both_forms = pytest.mark.parametrize("form", ["stored", "function"])
both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def as_form(form, m):
    if form == "stored":
        return FULL.with_values(m.ravel())
    return lambda x: jnp.matmul(m, x, precision="highest")


@functools.partial(jax.jit, static_argnums=(0, 1))
def solve(solver, form, m, b):
    """One program serves every matrix of order N."""
    return solver(as_form(form, m), b, return_info=True)


def penalised(penalty):
    """Return a system whose solution is all ones."""
    ends = np.isin(np.arange(N), [0, N - 1])
    return SECOND_DIFFERENCE + np.diag(penalty * ends), (penalty + 1) * ends


def scales(rng):
    """Powers of two that vary a little or a lot, at random or in two groups."""
    most = rng.choice([3, 10, 30])
    groups = np.where(np.arange(N) < rng.choice([1, N // 2, N - 1]), most, -most)
    return 2.0 ** (groups if rng.random() < 0.5 else rng.integers(-most, most + 1, N))


@pytest.mark.sample(1)
@both_solvers
def test_a_small_row_counts(solver):
    sizes = np.array([1e5, 1], np.float32)
    assert_close(solver(CSR.from_dense(np.diag(sizes)), sizes), np.ones(2), 1e-6)


@pytest.mark.sample(1)
@both_solvers
@both_forms
def test_boundary_conditions_by_penalty(solver, form):
    for penalty in 1e12, 1e30:
        assert_close(solve(solver, form, *penalised(penalty))[0], np.ones(N), 2e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "solver", [jaxsolve.lineax.GMRES(), jaxsolve.lineax.CG()], ids=["gmres", "cg"]
)
def test_boundary_conditions_by_penalty_through_lineax(solver):
    m, b = penalised(1e12)

    def middle(b):
        return lx.linear_solve(lx.MatrixLinearOperator(jnp.asarray(m)), b, solver).value[N // 2]

    value, gradient = jax.jit(jax.value_and_grad(middle))(b)
    assert abs(value - 1) < 2e-5
    np.testing.assert_allclose(gradient, np.linalg.inv(m)[N // 2], rtol=2e-5)


@pytest.mark.sample(1)
@both_solvers
@both_forms
def test_a_matrix_near_the_ends_of_the_range(rng, solver, form):
    m, b = poisson(10).toarray(), normal(rng, N, np.float32)
    for scale in 1e-30, 1e30:
        x, _ = solve(solver, form, (scale * m).astype(np.float32), b)
        assert_close(scale * np.asarray(x, float), np.linalg.solve(m, b), 1e-3)


@pytest.mark.sample(1)
@both_solvers
@both_forms
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_units_change_neither_the_status_nor_the_error(rng, solver, form, dtype):
    def error(m, b, rows, columns):
        scaled = (rows[:, None] * m * columns).astype(dtype)
        x, info = solve(solver, form, scaled, (rows * b).astype(dtype))
        assert info.ok
        return np.abs(columns * np.asarray(x) - np.linalg.solve(m, b)).max()

    for trial in range(12):
        if solver is sparse.cg:
            m = definite(rng, N, dtype) if trial % 3 else poisson(10)
        else:
            m = dominant(rng, N, dtype) if trial % 3 else poisson(10, wind=2)
        m, b, units, ones = m.toarray() * np.ones(N), normal(rng, N, dtype), scales(rng), np.ones(N)
        limit = 100 * error(m, b, ones, ones)
        for sides in [(units, units)] if solver is sparse.cg else [(units, ones), (ones, units)]:
            assert error(m, b, *sides) <= limit


@pytest.mark.sample(1)
@both_solvers
def test_units_do_not_change_the_derivatives(rng, solver):
    m, b, weights, units = definite(rng, N).toarray(), normal(rng, N), normal(rng, N), scales(rng)

    def total(factor, b):
        scaled = np.outer(units, units) * (m + factor * np.eye(N))
        return (weights * units * solver(as_form("stored", scaled), units * b)).sum()

    in_factor, in_b = jax.jit(jax.grad(total, (0, 1)))(0.0, b)
    adjoint = np.linalg.solve(m, weights)
    assert_close(in_b, adjoint, 1e-6)
    assert_close(in_factor, -adjoint @ np.linalg.solve(m, b), 1e-6)


@both_solvers
@both_forms
def test_uneven_rows_do_not_cost_a_cluster_of_eigenvalues(rng, solver, form):
    u, b = normal(rng, (N, 3)) * np.exp(1.5 * normal(rng, (N, 1))), normal(rng, N)
    m = np.eye(N) + u @ u.T
    x, info = solve(solver, form, m, b)
    assert_close(x, np.linalg.solve(m, b), 1e-7)
    assert info.iterations <= 8


def graph_laplacian(rng):
    weights = abs(scattered(rng, (N, N)).toarray()) + np.eye(N, k=1)
    return np.diag((weights + weights.T).sum(axis=1)) - weights - weights.T


def with_singular_block(rng, is_symmetric):
    size, m = rng.integers(2, 20), np.eye(N)
    left = normal(rng, (size, size - 1))
    m[:size, :size] = left @ (left.T if is_symmetric else normal(rng, (size - 1, size)))
    return m


@pytest.mark.sample(1)
@both_solvers
@both_forms
@both_precisions
def test_a_system_without_a_solution_fails(rng, solver, form, dtype):
    for trial in range(24):
        is_symmetric = solver is sparse.cg or trial % 2
        m = with_singular_block(rng, is_symmetric) if trial % 3 else graph_laplacian(rng)
        null, b = np.linalg.svd(m)[0][:, -1], normal(rng, N)
        b += null * (rng.choice([1, 0.01]) * np.linalg.norm(b) - null @ b)
        x, info = solve(solver, form, m.astype(dtype), b.astype(dtype))
        assert not info.ok
        assert np.isnan(x).all()


@pytest.mark.sample(2)
@both_precisions
@pytest.mark.parametrize("chain", [2, 3])
def test_a_null_vector_that_is_orthogonal_to_the_left_one_fails(rng, dtype, chain):
    q, m = np.linalg.qr(normal(rng, (8, 8)))[0], np.eye(N)
    for share in [1e-2, 3e-3] * 15:
        jordan, b = np.diag(rng.uniform(1, 2, 8)), normal(rng, N)
        jordan[:chain, :chain] = np.eye(chain, k=1)
        m[:8, :8], null = q @ jordan @ q.T, q[:, chain - 1]
        b[:8] += null * (share * np.linalg.norm(b) - null @ b[:8])
        assert not solve(sparse.gmres, "stored", m.astype(dtype), b.astype(dtype))[1].ok


def defective(rng):
    """Return a matrix with a Jordan block at zero, and its left null vector."""
    chain, q, m = rng.integers(2, 5), np.eye(N), np.diag(rng.uniform(1, 2, N) ** (np.arange(N) < 8))
    q[:8, :8], m[:chain, :chain] = np.linalg.qr(normal(rng, (8, 8)))[0], np.eye(chain, k=1)
    return q @ m @ q.T, q[:, chain - 1]


def test_a_defective_system_that_barely_lacks_a_solution_fails(rng):
    for share in np.geomspace(3e-7, 1e-4, 16):
        (m, null), b = defective(rng), normal(rng, N)
        b += null * (share * np.linalg.norm(b) - null @ b)
        assert not solve(sparse.gmres, "stored", m, b)[1].ok


def test_a_left_null_vector_that_the_first_probe_misses_fails(rng):
    probe = np.asarray(scattered_probe(jnp.uint32(0), jnp.ones(N)))
    for _ in range(4):
        (m, null), b = defective(rng), normal(rng, N)
        b += null * (1e-3 * np.linalg.norm(b) - null @ b)
        turned = np.append(normal(rng, 8), np.zeros(N - 8))
        turned[:8] -= probe[:8] * (turned @ probe) / (probe[:8] @ probe[:8])
        axis = null - turned / np.linalg.norm(turned)
        mirror = np.eye(N) - 2 * np.outer(axis, axis) / (axis @ axis)
        assert not solve(sparse.gmres, "stored", mirror @ m @ mirror, mirror @ b)[1].ok


def test_a_defective_system_with_a_solution_is_solved(rng):
    for _ in range(100):
        m, _ = defective(rng)
        b = m @ normal(rng, N)
        x, _ = solve(sparse.gmres, "stored", m.astype(np.float32), b.astype(np.float32))
        assert_close(m @ np.asarray(x), b, 1e-3)


@pytest.mark.sample(1)
@both_precisions
def test_a_matrix_that_is_far_from_normal_is_not_singular(rng, dtype):
    m, b = np.eye(N), normal(rng, N)
    m[:20, :20] -= (1e-3 / np.finfo(dtype).eps) ** (1 / 20) * np.eye(20, k=-1)
    x, _ = solve(sparse.gmres, "stored", m.astype(dtype), b.astype(dtype))
    assert_close(x, np.linalg.solve(m, b), 1e-2)


@both_solvers
@both_precisions
def test_a_singular_system_with_a_solution_is_solved(rng, solver, dtype):
    m = graph_laplacian(rng)
    b = m @ normal(rng, N)
    x, _ = solve(solver, "stored", m.astype(dtype), b.astype(dtype))
    assert_close(m @ np.asarray(x), b, 1e-3)


@pytest.mark.sample(1)
@both_forms
def test_cg_does_not_average_a_matrix_that_is_not_hermitian(rng, form):
    solved = 0
    for skew in 1e-6, 1e-3, 0.1, 0.5, 1:
        m, b = definite(rng, N).toarray(), normal(rng, N)
        m -= skew * np.tril(m, -1)
        x, info = solve(sparse.cg, form, m, b)
        solved += bool(info.ok)
        if info.ok:
            assert_close(x, np.linalg.solve(m, b), 1e-6)
        else:
            assert np.isnan(x).all()
    assert solved >= 2


@pytest.mark.exhaustive
@both_forms
def test_rounding_level_is_success_by_default(form):
    m = poisson(200)
    a, b = CSR.from_scipy(m.astype(np.float32)), np.ones(200**2, np.float32)

    def total(b):
        x = sparse.cg(a if form == "stored" else a.__matmul__, b)
        return x.sum(), x

    gradient, x = jax.jit(jax.grad(total, has_aux=True))(b)
    expected = scipy.sparse.linalg.cg(m, b.astype(float), rtol=1e-10)[0]
    assert_close(x, expected, 1e-4)
    assert_close(gradient, expected, 1e-4)


@pytest.mark.sample(1)
@both_solvers
def test_a_gradient_may_be_harder_than_the_value(solver):
    line = scipy.sparse.csr_array(SECOND_DIFFERENCE)
    a, b = CSR.from_scipy(line.astype(np.float32)), (-1) ** np.arange(N, dtype=np.float32)
    gradient = jax.jit(jax.grad(lambda b: solver(a, b, rtol=1e-5).sum()))(b)
    assert_close(gradient, np.linalg.solve(SECOND_DIFFERENCE, np.ones(N)), 1e-3)


@pytest.mark.sample(3)
@both_solvers
@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.clip(2 * x, -10, 10),
        lambda x: 2 * x / jnp.maximum(1, jnp.abs(x) / 5),
        lambda x: 2 * x - (x / 5).astype(np.int32).astype(x.dtype),
    ],
    ids=["clip", "quotient", "cast"],
)
def test_a_function_that_saturates_fails(solver, function):
    run = jax.jit(lambda b: solver(function, b, return_info=True))
    x, info = run(np.float32([100]))
    assert info.code == Status.NOT_CONVERGED
    assert np.isnan(x).all()
    assert_close(run(np.float32([3]))[0], [1.5], 1e-6)


@pytest.mark.sample(1)
@both_solvers
def test_a_guess_that_is_far_too_large(rng, solver):
    m, b = poisson(6), normal(rng, 36)
    a = CSR.from_scipy(m.astype(np.float32))
    for size in 1e-3, 1e-8, 1e-20, 1e-30:
        x = solver(a, (size * b).astype(np.float32), x0=np.ones(36, np.float32))
        assert_close(np.asarray(x, float) / size, np.linalg.solve(m.toarray(), b), 1e-3)


def test_a_second_transpose_has_neither_atol_nor_x0(rng):
    m, b = dominant(rng, 20), normal(rng, 20)
    a = CSR.from_scipy(m)

    def transposed(v):
        solve = functools.partial(sparse.gmres, a, rtol=0, atol=1e-6, x0=np.ones(20))
        return jax.linear_transpose(solve, b)(v)[0]

    gradient = jax.jit(jax.grad(lambda v: 1e-12 * b @ transposed(v)))(b)
    assert_close(gradient, 1e-12 * np.linalg.solve(m.toarray(), b), 1e-6)
