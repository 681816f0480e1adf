"""exact_solve(any_solution=True), against python-flint's reduced row echelon form."""

import itertools
import math
import pickle
from fractions import Fraction

import jax
import numpy as np
import pytest
from support.rationals import (
    assert_is_solution,
    assert_same,
    exactly,
    flint_nullspace,
    from_flint,
    integers,
    of_rank,
    to_flint,
)

import jaxsolve
from jaxsolve import SingularMatrixError, exact_solve
from jaxsolve.exact import InconsistentSystemError, _any_solution, _dixon, _nullspace, _primes

P, Q = 2**31 - 1, 2**31 - 19


def solve(a, b, **options):
    return exact_solve(a, b, any_solution=True, **options)


def refusal(a, b, message="has no solution"):
    with pytest.raises(InconsistentSystemError, match=message) as caught:
        solve(a, b)
    return caught.value


def check(a, b):
    """Compare the solution, or else the certificate, and tell whether there was a solution."""
    a, b = exactly(a), exactly(b)
    joined, columns = np.column_stack([a, b]), a.shape[1]
    echelon, rank = to_flint(joined).rref()
    echelon = from_flint(echelon)[:rank]
    pivots = [np.flatnonzero(row)[0] for row in echelon]
    if all(pivot < columns for pivot in pivots):
        expected = np.zeros((columns, joined.shape[1] - columns), object)
        expected[pivots] = echelon[:, columns:]
        assert_is_solution(solve(a, b), expected.reshape(columns, *b.shape[1:]))
        return True
    y = refusal(a, b).certificate
    assert not np.any(y @ a)
    assert np.any(y @ b)
    assert {type(entry) for entry in y} == {int}
    assert math.gcd(*y) == 1
    assert_same(y, next(z for z in flint_nullspace(a.T).T if np.any(z @ b)))
    return False


def test_balancing_a_reaction():
    # 2 KMnO4 + HCl -> KCl + MnCl2 + H2O + Cl2, with rows for K, Mn, O, H and Cl.
    a = [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [-1, 0, 0, 2, 0], [-1, 1, 2, 0, 2]]
    assert_is_solution(solve(a, [2, 2, 8, 0, 0]), [16, 2, 2, 8, 5])
    # NH4NO3 -> N2O + H2O has more elements than unknowns, and cannot give NO2 instead.
    assert_is_solution(solve([[2, 0], [0, 2], [1, 1]], [2, 4, 3]), [1, 2])
    assert refusal([[1, 0], [0, 2], [2, 1]], [2, 4, 3]).certificate.tolist() == [-4, -1, 2]
    # CH4 + O2 -> CO2 + H2O + CO has many balances, and the last product is left out.
    a = [[0, 1, 0, 1], [0, 0, 2, 0], [-2, 2, 1, 1]]
    assert_is_solution(solve(a, [1, 4, 0]), [2, 1, 2, 0])


