"""The sparse direct solver is right or fails: singular matrices, units, growth and asymmetry."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from support.sparse_matrices import (
    assert_close,
    definite,
    dominant,
    every_dtype,
    graph_laplacian,
    normal,
    poisson,
    scattered,
)

from jaxsolve import Status, sparse
from jaxsolve.lineax import SparseCholesky, SparseLU, SparseOperator
from jaxsolve.sparse import CSR, _checked_solve, _cudss, _superlu
from jaxsolve.sparse._methods import Method
from jaxsolve.sparse._portable import Matrix

N = 36
both_kinds = pytest.mark.parametrize("assume_a", ["gen", "pos"])
both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])
NO_FACTORS = Status.SINGULAR, Status.NOT_POSITIVE_DEFINITE


def solve(m, b, dtype, **options):
    """Zeros are stored too, so that one program serves all matrices of a size."""
    m = m.toarray() if scipy.sparse.issparse(m) else np.asarray(m)
    a = CSR.from_dense(np.ones(m.shape)).with_values(m.astype(dtype).ravel())
    x, info = sparse.solve(a, np.asarray(b, dtype), return_info=True, **options)
    return np.asarray(x), int(info.code)


def line(n):
    return scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n))


def neumann(side):
    return poisson(side) - scipy.sparse.diags_array(poisson(side).sum(axis=1))


def with_condition(rng, condition, dtype, hermitian):
    left, right = (np.linalg.qr(normal(rng, (N, N), dtype))[0] for _ in range(2))
    sizes = np.geomspace(1, 1 / condition, N)
    sizes[:-1] **= rng.integers(2)  # one small singular value, or a whole range
    return left * sizes @ (left if hermitian else right).T.conj()


def random_units(rng):
    return 2.0 ** rng.integers(-30, 31, N)


@both_kinds
def test_a_neumann_problem_is_singular_whatever_its_right_hand_side(rng, assume_a):
    m = neumann(10)
    a, b = CSR.from_scipy(m.astype(np.float32)), np.eye(100, dtype=np.float32)[0]
    f = sparse.factorize(a, assume_a=assume_a)
    assert f.info.code in NO_FACTORS
    for side in b, b - b[::-1], 0 * b:
        x, info = sparse.solve(a, side, assume_a=assume_a, return_info=True)
        assert info.code in NO_FACTORS
        assert np.isnan(x).all()
        assert f.solve(side, return_info=True)[1].code == f.info.code


def test_a_large_neumann_problem_is_singular_whatever_its_signs(rng):
    rows, columns = (scipy.sparse.diags_array(rng.choice([-1.0, 1], 90**2)) for _ in range(2))
    for m in neumann(90), rows @ neumann(90) @ columns:
        assert sparse.factorize(CSR.from_scipy(m.astype(np.float32))).info.code == Status.SINGULAR


@both_kinds
def test_a_stiffness_matrix_without_boundary_conditions_fails(rng, assume_a):
    differences = np.diff(np.eye(N), axis=0)
    for _ in range(100):
        m = differences.T * rng.uniform(0.5, 2, N - 1) @ differences
        assert solve(m, normal(rng, N), np.float32, assume_a=assume_a)[1] in NO_FACTORS


def deficient(rng, dtype, hermitian):
    """Of rank N - 1, through a block of any size."""
    size = rng.choice([2, 3, 8, N])
    left, right = (normal(rng, (size, size - 1), dtype) for _ in range(2))
    m = definite(rng, N, dtype).toarray()
    m[:size], m[:, :size] = 0, 0
    m[:size, :size] = left @ (left if hermitian else right).T.conj()
    return m


@pytest.mark.sample(1)
@every_dtype
@both_kinds
def test_deficient_matrices_fail_and_ill_conditioned_ones_do_not(rng, dtype, assume_a):
    is_hermitian, b = assume_a == "pos", np.ones(N)

    def code_of(m):
        rows, columns = (random_units(rng) ** rng.integers(2) for _ in range(2))
        m = rows[:, None] * m * (rows if is_hermitian else columns)
        return solve(m, rows * b, dtype, assume_a=assume_a)[1]

    codes = [code_of(deficient(rng, dtype, is_hermitian)) for _ in range(200)]
    assert np.isin(codes, NO_FACTORS).mean() >= 0.99
    for _ in range(50):
        assert code_of(with_condition(rng, 0.01 / np.finfo(dtype).eps, dtype, is_hermitian)) == 0


@both_kinds
def test_a_fine_grid_in_single_precision_is_solved(assume_a):
    """Its condition number is a fifth of 1 / eps, as is that of a square grid of this side."""
    n = 2000
    a, places = CSR.from_scipy(line(n).astype(np.float32)), np.arange(1, n + 1)
    x = sparse.solve(a, np.ones(n, np.float32), assume_a=assume_a)
    assert_close(x, places * (n + 1 - places) / 2, 0.05)


def test_a_growing_recurrence_is_not_singular():
    x, _ = solve(np.eye(N) - 4 * np.eye(N, k=-1), np.eye(N)[0], np.float32)
    np.testing.assert_allclose(x, 4.0 ** np.arange(N), rtol=1e-6)


def test_a_zero_rcond_allows_inverse_iteration(rng):
    m = np.float32(1 / 3) * graph_laplacian(rng, N, 3) + 2e-7 * scipy.sparse.eye_array(N)
    a, b = CSR.from_scipy(m.astype(np.float32)), np.eye(N, dtype=np.float32)[0]
    assert sparse.factorize(a).info.code == Status.SINGULAR
    for x in sparse.solve(a, b, rcond=0), sparse.factorize(a, rcond=0).solve(b):
        assert_close(x / x[0], np.ones(N), 1e-4)


@pytest.mark.parametrize("n", [5, 40])
def test_a_positive_rcond_bounds_the_unscaled_condition_number(rng, n):
    m, b = dominant(rng, n).toarray(), normal(rng, n)
    stack = np.stack([m, m])
    stack[0, 0] *= 1e-4
    stack[1, 0] *= 1e-8
    assert 1 / np.linalg.cond(stack[0], 1) > 1e-6 > 10 / np.linalg.cond(stack[1], 1)
    assert_close(solve(stack[0], b, np.float64, rcond=1e-6)[0], np.linalg.solve(stack[0], b), 1e-12)
    assert solve(stack[1], b, np.float64, rcond=1e-6)[1] == Status.SINGULAR


def test_a_matrix_is_tested_once(rng, monkeypatch):
    tests, original = [], _checked_solve._solve

    def solve(a, b, definite, tested):
        tests.append(tested)
        return original(a, b, definite, tested)

    monkeypatch.setattr(_checked_solve, "_solve", solve)
    a, b = CSR.from_scipy(dominant(rng, 7)), normal(rng, 7)

    def twice(a):
        f = sparse.factorize(a)
        return f.solve(f.solve(b)).sum()

    for loss in twice, lambda a: sparse.solve(a, b[:, None] * np.ones((1, 2))).sum():
        tests.clear()
        jax.block_until_ready(jax.jit(jax.value_and_grad(loss))(a))
        assert tests.count(True) == 1


def test_a_singular_matrix_has_no_derivative():
    a, b = CSR.from_scipy(neumann(4) / 3), np.eye(16)[0]
    for function in sparse.solve, lambda a, b: sparse.factorize(a).solve(b):
        assert np.isnan(jax.grad(lambda b, f=function: f(a, b)[0])(b)).all()


@pytest.mark.parametrize("solver", [SparseLU, SparseCholesky])
def test_lineax_reports_a_singular_operator(solver):
    a = CSR.from_scipy(neumann(10) + 1e-15 * scipy.sparse.eye_array(100))
    operator, b = SparseOperator(a, lx.positive_semidefinite_tag), jnp.eye(100)[0]
    assert lx.linear_solve(operator, b, solver(), throw=False).result == lx.RESULTS.singular
    x = lx.linear_solve(operator, b, solver(rcond=0)).value
    assert_close(x / x[0], np.ones(100), 1e-10)


@pytest.mark.parametrize(
    ("m", "b", "expected"),
    [
        ([[1e20, 1e-20], [0, 1e-20]], [2, 1], [1e-20, 1e20]),
        ([[1e20, 1e-20], [1e20, -1e-20]], [2, 0], [1e-20, 1e20]),
        ([[1e20, 0], [1e-20, 1e-20]], [1e20, 2e-20], [1, 1]),
        ([[1, 1e10], [1, 1]], [1e10, 2], [1, 1]),
        ([[1e24, 0], [0, 1e-24]], [1e24, 1e-24], [1, 1]),
        ([[1, 0], [0, 1]], [1e24, 1e-24], [1e24, 1e-24]),
        ([[1e-30, 1e-30], [0, 1]], [3e8, 2e38], [1e38, 2e38]),
        ([[3e38, 3e38], [3e38, -3e38]], [3e38, 0], [0.5, 0.5]),
    ],
)
def test_extreme_units(m, b, expected):
    np.testing.assert_allclose(solve(m, b, np.float32)[0], expected, rtol=1e-6)


def saddle_point(rng):
    constraints = dominant(rng, 25).toarray()[:11]
    return np.block([[poisson(5).toarray(), constraints.T], [constraints, np.zeros((11, 11))]])


FAMILIES = {
    "dominant": lambda rng: dominant(rng, N).toarray(),
    "shuffled": lambda rng: rng.permutation(dominant(rng, N).toarray()),
    "scattered": lambda rng: scattered(rng, (N, N), 2).toarray() + rng.permutation(2 * np.eye(N)),
    "triangular": lambda rng: np.triu(dominant(rng, N, per_row=8).toarray()),
    "bidiagonal": lambda rng: 2 * np.eye(N) + np.diag(normal(rng, N - 1), 1),
    "convection": lambda rng: poisson(6, wind=30).toarray(),
    "penalty": lambda rng: poisson(6).toarray() + np.diag(1e12 * (np.arange(N) < 6)),
    "saddle point": saddle_point,
    "dense": lambda rng: normal(rng, (N, N)),
}


@pytest.mark.sample(7)
@both_precisions
@pytest.mark.parametrize("family", FAMILIES)
def test_units_do_not_change_the_answer(rng, dtype, family):
    ones, graded = np.ones(N), 2.0 ** np.linspace(-30, 30, N).round()
    for _ in range(4):
        # Short numbers, so that the right-hand side is exact but for a penalty.
        m, expected = (64 * FAMILIES[family](rng)).round() / 64, rng.integers(1, 9, N)
        b = m @ expected
        error = max(np.abs(solve(m, b, dtype)[0] - expected).max(), 8 * np.finfo(dtype).eps)
        units, others = random_units(rng), random_units(rng)
        for rows, columns in (
            (units, ones),
            (ones, units),
            (graded, ones),
            (ones, graded),
            (units, others),
        ):
            x, code = solve(rows[:, None] * m * columns, rows * b, dtype)
            assert code == 0
            assert np.abs(x * columns - expected).max() <= 100 * error


def assert_small_unknowns_are_right(rng, solve, trials):
    """Each entry must be as accurate as the rounding of each equation's own terms allows."""
    for _ in range(trials):
        m = scattered(rng, (N, N), 1.5).toarray() + rng.permutation(np.diag(rng.uniform(1, 2, N)))
        m, expected = np.float32(m).astype(float), normal(rng, N) * random_units(rng) ** 1.25
        b = np.float32(m @ expected)
        bounds = np.finfo(np.float32).eps * abs(np.linalg.inv(m)) @ abs(m) @ abs(expected)
        rows, columns = random_units(rng), random_units(rng)
        x, code = solve(rows[:, None] * m * columns, rows * b)
        assert code == 0
        assert (abs(x * columns - expected) <= 256 * bounds).all()


