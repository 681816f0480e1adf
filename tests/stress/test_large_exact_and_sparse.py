"""The exact, sparse and stiff solvers on ten times the benchmarks' entries."""

import math

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from support.integrations import solve
from support.sparse_matrices import assert_close, backward_error, poisson

import jaxsolve
from jaxsolve import ode, sparse

pytestmark = pytest.mark.usefixtures("whole_gpu")
SIDE = 810  # of a grid


def integers(rng, *shape):
    return rng.integers(-128, 128, shape)


def test_exact_solve(rng):
    n = 3200
    a, b = integers(rng, n, n), integers(rng, n)
    s, weights = jaxsolve.exact_solve(a, b), rng.integers(2**32, size=n)
    assert (weights @ a).astype(object) @ s.numerators == int(weights @ b) * s.denominator


def test_exact_det(rng):
    n, prime = 3200, 1009
    a = integers(rng, n, n)
    a[0] *= prime
    determinant, (sign, logarithm) = jaxsolve.exact_det(a), np.linalg.slogdet(a)
    assert determinant % prime == 0
    assert math.log(determinant * int(sign)) == pytest.approx(logarithm, abs=1e-7)


def test_exact_nullspace(rng):
    n = 1600
    a, weights = integers(rng, n - 10, n), rng.integers(2**32, size=n - 10)
    z = jaxsolve.exact_nullspace(a)
    assert np.array_equal(z[-10:] != 0, np.eye(10))
    assert not ((weights @ a).astype(object) @ z).any()


def test_exact_matmul(rng):
    n = 3200
    a, b = rng.integers(-(2**63), 2**63, (2, n, n))
    v = integers(rng, n).astype(object)
    assert np.array_equal(jaxsolve.exact_matmul(a, b) @ v, a @ (b @ v))


def line_spectrum(n):
    return 4 * np.sin(np.arange(1, n + 1) * np.pi / (2 * n + 2)) ** 2


@pytest.mark.parametrize(("assume_a", "wind"), [("gen", 0.5), ("pos", 0)])
def test_direct_solve(rng, assume_a, wind):
    a, b = poisson(SIDE, wind), rng.normal(size=SIDE**2)
    x = sparse.solve(sparse.CSR.from_scipy(a), b, assume_a=assume_a)
    assert backward_error(a, x, b) < 1e-14


@pytest.mark.parametrize(
    ("solver", "preconditioner"), [(sparse.cg, sparse.ilu0), (sparse.gmres, sparse.amg)]
)
def test_iterative_solve(rng, solver, preconditioner):
    grid, b = poisson(SIDE), rng.normal(size=SIDE**2)
    a = sparse.CSR.from_scipy(grid)
    x = np.asarray(solver(a, b, preconditioner=preconditioner(a)))
    assert np.linalg.norm(b - grid @ x) <= 1e-8 * np.linalg.norm(b)


def test_batch_of_direct_solves(rng):
    members, grid = 10_000, poisson(16)
    a, b = sparse.CSR.from_scipy(grid), rng.normal(size=(members, 256))
    shifts = rng.random(members)
    x = np.asarray(jax.jit(jax.vmap(lambda s, b: sparse.solve(a.add_diagonal(s), b)))(shifts, b))
    assert_close(x @ grid + shifts[:, None] * x, b, 1e-12)


def test_eigsh():
    w, _ = sparse.eigsh(sparse.CSR.from_scipy(poisson(SIDE)), 10, sigma=0)
    lowest = line_spectrum(SIDE)[:10]
    assert_close(w, np.sort(np.add.outer(lowest, lowest), None)[:10], 1e-10)


def test_a_stiff_grid():
    side = 572
    grid = scipy.sparse.csr_array(side**2 * poisson(side))
    wave = np.sin(np.arange(1, side + 1) * np.pi / (side + 1))
    a, mode = sparse.CSR.from_scipy(grid), np.outer(wave, wave).ravel()
    solver = ode.Rodas5P(pattern=a.pattern)
    end = solve(lambda t, y, _: -(a @ y), jnp.asarray(mode), solver, t1=0.1).ys[-1]
    assert_close(end, np.exp(-0.2 * side**2 * line_spectrum(side)[0]) * mode, 1e-5)


def test_a_million_stiff_systems(rng):
    def end(rate):
        def field(t, y, _):
            return jnp.array([-y[1], y[0], rate * (y[0] - y[2]) - y[1]])

        solution = solve(field, jnp.array([1.0, 0, 1]), ode.Rodas5P(), throw=False)
        return solution.ys[-1], solution.result == diffrax.RESULTS.successful

    ends, succeeded = jax.jit(jax.vmap(end))(10 ** rng.uniform(0, 8, 1_000_000))
    assert succeeded.all()
    assert_close(ends, np.tile([np.cos(1), np.sin(1), np.cos(1)], (len(ends), 1)), 1e-5)
