"""GMRES and CG."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from support.sparse_matrices import assert_close, definite, dominant, every_dtype, normal, poisson

from jaxsolve import Status, sparse
from jaxsolve.sparse import CSR

both_solvers = pytest.mark.parametrize("solver", [sparse.gmres, sparse.cg])


def relative_residual(m, x, b):
    return np.linalg.norm(b - m @ np.asarray(x, np.complex128)) / np.linalg.norm(b)


@pytest.mark.sample(1)
@every_dtype
@pytest.mark.parametrize(("solver", "make"), [(sparse.gmres, dominant), (sparse.cg, definite)])
def test_the_residual_is_the_true_one(rng, dtype, solver, make):
    m, b = make(rng, 200, dtype), normal(rng, 200, dtype)
    x, info = solver(CSR.from_scipy(m), b, return_info=True)
    eps = np.finfo(dtype).eps
    assert info.ok
    assert x.dtype == dtype
    assert info.residual <= (1e-8 if eps < 1e-10 else 1e-4)
    assert abs(info.residual - relative_residual(m, x, b)) < 2 * eps


@pytest.mark.sample(1)
@pytest.mark.parametrize("restart", [5, 200])
def test_gmres_takes_as_many_steps_as_scipy(rng, restart):
    m, b, norms = poisson(12, wind=1), normal(rng, 144), []
    scipy.sparse.linalg.gmres(
        m, b, rtol=1e-8, restart=restart, callback=norms.append, callback_type="pr_norm"
    )
    _, info = sparse.gmres(CSR.from_scipy(m), b, restart=restart, return_info=True)
    assert info.iterations == len(norms)


@pytest.mark.sample(1)
@both_solvers
def test_it_stops_within_a_cycle(rng, solver):
    three_eigenvalues = CSR.from_scipy(scipy.sparse.diags_array(np.resize([1.0, 2, 3], 90)))
    assert solver(three_eigenvalues, normal(rng, 90), return_info=True)[1].iterations == 3


@pytest.mark.sample(1)
@both_solvers
def test_too_few_steps_are_reported(rng, solver):
    x, info = solver(CSR.from_scipy(poisson(12)), normal(rng, 144), max_steps=7, return_info=True)
    assert (info.code, info.iterations) == (Status.NOT_CONVERGED, 7)
    assert 1e-3 < info.residual < 1
    assert np.isnan(x).all()
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        info.check()


@pytest.mark.sample(1)
@both_solvers
def test_a_tolerance_below_rounding_is_not_claimed(rng, solver):
    a, b = CSR.from_scipy(poisson(12).astype(np.float32)), normal(rng, 144, np.float32)
    _, info = solver(a, b, rtol=1e-10, return_info=True)
    assert info.code == Status.NOT_CONVERGED
    assert info.iterations < 1000


def test_stagnation_ends_gmres():
    shift = CSR.from_dense(np.roll(np.eye(20), 1, 0))
    _, info = sparse.gmres(shift, np.eye(20)[0], restart=5, return_info=True)
    assert (info.code, info.iterations) == (Status.NOT_CONVERGED, 5)


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("solver", "diagonals", "statuses"),
    [
        (sparse.gmres, [[1, 0], [0, 0]], [Status.NOT_CONVERGED] * 2),
        (sparse.cg, [[1, -2], [0, 0]], [Status.NOT_POSITIVE_DEFINITE] * 2),
    ],
)
def test_a_failure_stays_with_its_member(solver, diagonals, statuses):
    stack = CSR.from_dense(np.eye(2)).with_values([*diagonals, [1, np.inf], [1, 2], [1, 2]])
    b = np.array([[1.0, 1]] * 3 + [[np.nan, 1], [1, 1]])
    x, info = jax.vmap(lambda a, b: solver(a, b, return_info=True))(stack, b)
    assert info.code.tolist() == [*statuses, Status.NOT_FINITE, Status.NOT_FINITE, 0]
    assert np.isnan(x[:4]).all()
    assert_close(x[4], [1, 0.5], 1e-14)


@pytest.mark.sample(1)
@both_solvers
def test_columns_of_any_size(rng, solver):
    m = definite(rng, 30)
    sizes = np.array([1e-300, 1, 1e300, 0])
    b = normal(rng, (30, 1))
    x, info = solver(CSR.from_scipy(m), b * sizes, rtol=1e-12, return_info=True)
    assert info.ok
    assert_close(
        np.asarray(x)[:, :3] / sizes[:3], np.linalg.solve(m.toarray(), b).repeat(3, 1), 1e-11
    )
    assert not x[:, 3].any()


@pytest.mark.sample(1)
@both_solvers
def test_a_guess_and_traced_tolerances(rng, solver):
    m, b = poisson(10), normal(rng, 100)
    a = CSR.from_scipy(m)
    solve = jax.jit(lambda x0, atol: solver(a, b, x0=x0, rtol=0, atol=atol, return_info=True))
    rough, first = solve(np.zeros(100), 1e-3)
    assert 1e-5 < np.linalg.norm(b - m @ rough) <= 1e-3
    assert solve(rough, 1e-3)[1].iterations == 0
    assert 0 < solve(rough, 1e-4)[1].iterations < first.iterations


@pytest.mark.sample(1)
@both_solvers
def test_functions_of_pytrees(rng, solver):
    m, b = poisson(6), {"u": normal(rng, (6, 6)), "v": normal(rng, 3)}
    a = CSR.from_scipy(m)

    def operator(x):
        return {"u": (a @ x["u"].ravel()).reshape(6, 6), "v": 2 * x["v"]}

    x = solver(operator, b, preconditioner=lambda r: {"u": r["u"] / 4, "v": r["v"] / 2}, rtol=1e-12)
    assert_close(x["u"].ravel(), np.linalg.solve(m.toarray(), b["u"].ravel()), 1e-10)
    assert_close(x["v"], b["v"] / 2, 1e-10)


@pytest.mark.sample(1)
@both_solvers
def test_a_direct_solver_as_preconditioner(rng, solver):
    m, b = definite(rng, 50), normal(rng, 50)
    f = sparse.factorize(CSR.from_scipy(m))
    assert solver(f.a, b, preconditioner=f.solve, return_info=True)[1].iterations == 1


@pytest.mark.parametrize("offset", [1e-3, 1e-3j])
def test_a_function_with_an_offset_fails(offset):
    _, info = sparse.gmres(lambda x: 2 * x + offset, np.ones(3, type(offset)), return_info=True)
    assert (info.code, info.iterations) == (Status.NOT_CONVERGED, 0)


@pytest.mark.sample(1)
@both_solvers
def test_the_scale_of_the_matrix_does_not_matter(rng, solver):
    m, b = poisson(8).astype(np.float32), normal(rng, 64, np.float32)
    for scale in 1e-25, 1e25:
        assert relative_residual(m * scale, solver(CSR.from_scipy(m * scale), b), b) < 1e-4


@pytest.mark.sample(1)
@both_solvers
@pytest.mark.parametrize("term", [lambda v: v**3, jnp.abs], ids=["cube", "abs"])
def test_a_function_that_is_not_linear_fails(solver, term):
    x, info = solver(lambda v: v + term(v) / 20, np.linspace(3, 9, 5), return_info=True)
    assert info.code == Status.NOT_CONVERGED
    assert np.isnan(x).all()
    assert info.residual > 1e-3


def test_a_finite_difference_serves_at_any_size_of_b(rng):
    m, u, b = poisson(4).toarray(), normal(rng, 16), normal(rng, 16)

    def difference(v):
        return m @ np.asarray(v) + ((u + 1e-7 * np.asarray(v)) ** 3 - u**3) / 1e-7

    @jax.jit
    def solve(b):
        return sparse.gmres(lambda v: jax.pure_callback(difference, jax.typeof(v), v), b, rtol=1e-5)

    for size in 1e-300, 1e-9, 1.0, 1e300:
        assert relative_residual(m + np.diag(3 * u**2), solve(size * b) / size, b) < 2e-5


def test_a_function_without_a_transpose_solves_but_has_no_derivative():
    def solve(b):
        return sparse.gmres(
            lambda x: jax.pure_callback(lambda x: 2 * np.asarray(x), jax.typeof(x), x), b
        )

    assert_close(solve(np.ones(3)), np.full(3, 0.5), 1e-15)
    with pytest.raises(NotImplementedError, match="linear_transpose"):
        jax.grad(lambda b: solve(b).sum())(np.ones(3))


@pytest.mark.sample(1)
@both_solvers
@pytest.mark.parametrize("shape", [(0,), (3, 0)])
def test_empty_systems(solver, shape):
    x, info = solver(CSR.from_dense(np.eye(shape[0])), np.ones(shape), return_info=True)
    assert x.shape == shape
    assert info.ok


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rtol": -1}, ValueError, "`rtol` must be finite and at least 0"),
        ({"atol": np.ones(2)}, TypeError, "`atol` must be a real number"),
        ({"restart": 0}, ValueError, "at least 1"),
        ({"max_steps": 1.5}, TypeError, "integer"),
        ({"x0": np.ones(2)}, ValueError, "shape of `b`"),
        ({"preconditioner": "ilu0"}, TypeError, "sparse.ilu0"),
        ({"preconditioner": CSR.from_dense(np.eye(2))}, ValueError, "3 rows"),
        ({"preconditioner": CSR.from_dense(1j * np.eye(3))}, TypeError, "is complex"),
        ({"preconditioner": lambda r: 1j * r}, TypeError, "is complex"),
        ({"preconditioner": scipy.sparse.linalg.aslinearoperator(np.eye(3))}, TypeError, "SciPy"),
        ({"preconditioner": jnp.sum}, ValueError, "the shape that it takes"),
    ],
)
def test_misuse(options, error, message):
    with pytest.raises(error, match=message):
        sparse.gmres(CSR.from_dense(np.eye(3)), np.ones(3), **options)
