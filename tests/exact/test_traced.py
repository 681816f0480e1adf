"""The exact functions under jit, vmap and shard_map."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec
from support.rationals import (
    assert_is_solution,
    assert_same,
    flint_nullspace,
    flint_solve,
    integers,
)

from jaxsolve import (
    SingularMatrixError,
    Status,
    exact_det,
    exact_inverse,
    exact_matmul,
    exact_solve,
)
from jaxsolve.exact import _proof
from jaxsolve.exact._traced import FIRST_PRIME

solve, matmul = jax.jit(exact_solve), jax.jit(exact_matmul)


def full_range(rng, shape, dtype):
    limits = jnp.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values.flat[:2] = limits.min, limits.max
    return values


@pytest.mark.parametrize("x64", [False, True])
def test_nearly_singular_system(x64):
    a = np.array([[10**8 + 1, 10**8], [10**8, 10**8 - 1]], np.int32)
    with jax.enable_x64(x64):
        assert_is_solution(solve(a, np.ones(2, np.int32)), [1, -1])


@pytest.mark.parametrize(
    ("n", "dtypes", "sides"),
    [
        (90, (np.int8, np.int8), ()),
        (16, (np.int64, np.uint8), (5,)),
        (7, (np.uint64, np.int16), (1,)),
        (3, (np.int8, np.uint64), (2,)),
    ],
)
def test_full_range(rng, n, dtypes, sides):
    a, b = full_range(rng, (n, n), dtypes[0]), full_range(rng, (n, *sides), dtypes[1])
    assert_is_solution(solve(a, b), flint_solve(a, b))


def test_the_limbs_hold_the_largest_answer():
    a = np.where(scipy.linalg.hadamard(16) > 0, -128, 127).astype(np.int8)
    a[np.diag_indices(16)] ^= np.arange(16, dtype=np.int8) % 3
    b = np.full(16, -(2**63))
    assert_is_solution(solve(a, b), flint_solve(a, b))


@pytest.mark.parametrize("shape", [(0,), (2, 0)])
def test_empty(shape):
    solution = solve(np.eye(shape[0], dtype=bool), np.zeros(shape, np.int8))
    assert_is_solution(solution, np.zeros(shape, int))


def test_constant_operands_lose_nothing():
    a = [[2**100, 1], [0, 2**40]]
    with jax.enable_x64(False):
        solution = jax.jit(lambda b: exact_solve(a, b))(np.array([1, 2], np.int32))
        assert_is_solution(solution, flint_solve(a, [1, 2]))
        assert_is_solution(jax.jit(lambda: exact_solve(a, [1, 0.5]))(), flint_solve(a, [1, 0.5]))
        assert jax.jit(lambda x: x * (exact_det(a) >> 139))(3) == 6


@pytest.fixture(scope="module")
def batch():
    """Members that are regular, singular, singular modulo the first prime alone, and both."""
    a = integers(np.random.default_rng(0), (4, 3, 3), 31)
    a[1] = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    a[2] = np.diag([1, FIRST_PRIME, 2])
    a[3] = [[1, 1, 0], [0, FIRST_PRIME, 1], [0, 0, 0]]
    b = np.arange(12, dtype=np.int32).reshape(4, 3)
    return a, b, jax.jit(jax.vmap(exact_solve))(a.astype(np.int32), b)


def test_members_fail_alone(batch):
    a, b, solution = batch
    assert solution.shape == (4, 3)
    assert solution.info.code.tolist() == [Status.OK, Status.SINGULAR] * 2
    assert solution.info.index.tolist() == [0, 3, 0, 3]
    for member in 0, -2:
        assert_is_solution(solution[member], flint_solve(a[member], b[member]))
    assert solution[2][1] == solution[2, 1] == Fraction(7, FIRST_PRIME)
    assert np.isnan(solution.to_float()).all(axis=1).tolist() == [False, True] * 2
    assert len(list(solution)) == 4
    assert "failed=2" in repr(solution)


def test_reading_a_failed_member_raises(batch):
    a, _, solution = batch
    for read in lambda s: s.numerators, lambda s: s.denominator, lambda s: s.to_fractions():
        with pytest.raises(SingularMatrixError, match="batch member 1 is singular"):
            read(solution)
    for member in 1, 3:
        with pytest.raises(SingularMatrixError) as caught:
            solution[member][0]
        assert_same(caught.value.null_vector, flint_nullspace(a[member])[:, 0])
    with pytest.raises(np.linalg.LinAlgError, match="member 1 failed with SINGULAR"):
        solution.info.check()


def test_nested_vmap_of_one_operand_each(rng):
    a, b = full_range(rng, (2, 3, 3), np.int16), full_range(rng, (3, 4), np.int16)
    solution = jax.vmap(jax.vmap(exact_solve, (None, 1)), (0, None))(a, b)
    expected = np.array([flint_solve(member, b).T for member in a])
    assert_same(solution.to_fractions(), expected)
    assert_same(solution.numerators, expected * solution.denominator[..., None])
    assert_same(solution[:, 1], expected[:, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_to_float_is_traceable(dtype):
    a = np.array([[[3, 0], [0, 7]], [[1, 1], [1, 1]]], np.int8)
    with jax.enable_x64(dtype == np.float64):
        floats = jax.jit(jax.vmap(lambda a: exact_inverse(a).to_float()))(a)
    assert floats.dtype == dtype
    expected = [np.diag(1 / np.array([3, 7], dtype)), np.full((2, 2), np.nan)]
    np.testing.assert_array_equal(floats, expected)


def test_shard_map(rng):
    mesh = jax.sharding.Mesh(jax.devices(), "batch")
    a, b = full_range(rng, (2 * mesh.size, 3, 3), np.int8), np.ones(3, np.int8)

    def solve_shard(a):
        solution = jax.vmap(exact_solve, (0, None))(a, b)
        return solution, solution.to_float(), jax.vmap(exact_matmul, (0, None))(a, b)

    spec = PartitionSpec("batch")
    sharded = jax.shard_map(solve_shard, mesh=mesh, in_specs=spec, out_specs=spec)
    solution, floats, products = jax.jit(sharded)(a)
    expected = np.array([flint_solve(member, b) for member in a])
    assert_same(solution.to_fractions(), expected)
    np.testing.assert_array_equal(floats, expected.astype(float))
    np.testing.assert_array_equal(products, a.sum(axis=-1))


def test_an_unproved_answer_is_a_failure(monkeypatch):
    monkeypatch.setattr(_proof, "satisfies", lambda *_: False)
    solution = solve(np.eye(2, dtype=np.int32), np.ones(2, np.int32))
    assert solution.info.code == Status.NOT_CONVERGED
    with pytest.raises(np.linalg.LinAlgError, match="NOT_CONVERGED"):
        solution.to_fractions()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: exact_solve(a * 1.0, a), "traced `a` must have an integer dtype"),
        (lambda a: exact_solve(a, [0.5]), "`b` must hold integers"),
        (lambda a: exact_solve(a, [a[0, 0]]), "`b` is a list that holds traced"),
        (lambda a: exact_solve(a, a).numerators, "traced result"),
        (lambda a: exact_solve(a, a).to_float(np.float64), "needs jax_enable_x64"),
        (
            lambda a: exact_matmul(a, a),
            "int32 and int32 may not fit in 32 bits; set jax_enable_x64",
        ),
    ],
)
def test_misuse(function, message):
    with jax.enable_x64(False), pytest.raises(TypeError, match=message):
        jax.eval_shape(function, np.ones((1, 1), np.int32))


@pytest.mark.parametrize(
    ("a_dtype", "b_dtype", "depth", "result"),
    [
        (np.int8, np.int8, 300, np.int32),
        (np.uint8, np.int16, 100, np.int32),
        (np.uint16, np.uint16, 1, np.uint32),
        (np.int32, np.int16, 300, np.int64),
        (np.int32, np.int32, 1, np.int64),
        (np.uint32, np.uint32, 1, np.uint64),
        (np.int8, np.int8, 0, np.int64),
    ],
)
def test_matmul(rng, a_dtype, b_dtype, depth, result):
    a, b = full_range(rng, (9, depth), a_dtype), full_range(rng, (depth, 7), b_dtype)
    with jax.enable_x64(np.dtype(result).itemsize == 8):
        product = matmul(a, b)
    assert product.dtype == result
    assert_same(np.asarray(product), a.astype(object) @ b.astype(object))


def test_matmul_is_bounded_by_a_constants_values(rng):
    a = full_range(rng, (3, 5, 2), np.int32)
    product = jax.jit(jax.vmap(lambda a: exact_matmul(a, [2**30, -7.0])))(a)
    assert_same(np.asarray(product), a.astype(object) @ [2**30, -7])
    with pytest.raises(TypeError, match="may not fit in 64 bits"):
        matmul(a[0], a[0].T)


def test_good_members_can_be_read_beside_a_failed_one():
    s = jax.vmap(exact_solve)(np.int8([[[2]], [[0]], [[3]]]), np.ones((3, 1), np.int8))
    good = [[Fraction(1, 2)], [Fraction(1, 3)]]
    assert s[s.info.ok].to_fractions().tolist() == s[::2].to_fractions().tolist() == good
    assert s[jnp.int32(2), 0] == Fraction(1, 3)
    with pytest.raises(IndexError):
        s[3]
