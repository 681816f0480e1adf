"""The sparse operator and solvers for lineax, alone and inside optimistix and diffrax."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from support.matrices import adjoint, gaussian

from jaxsolve import sparse
from jaxsolve.lineax import CG, GMRES, SparseCholesky, SparseLU, SparseOperator
from jaxsolve.sparse import CSR

POSITIVE, NEGATIVE = lx.positive_semidefinite_tag, lx.negative_semidefinite_tag
N, RTOL = 12, 1e-13
NEIGHBOURS = np.eye(N, k=1) + np.eye(N, k=-1)
BAND = NEIGHBOURS + np.eye(N)


def draw(rng, dtype=np.float64, tags=()):
    """A tridiagonal system, for which ILU(0) is exact, with a condition number of at most 5."""
    a = gaussian(rng, (N, N), dtype) * BAND
    a = a if tags == () else a + adjoint(a)
    a = a + 1.5 * np.linalg.norm(a, 2) * np.eye(N)
    return -a if tags is NEGATIVE else a, gaussian(rng, N, dtype)


def stored(a, tags=()):
    return SparseOperator(CSR.from_dense(a), tags)


def as_function(a, tags=()):
    return lx.FunctionLinearOperator(lambda x: a @ x, jax.ShapeDtypeStruct((N,), a.dtype), tags)


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_operator_answers_as_a_dense_one_does(rng, dtype):
    a, _ = draw(rng, dtype)
    questions = [getattr(lx, name) for name in dir(lx) if name.startswith(("is_", "has_"))]
    for tags in [(), *(getattr(lx, name) for name in dir(lx) if name.endswith("_tag"))]:
        ours, dense = stored(a, tags), lx.MatrixLinearOperator(a, tags)
        assert [(f(ours), f(ours.T)) for f in questions] == [
            (f(dense), f(dense.T)) for f in questions
        ]
    wide = stored(a[:5])
    assert lx.materialise(wide) is lx.linearise(wide) is wide
    assert (wide.out_size(), wide.in_size()) == (5, N)
    np.testing.assert_array_equal(lx.conj(wide).T.as_matrix(), adjoint(a[:5]))
    np.testing.assert_array_equal(lx.diagonal(wide), np.diag(a[:5]))
    for band, offset in zip(lx.tridiagonal(wide), (0, -1, 1), strict=True):
        np.testing.assert_array_equal(band, np.diag(a[:5], offset))


@pytest.mark.parametrize("solver", [lx.LU(), lx.Tridiagonal(), lx.BiCGStab(RTOL, RTOL)])
def test_solvers_of_lineax_take_the_operator(rng, solver):
    a, b = draw(rng)
    x = lx.linear_solve(stored(a, lx.tridiagonal_tag), b, solver).value
    assert_close(x, np.linalg.solve(a, b))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("solver", "tags", "dtype", "is_stored"),
    [
        (SparseLU(), (), np.complex128, True),
        (SparseCholesky(NEIGHBOURS), NEGATIVE, np.complex128, False),
        (GMRES(RTOL), (), np.complex128, False),
        (CG(RTOL, preconditioner="ilu0"), NEGATIVE, np.float64, True),
    ],
)
def test_mapped_solutions_and_gradients(rng, solver, tags, dtype, is_stored):
    systems = [draw(rng, dtype, tags) for _ in range(2)]
    matrix, weights = CSR.from_dense(BAND), gaussian(rng, N, dtype)

    def loss(values, b):
        a = matrix.with_values(values)
        operator = SparseOperator(a, tags) if is_stored else as_function(a, tags)
        x = lx.linear_solve(operator, b, solver).value
        return (weights @ x).real, x

    a, b = map(np.stack, zip(*systems, strict=True))
    gradient = jax.jit(jax.vmap(jax.grad(loss, (0, 1), has_aux=True)))
    (by_values, by_b), x = gradient(a[:, BAND != 0], b)
    for i in range(2):
        solution, dual = np.linalg.solve(a[i], b[i]), np.linalg.solve(a[i].T, weights)
        assert_close(x[i], solution)
        assert_close(by_b[i], dual)
        assert_close(by_values[i], -np.outer(dual, solution)[BAND != 0])


@pytest.mark.sample(1)
@pytest.mark.parametrize("source", ["built", "updated", "kept", "options"])
def test_an_exact_preconditioner_stays_exact_when_transposed_and_conjugated(rng, source):
    a, b = draw(rng, np.complex128)
    solver, operator, options = {
        "built": lambda: (GMRES(preconditioner="ilu0", pattern=BAND), as_function(a), {}),
        "updated": lambda: (GMRES(preconditioner=sparse.ilu0(CSR.from_dense(BAND))), stored(a), {}),
        "kept": lambda: (GMRES(preconditioner=sparse.ilu0(CSR.from_dense(a))), as_function(a), {}),
        "options": lambda: (GMRES(), stored(a), {"preconditioner": as_function(np.linalg.inv(a))}),
    }[source]()

    @eqx.filter_jit
    def solve_adjoint(operator, b):
        state, flipped = solver.conj(*solver.transpose(solver.init(operator, options), options))
        return solver.compute(state, b, flipped)

    x, _, stats = solve_adjoint(operator, b)
    assert stats["num_steps"] == 1
    assert_close(x, np.linalg.solve(adjoint(a), b))


@pytest.mark.sample(1)
@pytest.mark.parametrize("is_stored", [True, False])
def test_multigrid_on_a_negative_operator(rng, is_stored):
    a = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(400, 400))
    matrix, b = CSR.from_scipy(a), gaussian(rng, 400, np.float64)
    operator = SparseOperator(matrix, NEGATIVE)
    if not is_stored:
        operator = lx.FunctionLinearOperator(operator.mv, operator.in_structure(), NEGATIVE)
    solution = lx.linear_solve(operator, b, CG(preconditioner=sparse.amg(matrix)))
    assert solution.stats["num_steps"] < 15
    assert np.linalg.norm(a @ solution.value - b) <= 1e-8 * np.linalg.norm(b)


@pytest.mark.exhaustive
def test_a_guess_and_an_atol_save_steps_and_spare_small_derivatives(rng):
    a, b = draw(rng, tags=NEGATIVE)
    x, small = np.linalg.solve(a, b), 1e-200 * gaussian(rng, N, a.dtype)

    def solve(b, atol, **options):
        solver = CG(RTOL, atol, max_steps=2 * N)
        solution = lx.linear_solve(stored(a, NEGATIVE), b, solver, options=options)
        return solution.value, solution.stats["num_steps"]

    _, linear, steps = jax.linearize(lambda b: solve(b, 0, y0=x), b, has_aux=True)
    assert steps == 0
    assert_close(linear(small), np.linalg.solve(a, small))
    _, linear, steps = jax.linearize(lambda b: solve(b, 1e-3), b, has_aux=True)
    assert steps < N
    assert np.linalg.norm(1e200 * (a @ linear(small) - small)) <= 1e-4 * np.linalg.norm(
        1e200 * small
    )
    assert_close(jax.linear_transpose(linear, b)(small)[0], np.linalg.solve(a.T, small))


def test_a_preconditioner_may_come_from_the_differentiated_matrix(rng):
    a, b = draw(rng)

    def first_unknown(scale):
        matrix = scale * CSR.from_dense(a)
        solver = GMRES(preconditioner=sparse.ilu0(matrix))
        return lx.linear_solve(SparseOperator(matrix), b, solver).value[0]

    assert_close(jax.jit(jax.grad(first_unknown))(1.0), -np.linalg.solve(a, b)[0])


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("solver", "expected"),
    [
        (SparseCholesky(BAND), ["successful", "singular", "nonfinite_input"]),
        (CG(max_steps=2, pattern=BAND), ["max_steps_reached", "singular", "nonfinite_input"]),
    ],
)
def test_each_mapped_member_has_its_own_result(rng, solver, expected):
    a, b = draw(rng, np.float64, POSITIVE)
    solution = eqx.filter_jit(
        eqx.filter_vmap(lambda a: lx.linear_solve(as_function(a, POSITIVE), b, solver, throw=False))
    )(np.stack([a, -a, a * np.nan]))
    for member, name in enumerate(expected):
        assert (solution.result == getattr(lx.RESULTS, name))[member]
        assert np.isnan(solution.value[member]).all() == (name != "successful")


def test_a_pattern_that_misses_an_entry_raises(rng):
    a, b = draw(rng)
    a[0, 7] = 1e-4
    with pytest.raises(eqx.EquinoxRuntimeError, match="outside the `pattern`"):
        lx.linear_solve(as_function(a), b, SparseLU(BAND), throw=False)


@pytest.mark.parametrize(
    ("solver", "options", "advice"),
    [
        (SparseLU(), {}, "give the solver a `pattern`"),
        (GMRES(preconditioner="ilu0"), {}, "give the solver a `pattern`"),
        (SparseLU(np.eye(3)), {}, r"pattern has shape \(3, 3\)"),
        (SparseCholesky(BAND), {}, "positive_semidefinite_tag"),
        (CG(), {"y0": np.ones(3)}, "y0"),
        (CG(), {"preconditioner": lx.DiagonalLinearOperator(np.ones(3))}, "must take"),
    ],
)
def test_misuse(solver, options, advice):
    with pytest.raises(ValueError, match=advice):
        lx.linear_solve(as_function(BAND), np.ones(N), solver, options=options)


def test_states_are_alike_only_if_their_functions_are():
    def state_of(factor):
        operator = lx.JacobianLinearOperator(lambda x, _: jax.jit(lambda x: factor * x)(x), b)
        return GMRES().init(operator, {})

    b = np.ones(N)
    states = [state_of(factor) for factor in (2.0, 2.0, 4.0)]
    first, again, other = map(jax.tree.structure, states)
    assert first == again != other
    solve = jax.jit(lambda state: GMRES().compute(state, b, {})[0])
    assert_close([solve(state) for state in states], [b / 2, b / 2, b / 4])


def test_nothing_becomes_dense():
    n = 200_000  # 160 GB, if it did
    b = np.linspace(1, 2, n, dtype=np.float32)
    operator = lx.JacobianLinearOperator(lambda x, _: 4 * x - jnp.append(x[1:], 0), b)
    above = scipy.sparse.eye_array(n, k=1)
    x = np.asarray(lx.linear_solve(operator, b, SparseLU(above)).value)
    assert x.dtype == np.float32
    assert_close(4 * x - above @ x, b, 4 * np.finfo(np.float32).eps)


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("method", "solver"), [(optx.Newton, SparseLU(BAND)), (optx.Chord, GMRES(RTOL))]
)
def test_optimistix_finds_and_differentiates_a_root_of_a_pytree(rng, method, solver):
    a, b = draw(rng)

    def residual(y, b):
        y = jnp.append(y["head"], y["tail"])
        misfit = a @ y + y**3 - b
        return misfit[:5], misfit[5:]

    def first_unknown(b):
        start = {"head": jnp.zeros(()), "tail": jnp.zeros((N - 1, 1))}
        finder, implicit = method(RTOL, RTOL, linear_solver=solver), optx.ImplicitAdjoint(solver)
        y = optx.root_find(residual, finder, start, b, adjoint=implicit).value
        return y["head"], jnp.append(y["head"], y["tail"])

    def jacobian(y):
        return a + np.diag(3 * y**2)

    gradient, y = jax.jit(jax.grad(first_unknown, has_aux=True))(b)
    expected = scipy.optimize.root(lambda y: a @ y + y**3 - b, 0 * b, jac=jacobian, tol=1e-14).x
    assert_close(y, expected)
    assert_close(gradient, np.linalg.inv(jacobian(expected))[0])


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "solver", [SparseLU(NEIGHBOURS), GMRES(), GMRES(preconditioner="ilu0", pattern=NEIGHBOURS)]
)
def test_diffrax_needs_only_the_pattern_of_the_vector_field(rng, solver):
    a, start = np.eye(N, k=1) - np.eye(N, k=-1), gaussian(rng, N, np.float64)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: a @ y),
        diffrax.Kvaerno5(root_finder=diffrax.VeryChord(1e-9, 1e-9, linear_solver=solver)),
        0.0,
        1.0,
        0.1,
        start,
        stepsize_controller=diffrax.PIDController(rtol=1e-9, atol=1e-9),
    )
    assert_close(solution.ys[0], scipy.linalg.expm(a) @ start, 1e-7)


def test_arithmetic_on_stored_operators_stays_sparse(rng):
    (first, b), (second, _) = draw(rng), draw(rng)
    operator = 3 * stored(first) - (-stored(second)) / 2
    assert_close(
        lx.linear_solve(operator, b, SparseLU()).value, np.linalg.solve(3 * first + second / 2, b)
    )
    with pytest.raises(TypeError, match="symmetric_tag"):
        stored(first, "symmetric")
