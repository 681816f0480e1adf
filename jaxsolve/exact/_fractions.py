"""Makes `Fraction`s of many numerators over one denominator, without a long gcd for each."""

import math
import numbers
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import gmpy2
import numpy as np

_BLOCK = 256
_LEAST_BITS_FOR_BLOCKS = 512


@numbers.Rational.register
class _LowestTerms:
    """`Fraction` copies the terms of a `Rational` as they are, where it would reduce two ints."""

    __slots__ = ("denominator", "numerator")

    def __init__(self, numerator: int, denominator: int) -> None:
        self.numerator, self.denominator = numerator, denominator


def _reduce_block(numerators: Sequence[int], denominator: int) -> Iterator[Fraction]:
    # What a numerator shares with the denominator divides `shared`, which is usually tiny.
    modulus, product = gmpy2.mpz(denominator), gmpy2.mpz(1)
    for numerator in filter(None, numerators):
        product = product * numerator % modulus
    shared = gmpy2.gcd(product, modulus)
    reduced_denominators = {1: denominator}
    for numerator in numerators:
        factor = int(gmpy2.gcd(numerator, shared)) if numerator else denominator
        if factor not in reduced_denominators:
            reduced_denominators[factor] = denominator // factor
        terms: Any = _LowestTerms(
            numerator if factor == 1 else numerator // factor, reduced_denominators[factor]
        )
        yield Fraction(terms)


def _reduce_all(numerators: Sequence[int], denominator: int) -> Iterator[Fraction]:
    if denominator.bit_length() < _LEAST_BITS_FOR_BLOCKS:
        yield from (Fraction(numerator, denominator) for numerator in numerators)
        return
    for start in range(0, len(numerators), _BLOCK):
        yield from _reduce_block(numerators[start : start + _BLOCK], denominator)


def to_fractions(numerators: np.ndarray, denominator: int) -> np.ndarray:
    fractions = _reduce_all(numerators.ravel().tolist(), denominator)
    return np.fromiter(fractions, object, math.prod(numerators.shape)).reshape(numerators.shape)
