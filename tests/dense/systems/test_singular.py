"""A matrix that is singular to working precision fails, as do factors that have grown."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import dense_shim, matrices
from support.accuracy import assert_solves
from support.matrices import adjoint
from support.operations import ON_KERNELS
from support.square_routes import for_each_route

import jaxsolve
from jaxsolve import Status, factorize, gesv, posv
from jaxsolve.dense.cholesky._partial import _by_bisection, _by_lapack

OPERATIONS = pytest.mark.parametrize("operation", ["posv", "gesv"])
TWOS = np.full((2, 2), 2, "f4")


def of_rank_one_less(rng, operation, batch, n, dtype):
    left, right = matrices.gaussian(rng, (2, batch, n, n - 1), dtype)
    return left @ adjoint(left if operation == "posv" else right)


def laplacians(rng, batch, n):
    weights = np.triu(rng.random((batch, n, n)) * (rng.random((batch, n, n)) < 0.3), 2)
    weights += np.eye(n, k=1) * (0.1 + rng.random((batch, 1, n)))
    weights += weights.mT
    return weights.sum(axis=-1)[..., None] * np.eye(n) - weights


def wilkinson(n, below=-1.0):
    a = np.eye(n) + below * np.tri(n, k=-1)
    a[:, -1] = 1
    return a


@pytest.mark.sample(6)
@OPERATIONS
@for_each_route()
def test_matrices_of_rank_one_less_fail(rng, route, operation):
    batch, n = route.batch, route.n
    for a in of_rank_one_less(rng, operation, batch, n, route.dtype), laplacians(rng, batch, n):
        b = a @ matrices.gaussian(rng, (batch, n, 1), route.dtype)  # it has solutions
        x, codes = route.solve(operation, a, b)
        assert set(codes) <= {Status.OK, Status.SINGULAR, Status.NOT_POSITIVE_DEFINITE}
        assert (codes != Status.OK).mean() >= 0.99
        assert np.isnan(x[codes != Status.OK]).all()


@pytest.mark.skipif(ON_KERNELS, reason="it is about LAPACK's rounding")
@pytest.mark.parametrize(("n", "dtype"), [(64, "f4"), (100, "c8")])
def test_singular_gram_matrices_of_strongly_correlated_rows_fail(rng, n, dtype):
    g = rng.integers(95, 106, (200, n, 2 * n)).astype(float)
    g[:, -1] = g[:, 0] + g[:, 1] - g[:, 2]
    fewer = rng.integers(35, 46, (200, n, n - 1)).astype(float)
    a = np.concatenate([g @ g.mT, fewer @ fewer.mT]).astype(dtype)
    assert posv(a, a[..., :1], return_info=True)[1].ok.mean() < 0.005


@OPERATIONS
@for_each_route()
def test_uniform_laplacians_fail(route, operation):
    """Their rounding errors are alike, and so add up."""
    n = route.n
    star = np.eye(n)
    star[0], star[:, 0], star[0, 0] = -1, -1, n - 1
    a = np.stack([(n * np.eye(n) - 1) * 0.1, np.eye(n) - 1 / n, star * 0.3])
    assert route.solve(operation, a, np.ones((3, 1, 1)) * np.eye(n, 1))[1].all()


@pytest.mark.sample(19)
@OPERATIONS
@for_each_route()
def test_a_condition_number_below_a_hundredth_of_the_limit_passes(rng, route, operation):
    n, least = route.n, 101 * route.eps
    spectra = [np.where(np.arange(n) == 0, least, 1), np.geomspace(least, 1, n)]
    spectra.append(np.where(np.arange(n) == 0, 1, least))

    def make(values):
        if operation == "posv":
            return matrices.with_spectrum(rng, values, route.dtype)
        return matrices.with_singular_values(rng, n, values, route.dtype)

    a = np.stack([make(spectra[i % 3]) for i in range(min(route.batch, 60))])
    b = matrices.gaussian(rng, (len(a), n, 1), route.dtype)
    x, codes = route.solve(operation, a, b)
    assert not codes.any()
    assert_solves(a, b, x)


@for_each_route(lambda route: route.n >= 20)
def test_a_singular_matrix_with_no_small_pivot_fails(route):
    """The generator of a Markov chain with a drift. One of its null vectors decays quickly."""
    chain = 0.7 * np.eye(route.n, k=1) + 0.1 * np.eye(route.n, k=-1)
    chain -= np.diag(chain.sum(axis=1))
    a = np.stack([chain, chain.T[::-1, ::-1]])
    assert route.solve("gesv", a, np.ones((2, route.n, 1)))[1].tolist() == [Status.SINGULAR] * 2


@for_each_route(lambda route: route.n >= 20)
def test_wilkinsons_matrix_is_not_solved_wrongly(rng, route):
    a = np.stack([np.eye(route.n)] * 2)
    order = min(route.n, 100)
    a[:, :order, :order] = wilkinson(order, -0.99)  # with ties, a kernel may find better pivots
    a[1, :, order - 1] *= 2.0**-20  # this hides the growth from a test that ignores units
    x, codes = route.solve("gesv", a, rng.standard_normal((2, route.n, 1)))
    assert codes.tolist() == [Status.UNSTABLE] * 2
    assert np.isnan(x).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("n", [36, 60, 100])
def test_growth_fails_whatever_rcond_is_and_other_ways_solve_it(rng, n):
    a, x = wilkinson(n), rng.standard_normal(n)
    for rcond in None, 0, 1e-12:
        assert gesv(a, a @ x, rcond=rcond, return_info=True)[1].code == Status.UNSTABLE
    np.testing.assert_allclose(jaxsolve.gels(a, a @ x), x, atol=1e-12)
    refined, info = gesv(a, a @ x, refine=True, return_info=True)
    assert info.ok or n > 50
    np.testing.assert_allclose(refined, x if info.ok else np.nan, atol=1e-12)


def test_a_gradient_does_not_meet_growth_that_the_value_did_not(rng):
    a, weights = wilkinson(32, -0.99).T.astype("f4"), rng.standard_normal(32).astype("f4")
    gradient = jax.grad(lambda b: gesv(a, b) @ weights)(weights)
    np.testing.assert_allclose(gradient, np.linalg.solve(a.T.astype("f8"), weights), atol=1e-4)


@pytest.mark.parametrize("refine", [False, True])
def test_small_singular_matrices(refine):
    counting = np.arange(1.0, 10).reshape(3, 3)
    for solve, a in (posv, TWOS), (gesv, counting):
        x, info = solve(a, np.eye(len(a), dtype=a.dtype)[0], refine=refine, return_info=True)
        assert int(info.code) in (Status.SINGULAR, Status.NOT_POSITIVE_DEFINITE)
        assert np.isnan(x).all()


def test_a_pencil_with_a_singular_b_fails(rng):
    b = of_rank_one_less(rng, "posv", 100, 5, "f4")
    w, info = jaxsolve.eigvalsh(np.eye(5, dtype="f4"), b, return_info=True)
    assert not info.ok.any()
    assert np.isnan(w).all()


@pytest.mark.sample(3)
@pytest.mark.parametrize("n", [4, 70, 230])
@pytest.mark.parametrize(("solve", "kind"), [(posv, "pos"), (gesv, "gen")])
def test_rcond_zero_allows_inverse_iteration(rng, solve, kind, n):
    gap, place = 3 * np.finfo("f8").eps, np.arange(n)
    a = np.eye(n)
    a[:2, :2] = [[1, 1], [1, 1 + gap]]
    b = rng.standard_normal(n)
    assert solve(a, b, return_info=True)[1].code == Status.SINGULAR
    assert factorize(a, kind).info.code == Status.SINGULAR
    for x in solve(a, b, rcond=0), factorize(a, kind, rcond=0).solve(b):
        np.testing.assert_allclose(x / x[0], (place == 0) * 1.0 - (place == 1), atol=1e-10)


@pytest.mark.sample(1)
@pytest.mark.parametrize("kind", ["cholesky", "lu", "qr"])
def test_factorize_takes_rcond(kind):
    a = np.array([[1, 1], [1, 1 + 1e-6]])
    assert factorize(a, kind, rcond=1e-8).info.ok
    stored = factorize(a, kind, rcond=1e-4)
    assert not stored.info.ok
    assert np.isnan(stored.slogdet().logabsdet)  # it is not singular, so -inf would be wrong
    assert np.isnan(factorize(a.astype("f4"), kind, rcond=1e-4).solve(np.ones(2))).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [5, 70, 230])
@pytest.mark.parametrize("solve", [posv, gesv])
def test_derivatives_fail_with_a_singular_member_alone(rng, solve, n):
    a = np.stack([laplacians(rng, 1, n)[0], matrices.positive_definite(rng, (), n, "f8")])
    b = rng.standard_normal((2, n, 1))
    value, gradient = jax.value_and_grad(lambda b: solve(a, b).sum())(b)
    assert np.isnan(value)
    assert np.isnan(gradient[0]).all()
    np.testing.assert_allclose(gradient[1], np.linalg.solve(a[1], np.ones((n, 1))), rtol=1e-9)
    [transposed] = jax.linear_transpose(lambda b: solve(a, b), b)(jnp.ones_like(b))
    np.testing.assert_allclose(transposed, gradient, rtol=1e-9)


@pytest.mark.sample(2)
@pytest.mark.parametrize("kind", ["cholesky", "lu", "qr"])
@pytest.mark.parametrize(("n", "dtype"), [(2, "f4"), (9, "c8"), (70, "f8"), (230, "f4")])
def test_the_determinant_of_a_singular_matrix_is_zero(rng, n, dtype, kind):
    a = of_rank_one_less(rng, "posv", 100 if n < 100 else 8, n, dtype)
    a[0], a[1], a[2] = 2, 0, np.diag(np.arange(n))
    stored = factorize(a, kind)
    sign, logarithm = stored.slogdet()
    is_right = (sign == 0) & (logarithm == -np.inf) & (stored.rcond() == 0)
    assert is_right[:3].all()
    assert is_right.mean() >= 0.99


def not_definite():
    """Return matrices that Cholesky fails, of which the first three are singular."""
    rows = [[1, 1, 0], [1, 1, 0], [0, 0, -1]], [[1, 1, 1], [1, 1, 2], [1, 2, 1]]
    swap = np.eye(3)[::-1]
    return np.array([np.ones((3, 3)), np.diag([1, 0, 1]), *rows, swap, -np.eye(3)], "f4")


def test_cholesky_gives_no_determinant_of_an_indefinite_matrix():
    sign, logarithm = factorize(not_definite(), "cholesky").slogdet()
    np.testing.assert_array_equal(sign, [0] * 3 + [np.nan] * 3)
    np.testing.assert_array_equal(logarithm, [-np.inf] * 3 + [np.nan] * 3)


def test_null_vectors_on_host(rng):
    assert dense_shim.is_singular(not_definite()).tolist() == [True] * 3 + [False] * 3
    a = of_rank_one_less(rng, "posv", 12, 35, "c8")
    a[:3] -= np.eye(35) / 100
    a[3] += np.eye(35)
    failed = dense_shim.cholesky(a, 1)[1] != 0
    assert failed[4:].any()
    found = dense_shim.is_singular(matrices.spoil_other_triangle(a, "L"), 1)
    np.testing.assert_array_equal(found, failed & (np.arange(12) > 3))


@pytest.mark.parametrize("factor", [_by_lapack, _by_bisection])
def test_portable_cholesky_finds_the_failing_pivot(rng, factor):
    a = matrices.positive_definite(rng, (3,), 7, "c16")
    a[1, 4, 4] = a[2, 0, 0] = -1
    with jax.default_device(jax.devices("cpu")[0]):
        lower, pivots = jax.jit(jax.vmap(factor))(a)
    assert pivots.tolist() == [0, 5, 1]
    np.testing.assert_allclose(lower[1, :4, :4], np.linalg.cholesky(a[1, :4, :4]), atol=1e-14)
