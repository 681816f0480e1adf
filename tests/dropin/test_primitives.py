"""JAX's own calls give the same after `install`. These need a GPU, or `--emulate`."""

import itertools
import re

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
import scipy.linalg
from jax import lax
from jax.sharding import AxisType
from support import matrices
from support.accuracy import assert_diagonalizes, assert_is_svd
from support.matrices import DTYPES
from support.operations import BLOCKED, ON_GPU, ON_KERNELS, assert_close

import jaxsolve

pytestmark = pytest.mark.skipif(not ON_KERNELS, reason="needs our kernels")
BATCH = (16,)


def before_and_after(function, *operands):
    """Return the leaves of both results, having checked that our kernels gave the second."""
    compiled = jax.jit(function)
    stock = function(*operands)  # one by one, since LAPACK calls side by side can deadlock
    with jaxsolve.installed():
        calls = re.findall(r"custom_call @(\w+)", compiled.lower(*operands).as_text())
        assert any(name.startswith("jaxsolve_") for name in calls)
        assert not any(name.startswith(("lapack", "cusolver")) for name in calls)
        ours = compiled(*operands)
    for x, y in zip(*map(jax.tree.leaves, (stock, ours)), strict=True):
        assert jax.typeof(x) == jax.typeof(y)
    return [jax.tree.leaves(jax.device_get(x)) for x in (stock, ours)]


def assert_unchanged(function, *operands, roundings=1000):
    for expected, actual in zip(*before_and_after(function, *operands), strict=True):
        if np.issubdtype(expected.dtype, np.integer):
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_array_equal(np.isfinite(actual), np.isfinite(expected))
            finite = (np.where(np.isfinite(x), x, 0) for x in (actual, expected))
            assert_close(*finite, roundings * np.finfo(expected.dtype).eps)


ORDERS = pytest.mark.parametrize(
    ("n", "dtype"),
    [(2, np.complex64), (13, np.float32), (40, np.complex128), (BLOCKED, np.float64)],
)


@ORDERS
def test_cholesky(rng, n, dtype):
    a = matrices.positive_definite(rng, BATCH, n, dtype)
    a[1, -1, -1], a[2] = -1, np.tril(a[2])

    def factors(a):
        lower = lax.linalg.cholesky(
            jnp.where(jnp.tri(n, dtype=bool), a, np.nan), symmetrize_input=False
        )
        return lower, jnp.linalg.cholesky(a[jnp.arange(16) % 2], upper=True)

    assert_unchanged(factors, a)


@pytest.mark.skipif(not ON_GPU, reason="it is too large to emulate")
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_cholesky_of_one_large_matrix(rng, dtype):
    a = matrices.positive_definite(rng, (), 1030, dtype)
    indefinite = a.copy()
    indefinite[-1, -1] = -1
    assert_unchanged(lambda *cases: [jnp.linalg.cholesky(x) for x in cases], a, indefinite)


@pytest.mark.skipif(not ON_GPU, reason="it is too large to emulate")
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_one_large_matrix_masks_a_variable_as_lapack_does(rng, dtype):
    n, masked = 1030, 300
    # Two columns, since the substitution of one complex column stays JAX's.
    a, b = matrices.positive_definite(rng, (), n, dtype), matrices.gaussian(rng, (n, 2), dtype)
    kept = np.arange(n) != masked
    expected = np.insert(np.linalg.solve(a[kept][:, kept].astype(complex), b[kept]), masked, 0, 0)
    a[masked, masked] = np.inf
    _, [x] = before_and_after(lambda a, b: jsl.cho_solve((jnp.linalg.cholesky(a), True), b), a, b)
    assert_close(x, expected, n * np.finfo(dtype).eps)


