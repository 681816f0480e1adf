"""Types, shapes and misuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from support import matrices
from support.operations import LARGE, SMALL, assert_close, every_route

import jaxsolve

SOLVERS = pytest.mark.parametrize("solver", [jaxsolve.posv, jaxsolve.gesv, jaxsolve.gels])


@pytest.mark.sample(3)
@pytest.mark.parametrize(
    ("a_dtype", "b_dtype", "result"),
    [
        (bool, bool, np.float32),
        (np.int32, np.uint8, np.float32),
        (np.int64, np.int32, np.float64),
        (np.float32, np.int64, np.float32),
        (np.float32, np.float64, np.float64),
        (np.float64, np.complex64, np.complex128),
        (np.float16, np.float16, np.float16),
        (jnp.bfloat16, np.int8, jnp.bfloat16),
        (jnp.bfloat16, np.float16, np.float32),
    ],
)
def test_dtypes_promote(a_dtype, b_dtype, result):
    x = jaxsolve.gesv(np.eye(2).astype(a_dtype), np.ones(2, b_dtype))
    assert x.dtype == result
    np.testing.assert_array_equal(x.astype(np.complex128), 1)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_is_computed_in_float32(rng, dtype):
    a = matrices.positive_definite(rng, (2,), SMALL, np.float32).astype(dtype)
    for function in jaxsolve.eigvalsh, lambda a: jaxsolve.posv(a, a[:, ::-1]):
        np.testing.assert_array_equal(function(a), function(a.astype(np.float32)).astype(dtype))
    assert jax.grad(lambda a: jaxsolve.eigvalsh(a).sum())(a).dtype == dtype


@SOLVERS
def test_lists_and_large_integers_without_x64(solver):
    with jax.enable_x64(False):
        x = solver([[2**40, 0], [0, 2]], np.array([2**41, 1]))
    assert x.dtype == np.float32
    np.testing.assert_allclose(x, [2, 0.5], rtol=1e-6)


def test_list_of_tracers():
    slope = jax.grad(lambda s: jaxsolve.gesv([[s, 0.0], [0.0, 1.0]], [1.0, s]).sum())(2.0)
    assert slope == 0.75


@pytest.mark.sample(1)
@every_route
def test_inputs_are_not_overwritten(rng, operation, n):
    a, b = operation.operands(rng, (2,), n, columns=1)
    on_device = jnp.array(a), jnp.array(b)
    operation.ours(*on_device).block_until_ready()
    np.testing.assert_array_equal(on_device[0], a)
    np.testing.assert_array_equal(on_device[1], b)


@pytest.mark.sample(4)
@pytest.mark.parametrize("n", [3, LARGE])
@pytest.mark.parametrize(
    ("a_batch", "b_batch"),
    [((), (4,)), ((4,), ()), ((2, 1), (1, 4)), ((4, 1, 2), (5, 2)), ((1,), (1,))],
)
def test_batches_broadcast(rng, a_batch, b_batch, n):
    a = matrices.positive_definite(rng, a_batch, n, np.float64)
    b = matrices.gaussian(rng, (*b_batch, n, 2), np.float64)
    x, info = jaxsolve.posv(a, b, vector=False, return_info=True)
    assert_close(x, np.linalg.solve(a, b))
    assert info.ok.shape == info.index.shape == np.broadcast_shapes(a_batch, b_batch)


@pytest.mark.sample(3)
@pytest.mark.parametrize(
    ("a_batch", "b_shape", "vector", "x_shape"),
    [
        ((4,), (3,), None, (4, 3)),
        ((4,), (4, 3), None, (4, 3)),
        ((4,), (3, 2), None, (4, 3, 2)),
        ((4,), (3, 3), None, (4, 3, 3)),
        ((3,), (3, 3), True, (3, 3)),
        ((3,), (3, 3), False, (3, 3, 3)),
        ((), (3, 3), None, (3, 3)),
        ((), (5, 3), True, (5, 3)),
    ],
)
def test_readings_of_b(rng, a_batch, b_shape, vector, x_shape):
    a, b = matrices.general(rng, a_batch, 3, float), matrices.gaussian(rng, b_shape, float)
    x = jaxsolve.gesv(a, b, vector=vector)
    assert x.shape == x_shape
    as_vectors = vector or x.ndim < a.ndim
    assert_close(
        x, np.linalg.solve(a, b[..., None])[..., 0] if as_vectors else np.linalg.solve(a, b)
    )


@pytest.mark.sample(1)
@SOLVERS
@pytest.mark.parametrize(
    ("batch", "n", "columns"), [(0, 3, 2), (0, LARGE, 2), (2, 0, 2), (2, 3, 0), (2, LARGE, 0)]
)
def test_empty_systems(solver, batch, n, columns):
    a, b = np.tile(np.eye(n), (batch, 1, 1)), np.ones((batch, n, columns))
    x, info = solver(a, b, return_info=True)
    assert x.shape == b.shape
    assert info.ok.tolist() == [True] * batch
    np.testing.assert_array_equal(jax.grad(lambda a: solver(a, b).sum())(a), 0 * a)


def test_shared_matrix_with_no_right_hand_sides():
    assert jaxsolve.gesv(np.eye(3), np.ones((0, 3, 2))).shape == (0, 3, 2)


@pytest.mark.parametrize(("m", "n"), [(0, 3), (3, 0)])
def test_gels_with_no_rows_or_columns(m, n):
    np.testing.assert_array_equal(jaxsolve.gels(np.ones((m, n)), np.ones(m)), np.zeros(n))


@pytest.mark.parametrize(("batch", "n"), [(0, 3), (0, LARGE), (2, 0)])
def test_empty_eigenproblems(batch, n):
    a = np.ones((batch, n, n), np.complex64)
    (w, v), info = jaxsolve.eigh(a, return_info=True)
    assert (w.shape, w.dtype, v.shape) == ((batch, n), np.float32, a.shape)
    assert info.ok.tolist() == [True] * batch
    info.check()


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 3, 0), (2, 0, 3)])
def test_empty_factorisations(shape):
    def factors(library, lu_factor, a):
        square = [library.cholesky, library.inv, library.det, library.slogdet]
        results = [library.qr(a), library.qr(a, "complete"), lu_factor(a)]
        return results + [function(a) for function in square if shape[1] == shape[2]]

    a = np.ones(shape, np.float32)
    ours = jax.jit(lambda a: factors(jaxsolve, jaxsolve.lu_factor, a))(a)
    expected = factors(np.linalg, lambda a: (a, np.zeros((len(a), min(shape[1:])), np.int32)), a)
    for x, wanted in zip(*map(jax.tree.leaves, (ours, expected)), strict=True):
        np.testing.assert_array_equal(x, wanted, strict=True)


EYE, ONES = np.eye(3), np.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jaxsolve.posv(ONES, ONES), ValueError, r"at least two axes.*\(3,\)"),
        (lambda: jaxsolve.gesv(np.ones((3, 2)), ONES), ValueError, r"square.*\(3, 2\).*gels"),
        (lambda: jaxsolve.eigh(np.ones((3, 2))), ValueError, r"square.*\(3, 2\)"),
        (lambda: jaxsolve.gesv(EYE, np.ones(4)), ValueError, r"\(4,\) does not fit.*\(3, 3\)"),
        (lambda: jaxsolve.gesv(EYE, 1.0), ValueError, r"\(\) does not fit"),
        (lambda: jaxsolve.gesv(EYE, ONES, vector=False), ValueError, r"\(\.\.\., 3, k\)"),
        (lambda: jaxsolve.gesv(EYE, np.ones((5, 3))), ValueError, "pass `vector=True`"),
        (lambda: jaxsolve.gesv([EYE] * 3, EYE), ValueError, "`vector=True` or `vector=False`"),
        (lambda: jaxsolve.gesv([EYE] * 2, [EYE] * 4), ValueError, r"broadcast against \(2,\)"),
        (lambda: jaxsolve.gesv([[1, 2], [3]], ONES), ValueError, "`a` is not a rectangular"),
        (lambda: jaxsolve.gesv(EYE, ["a", "b", "c"]), TypeError, "`b` must hold machine numbers"),
        (lambda: jaxsolve.gesv(EYE, None), TypeError, "`b` must hold machine numbers"),
        (lambda: jaxsolve.gesv(np.ma.masked_equal(EYE, 0), ONES), TypeError, "masked"),
        (lambda: jaxsolve.eigh(jnp.eye(2, dtype=jnp.float8_e5m2)), TypeError, "float8_e5m2"),
        (lambda: jaxsolve.gesv(EYE, ONES, vector="yes"), TypeError, "`vector` must be.*'yes'"),
        (lambda: jaxsolve.eigh(EYE, return_info="no"), TypeError, "`return_info` must be"),
        (lambda: jaxsolve.posv(EYE, ONES, uplo="lower"), ValueError, "'L', 'U', but got 'lower'"),
        (lambda: jaxsolve.eigh(EYE, method="fast"), ValueError, "`method` must be one of 'auto'"),
        (lambda: jaxsolve.gels(EYE, ONES, method=["qr"]), ValueError, "`method` must be one of"),
        (lambda: jaxsolve.solve(EYE, ONES, assume_a="sym"), ValueError, "'gen', 'pos'"),
        (lambda: jaxsolve.solve(EYE, ONES, uplo="L"), ValueError, 'needs `assume_a="pos"`'),
        (lambda: jaxsolve.gesv(EYE, ONES, rcond=-1), ValueError, "`rcond` must be at least 0"),
        (lambda: jaxsolve.gels(EYE, ONES, rcond="auto"), TypeError, "`rcond` must be a real"),
        (lambda: jaxsolve.posv(EYE, ONES, refine=2), TypeError, "`refine` must be True or False"),
        (lambda: jaxsolve.gels(EYE, ONES, damp=1j), TypeError, "`damp` must be real"),
        (lambda: jaxsolve.gels(EYE, ONES, damp=None), TypeError, "`damp` must hold machine"),
        (
            lambda: jaxsolve.gels([EYE] * 2, ONES, damp=ONES),
            ValueError,
            r"\(3,\) does not broadcast",
        ),
        (lambda: jaxsolve.cholesky(EYE, upper="U"), TypeError, "`upper` must be True or False"),
        (lambda: jaxsolve.cho_solve(EYE[:2], ONES), TypeError, r"pair `\(c, lower\)`"),
        (lambda: jaxsolve.cho_solve((EYE, EYE), ONES), TypeError, "`lower` must be"),
        (lambda: jaxsolve.lu_factor(EYE[:2], rcond=0.1), ValueError, "`rcond` needs square"),
        (lambda: jaxsolve.lu_solve((EYE, [1, 2, 3]), ONES), ValueError, "rows from 0 to 2"),
        (lambda: jaxsolve.lu_solve((EYE, [0, 1]), ONES), ValueError, r"must have shape \(3,\)"),
        (lambda: jaxsolve.lu_solve((EYE, ONES), ONES), TypeError, "`piv` must hold integers"),
        (lambda: jaxsolve.solve_triangular(EYE, ONES, trans=3), ValueError, "`trans` must be"),
        (lambda: jaxsolve.qr(EYE, "economic"), ValueError, "`mode` must be one of 'reduced'"),
        (lambda: jaxsolve.inv(EYE, uplo="L"), ValueError, 'needs `assume_a="pos"`'),
        (lambda: jaxsolve.slogdet(EYE, assume_a="qr"), ValueError, "'gen', 'pos'"),
        (lambda: jaxsolve.det(EYE[:2]), ValueError, r"square.*\(2, 3\)"),
        (lambda: jaxsolve.factorize(EYE, "svd"), ValueError, "`kind` must be one of 'cholesky'"),
        (lambda: jaxsolve.factorize(EYE[:2], "lu"), ValueError, r"square.*\(2, 3\)"),
        (lambda: jaxsolve.factorize(EYE, "lu", uplo="L"), ValueError, 'needs `kind="cholesky"`'),
        (lambda: jaxsolve.factorize(EYE[:2], "qr").slogdet(), ValueError, "needs square"),
        (lambda: jaxsolve.factorize(EYE, "lu").solve(ONES[:2]), ValueError, "does not fit"),
    ],
)
def test_misuse_is_refused_at_trace_time(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call)


def test_a_sparse_matrix_is_sent_to_the_sparse_solver():
    matrix = scipy.sparse.eye_array(3)
    for a in matrix, jaxsolve.sparse.CSR.from_scipy(matrix), BCOO.fromdense(np.eye(3)):
        with pytest.raises(TypeError, match=r"sparse\.solve"):
            jaxsolve.solve(a, np.ones(3))
