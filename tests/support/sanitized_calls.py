"""Small calls that reach every kernel, in groups that `sanitize.py` runs apart."""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse
from support import matrices
from support.accuracy import assert_diagonalizes, assert_is_svd, assert_singular_values
from support.random_cases import Case

import jaxsolve
from jaxsolve import sparse
from jaxsolve.dense.eigh._routines import _syevd, large_eigh_unless
from jaxsolve.dense.eigh._subspaces import Form, product
from jaxsolve.dense.lu._pivots import exchanges_of
from jaxsolve.dense.lu._routines import lu
from jaxsolve.dense.qr._householder import Reflectors
from jaxsolve.dense.qr._qr import packed_qr
from jaxsolve.dense.svd._elimination import echelon_form
from jaxsolve.dense.triangular._routines import solve_upper
from jaxsolve.dropin._operations import OPERATIONS
from jaxsolve.sparse import _cudss
from jaxsolve.sparse._methods import Method
from jaxsolve.sparse._portable import Matrix

F32, F64, C64, C128 = np.float32, np.float64, np.complex64, np.complex128


def run_cases(rng, *cases):
    for case in cases:
        print(case, file=sys.stderr, flush=True)  # shown if this one never ends
        operands = case.operands(rng)
        case.check(operands, jax.device_get(case.function()(*operands)))


def square_solves(rng, name):
    run_cases(
        rng,
        Case(name, F32, 41, 5),
        Case(name, F32, 2, 3, columns=17),
        Case(name, C128, 2, 31, columns=300),
        Case(name, F64, 3, 70, columns=2),
        Case(name, F64, 3, 35),
        Case(name, F32, 2, 130, columns=3),
        Case(name, F32, 2, 70, columns=5),
        Case(name, F32, 2, 259),
        Case(name, C64, 2, 50, columns=40),
        Case(name, F32, 41, 7, stored=True),
        Case(name, F32, 3, 70, stored=True),
        Case(name, F64, 2, 200, stored=True),
        Case(name, C128, 2, 230, columns=40),
    )
    a, b = Case(name, F32, 3, 32, columns=4).operands(rng)
    a[1] = np.nan
    jax.block_until_ready(jax.grad(lambda a: getattr(jaxsolve, name)(a, b).sum())(a))
    for n in 5, 70, 200:
        # Units and a singular member take the kernels down their rare paths.
        a, b = Case(name, F64, 3, n).operands(rng)
        units = 2.0 ** rng.integers(-9, 9, (n, 1))
        a[1, -1], a[2, -1, -1] = a[1, 0] / 3, -1
        a[1, :, -1] = a[1, :, 0] / 3
        a = units * a * units.T
        assert not getattr(jaxsolve, name)(a, b, return_info=True)[1].ok[1]
        assert jaxsolve.factorize(a, "pos" if name == "posv" else "gen").slogdet().sign[1] == 0


def refined_solves(rng):
    for n in 5, 20, 70, 200, 300:
        a = 4 * np.eye(n) + np.triu(np.tril(rng.uniform(-1, 1, (2, n, n)), 1), -1)
        rows, columns = 2.0 ** rng.integers(-20, 20, (2, n, 1))
        a, b = (rows * a * columns.T).astype(F32), (rows * np.ones((2, n, 2))).astype(F32)
        assert jaxsolve.gesv(a, b, return_info=True)[1].ok.all()
        assert jaxsolve.factorize(a, "lu").solve(b, return_info=True)[1].ok.all()
        assert n > 70 or jaxsolve.inv(a, return_info=True)[1].ok.all()


