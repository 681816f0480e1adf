"""Bad luck may cost time, and a fault may raise, but neither may change an answer."""

import itertools
import os
import signal
import threading
from fractions import Fraction

import flint
import gmpy2
import numpy as np
import pytest
from support.rationals import (
    assert_is_solution,
    assert_same,
    flint_nullspace,
    flint_solve,
    integers,
)

import jaxsolve
from jaxsolve import SingularMatrixError, exact_det, exact_nullspace, exact_rank, exact_solve
from jaxsolve.exact import _bounds, _det, _dixon, _integers, _primes, _reconstruction, _tight_bound
from jaxsolve.exact._euclid import small_fraction
from jaxsolve.exact._integers import from_ints

P, Q = 2**31 - 1, 2**31 - 19


@pytest.fixture
def unlucky(monkeypatch):
    """Make every search for a prime begin with P and Q."""
    fair = _primes.random_primes
    monkeypatch.setattr(_primes, "random_primes", lambda: itertools.chain([P, Q], fair()))


@pytest.mark.usefixtures("unlucky")
@pytest.mark.parametrize(
    "a",
    [
        [[P * Q]],
        [[1, 2], [3, 6 + P]],
        [[P, 0, 0], [0, P, 0], [0, 0, Q]],
        [[P, 1], [P * Q, 5]],
    ],
)
def test_regular_matrices_that_are_singular_modulo_the_prime(a):
    b = [1] * len(a)
    assert_is_solution(exact_solve(a, b), flint_solve(a, b))
    assert exact_rank(a) == len(a)
    assert exact_nullspace(a).shape == (len(a), 0)


@pytest.mark.usefixtures("unlucky")
@pytest.mark.parametrize("a", [[[P, 1], [0, 0]], [[1, 1, 0], [0, P * Q, 1], [1, 1, 0]]])
def test_null_vectors_do_not_depend_on_the_prime(a):
    assert_same(exact_nullspace(a), flint_nullspace(a))
    with pytest.raises(SingularMatrixError) as caught:
        exact_solve(a, [1] * len(a))
    assert_same(caught.value.null_vector, flint_nullspace(a)[:, 0])


@pytest.mark.usefixtures("unlucky")
def test_determinant_that_the_primes_divide():
    assert exact_det([[P, 0, 0], [0, 0, P], [0, Q, 0]]) == -P * P * Q


def spy(monkeypatch, owner, name, change=lambda result: result):
    calls, original = [], getattr(owner, name)

    def replacement(*arguments, **options):
        calls.append(arguments)
        return change(original(*arguments, **options))

    monkeypatch.setattr(owner, name, replacement)
    return calls


@pytest.mark.parametrize("route", ["_numerators_by_table", "_numerators_one_by_one"])
def test_a_denominator_that_lacks_factors_is_repaired(rng, monkeypatch, route):
    monkeypatch.setattr(_reconstruction, "_SUMMED_ENTRIES_BITS", 1)  # sums see two entries
    monkeypatch.setattr(_reconstruction, "_LEAST_DIGITS_FOR_TABLE", 0 if "table" in route else 1e9)
    calls = spy(monkeypatch, _reconstruction, route)
    a = np.diag([2, 2, 2, 2, 4, 3, 1, 1, 1, 5, 7, 11])
    b = [1, 1, 1, 1, 1, 1, 2**70, 1, 1, 1, 1, -(2**90)]
    assert_is_solution(exact_solve(a, b), flint_solve(a, b))
    assert len(calls) >= 3


def test_repairs_go_on_for_as_long_as_they_find_factors(monkeypatch):
    monkeypatch.setattr(_reconstruction, "_SUMMED_ENTRIES_BITS", 0)
    primes = [p for p in range(2, 400) if gmpy2.is_prime(p)]
    assert_is_solution(exact_solve(np.diag(primes), [1] * 78), [Fraction(1, p) for p in primes])