def test_small_unknowns_keep_their_digits_with_units_on_both_sides(rng):
    assert_small_unknowns_are_right(rng, lambda m, b: solve(m, b, np.float32), 200)


def assert_subnormal_entries_count(solve, dtype):
    """Units push a corner of the matrix, and then an entry of b, below the normal numbers."""
    m, expected = line(N).toarray(), np.arange(N) % 3 + 1
    if np.dtype(dtype).kind == "c":
        m = m + 1j * (np.eye(N, k=1) - np.eye(N, k=-1)) + 2 * np.eye(N)
    units = np.where(np.arange(N) < 2, 2.0 ** (np.finfo(dtype).minexp // 2 - 2), 1)
    for size in 1, units[0]:
        x, code = solve(units[:, None] * m * units, size * units * (m @ expected))
        assert code == 0
        assert_close(x * (units / size), expected, 1e3 * np.finfo(dtype).eps)


@pytest.mark.sample(3)
@every_dtype
@both_kinds
def test_subnormal_entries_count(dtype, assume_a):
    assert_subnormal_entries_count(lambda m, b: solve(m, b, dtype, assume_a=assume_a), dtype)


def test_units_do_not_change_a_definite_system(rng):
    m, b, units = definite(rng, N).toarray(), normal(rng, N), random_units(rng) ** 2
    x, _ = solve(units[:, None] * m * units / 64, units * b / 64, np.float32, assume_a="pos")
    assert_close(x * units, np.linalg.solve(m, b), 1e-5)


@pytest.mark.sample(3)
@both_precisions
@pytest.mark.parametrize("n", [60, 100, 300])
def test_wilkinsons_matrix_is_solved_or_fails(rng, dtype, n):
    m = np.eye(n) - np.tri(n, k=-1)
    m[:, -1] = 1
    # Beside a far larger unknown too, which could hide the errors.
    m, expected = scipy.linalg.block_diag(1, m), np.append(1, normal(rng, n))
    for expected[0] in 1, 1e15:
        a, b = CSR.from_dense(m.astype(dtype)), (m @ expected).astype(dtype)
        x, info = sparse.solve(a, b, return_info=True)
        if info.ok:
            assert_close(x[1:], expected[1:], 100 * n * np.finfo(dtype).eps)
        else:
            assert np.isnan(x).all()


@every_dtype
def test_a_matrix_that_is_not_hermitian_fails(rng, dtype):
    for _ in range(10):
        m, units = definite(rng, N, dtype).toarray(), random_units(rng)
        one_entry, weak = m.copy(), np.eye(N) + 1e-3 * np.tril(m)
        one_entry[3, 20] += np.sqrt(m[3, 3] * m[20, 20]) / 10
        wrong = [np.tril(m), np.triu(m), one_entry, weak]
        if np.iscomplexobj(m):
            wrong += [np.tril(m) + np.tril(m, -1).T, m + 1j * np.eye(N)]
        for matrix in wrong:
            x, code = solve(units[:, None] * matrix * units, units, dtype, assume_a="pos")
            assert code == Status.NOT_HERMITIAN
            assert np.isnan(x).all()


def test_a_factorization_reports_that_it_is_not_hermitian():
    f = sparse.factorize(CSR.from_dense([[2.0, 2], [0, 2]]), assume_a="pos", rcond=0)
    assert f.info.code == f.solve([1.0, 1], return_info=True)[1].code == Status.NOT_HERMITIAN


@both_precisions
@pytest.mark.parametrize("bits", [7, 10, 23])
def test_the_asymmetry_of_a_rounded_product_passes(rng, dtype, bits):
    def rounded(x):
        fractions, exponents = np.frexp(x)
        return np.ldexp(np.round(fractions * 2 ** (bits + 1)), exponents - bits - 1)

    for _ in range(20):
        factor, weights = rounded(normal(rng, (2 * N, N))), rng.uniform(0.5, 2, 2 * N)
        m, b = rounded(rounded(factor.T * weights) @ factor).astype(dtype), normal(rng, N, dtype)
        x, code = solve(m, b, dtype, assume_a="pos")
        assert code == 0
        assert_close(x, np.linalg.solve(m.astype(float), b), 1e4 * np.finfo(dtype).eps)


def test_slight_asymmetry_passes_in_an_ill_conditioned_matrix(rng):
    factor, b = normal(rng, (N, N // 2)), normal(rng, N)
    m = factor @ factor.T + 1e-6 * np.eye(N)
    noise = normal(rng, (N, N)) * np.sqrt(np.outer(m.diagonal(), m.diagonal()))
    m += 1e-3 * (noise - noise.T)
    assert_close(solve(m, b, np.float64, assume_a="pos")[0], np.linalg.solve(m, b), 1e-8)


def test_an_entry_far_above_the_diagonal_is_not_definite():
    m = [[1e-30, 1e30], [1e30, 1e-30]]
    assert solve(m, [1, 1], np.float32, assume_a="pos")[1] == Status.NOT_POSITIVE_DEFINITE


def stand_in_for_cudss(method, a, b):
    def on_host(values, sides):
        m = Matrix(a.pattern, np.asarray(values))
        if method != Method.STATIC_LU:
            return _superlu.solve(method, m, np.asarray(sides))
        try:
            dense = scipy.sparse.csc_array(m.values.reshape(N, N))
            factors = scipy.sparse.linalg.splu(dense, "NATURAL", diag_pivot_thresh=0)
        except RuntimeError:
            return np.zeros_like(sides), np.int32(Status.SINGULAR)
        return factors.solve(np.asarray(sides).T).T, np.int32(0)

    types = jax.ShapeDtypeStruct(b.shape, b.dtype), jax.ShapeDtypeStruct((), np.int32)
    return jax.pure_callback(on_host, types, a.values, b)


def traced_solver(monkeypatch, dtype, is_definite):
    """The rules as they run beside cuDSS, on any device."""
    monkeypatch.setattr(_cudss, "solve", stand_in_for_cudss)
    pattern = CSR.from_dense(np.ones((N, N))).pattern
    run = jax.jit(lambda m, b: _checked_solve._solve(Matrix(pattern, m), b, is_definite, True))

    def solve(m, b):
        with jax.numpy_dtype_promotion("standard"):
            [x], [code] = jax.device_get(run(m.astype(dtype).ravel(), b.astype(dtype)[None]))
        return x, code

    return solve


def test_the_traced_rules_of_lu(rng, monkeypatch):
    solve = traced_solver(monkeypatch, np.float32, False)
    for family in [*FAMILIES.values(), lambda _: np.eye(N)[::-1] + 2.0**-40 * np.eye(N)]:
        m, expected = family(rng), rng.integers(1, 9, N)
        rows, columns = random_units(rng), random_units(rng)
        x, code = solve(rows[:, None] * m * columns, rows * (m @ expected))
        assert code == 0
        assert_close(x * columns, expected, 1e-3)
    assert_small_unknowns_are_right(rng, solve, 60)
    assert_subnormal_entries_count(solve, np.float32)
    for _ in range(400):
        m = deficient(rng, np.float32, False)[rng.permutation(N)] + 1e-12 * np.eye(N)
        assert solve(m, np.ones(N) * rng.integers(2))[1] == Status.SINGULAR
    assert solve(np.eye(N), np.full(N, np.nan))[1] == Status.NOT_FINITE


def test_the_traced_rules_of_cholesky(rng, monkeypatch):
    solve, b = traced_solver(monkeypatch, np.complex64, True), normal(rng, N, np.complex64)
    m, units = definite(rng, N, np.complex64).toarray(), random_units(rng)
    x, code = solve(units[:, None] * m * units, units * b)
    assert code == 0
    assert_close(x * units, np.linalg.solve(m, b), 1e-5)
    assert_subnormal_entries_count(solve, np.complex64)
    assert solve(np.tril(m), b)[1] == Status.NOT_HERMITIAN
    assert solve(-m, b)[1] == Status.NOT_POSITIVE_DEFINITE
    for _ in range(20):
        assert solve(deficient(rng, np.complex64, True), b)[1] in NO_FACTORS