@ORDERS
def test_lu_keeps_its_pivots_and_takes_any_rank(rng, n, dtype):
    a = matrices.general(rng, BATCH, n, dtype)
    a[1], a[2, :, 0], a[3, -1], a[4] = 0, 0, 0, np.eye(n)[::-1]
    a[5] *= np.geomspace(1e-3, 1, n)[:, None]
    _, (lu, pivots, _) = before_and_after(lax.linalg.lu, a)
    # JAX has LAPACK's factors on a CPU. cuBLAS stops at a zero pivot, and picks other complex ones.
    [getrf] = scipy.linalg.get_lapack_funcs(["getrf"], [a])
    for member in range(len(a)):
        expected, expected_pivots, _ = getrf(a[member])
        np.testing.assert_array_equal(pivots[member], expected_pivots)
        assert_close(lu[member], expected, 100 * n * np.finfo(dtype).eps)
    assert_unchanged(
        lax.linalg.lu, np.tile(a[4:12].real, (2, 1, 1)).astype(dtype), roundings=100 * n
    )


@ORDERS
def test_lu_goes_on_past_a_zero_pivot(rng, n, dtype):
    a = matrices.general(rng, BATCH, n, dtype)
    a[..., n // 2] = 0
    _, (lu, _, order) = before_and_after(lax.linalg.lu, a)
    product = (np.tril(lu, -1) + np.eye(n)) @ np.triu(lu)
    assert_close(product, np.take_along_axis(a, order[..., None], 1), 10 * n * np.finfo(dtype).eps)


@pytest.mark.sample(4)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(8, 8), (24, 12), (9, 14), (50, 36)], ids=str)
def test_qr(rng, shape, dtype):
    a = matrices.gaussian(rng, (*BATCH, *shape), dtype)
    a[1], a[2], a[3] = 0, np.triu(a[2]), np.eye(*shape)
    assert_unchanged(lambda a: [jnp.linalg.qr(a, mode) for mode in ("reduced", "complete", "r")], a)


@pytest.mark.sample(3)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("m", "n"), [(34, 34), (35, 40), (50, 36)])
def test_raw_qr_and_products_with_its_reflectors(rng, m, n, dtype):
    a, c = (matrices.gaussian(rng, (2, 8, m, k), dtype) for k in (n, 3))
    a[0, 1], a[0, 2] = 0, np.triu(a[0, 2])

    def results(a, c):
        transposed, taus = jnp.linalg.qr(a, mode="raw")
        packed = transposed.mT[..., : min(m, n)]
        products = [
            lax.linalg.ormqr(packed, taus, c if left else c.mT, left=left, transpose=transpose)
            for left, transpose in itertools.product([False, True], repeat=2)
        ]
        return transposed, taus, products, lax.linalg.householder_product(packed, taus[..., :-2])

    assert_unchanged(results, a, c)


@pytest.mark.sample(3)
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize(("batch", "n", "dtype"), [(BATCH, 5, np.complex64), ((), 40, np.float64)])
def test_eigh(rng, batch, n, dtype, lower):
    a = matrices.hermitian(rng, batch, n, dtype)
    half = matrices.spoil_other_triangle(a, "L" if lower else "U")
    (_, expected), (v, w) = before_and_after(
        lambda a: lax.linalg.eigh(a, lower=lower, symmetrize_input=False), np.nan_to_num(half)
    )
    assert_diagonalizes(a, w, v)
    assert_close(w, expected, 100 * np.finfo(dtype).eps)


@pytest.mark.sample(3)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("full_matrices", [False, True])
@pytest.mark.parametrize("shape", [(3, 3), (5, 12), (34, 34), (50, 7)], ids=str)
def test_svd(rng, shape, full_matrices, dtype):
    a = matrices.gaussian(rng, (2, 3, *shape), dtype)
    a[0, 1], a[0, 2] = 0, 1
    _, found = before_and_after(lambda a: jnp.linalg.svd(a, full_matrices), a)
    assert_is_svd(a, *found)