@pytest.mark.parametrize("seed", range(12))
def test_random_systems(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(2, 17 if seed % 4 else 45, 2)
    rank = rng.integers(1, min(rows - 1, columns), endpoint=True)
    left = of_rank(rng, rank, rows, rank).T  # so that dependent rows are scattered too
    a = left @ of_rank(rng, rank, columns, rank, bits=4 if seed % 5 else 40)
    sides = [(), (1,), (6,)][seed % 3]
    assert check(a, a @ integers(rng, (columns, *sides)))
    assert not check(a, integers(rng, (rows, *sides)))


@pytest.mark.parametrize("shape", [(1, 1), (7, 7), (3, 9)])
def test_full_row_rank_solves_every_system(rng, shape):
    assert check(integers(rng, shape) | 1, integers(rng, (shape[0], 2)))


def test_fractions_and_floats(rng):
    a = exactly(of_rank(rng, 7, 6, 4)) / rng.integers(1, 30, (7, 1)) / rng.integers(1, 30, 6)
    assert check(a, a @ (exactly(integers(rng, (6, 2))) / 77))
    assert not check(a, exactly(integers(rng, 7)) / rng.integers(1, 30, 7))
    assert_is_solution(solve(np.array([[0.1, 1], [0.2, 2]]), [1, 2]), [1 / Fraction(0.1), 0])
    assert not check([[1], [3]], [0.1, 0.3])


def test_entries_of_thousands_of_bits(rng):
    a = of_rank(rng, 4, 5, 3, bits=1000)
    assert check(a, a @ integers(rng, 5, 3000))
    assert not check(a, integers(rng, 4))


def test_very_long_matrices_need_no_nullspace(rng, monkeypatch):
    def one_side_only(a, b, progress):
        assert b.shape[1] == 1
        return _dixon.solve_integers(a, b, progress)

    monkeypatch.setattr(_nullspace, "solve_integers", one_side_only)
    a = rng.integers(-9, 9, (70_000, 2))
    a[:2] = [[1, 2], [3, 4]]
    b = a @ [5, -7]
    assert_is_solution(solve(a, b), [5, -7])
    x = solve(a.T, [4, 6])
    assert (x.denominator, x.numerators.tolist()) == (1, [1, 1] + [0] * 69_998)
    b[-1] += 1
    y = refusal(a, b, "row 69999 contradicts those before it").certificate
    assert not np.any(y @ a)
    assert y @ b != 0


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (2, 3), (3, 2)])
@pytest.mark.parametrize("sides", [(), (0,), (2,)])
def test_zero_and_empty_matrices(shape, sides):
    a, b = np.zeros(shape), np.zeros((shape[0], *sides))
    assert_is_solution(solve(a, b), np.zeros((shape[1], *sides), int))
    if b.size:
        b[1:] = -0.75
        error = refusal(a, b, "row 1 is zero in `a` but not in `b`")
        assert error.certificate.tolist() == [0, 1, 0][: len(a)]


@pytest.mark.parametrize("sides", [(), (0,), (2,)])
def test_zero_and_empty_right_hand_sides(sides):
    a = [[0, 1, 2], [0, 2, 4]]
    assert_is_solution(solve(a, np.zeros((2, *sides))), np.zeros((3, *sides), int))


def test_the_error_names_the_row_and_the_right_hand_side():
    error = refusal([[1], [2], [3]], [[1, 1, 1], [2, 2, 3], [3, 4, 3]], "column 2 of `b`.*row 1")
    assert isinstance(error, np.linalg.LinAlgError)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.certificate.tolist()) == (str(error), [-2, 1, 0])


@pytest.mark.parametrize(
    ("a", "b", "has_solution"),
    [
        ([[P * Q]], [1], True),  # which has none modulo the primes
        ([[1, 2], [3, 6 + P], [4, 8 + P]], [1, 1, 2], True),
        ([[P, 1]], [1], True),  # the primes would free the wrong variable
        ([[1, 1, 0], [0, P * Q, 1], [1, 1, 0]], [1, 1, 1], True),
        ([[1, 0, 0], [0, P, 1]], [1, 0], True),
        ([[1], [1]], [0, P * Q], False),  # which has one modulo the primes
        ([[P], [0]], [1, 1], False),
        ([[1, 0], [1, P], [2, P]], [0, 1, 0], False),
        ([[P], [1], [1]], [0, 0, 1], False),  # the primes would give another certificate
        ([[P], [1]], [1, 0], False),
    ],
)
def test_unlucky_primes_change_nothing(monkeypatch, a, b, has_solution):
    fair = _primes.random_primes
    monkeypatch.setattr(_primes, "random_primes", lambda: itertools.chain([P, Q], fair()))
    assert check(a, b) == has_solution


