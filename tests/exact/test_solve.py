import decimal
import pickle
from fractions import Fraction

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from support.rationals import (
    assert_is_solution,
    assert_same,
    exactly,
    flint_nullspace,
    flint_solve,
    from_flint,
    integers,
    of_rank,
    to_flint,
)

import jaxsolve
from jaxsolve import SingularMatrixError, exact_inverse, exact_solve


def check(a, b):
    assert_is_solution(exact_solve(a, b), flint_solve(a, b))


@pytest.mark.sample(6)
@pytest.mark.parametrize("seed", range(12))
def test_random_systems(seed):
    rng = np.random.default_rng(seed)
    n, bits = rng.integers(1, 33), int(rng.choice([3, 8, 31, 70]))
    a = integers(rng, (n, n), bits) + np.diag(rng.integers(5, 8, n))
    check(a, integers(rng, [n, (n, 1), (n, 7)][seed % 3], bits))


@pytest.mark.sample(1)
@pytest.mark.parametrize(("n", "bits", "sides"), [(150, 8, 1), (70, 32, 3), (40, 8, 70)])
def test_larger_systems(rng, n, bits, sides):
    check(integers(rng, (n, n), bits).astype(np.int64), integers(rng, (n, sides), bits))


def test_every_prime_below_256_divides_the_determinant():
    solution = exact_solve(np.diag(np.arange(1, 252)), np.ones(251))
    assert_is_solution(solution, [Fraction(1, k) for k in range(1, 252)])


def test_the_residual_does_not_wrap(rng):
    a = np.diag(np.arange(143, 148))
    a[0] = 2**63 - 1
    check(a, np.ones(5, np.int64))
    limits = np.iinfo(np.int64)
    a = rng.integers(limits.min, limits.max, (30, 31), endpoint=True)
    a[0, :2] = limits.min, limits.max
    check(a[:, :30], a[:, 30])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([[1.5]], [[3]], [[2]]),
        ([[2]], [Fraction(1, 2)], [Fraction(1, 4)]),
        ([[2**63]], [1], [Fraction(1, 2**63)]),
        ([[10**8 + 1, 10**8], [10**8, 10**8 - 1]], [1, 1], [1, -1]),
        ([[2**63 + 1, 0], [0, -1]], [1, 1], [Fraction(1, 2**63 + 1), -1]),  # float64, to NumPy
        ([[2**53 + 1, 0], [0, 0.5]], [1, 1], [Fraction(1, 2**53 + 1), 2]),
        (np.array([[2**64 - 1]], np.uint64), np.array([2**40]), [Fraction(2**40, 2**64 - 1)]),
        ([[0.1]], [1], [1 / Fraction(0.1)]),
        ([[5e-324]], [1.7e308], [Fraction(1.7e308) * 2**1074]),
        ([[gmpy2.xmpz(3)]], [1], [Fraction(1, 3)]),
        ([[gmpy2.mpz(3)]], [gmpy2.mpq(1, 7)], [Fraction(1, 21)]),
        ([[gmpy2.mpfr("0.25")]], [decimal.Decimal("0.1")], [Fraction(2, 5)]),
        ([[np.float32(0.1)]], [np.int8(-128)], [-128 / Fraction(float(np.float32(0.1)))]),
        ([[jnp.int32(4)]], [jnp.bfloat16(0.5)], [Fraction(1, 8)]),
        ([[True, False], [True, np.True_]], (2, 5), [2, 3]),
        ([np.array([2, 0]), jnp.array([0, 4])], range(1, 3), [Fraction(1, 2)] * 2),
        ([[Fraction(2, 3)]], [Fraction(4, 3)], [2]),
    ],
)
@pytest.mark.parametrize("x64", [False, True])
def test_entries_are_taken_exactly(a, b, expected, x64):
    with jax.enable_x64(x64):
        assert_is_solution(exact_solve(a, b), expected)


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, ">i4", jnp.int4, jnp.bfloat16, np.float16, np.longdouble]
)
def test_dtypes(dtype):
    a = np.array([[1, 1], [0, 1]]).astype(dtype)
    assert_is_solution(exact_solve(a, a[0]), [0, 1])


def test_long_double_keeps_all_its_bits():
    epsilon = np.finfo(np.longdouble).eps
    solution = exact_solve([[1]], np.array([1 + epsilon]))
    assert_is_solution(solution, [1 + Fraction(*epsilon.as_integer_ratio())])


def test_floats_of_many_magnitudes(rng):
    a = rng.normal(size=(7, 9)) * 2.0 ** rng.integers(-90, 90, (7, 9)) * (rng.random((7, 9)) < 0.9)
    check(a[:, :7], a[:, 7:])
    check(np.asfortranarray(a[:, :7], np.float32), a[::-1, 7])


def test_fractions(rng):
    a = exactly(integers(rng, (9, 11))) / rng.integers(1, 30, (9, 11))
    check(a[:, :9], a[:, 9:])


@pytest.mark.parametrize(("a_bits", "b_bits"), [(3000, 3000), (8, 20000), (3000, 2)])
def test_entries_of_thousands_of_bits(rng, a_bits, b_bits):
    check(integers(rng, (3, 3), a_bits), integers(rng, 3, b_bits))


