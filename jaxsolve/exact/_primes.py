"""The primes that the kernels work modulo."""

import random
from collections.abc import Iterator

import gmpy2

LEAST_PRIME_BITS = 30
# A determinant of a million bits has fewer than 1 in 1,000 of these primes as factors.
MAX_ATTEMPTS = 12

_generator = random.SystemRandom()


def random_primes() -> Iterator[int]:
    """Yield distinct primes just below 2^31. The tests that GMP uses are exact at this size."""
    seen = set()
    while True:
        candidate = _generator.randrange(3 << 29, 1 << 31) | 1
        if candidate not in seen and gmpy2.is_prime(candidate):
            seen.add(candidate)
            yield candidate