@pytest.mark.parametrize(("n", "sides"), [(1, 1), (2, 0), (3, 2), (9, 3)])
def test_few_rows_of_long_integers_need_no_lifting(rng, monkeypatch, n, sides):
    calls = spy(monkeypatch, _dixon, "lift_routine")
    a, b = integers(rng, (n, n), 900), integers(rng, (n, sides))
    a[0, : n - 1] = 0
    s = exact_solve(a, b)
    assert_same(a @ s.numerators, s.denominator * b)
    assert gmpy2.gcd(s.denominator, *s.numerators.flat) == 1
    a[:, n // 2] = a[:, : n // 2] @ integers(rng, n // 2)
    with pytest.raises(SingularMatrixError) as caught:
        exact_solve(a, integers(rng, n, 900))
    assert_same(caught.value.null_vector, flint_nullspace(a)[:, 0])
    assert not calls


def test_a_small_answer_stops_the_lifting_early(rng, monkeypatch):
    calls = spy(monkeypatch, _dixon, "reconstruct")
    a, x = integers(rng, (30, 30), 300), integers(rng, 30)
    assert_is_solution(exact_solve(a, a @ x), x)
    [(digits, *_)] = calls
    assert 31 * len(digits) < 300 * 30 / 2


def test_a_false_small_answer_is_not_accepted():
    # The first digits are those of 1.
    b = 1 + P**40 * Q**40
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_primes, "random_primes", lambda: iter([P]))
        assert_is_solution(exact_solve(np.eye(20), [b] * 20), [b] * 20)


def test_a_multiple_of_the_denominator_is_reduced(monkeypatch):
    def doubled(solution):
        return solution and type(solution)(from_ints([[2]] + [[0]] * 15, 4), 6)

    spy(monkeypatch, _dixon, "reconstruct", doubled)
    assert_is_solution(exact_solve([[3]], [1]), [Fraction(1, 3)])


@pytest.mark.parametrize("name", ["inverse", "det", "rank", "nullspace"])
def test_a_wrong_guess_is_never_returned(monkeypatch, name):
    def off_by_one(solution):
        return solution and solution._replace(denominator=solution.denominator + 1)

    spy(monkeypatch, _dixon, "reconstruct", off_by_one)
    with pytest.raises(RuntimeError, match="could not be proved"):
        getattr(jaxsolve, f"exact_{name}")([[1, 2], [2, 4]])


def _nearly_dependent(rng, n):
    a = integers(rng, (n, n), 40)
    a[-1] = a[0] + integers(rng, (n,), 2)
    return a


