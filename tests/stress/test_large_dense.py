"""Dense operations on more than 2^31 entries, and on ten times the benchmarks' batches."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.accuracy import assert_diagonalizes, assert_is_svd, assert_least_squares, assert_solves
from support.generated import generated
from support.operations import BLOCKED, LARGE, OPERATIONS, SMALL, assert_close

import jaxsolve

pytestmark = pytest.mark.usefixtures("whole_gpu")
TEN_TIMES_USUAL, PAST_INT32 = 10**9, 2**31 + 2**24  # entries
DISTINCT = 7  # members of a batch; an index that wraps at a power of two meets another
ORDERS = [32, 128, 512]
# A misplaced read or write changes a result's leading digits. Other tests hold it to its bound.
TOLERANCE = 1e-3


def sample(*stacks):
    """Return members from both ends, and from around the 2^16th and the 2^31st entry."""
    size, members = stacks[0].shape[0], 2**31 // stacks[0][0].size
    places = {
        p
        for centre in (0, 2**16, members, size - 1)
        for p in range(centre - 1, centre + 2)
        if 0 <= p < size
    }
    return [np.stack([stack[p] for p in sorted(places)]) for stack in stacks]


@pytest.mark.parametrize("name", ["posv", "gesv", "gels", "eigh", "svd"])
@pytest.mark.parametrize(
    ("batch", "n", "dtype"),
    [
        (70_000, 20, np.float64),
        (2_000_000, 4, np.float32),
        (40_000, 40, np.float32),
        (40_000, 40, np.complex64),
        (70_000, 130, np.complex64),
        (2_100_000, 32, np.float32),
        (8200, 512, np.float32),
    ],
)
def test_huge_batches(name, batch, n, dtype):
    a = generated((batch, n + (name == "gels"), n), dtype, name in ("posv", "eigh"))
    if name == "eigh":
        (w, v), info = jaxsolve.eigh(a, return_info=True)
        assert_diagonalizes(*sample(a, w, v))
    elif name == "svd":
        result, info = jaxsolve.svd(a, return_info=True)
        assert_is_svd(*sample(a, *result))
    else:
        b = generated((*a.shape[:2], 1), dtype)
        x, info = getattr(jaxsolve, name)(a, b, return_info=True)
        (assert_least_squares if name == "gels" else assert_solves)(*sample(a, b, x))
    # Among so many random matrices, a few are singular to working precision.
    failed = np.flatnonzero(~info.ok)
    assert len(failed) <= (batch * n * 1e-5 if name == "gesv" else 0)
    for member in failed:
        assert info.code[member] == jaxsolve.Status.SINGULAR
        assert np.linalg.cond(np.asarray(a[member], complex)) > 0.01 / np.finfo(dtype).eps


@pytest.mark.parametrize("solver", [jaxsolve.posv, jaxsolve.gesv, jaxsolve.gels])
@pytest.mark.parametrize("n", [SMALL, LARGE, BLOCKED])
def test_600_000_right_hand_sides(solver, n):
    a, b = generated((1, n, n), np.float32, True), generated((1, n, 600_000), np.float32)
    x = solver(a, b)
    assert_solves(np.asarray(a), np.asarray(b[..., 599::600]), np.asarray(x[..., 599::600]))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("posv", (46_400, 46_400)), ("gesv", (46_400, 46_400)), ("gels", (34_000_000, 64))],
)
def test_one_matrix_of_more_than_2_to_the_31_entries(name, shape):
    a, expected = (
        generated((1, *shape), np.float32, name != "gels"),
        generated((1, 1, shape[1]), np.float32),
    )
    b = jax.jit(lambda a, x: (a * x).sum(axis=2, keepdims=True))(a, expected)
    assert_close(getattr(jaxsolve, name)(a, b).mT, expected, 1e-3)


@jax.default_matmul_precision("highest")
def assert_some_pairs_hold(a, w, v):
    chosen, bound = v[:, ::1024], len(a) * np.finfo(a.dtype).eps
    residual = jnp.abs(a @ chosen - chosen * w[None, ::1024]).sum(0).max()
    assert residual < 3 * bound * jnp.abs(a).sum(0).max()
    identity = jnp.arange(0, len(a), 1024)[:, None] == jnp.arange(len(a))[None, :]
    overlaps = chosen.conj().T @ v - identity.astype(a.dtype)
    assert jnp.abs(overlaps).sum(1).max() < 8 * bound


def test_eigh_past_the_limit_of_older_cusolvers():
    n = 24_000
    a = generated((1, n, n), np.float32, True)[0]
    try:
        w, v = jax.block_until_ready(jaxsolve.eigh(a))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if re.search(r"order 24000 is beyond cuSOLVER, whose limit .* \d{5}", str(error)):
            pytest.skip(str(error))
        raise
    assert_some_pairs_hold(a, w, v)


def test_complex_eigh_of_order_16384():
    n = 16_384
    a = generated((1, n, n), np.complex128, True)[0]
    assert_some_pairs_hold(a, *jaxsolve.eigh(a))


def assert_every_member_is_right(function, reference, operands, entries):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.device_get(jax.jit(reference)(*(x.astype(float) for x in operands)))

    @jax.jit
    def worst_error(operands, expected):
        members = jnp.arange(-(-entries // operands[0][0].size)) % DISTINCT
        found = function(*(x[members] for x in operands))
        errors = jax.tree.map(
            lambda x, y: (
                jnp.where(jnp.isfinite(x), abs(x - y[members]), jnp.inf).max() / abs(y).max()
            ),
            jax.tree.leaves(found),
            jax.tree.leaves(expected),
        )
        return jnp.array(errors).max()

    with jax.default_matmul_precision("highest"):
        assert worst_error(operands, expected) < TOLERANCE


@pytest.mark.parametrize("n", ORDERS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_ten_times_the_usual_batch(rng, name, n):
    operation = OPERATIONS[name]
    operands = operation.operands(rng, (DISTINCT,), n, np.float32)
    assert_every_member_is_right(operation.ours, operation.reference, operands, TEN_TIMES_USUAL)


@pytest.mark.parametrize("n", ORDERS)
@pytest.mark.parametrize("by", ["name", "drop-in"])
@pytest.mark.parametrize("name", ["cho_solve", "lu_solve", "qr-tall", "inv"])
def test_factors_of_more_than_2_to_the_31_entries(rng, name, by, n):
    operation = OPERATIONS[name]
    operands = operation.operands(rng, (DISTINCT,), n, np.float32)
    function = operation.ours if by == "name" else operation.reference
    with contextlib.nullcontext() if by == "name" else jaxsolve.installed():
        assert "@jaxsolve_" in jax.jit(function).lower(*operands).as_text()
        assert_every_member_is_right(function, operation.reference, operands, PAST_INT32)


@pytest.mark.parametrize("n", ORDERS)
@pytest.mark.parametrize("name", ["posv", "gesv", "gels-tall"])
def test_gradients_of_more_than_2_to_the_31_entries(rng, name, n):
    operation = OPERATIONS[name]
    functions = (
        jax.grad(lambda a, b, f=f: (f(a, b) ** 2).sum(), (0, 1))
        for f in (operation.ours, operation.reference)
    )
    operands = operation.operands(rng, (DISTINCT,), n, np.float32)
    assert_every_member_is_right(*functions, operands, PAST_INT32)


def through_lu(a, x):
    return jaxsolve.lu_solve(jaxsolve.lu_factor(a), a @ x)


def through_cholesky(a, x):
    return jaxsolve.cho_solve((jaxsolve.cholesky(a), True), a @ x)


def through_qr(a, x):
    q, r = jaxsolve.qr(a)
    return jaxsolve.solve_triangular(r, (a @ x) @ q)


def through_svd(a, x):
    u, s, vh = jaxsolve.svd(a, full_matrices=False)
    return (a @ x) @ u / s @ vh


@pytest.mark.parametrize(
    ("recover", "shape"),
    [
        (through_lu, (46_400, 46_400)),
        (through_cholesky, (46_400, 46_400)),
        (through_qr, (34_000_000, 64)),
        (through_qr, (1_060_000, 2048)),
        (through_svd, (34_000_000, 64)),
        (through_svd, (8192, 8192)),
        (lambda a, x: jaxsolve.inv(a) @ (a @ x), (26_000, 26_000)),
    ],
)
def test_factors_of_one_huge_matrix(recover, shape):
    @jax.jit
    def recovered(x):
        return recover(generated((1, *shape), np.float32, shape[0] == shape[1])[0], x)

    x = np.sin(np.arange(shape[1], dtype=np.float32))
    with jax.default_matmul_precision("highest"):
        assert_close(recovered(x), x, TOLERANCE)
