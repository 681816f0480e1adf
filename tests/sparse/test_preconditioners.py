"""ILU(0) and algebraic multigrid."""

import tracemalloc

import brusselator
import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from support.sparse_matrices import (
    arrow,
    assert_close,
    dominant,
    every_dtype,
    graph_laplacian,
    incomplete_lu,
    normal,
    poisson,
    real_and_complex,
)

from jaxsolve import Status, sparse
from jaxsolve.sparse import CSR
from jaxsolve.sparse._coarsening import prolongators

both_kinds = pytest.mark.parametrize("build", [sparse.ilu0, sparse.amg])


def iterations(a, b, preconditioner, solver=sparse.gmres):
    _, info = solver(a, b, preconditioner=preconditioner, return_info=True)
    info.check()
    return int(info.iterations)


def check_ilu(m, r):
    lower, upper = incomplete_lu(m)
    ours, tolerance = sparse.ilu0(CSR.from_scipy(m)), 16 * np.finfo(m.dtype).eps
    halfway = scipy.linalg.solve_triangular(lower, r, lower=True)
    assert_close(ours @ r, scipy.linalg.solve_triangular(upper, halfway), tolerance)
    halfway = scipy.linalg.solve_triangular(upper, r, trans="T")
    assert_close(ours.T @ r, scipy.linalg.solve_triangular(lower.T, halfway), tolerance)


@pytest.mark.sample(2)
@every_dtype
def test_ilu_is_the_textbook_one(rng, dtype):
    check_ilu(dominant(rng, 120, dtype, per_row=12), normal(rng, (120, 2), dtype))


def test_ilu_with_dense_rows(rng):
    check_ilu(arrow(rng, 300), normal(rng, 300))


def test_ilu_with_wide_and_narrow_levels(rng):
    """It is exact for tridiagonal blocks. Two levels have 3000 rows, two 1000, the rest 1."""
    lengths = [2] * 2000 + [4] * 999 + [50]
    links = np.concatenate([[*normal(rng, k - 1), 0] for k in lengths])[:-1]
    m = scipy.sparse.diags_array(
        [links, np.full(sum(lengths), 9.0), -2 * links], offsets=[-1, 0, 1]
    ).tocsr()
    a, x = CSR.from_scipy(m), normal(rng, (m.shape[0], 2))
    stack = a.with_values(np.stack([a.values, 2 * a.values]))
    assert_close(jax.vmap(lambda a: sparse.ilu0(a) @ (m @ x))(stack), np.stack([x, x / 2]), 1e-14)


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("dense", "status", "index"),
    [
        ([[1, 1, 0], [1, 1, 1], [0, 1, 1]], Status.SINGULAR, 2),
        ([[0, 1], [1, 0]], Status.SINGULAR, 1),
        ([[1, np.nan], [0, 1]], Status.NOT_FINITE, 0),
        ([[1e-300, 1e300], [1e300, 1]], Status.NOT_FINITE, 0),
    ],
)
def test_a_failed_ilu_is_reported_by_the_solver_too(dense, status, index):
    a, b = CSR.from_dense(np.array(dense, float)), np.ones(len(dense))
    m = sparse.ilu0(a)
    for info in m.info, sparse.gmres(a, b, preconditioner=m, return_info=True)[1]:
        assert (info.code, info.index) == (status, index)
    assert np.isnan(m @ b).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [32, 96])
def test_multigrid_needs_few_steps_at_any_size(rng, n):
    pattern, state = brusselator.jacobian_pattern(n), brusselator.initial_state(n)
    jacobian = jax.jit(
        lambda y: sparse.jacobian(lambda y: brusselator.vector_field(0, y), y, pattern)
    )
    w, b = (-0.003 * jacobian(state)).add_diagonal(1), normal(rng, 2 * n * n)
    m = sparse.amg(w)
    assert m.sizes[-1] <= 200
    assert iterations(w, b, m) <= 12
    later = (-0.03 * jacobian(np.full_like(state, 2))).add_diagonal(1)
    assert iterations(later, b, jax.jit(lambda m, a: m.update(a))(m, later)) <= 12


@pytest.mark.sample(1)
@real_and_complex
def test_an_update_forms_galerkin_products(rng, dtype):
    a = CSR.from_scipy(poisson(24))
    other = a.with_values(a.values * (1 + 0.1 * normal(rng, a.nnz, dtype)))
    m, expected = sparse.amg(a).update(other), other.to_scipy()
    assert len(m.sizes) > 2
    for transfer, level in zip(m._transfers, m._levels[1:], strict=True):
        p = transfer.prolongation.to_scipy()
        expected = p.T @ expected @ p
        assert_close(level.a.to_dense(), expected.toarray(), 1e-14)


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("solver", "matrix"),
    [
        (sparse.cg, poisson(40)),
        (sparse.cg, poisson(40).astype(np.float32)),
        (sparse.gmres, -1e-20 * poisson(40)),
        (sparse.gmres, 10j * poisson(40) + scipy.sparse.eye_array(1600)),
    ],
    ids=["poisson", "single", "negative", "schroedinger"],
)
def test_multigrid_on_other_equations(rng, solver, matrix):
    a = CSR.from_scipy(matrix)
    assert iterations(a, normal(rng, 1600, a.dtype), sparse.amg(a), solver) <= 12