@pytest.mark.parametrize(
    ("make", "most_slack"),
    [
        (lambda rng, n: integers(rng, (n, n), 2), 3),
        (lambda rng, n: integers(rng, (n, n), 8), 3),
        (lambda rng, n: integers(rng, (n, n), 64), 3),
        (lambda rng, n: integers(rng, (n, n), 8) << np.arange(n).astype(object)[:, None] // 4, 3),
        (lambda rng, n: integers(rng, (n, n), 70), None),
        (lambda rng, n: np.eye(n, dtype=int) - np.tri(n, k=-1, dtype=int), None),
        (lambda rng, n: np.eye(n, dtype=int), 3),
        (_nearly_dependent, None),
    ],
)
def test_the_tight_bound_holds(rng, make, most_slack):
    a = make(rng, 48).astype(object)
    bits = abs(int(flint.fmpz_mat(a.tolist()).det())).bit_length()
    plain = _bounds.determinant_bits(from_ints(a))
    bound = _tight_bound.tight_determinant_bits(from_ints(a), 48, plain)
    assert bits <= bound <= plain
    assert most_slack is None or bound <= bits + most_slack


def test_the_tight_bound_holds_for_a_bad_guess(rng, monkeypatch):
    a = integers(rng, (20, 20), 8)
    guess = np.tril(rng.integers(1, 2**30, (20, 20), dtype=np.int32))
    monkeypatch.setattr(_tight_bound, "_orthogonaliser", lambda _: guess)
    bound = _tight_bound.tight_determinant_bits(from_ints(a), 20, 10**6)
    assert abs(int(flint.fmpz_mat(a.tolist()).det())).bit_length() <= bound < 10**6


def test_a_large_input_is_read_in_parts_at_the_width_of_its_widest_entry(rng, monkeypatch):
    monkeypatch.setattr(_integers, "_BYTES_WORTH_THREADS", 0)
    a = rng.integers(-128, 128, (7, 3))
    a[-1, 0] = -(2**20)
    for given in a, a.T:
        np.testing.assert_array_equal(_integers.to_ints(_integers.from_machine(given)), given)


def test_a_large_input_is_read_after_the_main_thread_has_ended(rng, monkeypatch):
    monkeypatch.setattr(_integers, "_BYTES_WORTH_THREADS", 0)
    monkeypatch.setattr(threading.main_thread(), "is_alive", lambda: False)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    a = rng.integers(-128, 128, (7, 3))
    np.testing.assert_array_equal(_integers.to_ints(_integers.from_machine(a)), a)


def test_a_determinant_takes_few_primes(rng, monkeypatch):
    a, primes = integers(rng, (250, 250), 8), []
    spy(monkeypatch, _det, "_determinant_modulo", lambda residue: primes.append(1) or residue)
    assert exact_det(a) == int(flint.fmpz_mat(a.tolist()).det())
    assert len(primes) <= 3


def test_a_wrong_residue_of_the_determinant_is_caught(monkeypatch):
    spy(monkeypatch, _det, "_determinant_modulo", lambda residue: residue + 1)
    with pytest.raises(RuntimeError, match="determinant could not be proved"):
        exact_det([[1000, 1], [1, 3000]])


def test_ctrl_c_stops_the_lifting(rng, monkeypatch):
    a, b = integers(rng, (30, 30), 70), integers(rng, 30)
    with monkeypatch.context() as patch:
        calls = spy(
            patch, _dixon, "lift_routine", lambda r: os.kill(os.getpid(), signal.SIGINT) or r
        )
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                exact_solve(a, b)
        finally:
            signal.signal(signal.SIGINT, previous)
    assert len(calls) == 1
    assert_is_solution(exact_solve(a, b), flint_solve(a, b))


def first_small_remainder(residue, modulus, bits):
    (larger, its_cofactor), (smaller, cofactor) = (modulus, 0), (residue, 1)
    while smaller >> bits:
        quotient = larger // smaller
        larger, smaller = smaller, larger % smaller
        its_cofactor, cofactor = cofactor, its_cofactor + quotient * cofactor
    return smaller, cofactor


@pytest.mark.parametrize("steps", [2, 9, 45, 130, 400])
def test_the_half_gcd_agrees_with_euclid(rng, steps):
    modulus = gmpy2.mpz(P) ** steps
    bits = modulus.bit_length() // 2 - 24
    residues = [0, 1, modulus - 1, modulus // 2, P ** (steps // 2 + 1) % modulus]
    for _ in range(15):
        top, bottom = (integers(rng, (), int(size)).item() for size in rng.integers(2, 2 * bits, 2))
        residues.append(top * gmpy2.invert(bottom or 1, modulus) % modulus)
    for residue in residues:
        expected = first_small_remainder(residue, modulus, bits)
        assert_same(small_fraction(gmpy2.mpz(residue), modulus, bits), expected)


@pytest.mark.parametrize("bits", [8, 64, 65, 96, 97, 500])
def test_hadamards_bound_is_above_and_close(rng, bits):
    for a in integers(rng, (9, 9), bits), np.full((9, 9), -(1 << bits - 1), object):
        true_bits = int(np.prod((a * a).sum(axis=0))).bit_length() / 2
        bound = _bounds.solution_bits(from_ints(a), from_ints(0 * a))
        assert true_bits <= bound <= true_bits + 3
