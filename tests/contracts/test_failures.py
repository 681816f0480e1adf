"""A numerical failure belongs to one member, and `Info` says what it was."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from support import matrices
from support.accuracy import assert_diagonalizes, assert_solves
from support.operations import BLOCKED, LARGE, ON_KERNELS, SMALL

import jaxsolve
from jaxsolve import Status

ORDERS = pytest.mark.parametrize("n", [SMALL, LARGE, 70, BLOCKED] if ON_KERNELS else [SMALL, LARGE])
TWO_DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.complex128])


@pytest.mark.sample(1)
@ORDERS
@TWO_DTYPES
@pytest.mark.parametrize(
    ("solver", "code"),
    [
        (jaxsolve.posv, Status.NOT_POSITIVE_DEFINITE),
        (jaxsolve.gesv, Status.SINGULAR),
        (jaxsolve.gels, Status.RANK_DEFICIENT),
    ],
)
def test_failed_solves_stay_alone(rng, solver, code, dtype, n):
    a = matrices.positive_definite(rng, (8,), n, dtype)
    b = matrices.gaussian(rng, (8, n, 3), dtype)
    a[1, 0, -1], a[2], b[3, -1, 1], a[6] = np.inf, np.nan, np.inf, 0
    a[5, 3, :] = a[5, :, 3] = 0
    x, info = jax.device_get(solver(a, b, return_info=True))
    assert info.code.tolist() == [0, *[Status.NOT_FINITE] * 3, 0, code, code, 0]
    assert info.index.tolist() == [0, 0, 0, 0, 0, 4, 1, 0]
    np.testing.assert_array_equal(info.ok, info.code == Status.OK)
    assert np.isnan(x[~info.ok]).all()
    assert_solves(a[info.ok], b[info.ok], x[info.ok])
    np.testing.assert_array_equal(solver(a, b), x)


@pytest.mark.sample(1)
@pytest.mark.parametrize(("batch", "n"), [((), 1), ((), 32), ((), 200), ((9,), 200)])
def test_failing_pivot_is_lapacks(rng, batch, n):
    for pivot in {1, n // 3 + 1, n}:
        a = matrices.positive_definite(rng, batch, n, np.float64)
        a[..., pivot - 1, pivot - 1] = -1
        info = jaxsolve.posv(a, np.ones(n), return_info=True)[1]
        assert np.all(info.code == Status.NOT_POSITIVE_DEFINITE)
        assert np.all(info.index == pivot)
        a[..., pivot - 1] = 0
        info = jaxsolve.gesv(a, np.ones(n), return_info=True)[1]
        assert np.all(info.code == Status.SINGULAR)
        assert np.all(info.index == pivot)


@ORDERS
@pytest.mark.parametrize("uplo", [None, "L", "U"])
def test_posv_fails_on_any_entry_that_it_reads(uplo, n):
    spoilers = [np.inf, -np.inf, np.nan, complex(1, np.inf), complex(1, np.nan)]
    cases = [(s, i, j) for s in spoilers for i, j in [(0, 0), (n - 1, n - 1), (n - 1, 0), (2, 1)]]
    a = np.tile(np.eye(n, dtype=np.complex64), (len(cases), 1, 1))
    for member, (spoiler, i, j) in zip(a, cases, strict=True):
        member[(j, i) if uplo == "U" else (i, j)] = spoiler
    x, info = jaxsolve.posv(a, np.zeros(n, np.float32), uplo=uplo, return_info=True)
    assert np.all(info.code == Status.NOT_FINITE)
    assert np.isnan(x).all()


@ORDERS
@TWO_DTYPES
def test_failed_eigenproblems_stay_alone(rng, dtype, n):
    a = matrices.hermitian(rng, (5,), n, dtype)
    a[1, 2, 3], a[2, 0, 0], a[3] = np.nan, np.inf, np.finfo(dtype).max
    (w, v), info = jax.device_get(jaxsolve.eigh(a, return_info=True))
    assert info.code.tolist() == [0, *[Status.NOT_FINITE] * 3, 0]
    assert np.isnan(w[1:4]).all()
    assert np.isnan(v[1:4]).all()
    assert_diagonalizes(a[::4], w[::4], v[::4])
    np.testing.assert_array_equal(jaxsolve.eigvalsh(a, return_info=True)[1].code, info.code)


@ORDERS
def test_overflow_of_the_solution_is_reported(n):
    a, b = np.eye(n, dtype=np.float32) * 1e-30, np.full(n, 1e30, np.float32)
    x, info = jaxsolve.gesv(a, b, return_info=True)
    assert info.code == Status.NOT_FINITE
    assert np.isnan(x).all()


def test_overflow_of_a_pivot_is_reported():
    # Each step doubles the last column. Dividing by the infinite pivot would give a finite x.
    a = np.eye(140, dtype=np.float32) - np.tri(140, k=-1, dtype=np.float32)
    a[:, -1] = 1
    x, info = jaxsolve.gesv(a, np.eye(140, dtype=np.float32)[-1], return_info=True)
    assert info.code == Status.NOT_FINITE
    assert np.isnan(x).all()


def test_overflow_of_half_precision_is_reported():
    x, info = jaxsolve.gesv(np.float16([[1e-3, 0], [0, 1]]), np.float16([1e3, 1]), return_info=True)
    assert info.code == Status.NOT_FINITE
    assert np.isnan(x).all()


def test_gels_sees_nan_in_a_row_that_does_not_reach_x():
    assert not jaxsolve.gels(np.eye(3, 2), [1, 2, np.nan], return_info=True)[1].ok


@pytest.mark.sample(1)
@ORDERS
@pytest.mark.parametrize("columns", [1, 40])
@pytest.mark.parametrize("solver", [jaxsolve.posv, jaxsolve.gesv, jaxsolve.gels])
def test_right_hand_sides_that_share_a_matrix_fail_separately(rng, solver, columns, n):
    a = matrices.positive_definite(rng, (), n, np.float32)
    b = matrices.gaussian(rng, (3, n, columns), np.float32)
    b[1, 0, -1] = np.nan
    x, info = jax.device_get(solver(a, b, return_info=True))
    assert info.ok.tolist() == [True, False, True]
    assert np.isnan(x[1]).all()
    assert_solves(a, b[::2], x[::2])


def one_indefinite(batch, member):
    a = np.tile(np.eye(2), (*batch, 1, 1))
    a[member] = [[1, 2], [2, 1]]
    return a


def solve_and_check(a):
    x, info = jaxsolve.posv(a, jnp.ones(2), return_info=True)
    info.check()
    return x


@pytest.mark.parametrize(
    ("batch", "member", "named"),
    [((), (), "the call"), ((3,), 2, "member 2"), ((3, 4), (1, 2), r"member .1,? 2.")],
)
def test_check_names_the_member_and_the_cause(batch, member, named):
    message = named + r" failed with NOT_POSITIVE_DEFINITE.*pivot 2"
    with pytest.raises(np.linalg.LinAlgError, match=message):
        solve_and_check(one_indefinite(batch, member))
    checked = jax.jit(checkify.checkify(solve_and_check))
    with pytest.raises(checkify.JaxRuntimeError, match=message):
        checked(one_indefinite(batch, member))[0].throw()

    identity = np.tile(np.eye(2), (*batch, 1, 1))
    np.testing.assert_array_equal(solve_and_check(identity), 1)
    assert checked(identity)[0].get() is None


def test_check_counts_the_failures():
    with pytest.raises(np.linalg.LinAlgError, match=r"member 0 .*NOT_FINITE.*3 of 3"):
        jaxsolve.eigh(np.full((3, 2, 2), np.nan), return_info=True)[1].check()