@pytest.mark.parametrize("shape", [(0,), (0, 0), (0, 3), (3, 0), (3,), (3, 2)])
def test_empty_and_zero_right_hand_sides(shape):
    assert_is_solution(exact_solve(3 * np.eye(shape[0]), np.zeros(shape)), np.zeros(shape, int))


def test_inputs_are_left_as_they_were(rng):
    a = rng.integers(-128, 128, (16, 16), np.int8)
    a.flags.writeable = False
    assert_is_solution(exact_solve(a, a[:, 3]), np.eye(16, dtype=int)[3])


def test_a_result_is_an_input(rng):
    a = integers(rng, (4, 4))
    assert_is_solution(exact_inverse(exact_inverse(a)), a)


@pytest.mark.parametrize("n", [0, 1, 12, 45])
def test_inverse(rng, n):
    a = integers(rng, (n, n)) | 1
    assert_is_solution(exact_inverse(a), from_flint(to_flint(a).inv()))


def test_inverse_of_hilberts_matrix_is_whole():
    hilbert = [[Fraction(1, i + j + 1) for j in range(14)] for i in range(14)]
    assert_is_solution(exact_inverse(hilbert), scipy.linalg.invhilbert(14, exact=True))


def null_vector(a, b):
    with pytest.raises(SingularMatrixError, match="singular: column") as caught:
        exact_solve(a, b)
    return caught.value.null_vector


def test_singular_matrix():
    a = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    for b in [1, 0, 0], [6, 15, 24], [0, 0, 0], np.zeros((3, 0)):
        assert null_vector(a, b).tolist() == [1, -2, 1]
    assert null_vector([[0, 1], [0, 1]], [1, 1]).tolist() == [1, 0]
    assert null_vector([[0.5, Fraction(1, 3)], [3, 2]], [1, 1]).tolist() == [-2, 3]
    with pytest.raises(np.linalg.LinAlgError) as caught:
        exact_inverse(a)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.null_vector.tolist()) == (str(caught.value), [1, -2, 1])


@pytest.mark.parametrize(("n", "rank"), [(1, 0), (9, 8), (30, 11), (80, 79)])
def test_random_singular_matrices(rng, n, rank):
    a = integers(rng, (n, rank)) @ integers(rng, (rank, n)) if n > 30 else of_rank(rng, n, n, rank)
    assert_same(null_vector(a, integers(rng, n)), flint_nullspace(a)[:, 0])


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (np.ones((2, 3)), [1, 1], ValueError, r"square.*\(2, 3\)"),
        (np.ones((2, 2, 2)), [1, 1], ValueError, "one matrix"),
        (3, [1], ValueError, "one matrix"),
        (np.eye(2), [1, 1, 1], ValueError, r"must have shape \(2,\).*\(3,\)"),
        (np.eye(2), np.ones((2, 1, 1)), ValueError, "must have shape"),
        (np.eye(1), 1, ValueError, "must have shape"),
        ([[1, 2], [3]], [1, 1], ValueError, "`a` is ragged"),
        ([[1, 2], [3, [4]]], [1, 1], ValueError, "`a` is ragged"),
        (np.eye(2), [np.ones(1), np.ones(2)], ValueError, "`b` is ragged"),
        (np.array([[np.nan]]), [1], ValueError, "`a` holds nan"),
        ([[1]], [float("-inf")], ValueError, "`b` holds -inf"),
        ([[1, 0], [0, gmpy2.mpfr("nan")]], [1, 1], ValueError, "finite"),
        (np.eye(1, dtype=complex), [1], TypeError, "real numbers.*complex128"),
        ([[1]], [1j], TypeError, "real numbers.*complex"),
        ([["1"]], [1], TypeError, "real numbers.*str"),
        ([[None]], [1], TypeError, "real numbers"),
        (np.ones((1, 1), "m8[s]"), [1], TypeError, "real numbers"),
        (np.ma.masked_equal(np.eye(2), 0), [1, 1], TypeError, "masked"),
        (list(np.ma.masked_equal(np.eye(2), 0)), [1, 1], TypeError, "masked"),
        ([[1, np.ma.masked], [0, 1]], [1, 1], TypeError, "masked"),
        (scipy.sparse.eye(2), [1, 1], TypeError, "dense array"),
        (np.broadcast_to(np.int8(1), (2**16 + 1,) * 2), np.ones(2**16 + 1), ValueError, "limit"),
    ],
)
def test_bad_input(a, b, error, message):
    with pytest.raises(error, match=message):
        exact_solve(a, b)


EAGER_CALLS = {
    "solve": lambda a, **options: exact_solve(a, a, **options),
    "matmul": lambda a, **options: jaxsolve.exact_matmul(a, a, **options),
    "inverse": exact_inverse,
    "det": jaxsolve.exact_det,
    "rank": jaxsolve.exact_rank,
    "nullspace": jaxsolve.exact_nullspace,
}


@pytest.mark.parametrize("name", EAGER_CALLS)
def test_progress(name, capsys):
    EAGER_CALLS[name]([[2, 1], [1, 3]])
    assert capsys.readouterr() == ("", "")
    EAGER_CALLS[name]([[2, 1], [1, 3]], progress=True)
    shown = capsys.readouterr()
    assert shown.out == ""
    assert any(stage in shown.err for stage in ("lifting", "multiplying", "finding pivots"))
    with pytest.raises(TypeError, match="`progress` must be True or False"):
        EAGER_CALLS[name]([[1]], progress="yes")
