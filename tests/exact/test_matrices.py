"""exact_det, exact_rank, exact_nullspace and eager exact_matmul, against python-flint."""

from fractions import Fraction

import flint
import jax
import numpy as np
import pytest
import scipy.linalg
from support.rationals import (
    assert_same,
    exactly,
    flint_nullspace,
    from_flint,
    integers,
    of_rank,
    to_flint,
)

from jaxsolve import exact_det, exact_matmul, exact_nullspace, exact_rank, exact_solve
from jaxsolve.exact import _matmul


def check_det(a):
    expected = to_flint(a).det()
    determinant = exact_det(a)
    assert_same(determinant, Fraction(int(expected.p), int(expected.q)))
    assert type(determinant) is (int if expected.q == 1 else Fraction)


@pytest.mark.parametrize("seed", range(12))
def test_det_of_random_matrices(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 33)
    check_det(integers(rng, (n, n), int(rng.choice([2, 8, 31, 70]))))


@pytest.mark.sample(5)
@pytest.mark.parametrize(
    "make",
    [
        lambda rng: np.zeros((0, 0)),
        lambda rng: np.zeros((3, 3)),
        lambda rng: of_rank(rng, 14, 14, 13),
        lambda rng: integers(rng, (100, 100)),
        lambda rng: -6 * np.eye(45, dtype=int)[rng.permutation(45)],  # far beyond any denominator
        lambda rng: np.triu(integers(rng, (9, 9), 70), 1) + np.eye(9, dtype=int),
        lambda rng: rng.normal(size=(10, 10)),
        lambda rng: [[Fraction(1, i + j + 1) for j in range(8)] for i in range(8)],
        lambda rng: scipy.linalg.hadamard(4).astype(object) << 127,  # meets Hadamard's bound
    ],
)
def test_det_of_special_matrices(rng, make):
    check_det(make(rng))


def check_rank_and_nullspace(a):
    expected, basis = flint_nullspace(a), exact_nullspace(a)
    assert_same(basis, expected)
    assert all(type(x) is int for x in basis.flat)
    assert exact_rank(a) == to_flint(a).rank()


@pytest.mark.parametrize("seed", range(16))
def test_rank_and_nullspace_of_random_matrices(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(1, 17 if seed % 4 else 50, 2)
    rank = rng.integers(1, min(rows, columns), endpoint=True)
    check_rank_and_nullspace(of_rank(rng, rows, columns, rank, bits=4 if seed % 3 else 30))


@pytest.mark.parametrize(
    "a",
    [
        np.zeros((0, 0)),
        np.zeros((0, 3)),
        np.zeros((3, 0)),
        np.zeros((2, 3)),
        np.eye(3),
        np.eye(2, 4),
        np.diag(np.arange(252)),
        [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]],  # as floats, of full rank
        [[Fraction(1, 3), 0.5], [2, 3]],
    ],
)
def test_rank_and_nullspace_of_special_matrices(a):
    check_rank_and_nullspace(a)


def test_rank_of_a_very_long_matrix(rng):
    a = rng.integers(-9, 9, (3, 2)) @ rng.integers(-9, 9, (2, 70_000))
    assert exact_rank(a) == exact_rank(a.T) == 2


@pytest.mark.parametrize("function", [exact_det, exact_rank, exact_nullspace])
def test_bad_matrices(function):
    with pytest.raises(ValueError, match="one matrix"):
        function([1, 2])
    with pytest.raises(ValueError, match="finite"):
        function([[np.inf]])
    with pytest.raises(TypeError, match=f"`{function.__name__}` needs concrete values"):
        jax.jit(function)(np.eye(2, dtype=int))


def test_det_needs_a_square_matrix():
    with pytest.raises(ValueError, match="square"):
        exact_det(np.ones((2, 3)))


@pytest.mark.parametrize("seed", range(16))
def test_matmul_of_random_matrices(seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.integers(1, 40, 3)
    a_bits, b_bits = rng.choice([1, 8, 16, 33, 64, 65, 300, 2500], 2).tolist()
    a, b = integers(rng, (m, k), a_bits), integers(rng, (k, n), b_bits)
    product = exact_matmul(a, b)
    assert_same(product, from_flint(to_flint(a) * to_flint(b)))
    assert all(type(x) is int for x in product.flat)


def test_matmul_of_machine_integers_in_blocks(rng, monkeypatch):
    monkeypatch.setattr(_matmul, "_BLOCK_BYTES", 60_000)
    a = rng.integers(0, 2**64, (70, 90), np.uint64)
    b = rng.integers(-(2**63), 2**63, (90, 60), np.int64)
    assert_same(exact_matmul(a, b), a.astype(object) @ b.astype(object))


def test_matmul_of_floats_and_fractions(rng):
    a, b = rng.normal(size=(9, 10)), exactly(integers(rng, (10, 8))) / rng.integers(1, 9, (10, 8))
    assert_same(exact_matmul(a, b), exactly(a) @ b)
    assert exact_matmul([1e30, 1.0, -1e30], [1, 1, 1]) == 1


@pytest.mark.parametrize("a_shape", [(3,), (2, 3), (0, 3)])
@pytest.mark.parametrize("b_shape", [(3,), (3, 4), (3, 0)])
def test_matmul_shapes_are_numpys(rng, a_shape, b_shape):
    a, b = integers(rng, a_shape), integers(rng, b_shape)
    assert_same(exact_matmul(a, b), a @ b)
    assert_same(exact_matmul(a[..., :0], b[:0]), a[..., :0] @ b[:0])


@pytest.mark.parametrize("shapes", [[(2, 3), (2, 3)], [(), (1,)], [(2, 2, 2), (2, 2)]])
def test_matmul_refuses_other_shapes(shapes):
    with pytest.raises(ValueError, match="their shapes are"):
        exact_matmul(*map(np.ones, shapes))


def test_flints_numbers_and_matrices_are_entries():
    a = flint.fmpq_mat([[flint.fmpq(1, 3), 2**70], [flint.fmpq(-2, 7), 5]])
    b = flint.fmpz_mat([[1, 2, 3], [2, 4, 6]])
    for convert in lambda m: m, lambda m: m.tolist(), lambda m: np.array(m.tolist(), object):
        assert exact_det(convert(a)) == Fraction(5, 3) + Fraction(2**71, 7)
        assert_same(exact_matmul(convert(a), convert(b)), from_flint(a * b))
        assert_same(exact_solve(convert(a), convert(b)).to_fractions(), from_flint(a.inv() * b))
        assert exact_nullspace(convert(b)).tolist() == [[-2, -3], [1, 0], [0, 1]]
    assert exact_rank(flint.fmpz_mat(0, 3)) == 0
    with pytest.raises(TypeError, match="holds a nmod"):
        exact_det(flint.nmod_mat([[1]], 7))
