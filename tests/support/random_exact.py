"""Exact problems drawn from a seed, at and beside the limits of their routes."""

import functools
import math

import jax
import numpy as np
from support.poison import Call, compiled_call
from support.random_cases import near
from support.rationals import assert_same, integers
from support.trials import Trial, describe, pick

import jaxsolve

# Orders are padded to 16, panels are 32 wide and slabs 64, and past 128 the products are split.
LAST_ORDERS = [2, 8, 16, 32, 48, 64, 128]
# One launch lifts up to 4 right-hand sides, and more are padded to 16.
LAST_SIDES = [1, 1, 4, 4, 16, 32]
# The machine's widths, and the chunks of a GPU's product.
LAST_BITS = [8, 8, 16, 32, 64, 128, 256]
# Bareiss's elimination takes over beyond these bits, up to these orders.
LAST_LIFTED = [(8, 448), (16, 1792)]
# Past these, GMP takes a product from BLAS, and from a GPU.
LAST_BLAS_BITS, LAST_GPU_BITS = 8 * 256, 8 * 16384
LAST_CRT_DEPTH = 1 << 17
FAMILIES = ["uniform", "uniform", "extreme", "hollow"]
MOST_SOLVE_WORK, MOST_DETERMINANT_WORK, MOST_PRODUCT_WORK = 1.6e11, 1.6e10, 2e6


def _matrix(rng, shape, bits, family):
    """Return Python ints, of these bits. In a lopsided matrix only one of them is that long."""
    least, greatest = -(1 << bits - 1), (1 << bits - 1) - 1
    if family == "extreme":  # the longest carries and the largest sums
        a = rng.choice(np.array([least, greatest, least, -1], object), shape)
    elif bits <= 64:  # `integers` is too slow for the deepest products
        a = rng.integers(least, greatest, shape, endpoint=True).astype(object)
    else:
        a = integers(rng, shape, 8 if family == "lopsided" else bits)
    if family == "hollow":  # pivots must be sought, but exist
        spared = rng.permutation(np.eye(*shape[-2:], dtype=bool))
        a[(rng.random(shape) < 0.7) & ~spared] = 0
    if family == "singular":
        *sources, copy = rng.permutation(shape[-1])
        a //= 2
        a[..., copy] = a[..., sources[:2]].sum(axis=-1)
    else:
        a.flat[rng.integers(a.size)] = least
    return a


def _order_and_bits(rng, most_work, sides=1):
    while True:
        n, bits = near(rng, LAST_ORDERS), near(rng, LAST_BITS)
        if rng.random() < 0.2:
            n, bits = (near(rng, [limit]) for limit in pick(rng, LAST_LIFTED))
        if n**3 * (bits + 8) ** 2 * max(sides, n / 16) <= most_work:
            return n, bits


def _traced_type(bits):
    return np.min_scalar_type(-(1 << bits - 1))


def _outcome(solve, *operands):
    try:
        solution = solve(*operands)
        return {"numerators": solution.numerators, "denominator": solution.denominator}
    except jaxsolve.SingularMatrixError as error:
        return {"null_vector": error.null_vector}


def _assert_proved(a, b, outcome):
    if "null_vector" in outcome:
        assert any(outcome["null_vector"])
        assert_same(a @ outcome["null_vector"], [0] * len(a))
    else:
        numerators, denominator = outcome["numerators"], outcome["denominator"]
        assert_same(a @ numerators, denominator * b)
        is_least = denominator > 0 and math.gcd(denominator, *numerators.flat) == 1
        assert is_least


def draw_solve(rng):
    sides = near(rng, LAST_SIDES)
    n, bits = _order_and_bits(rng, MOST_SOLVE_WORK, sides)
    side_bits, family = pick(rng, [bits, near(rng, LAST_BITS)]), pick(rng, [*FAMILIES, "singular"])
    is_traced = max(bits, side_bits) <= 64 and n <= 65 and rng.random() < 0.5
    batch = pick(rng, [1, 2]) if is_traced else 1
    describe(shape=(batch, n, sides), bits=(bits, side_bits), family=family, traced=is_traced)
    a = _matrix(rng, (batch, n, n), bits, family)
    b = _matrix(rng, (batch, n, sides), side_bits, "uniform")

    def check(outcomes):
        for member in zip(a, b, outcomes, strict=True):
            _assert_proved(*member)

    # The outcomes hold values, since the width of an eager result depends on its random prime.
    if not is_traced:
        return Trial(Call(lambda: [_outcome(jaxsolve.exact_solve, a[0], b[0])]), check)
    given = a.astype(_traced_type(bits)), b.astype(_traced_type(side_bits))
    solve_all = compiled_call(jax.vmap(jaxsolve.exact_solve), *given)

    def run():
        solutions = solve_all.run()
        return [_outcome(solutions.__getitem__, member) for member in range(batch)]

    return Trial(solve_all._replace(run=run), check)


def _determinant(a):
    """By Bareiss's elimination, in Python's integers."""
    sign, divisor = 1, 1
    while len(a):
        if not len(rows := np.flatnonzero(a[:, 0])):
            return 0
        top, rest = a[rows[0]], np.delete(a, rows[0], axis=0)
        a = (top[:1] * rest[:, 1:] - np.outer(rest[:, 0], top[1:])) // np.array(divisor, object)
        sign, divisor = -sign if rows[0] % 2 else sign, top[0]
    return sign * divisor


def draw_determinant(rng):
    n, bits = _order_and_bits(rng, MOST_DETERMINANT_WORK)
    family = pick(rng, [*FAMILIES, "singular"])
    describe(n=n, bits=bits, family=family)
    a = _matrix(rng, (n, n), bits, family)

    def check(determinant):
        assert type(determinant) is int
        assert_same(determinant, _determinant(a))

    return Trial(Call(functools.partial(jaxsolve.exact_det, a)), check)


def _product_sizes(rng):
    """Return the rows, depth and columns, the bits of each factor, and a family."""
    family, chance = pick(rng, FAMILIES), rng.random()
    few = near(rng, [8]), near(rng, [8]), 8  # GMP takes products of up to 512 terms
    if chance < 0.1:
        return (1, near(rng, [LAST_CRT_DEPTH]), 2), [near(rng, [8, 16]) for _ in "ab"], family
    if chance < 0.2:
        return few, [near(rng, [LAST_GPU_BITS]) for _ in "ab"], "lopsided"
    if chance < 0.4:
        return few, [near(rng, [LAST_BLAS_BITS]) for _ in "ab"], family
    while True:
        shape = tuple(near(rng, [*LAST_ORDERS, 256]) for _ in range(3))
        if math.prod(shape) <= MOST_PRODUCT_WORK:
            return shape, [near(rng, LAST_BITS[: pick(rng, [3, None])]) for _ in "ab"], family


def draw_product(rng):
    (rows, depth, columns), bits, family = _product_sizes(rng)
    types = list(map(_traced_type, bits))
    fits = max(bits) <= 32 and 8 * sum(t.itemsize for t in types) + depth.bit_length() <= 64
    is_traced = fits and rng.random() < 0.6
    describe(shape=(rows, depth, columns), bits=bits, family=family, traced=is_traced)
    a = _matrix(rng, (rows, depth), bits[0], family)
    b = _matrix(rng, (depth, columns), bits[1], family)
    if is_traced:
        call = compiled_call(jaxsolve.exact_matmul, a.astype(types[0]), b.astype(types[1]))
    else:
        call = Call(functools.partial(jaxsolve.exact_matmul, a, b))
    return Trial(call, lambda product: assert_same(product, a @ b))