def factors(rng):
    for batch, n, dtype in (41, 5, F32), (3, 20, C128), (2, 70, F32), (2, 200, F64):
        a, b = Case("gesv", dtype, batch, n, columns=9).operands(rng)
        q, r = jaxsolve.qr(a)
        # A light row, a triangle and a singular member take the kernels down their rare paths.
        light = np.array(r)
        light[0, 0] *= np.finfo(dtype).tiny ** 0.5
        for sides in np.asarray(q.mT @ b), b[..., :1]:
            assert jaxsolve.solve_triangular(light, sides / 2**70, return_info=True)[1].ok.all()
        a[0], a[1, :, 2] = np.tril(a[0]) + n * np.eye(n), 0
        a[0, 0] *= 2**20
        for function in jaxsolve.lu_factor, jaxsolve.inv:
            assert function(a, return_info=True)[1].ok[:2].tolist() == [True, False]
        assert jaxsolve.slogdet(a).sign[1] == 0
        packed, order, *_ = jax.vmap(partial(lu, may_scale=False))(a)
        assert np.isfinite(packed).all()
        assert jax.vmap(exchanges_of)(order).max() == n - 1
        a = Case("posv", dtype, batch, n).operands(rng)[0]
        a[1, -1, -1] = -1
        assert jaxsolve.cholesky(a, return_info=True)[1].ok[:2].tolist() == [True, False]
        jax.block_until_ready(jax.vmap(solve_upper)(r, b))
        a[0, 0, 0] = np.inf
        assert jax.vmap(OPERATIONS["cholesky"])(a)[0][0, 0, 0] == np.inf
        jax.block_until_ready(jax.vmap(Reflectors.from_lapack)(*jax.vmap(packed_qr)(q)))


def least_squares(rng):
    run_cases(
        rng,
        Case("gels", F32, 41, 8, rows=30),
        Case("gels", C128, 3, 40, rows=100, columns=3),
        Case("gels", F64, 2, 170, rows=500, columns=40),
        Case("gels", F32, 1, 20, rows=3000),
        Case("gels", F32, 8, 520, rows=1000),
        Case("gels", F32, 40, 130, rows=140),
        Case("gels", C64, 2, 50, rows=20, stored=True),
    )
    for n in 4, 40:
        a, b = Case("gels", F32, 3, n, rows=3 * n).operands(rng)
        a[1, 5, 2] = b[1, 5] = 1e6  # the kernel refines this member
        a[2, :, 1] = a[2, :, 0] + a[2, :, 1] / 3000  # and tests the rank of this one on `a` itself
        assert jaxsolve.gels(a, b, return_info=True)[1].ok.all()


def eigenproblems(rng):
    run_cases(
        rng,
        Case("eigh", F32, 41, 3),
        Case("eigh", C128, 5, 20),
        Case("eigh", C128, 513, 33),
        Case("eigh", F32, 3, 70),
        Case("eigh", F64, 1, 300),
        Case("eigh", C64, 2, 70),
        Case("eigh", C128, 1, 170),
        Case("eigh", F32, 2, 130, options=(("subset_by_index", (0, 2)),)),
        Case("eigvalsh", F64, 3, 70),
    )
    # Not through `eigh`, whose branches would be XLA's constants.
    a = matrices.hermitian(rng, (3,), 37, F32)
    solve = jax.vmap(partial(large_eigh_unless, triangle=0))
    w, v, _ = solve(np.array([False, True, False]), a)
    assert_diagonalizes(a[::2], w[::2], v[::2])
    for form in Form:
        assert np.isfinite(product(v[0], v[2], form)).all()
        many = matrices.gaussian(rng, (140, 100, 100), F32)  # enough for Hopper's own kernel
        assert np.isfinite(jax.vmap(partial(product, form=form))(many, many)).all()


def decompose(rng, batch, n, dtype, vectors=True):
    print("svd", batch, n, file=sys.stderr, flush=True)
    a = matrices.gaussian(rng, (batch, n, n), dtype)
    assert_singular_values(a, np.asarray(jaxsolve.svdvals(a)))
    if vectors:
        assert_is_svd(a, *jax.device_get(jaxsolve.svd(a)))


def singular_values(rng):
    for case in (41, 3, F32), (3, 20, C128), (515, 9, F64), (3, 70, F32), (2, 35, C64):
        decompose(rng, *case)
    for n in 3, 70:
        a = matrices.gaussian(rng, (2, n, n), F32)
        jax.block_until_ready(jax.vmap(echelon_form)(a, np.zeros((2, n), np.int32), 0 * a[:, 0]))