def test_small_primes_that_are_often_unlucky(rng, monkeypatch):
    fair, primes = _any_solution.find_pivots, {}

    def find_pivots(a, prime, progress):
        small = primes.setdefault(prime, [2, 3, 5, prime][min(len(primes), 3)])
        return fair(a, small, progress)

    monkeypatch.setattr(_any_solution, "find_pivots", find_pivots)
    outcomes = set()
    for _ in range(60):
        primes.clear()
        a = rng.choice([0, 0, 1, 2, 3, 6], rng.integers(1, 5, 2))
        outcomes.add(check(a, rng.choice([0, 0, 1, 6], len(a))))
    assert outcomes == {False, True}


def test_the_choice_of_pivot_rows_changes_nothing(rng, monkeypatch):
    def last_rows_first(prime, a, invert=_nullspace.invert):
        found = invert(prime, a[::-1].copy())
        rows = np.asarray(found.pivot_rows)
        return found._replace(pivot_rows=np.where(rows < 0, rows, len(a) - 1 - rows))

    monkeypatch.setattr(_nullspace, "invert", last_rows_first)
    a = of_rank(rng, 9, 7, 4)
    assert check(a, a @ integers(rng, 7))
    assert not check(a, integers(rng, 9))


@pytest.mark.parametrize("b", [[1, 2], [1, 3]])
def test_a_wrong_guess_is_never_returned(monkeypatch, b):
    def off_by_one(*arguments, reconstruct=_dixon.reconstruct):
        solution = reconstruct(*arguments)
        return solution and solution._replace(denominator=solution.denominator + 1)

    monkeypatch.setattr(_dixon, "reconstruct", off_by_one)
    with pytest.raises(RuntimeError, match="could not be proved"):
        solve([[1, 2], [2, 4]], b)


def test_the_default_insists_on_one_solution():
    with pytest.raises(SingularMatrixError):
        exact_solve([[1, 2], [2, 4]], [1, 2])
    with pytest.raises(ValueError, match=r"must be square.*any_solution=True"):
        exact_solve([[1, 2]], [1])


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        ([1, 2], [1], ValueError, "one matrix"),
        (np.ones((2, 3)), [1, 1, 1], ValueError, r"must have shape \(2,\)"),
        ([[1, 2], [3]], [1, 1], ValueError, "`a` is ragged"),
        ([[1, 2]], [np.nan], ValueError, "`b` holds nan"),
        ([[1, 2j]], [1], TypeError, "real numbers"),
        # Reading one of these entries would raise a TypeError.
        (np.broadcast_to(1j, (2, 10**9)), [1, 1], MemoryError, "eliminating"),
        (np.broadcast_to(1j, (1, 10**6)), np.broadcast_to(1j, (1, 10**6)), MemoryError, "sides"),
    ],
)
def test_bad_input(a, b, error, message):
    with pytest.raises(error, match=message):
        solve(a, b)


def test_a_long_answer_with_many_free_variables_obeys_the_memory_limit():
    previous = jaxsolve.set_memory_limit(10**7)
    try:
        with pytest.raises(MemoryError, match=r"shape \(1, 10000\)"):
            solve(np.ones((1, 10_000), int), [1 << 80_000])
    finally:
        jaxsolve.set_memory_limit(previous)


def test_the_flag_must_be_a_bool():
    with pytest.raises(TypeError, match="`any_solution` must be True or False"):
        exact_solve([[1]], [1], any_solution="yes")


def test_only_constants_are_taken_under_jit():
    a, b = np.int8([[2, 4]]), np.int8([1])
    with pytest.raises(TypeError, match="`any_solution=True` needs concrete values"):
        jax.jit(solve)(a, b)
    with pytest.raises(TypeError, match="`any_solution=True` needs concrete values"):
        jax.vmap(lambda b: solve(a, b))(b[None])
    assert_is_solution(jax.jit(lambda: solve(a, b))(), [Fraction(1, 2), 0])


def test_progress(capsys):
    assert solve([[2, 4]], [2], progress=True) == [1, 0]
    assert "finding pivots" in capsys.readouterr().err
