"""From the digits of a solution modulo a prime's power to numerators over one denominator.

The denominator comes from a few random sums of entries, so Euclid's algorithm runs in full only
once. An entry that it does not turn into a small integer shows that a factor is missing; sums of
those entries then supply it. What comes out is a guess, for `_proof.py` to check.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpz

from jaxsolve.exact import _integers
from jaxsolve.exact._euclid import small_fraction
from jaxsolve.exact._integers import WORD_BYTES, AnyIntegers
from jaxsolve.exact._product import Multiply
from jaxsolve.exact._progress import Progress

_SUMS = 4
_WEIGHT_BITS, _SUMMED_ENTRIES_BITS = 7, 14
# A residue that is not a small fraction passes for one about once in 2^_SPARE_BITS.
_SPARE_BITS = 48
# Each sum misses a given factor half of the time at most.
_MAX_IDLE_REPAIRS = 12
_LEAST_DIGITS_FOR_TABLE = 2048


class Solution(NamedTuple):
    numerators: AnyIntegers
    denominator: int


def steps_needed(solution_bits: int, prime_bits: float) -> int:
    """Return a number of digits from which a solution of this size is sure to be found."""
    sum_bits = solution_bits + _WEIGHT_BITS + _SUMMED_ENTRIES_BITS
    return math.ceil((2 * sum_bits + _SPARE_BITS + 4) / prime_bits)


def _evaluate(digits: np.ndarray, base: int) -> np.ndarray:
    """Return the sum of digits[i] * base^i, by pairs, as an object array."""
    values, power = digits.astype(object), mpz(base)
    while len(values) > 1:
        paired = values[0::2].copy()
        paired[: len(values) // 2] += values[1::2] * np.array(power, object)
        values, power = paired, power * power
    return np.asarray(values[0])


class _Guess:
    """A denominator, and the size of the numerators that have been seen over it."""

    def __init__(self, prime: int, steps: int) -> None:
        self._prime, self._modulus = prime, mpz(prime) ** steps
        self._most_bits = (self._modulus.bit_length() - _SPARE_BITS) // 2
        self.denominator, self.largest_numerator = mpz(1), mpz(1)

    def cover(self, digits: AnyIntegers, multiply: Multiply) -> bool:
        """Extend the guess to random sums of these columns; fail if the digits are too few."""
        limit = 1 << _WEIGHT_BITS
        weights = np.random.default_rng().integers(-limit, limit, (digits.shape[1], _SUMS))
        sums = np.asarray(multiply(digits, _integers.from_machine(weights), 8)).view("<i8")
        return self.cover_sums(sums[..., 0])

    def cover_sums(self, sums: np.ndarray) -> bool:
        if self._most_bits < 1:
            return False
        for value in _evaluate(sums, self._prime):
            residue = value * self.denominator % self._modulus
            numerator, factor = small_fraction(residue, self._modulus, self._most_bits)
            self.denominator *= factor
            self.largest_numerator = max(self.largest_numerator * factor, numerator)
            if self.denominator >> self._most_bits:
                return False
        return True


def are_too_few(digits: np.ndarray, prime: int) -> bool:
    """Tell whether the digits of one entry already show that a reconstruction would fail."""
    return not _Guess(prime, len(digits)).cover_sums(digits.view("<u4"))


def _numerators_one_by_one(digits: np.ndarray, prime: int, denominator: Any) -> Any:
    modulus = mpz(prime) ** len(digits)
    half = modulus // 2
    residues = _evaluate(np.ascontiguousarray(digits).view("<u4")[..., 0], prime)
    values = [(residue * denominator + half) % modulus - half for residue in residues]
    outliers = np.flatnonzero([abs(value) > modulus >> 32 for value in values])
    if len(outliers):
        return None, outliers
    return _integers.from_ints(values, WORD_BYTES * len(digits)), outliers


def _as_row(values: list[Any], width: int) -> Any:
    # From a list, NumPy would try each number as a sequence.
    return _integers.from_ints(np.fromiter(values, object)[None], width)


def _numerators_by_table(
    digits: AnyIntegers, prime: int, denominator: Any, multiply: Multiply
) -> Any:
    """Sum digits[i] * (denominator * prime^i mod modulus) for all entries in one product.

    A first, narrow product finds each sum divided by the modulus, to 64 binary places. Its whole
    part then joins the digits, to be taken away. Its fractional part is tiny for a numerator.
    """
    steps = len(digits)
    modulus = mpz(prime) ** steps
    table, shares = [denominator % modulus], []
    for _ in range(steps):
        shares.append((table[-1] << 64) // modulus)
        table.append(table[-1] * prime % modulus)
    table[steps:] = -modulus, -modulus << 24

    quotients = multiply(_as_row(shares, 12), digits, 16)
    fraction, whole = np.ascontiguousarray(quotients)[0].view("<i8").T
    tolerance = (steps + 2) << 31  # each share was rounded down
    outliers = np.flatnonzero((fraction > tolerance) | (fraction < -tolerance))
    if len(outliers):
        return None, outliers
    high, low = np.divmod(whole + (fraction < 0), 1 << 24)
    extended = _integers.join([digits, np.array([low, high], "<i4")[..., None].view(np.uint8)])
    width = WORD_BYTES * steps
    return multiply(_as_row(table, width + WORD_BYTES), extended, width), outliers


def _sample(digits: AnyIntegers, suspects: np.ndarray) -> AnyIntegers:
    """Return the entries to sum. Their number depends on the shape alone, to spare compilations."""
    most = 1 << _SUMMED_ENTRIES_BITS
    if digits.shape[1] <= most:
        return digits
    if len(suspects) <= most:
        return digits[:, np.resize(suspects, most)]
    return digits[:, np.sort(np.random.default_rng().choice(suspects, most))]


def reconstruct(
    digits: AnyIntegers, prime: int, multiply: Multiply, progress: Progress
) -> Solution | None:
    """Return the likely solution for digits[step, row, column], or None if they are too few."""
    steps, rows, columns, _ = digits.shape
    entries = rows * columns
    digits = digits.reshape(steps, entries, WORD_BYTES)
    guess = _Guess(prime, steps)
    outliers, idle_repairs = np.arange(entries), 0
    while idle_repairs < _MAX_IDLE_REPAIRS:
        progress.start("finding the denominator")
        before = guess.denominator, guess.largest_numerator.bit_length()
        if not guess.cover(_sample(digits, outliers), multiply):
            return None
        idle_repairs += before == (guess.denominator, guess.largest_numerator.bit_length())
        progress.start("finding the numerators")
        # The numerators need about half of the digits. Rounding up spares compilations.
        needed = math.ceil((guess.largest_numerator.bit_length() + _SPARE_BITS) / math.log2(prime))
        low = min(_integers.round_up(needed, 1 << max(needed.bit_length() - 5, 2)), steps)
        # The table has as many numbers as there are digits, so it needs enough entries to pay.
        if low * entries < _LEAST_DIGITS_FOR_TABLE or low > 16 * entries:
            found = _numerators_one_by_one(np.asarray(digits)[:low], prime, guess.denominator)
        else:
            found = _numerators_by_table(digits[:low], prime, guess.denominator, multiply)
        numerators, outliers = found
        if numerators is not None:
            numerators = np.asarray(numerators) if isinstance(digits, np.ndarray) else numerators
            return Solution(numerators.reshape(rows, columns, -1), int(guess.denominator))
    return None