@pytest.mark.exhaustive
def test_multigrid_helps_with_strong_convection(rng):
    a, b = CSR.from_scipy(poisson(40, wind=100)), normal(rng, 1600)
    assert iterations(a, b, sparse.amg(a)) < iterations(a, b, None) / 10


def test_multigrid_on_a_singular_neumann_problem(rng):
    m, b = poisson(30), normal(rng, 900)
    a = CSR.from_scipy(m).add_diagonal(-m.sum(axis=1))
    assert iterations(a, b - b.mean(), sparse.amg(a), sparse.cg) <= 12


def random_graph(rng, n):
    return graph_laplacian(rng, n, 5) + 1e-3 * scipy.sparse.eye_array(n)


def bordered(rng, n):
    line = scipy.sparse.diags_array([-1.0, 2.1, -1], offsets=[-1, 0, 1], shape=(n, n))
    border = np.full((n, 1), -1e-3)
    return scipy.sparse.block_array([[line, border], [border.T, [[1 + 1e-3 * n]]]])


def separate_graphs(rng, n):
    """Each has a null vector, and the small ones shrink to a point."""
    return scipy.sparse.block_diag([graph_laplacian(rng, size, 3) for size in (n, 2, 3, 4)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("make", [random_graph, bordered, separate_graphs])
def test_multigrid_keeps_its_levels_sparse(rng, make):
    m = make(rng, 4000)
    a = CSR.from_scipy(m)
    multigrid = sparse.amg(a)
    assert multigrid.sizes[-1] <= 200
    assert sum(level.a.nnz for level in multigrid._levels) < 4 * a.nnz
    assert iterations(a, m @ normal(rng, m.shape[0]), multigrid, sparse.cg) <= 12


@pytest.mark.parametrize("n", [15_000, 60_000])
def test_the_coarsening_of_a_random_graph_takes_linear_memory(rng, n):
    m = CSR.from_scipy(random_graph(rng, n)).to_scipy()
    tracemalloc.start()
    try:
        last = prolongators(m)[-1]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert last.shape[1] <= 200
    assert peak < 400 * m.nnz


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [0, 5, 3000])
@both_kinds
def test_a_diagonal_matrix(rng, build, n):
    a = CSR.from_scipy(scipy.sparse.diags_array(1 + rng.random(n)))
    assert iterations(a, np.ones(n), build(a)) == min(n, 1)


@pytest.mark.sample(1)
@both_kinds
def test_the_transpose_is_that_of_the_product(rng, build):
    m = build(CSR.from_scipy((1 + 0.5j) * poisson(16, wind=2)))
    r = normal(rng, 256, np.complex128)
    expected = np.asarray(m @ np.eye(256)).T @ r
    assert_close(m.T @ r, expected, 1e-13)
    assert_close(jax.vjp(lambda r: m @ r, r)[1](r)[0], expected, 1e-13)


@pytest.mark.sample(1)
@both_kinds
def test_single_precision_serves_a_complex_system_in_double(rng, build):
    a = CSR.from_scipy(poisson(16))
    assert iterations(a, normal(rng, 256, np.complex128), build(a.astype(np.float32))) < 25


@both_kinds
def test_an_update_must_keep_to_the_pattern(build):
    m = build(CSR.from_scipy(poisson(3)))
    assert_close(m.update(CSR.from_dense(2 * np.eye(9))) @ np.ones(9), np.full(9, 0.5), 1e-9)
    with pytest.raises(ValueError, match="build a new one"):
        m.update(CSR.from_dense(np.ones((9, 9))))


@both_kinds
def test_a_derivative_in_the_matrix_is_refused(build):
    a = CSR.from_scipy(poisson(3))
    m = build(a)
    with pytest.raises(NotImplementedError, match="no derivative in its matrix"):
        jax.grad(lambda a: (m.update(a) @ np.ones(9)).sum())(a)


def test_multigrid_reports_what_it_cannot_take():
    a = CSR.from_scipy(poisson(3))
    with pytest.raises(TypeError, match="`update` inside"):
        jax.jit(sparse.amg)(a)
    with pytest.raises(ValueError, match="row 0 has one"):
        sparse.amg(a.add_diagonal(-4))
    with pytest.raises(ValueError, match="NaN"):
        sparse.amg(a * np.nan)
    assert sparse.amg(a).update(a * np.nan).info.code == Status.NOT_FINITE
    assert sparse.amg(a).update(a * 0).info.code == Status.SINGULAR