def test_what_jax_builds_on_its_svd(rng):
    def calls(a, b):
        norms = [jnp.linalg.matrix_norm(a, ord=kind) for kind in (2, "nuc")]
        fit = jnp.linalg.lstsq(a, b)[0]
        return norms, fit, jnp.linalg.pinv(a), jnp.linalg.matrix_rank(a), jnp.linalg.cond(a[:, 1:])

    a, b = rng.normal(size=(16, 9, 4)), rng.normal(size=(16, 9))
    assert_unchanged(jax.vmap(jax.grad(lambda a: jnp.linalg.norm(a, "nuc"))), a)
    a[::2, :, 0] = a[::2, :, 1]
    assert_unchanged(jax.vmap(calls), a, b)


@pytest.mark.sample(3)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("n", "columns"), [(3, 1), (16, 16), (7, 40), (20, 2), (70, 1), (70, 70)])
def test_every_form_of_triangular_solve(rng, n, columns, dtype):
    a = (matrices.general(rng, BATCH, n, dtype) / n + np.eye(n)).astype(dtype)
    b = matrices.gaussian(rng, (*BATCH, n, columns), dtype)
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"

    def solve(a, b, flags):
        form = dict(zip(names, flags, strict=True))
        is_read = np.tri(n, k=-form["unit_diagonal"], dtype=bool)
        a = jnp.where((is_read if form["lower"] else is_read.T)[None], a, np.nan)
        return lax.linalg.triangular_solve(a, b if form["left_side"] else b.mT, **form)

    forms = list(itertools.product([False, True], repeat=len(names)))
    assert_unchanged(lambda a, b: [solve(a, b, flags) for flags in forms], a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_zero_on_the_diagonal_spoils_only_what_follows(rng, dtype):
    a = np.tile(np.tri(6, dtype=dtype), (*BATCH, 1, 1))
    a[1, 3, 3] = 0
    assert_unchanged(
        lambda a, b: jsl.solve_triangular(a, b, lower=True),
        a,
        matrices.gaussian(rng, (16, 6, 1), dtype),
    )


@pytest.mark.parametrize(("n", "dtype"), [(3, np.float32), (20, np.float64), (BLOCKED, np.float32)])
def test_an_infinite_variance_masks_its_variable(rng, n, dtype):
    a = matrices.positive_definite(rng, BATCH, n, dtype)
    a[1, 0, 0] = a[2, 1, 1] = a[2, -1, -1] = np.inf
    b = matrices.gaussian(rng, (*BATCH, n, 1), dtype)

    def solutions(a, b):
        lower = jnp.linalg.cholesky(a)
        return lower, jsl.cho_solve((lower, True), b), jnp.linalg.solve(a, b)

    assert np.isfinite(solutions(a, b)[1]).all()
    assert_unchanged(solutions, a, b)


def program(a, b):
    covariance = a @ a.T + jnp.eye(len(a))
    q, r = jnp.linalg.qr(a)
    return (
        jsl.cho_solve(jsl.cho_factor(covariance), b) @ jnp.linalg.solve(covariance, b)
        + jnp.linalg.slogdet(covariance)[1]
        + jnp.linalg.inv(covariance).trace()
        + jnp.sin(q @ r).sum()
        + jnp.linalg.eigvalsh(covariance)[-1]
    )


def test_derivatives(rng):
    a, b = rng.normal(size=(16, 8, 8)), rng.normal(size=(16, 8))
    gradient = jax.vmap(jax.value_and_grad(program, (0, 1)))
    assert_unchanged(jax.jit(lambda a, b: jax.jvp(gradient, (a, b), (a.mT, b))), a, b)


def test_the_gradient_of_a_singular_determinant(rng):
    a = rng.normal(size=(16, 5, 5))
    a[::2, -1] = 0
    assert_unchanged(jax.vmap(jax.value_and_grad(jnp.linalg.det)), a)


def test_strict_promotion(rng):
    def calls(a):
        values = lax.linalg.eigh(a)[1], lax.linalg.svd(a)[1]
        return lax.linalg.cholesky(a), lax.linalg.lu(a), lax.linalg.qr(a), values

    with jax.numpy_dtype_promotion("strict"):
        a = matrices.positive_definite(rng, BATCH, 8, np.complex64)
        assert_unchanged(calls, a + 8 * np.eye(8, dtype=a.dtype))


def test_64_bit_types_enabled_around_the_call_alone(rng):
    def factors(a):
        with jax.enable_x64(True):
            wide = a.astype(np.float64)
            results = jnp.linalg.cholesky(wide), lax.linalg.lu(wide)[0], jnp.linalg.qr(wide)[0]
            return [x.astype(np.float32) for x in results]

    with jax.enable_x64(False):
        assert_unchanged(factors, matrices.positive_definite(rng, BATCH, 8, np.float32))


@pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
@pytest.mark.parametrize("mode", ["Auto", "Explicit", "Manual"])
def test_a_sharded_batch_stays_where_it_is(rng, mode):
    def factors(a):
        lower = lax.linalg.cholesky(a)
        solved = lax.linalg.triangular_solve(lower, a, lower=True)
        values = lax.linalg.eigh(a)[1], lax.linalg.svd(a)[1]
        return solved, lax.linalg.lu(a), lax.linalg.qr(a), values

    kind = AxisType.Explicit if mode == "Explicit" else AxisType.Auto
    mesh, members = jax.make_mesh((4,), ("members",), (kind,)), jax.P("members")
    if mode == "Manual":
        factors = jax.shard_map(factors, mesh=mesh, in_specs=members, out_specs=members)
    a = matrices.positive_definite(rng, (64,), 8, np.float64)
    a = jax.device_put(a, jax.NamedSharding(mesh, members))
    assert_unchanged(jax.jit(factors), a)
    with jaxsolve.installed():
        assert "all-gather" not in jax.jit(factors).lower(a).compile().as_text()


A = np.tile(np.eye(8), (16, 1, 1))


@pytest.mark.parametrize(
    ("function", "a", "why"),
    [
        (lax.linalg.cholesky, np.eye(100), "as fast"),
        (lax.linalg.lu, A[..., :5], "square"),
        (lax.linalg.lu, A[:0], "empty"),
        (lax.linalg.lu, jax.ShapeDtypeStruct((40_000, 40_000), np.float32), "too tall"),
        (
            lambda a: lax.linalg.eigh(a, implementation=lax.linalg.EighImplementation.QR),
            A,
            "algorithm",
        ),
        (lax.linalg.eigh, jax.ShapeDtypeStruct((2000, 2000), complex), "dtype"),
        (lambda a: lax.linalg.triangular_solve(a, a), A.astype(jnp.bfloat16), "bfloat16"),
        (lambda a: lax.linalg.qr(a, pivoting=True), A[0], "pivot"),
        (lambda a: lax.linalg.svd(a, algorithm=lax.linalg.SvdAlgorithm.QR), A, "algorithm"),
        (jnp.linalg.svdvals, jax.ShapeDtypeStruct((9000, 9000), np.float32), "order"),
        (lambda a: lax.linalg.tridiagonal(a), A, "no kernel"),
    ],
)
def test_what_is_left_gets_jaxs_own_program(function, a, why):
    [row] = jaxsolve.explain(function, a)
    assert row.kernel == "JAX"
    assert why in row.why
    stock = jax.jit(function).lower(a).as_text()
    with jaxsolve.installed():
        assert jax.jit(function).lower(a).as_text() == stock


def test_it_reaches_a_function_that_was_compiled_before():
    function = jax.jit(jnp.linalg.cholesky)
    found = []
    for change in jaxsolve.uninstall, jaxsolve.install, jaxsolve.install, jaxsolve.uninstall:
        change()
        found.append("jaxsolve_cholesky" in function.lower(A).compile().as_text())
    assert found == [False, True, True, False]
    assert [row.kernel for row in jaxsolve.explain(function, A)] == ["jaxsolve"]


def test_an_exported_program_is_jaxs_own():
    with jaxsolve.installed():
        assert "jaxsolve" not in " ".join(
            line
            for line in jax.export.export(jax.jit(jnp.linalg.inv))(A).mlir_module().splitlines()
            if "custom_call" in line
        )
