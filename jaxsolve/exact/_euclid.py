"""Rational reconstruction: the small fraction that is congruent to a residue."""

from typing import Any

from gmpy2 import mpz

Matrix = tuple[Any, Any, Any, Any]

_LEAST_BITS_TO_SPLIT = 1000


def _reduce_by_division(a: Any, b: Any, floor_bits: int) -> Matrix:
    """Do as `_reduce`, with one operation a step: the cofactors of `a` ride in extra low bits."""
    if a < b:
        s, r, q, p = _reduce_by_division(b, a, floor_bits)
        return p, q, r, s
    if b >> floor_bits == 0:
        return mpz(1), mpz(0), mpz(0), mpz(1)
    extra_bits = a.bit_length() - floor_bits + 2
    first, second, floor = (a << extra_bits) + 1, b << extra_bits, mpz(1) << floor_bits + extra_bits
    while (rest := first % second) >= floor:
        first = rest
        if (rest := second % first) < floor:
            break
        second = rest
    (new_a, s), (minus_new_b, r) = (divmod(x, 1 << extra_bits) for x in (first, -second))
    return (r * a - minus_new_b) // b, (s * a - new_a) // b, r, s


def _reduce(a: Any, b: Any, floor_bits: int) -> Matrix:
    """Take Euclid's steps while both numbers stay at least 2^floor_bits, about their square root.

    This is the half-gcd. Returns (p, q, r, s), of determinant 1 and not negative, such that
    a = p a' + q b' and b = r a' + s b' for the reduced numbers a' and b'.
    """
    excess = max(a, b).bit_length() - floor_bits
    if excess < _LEAST_BITS_TO_SPLIT:
        return _reduce_by_division(a, b, floor_bits)
    floor = mpz(1) << floor_bits
    p, q, r, s = mpz(1), mpz(0), mpz(0), mpz(1)
    while min(a, b) >= floor:
        # The steps that shed t bits depend on the top 2 t alone: their matrix is too small for the
        # lower bits to make either number negative.
        size = max(a, b).bit_length()
        shed = min(size - floor_bits, excess // 2 + 1, size // 2)
        w, x, y, z = _reduce(a >> size - 2 * shed, b >> size - 2 * shed, shed + 1)
        if x == y == 0:  # the next quotient is too large for the top bits to show
            quotient, remainder = divmod(max(a, b), min(a, b))
            if remainder < floor:
                break
            x, y = (quotient, y) if a > b else (x, quotient)
        a, b = z * a - x * b, w * b - y * a
        p, q, r, s = p * w + q * y, p * x + q * z, r * w + s * y, r * x + s * z
    return p, q, r, s


def small_fraction(residue: Any, modulus: Any, bits: int) -> tuple[Any, Any]:
    """Return the first remainder n below 2^bits in Euclid's algorithm, and its cofactor d > 0.

    They satisfy n = d * residue, up to sign, modulo `modulus`. If a fraction with both terms below
    2^bits does so, and 2^(2 bits + 1) < modulus, then this is it.
    """
    p, q, r, s = _reduce(modulus, residue, bits)
    (larger, its_cofactor), (smaller, cofactor) = sorted(
        [(s * modulus - q * residue, q), (p * residue - r * modulus, p)], reverse=True
    )
    while smaller >> bits:
        quotient, remainder = divmod(larger, smaller)
        larger, smaller = smaller, remainder
        its_cofactor, cofactor = cofactor, its_cofactor + quotient * cofactor
    return smaller, cofactor