def shared_panels(rng):
    run_cases(rng, Case("gesv", F64, 1, 530, columns=2), Case("gels", F64, 1, 70, rows=530))
    assert jaxsolve.qr(rng.normal(size=(2, 450, 290)).astype(F32), return_info=True)[1].ok.all()


def shared_reductions(rng):
    run_cases(
        rng, Case("eigvalsh", F64, 1, 390), Case("eigh", F32, 1, 420), Case("eigvalsh", F32, 1, 800)
    )


def around_cusolver(rng):
    run_cases(rng, Case("posv", F64, 1, 530, columns=2))
    # Not through `eigh`: initcheck takes copies of XLA's constants for unwritten memory.
    case = Case("eigvalsh", C64, 2, 40)
    operands = case.operands(rng)
    case.check(operands, np.asarray(jax.vmap(partial(_syevd, vectors=True))(*operands)[1]))


def exact_arithmetic(rng):
    a = rng.integers(-(2**20), 2**20, (40, 40))
    for sides in 1, 9:
        jaxsolve.exact_solve(a, a[:, :sides] + 1)
    jaxsolve.exact_matmul(a, a)


def sparse_systems(rng):
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(400, 400))
    m, b = sparse.CSR.from_scipy(line), rng.normal(size=400)
    jax.block_until_ready([sparse.ilu0(m) @ b, sparse.amg(m) @ b])


def direct_solve(rng):
    assert sparse.load_cudss(), "SuperLU would take the place of cuDSS"
    a = sparse.CSR.from_dense(rng.normal(size=(5, 5)))
    # Not through `solve`, whose pattern is one of XLA's constants.
    for scale in 1, 2:
        [x], _ = _cudss.solve(
            Method.STATIC_LU, Matrix(a.pattern, a.values * scale), np.ones((1, 5))
        )
        np.testing.assert_allclose(a @ x, 1 / scale)


GROUPS = {
    "posv": lambda rng: square_solves(rng, "posv"),
    "gesv": lambda rng: square_solves(rng, "gesv"),
    "refinement": refined_solves,
    "gels": least_squares,
    "eigh": eigenproblems,
    "svd": singular_values,
    "exact": exact_arithmetic,
    "sparse": sparse_systems,
    # Apart, so that blocks that wait for each other, or a vendor's kernels, hold up no others.
    "panels": shared_panels,
    "reductions": shared_reductions,
    "shared-svd": lambda rng: decompose(rng, 1, 180, C128),
    "shared-svdvals": lambda rng: decompose(rng, 1, 340, C128, vectors=False),
    "factors": factors,
    "cusolver": around_cusolver,
    "cudss": direct_solve,
}


def multiply_unchecked(column, x):
    """A 1 x n matrix with one entry times x, without the checks of `CSR`."""
    multiply = jax.ffi.ffi_call("jaxsolve_sparse_multiply", jax.ShapeDtypeStruct((1, 1, 1), F32))
    multiply(np.int32([0, 1]), np.int32([column]), np.ones((1, 1), F32), x).block_until_ready()


def unwritten_vector():
    """The handler ignores a result that follows the eigenvalues and the status."""
    kinds = ((1, 1), F32), ((1,), np.int32), ((1, 1, 5), F32)
    eigh = jax.ffi.ffi_call("jaxsolve_small_eigh", [jax.ShapeDtypeStruct(*kind) for kind in kinds])
    return eigh(np.ones((1, 1, 1), F32), triangle=np.int32(0), vectors=False)[2]


class PlantedFault(NamedTuple):
    report: str
    commit: Callable[[], None]


PLANTED_FAULTS = {
    "memcheck": PlantedFault(
        "Invalid __global__ read", lambda: multiply_unchecked(5, np.ones((1, 1, 5), F32))
    ),
    "initcheck": PlantedFault(
        "Uninitialized __global__ memory read",
        lambda: multiply_unchecked(0, unwritten_vector()),
    ),
}
