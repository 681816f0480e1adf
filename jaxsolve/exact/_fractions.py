"""Makes `Fraction`s of many numerators over one denominator, without a long gcd for each."""

import math
import numbers
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import gmpy2
import numpy as np

from jaxsolve._core._threads import map_in_threads

_BLOCK = 256
_LEAST_BITS_FOR_BLOCKS = 512
_BITS_FOR_A_THREAD = 2560


@numbers.Rational.register
class _LowestTerms:
    """`Fraction` copies the terms of a `Rational` as they are, where it would reduce two ints."""

    __slots__ = ("denominator", "numerator")

    def __init__(self, numerator: int, denominator: int) -> None:
        self.numerator, self.denominator = numerator, denominator


def _shared_factor(numerators: Sequence[int], denominator: int) -> Any:
    """Return a multiple of what each numerator shares with the denominator. It is usually tiny."""
    modulus, product = gmpy2.mpz(denominator), gmpy2.mpz(1)
    with gmpy2.context(allow_release_gil=True):
        for numerator in filter(None, numerators):
            product = product * numerator % modulus
    return gmpy2.gcd(product, modulus)


def _shared_factors(blocks: list[Sequence[int]], denominator: int) -> list[Any]:
    # Short products would spend their time in handing over the interpreter's lock.
    threads = denominator.bit_length() // _BITS_FOR_A_THREAD
    return map_in_threads(lambda block: _shared_factor(block, denominator), blocks, threads)


def _reduce_block(numerators: Sequence[int], denominator: int, shared: Any) -> Iterator[Fraction]:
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
    blocks = [numerators[start : start + _BLOCK] for start in range(0, len(numerators), _BLOCK)]
    factors = _shared_factors(blocks, denominator)
    for block, shared in zip(blocks, factors, strict=True):
        yield from _reduce_block(block, denominator, shared)


def to_fractions(numerators: np.ndarray, denominator: int) -> np.ndarray:
    fractions = _reduce_all(numerators.ravel().tolist(), denominator)
    return np.fromiter(fractions, object, math.prod(numerators.shape)).reshape(numerators.shape)
