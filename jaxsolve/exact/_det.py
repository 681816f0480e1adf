"""`exact_det`."""

import math
from fractions import Fraction
from typing import Any

import gmpy2
import jax
import numpy as np

from jaxsolve.exact import _bounds, _footprint, _integers, _operands, _primes
from jaxsolve.exact._dixon import solve_integers
from jaxsolve.exact._elimination import NO_PIVOT, invert
from jaxsolve.exact._errors import SingularMatrixError, unproved
from jaxsolve.exact._integers import Integers
from jaxsolve.exact._progress import Progress, eager_call
from jaxsolve.exact._proof import with_least_denominator
from jaxsolve.exact._tight_bound import tight_determinant_bits

_BITS_WORTH_TIGHTENING = 5 * _primes.LEAST_PRIME_BITS


def _permutation_sign(images: list[int]) -> int:
    sign = 1
    for place in range(len(images)):
        while (image := images[place]) != place:
            images[place], images[image], sign = images[image], image, -sign
    return sign


def _determinant_modulo(prime: int, padded: jax.Array, order: int) -> int:
    _, pivot_rows, pivot_product = invert(prime, padded)
    rows = pivot_rows.tolist()[:order]
    return 0 if NO_PIVOT in rows else _permutation_sign(rows) * int(pivot_product)


def _integer_determinant(a: Integers, progress: Progress) -> int:
    """Find a large divisor by solving a system, and the small cofactor by Chinese remainders."""
    order = len(a)
    b = _integers.from_machine(np.random.default_rng().integers(-128, 128, (order, 1)))
    try:
        # By Cramer's rule, a solution's least denominator divides the determinant.
        divisor = gmpy2.mpz(with_least_denominator(solve_integers(a, b, progress)).denominator)
    except SingularMatrixError:
        return 0
    padded = _integers.pad_matrix(a)
    placed = jax.device_put(padded)
    most_bits = _bounds.determinant_bits(padded)
    if most_bits - divisor.bit_length() > _BITS_WORTH_TIGHTENING:
        most_bits = tight_determinant_bits(placed, order, most_bits)
    bound = (1 << most_bits) // divisor
    # One prime more than is needed, so that a wrong residue would exceed the bound.
    bits = bound.bit_length() + 1 + _primes.LEAST_PRIME_BITS
    progress.start("finding the cofactor", math.ceil(bits / _primes.LEAST_PRIME_BITS))
    cofactor, modulus = gmpy2.mpz(0), gmpy2.mpz(1)
    primes = (prime for prime in _primes.random_primes() if divisor % prime)
    while modulus.bit_length() <= bits:
        prime = next(primes)
        residue = _determinant_modulo(prime, placed, order) * gmpy2.invert(divisor, prime)
        cofactor += modulus * ((residue - cofactor) * gmpy2.invert(modulus, prime) % prime)
        modulus *= prime
        progress.advance()
    if cofactor > bound:
        cofactor -= modulus
    if not 0 < abs(cofactor) <= bound:
        raise unproved("the determinant")
    return int(divisor * cofactor)


def exact_det(a: Any, *, progress: bool = False) -> int | Fraction:
    """Return the determinant of a square matrix: an int if it is whole, else a `Fraction`.

    Entries and `progress` are as in `exact_solve`. It cannot be traced.
    """
    _operands.check_size(a, _footprint.check_solve_shape)
    matrix = _operands.concrete_matrix("exact_det", a, square=True)
    with eager_call(progress) as bar:
        determinant = _integer_determinant(matrix.integers, bar)
    value = Fraction(determinant, math.prod(matrix.denominators))
    return value.numerator if value.denominator == 1 else value
