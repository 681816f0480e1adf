"""The three exact routines against Python's integers.

"shim" is the CUDA source on the host; "jax" is the same on a GPU, and the portable twin elsewhere.
"""

import flint
import jax
import numpy as np
import pytest
from support import host_shim
from support.rationals import assert_same, integers, of_rank

from jaxsolve.exact import _product
from jaxsolve.exact._elimination import invert_routine
from jaxsolve.exact._integers import from_ints, to_ints
from jaxsolve.exact._lifting import lift_routine, to_planes

GREATEST, LEAST = 2**31 - 1, 2**30 + 3
on_gpu_only = pytest.mark.skipif(jax.default_backend() != "gpu", reason="too large for a CPU")


class ShimKernels:
    def invert(self, prime, a):
        m, n, _ = a.shape
        outputs = [((n, m), np.uint32), (n, np.int32), ((), np.uint32)]
        return host_shim.run("exact", ["invert"], a.shape, (prime, a), outputs)

    def lift(self, prime, a, inverse, residual, steps):
        planes, n, sides = residual.shape
        outputs = [((steps, n, sides), np.uint32), (residual.shape, np.int32)]
        sizes = n, a.shape[-1], planes, sides, steps
        return host_shim.run("exact", ["lift"], sizes, (prime, a, inverse, residual), outputs)

    def multiply(self, a, b, words, tile_bytes=1 << 30):
        sizes = *a.shape[:2], b.shape[1], a.shape[-1], b.shape[-1], words, tile_bytes
        outputs = [((len(a), b.shape[1], words), np.uint32)]
        return host_shim.run("exact", ["product"], sizes, (a, b), outputs)[0]


class JaxKernels:
    def invert(self, prime, a):
        return map(np.asarray, invert_routine(prime, a))

    def lift(self, *operands):
        digits, residual = map(np.asarray, lift_routine(*operands[:-1], steps=operands[-1]))
        return digits.view(np.uint32)[..., 0], residual

    def multiply(self, a, b, words):
        return np.asarray(_product.multiply_in_jax(a, b, 4 * words))


both = pytest.mark.parametrize(
    "kernels",
    [ShimKernels(), pytest.param(JaxKernels(), marks=pytest.mark.real_kernels)],
    ids=["shim", "jax"],
)


def modulo(matrix, prime):
    return flint.nmod_mat(*matrix.shape, [int(x) % prime for x in matrix.flat], prime)


def check_inverse(kernels, a, prime):
    inverse, pivot_rows, pivot_product = kernels.invert(np.uint32(prime), from_ints(a))
    echelon, rank = modulo(a, prime).rref()
    columns = [next(j for j, x in enumerate(row) if int(x)) for row in echelon.tolist()[:rank]]
    assert np.flatnonzero(pivot_rows >= 0).tolist() == columns
    rows = pivot_rows[columns]
    submatrix = modulo(a[np.ix_(rows, columns)], prime)
    assert int(pivot_product) == int(submatrix.det())
    expected = np.zeros_like(inverse)
    expected[np.ix_(columns, rows)] = np.reshape(
        list(map(int, submatrix.inv().entries())), (rank, rank)
    )
    np.testing.assert_array_equal(inverse, expected)


INVERSES = {
    "one": lambda rng: np.array([[-5]], object),
    "dense": lambda rng: integers(rng, (70, 70)),
    "wide-entries": lambda rng: integers(rng, (17, 17), 200),
    "permuted": lambda rng: np.diag(integers(rng, 67, 31))[rng.permutation(67)],
    "deficient": lambda rng: of_rank(rng, 75, 66, 41),
    "short": lambda rng: of_rank(rng, 9, 80, 9),
    "tall": lambda rng: integers(rng, (130, 5)) * (np.arange(130)[:, None] % 40 == 39),
    "zero": lambda rng: np.zeros((33, 34), object),
    "zero-modulo-the-prime": lambda rng: np.diag([1, GREATEST * LEAST, -1]).astype(object),
}


@pytest.mark.sample(2)
@both
@pytest.mark.parametrize("kind", INVERSES)
def test_inverse(rng, kernels, kind):
    check_inverse(kernels, INVERSES[kind](rng), LEAST if len(kind) % 2 else GREATEST)


def value_of(planes):
    return sum(plane.astype(object) << 8 * place for place, plane in enumerate(planes))


def check_lift(kernels, a, inverse, b, prime, steps):
    a_bytes, b_bytes = from_ints(a), from_ints(b)
    planes = to_planes(from_ints(b, max(a_bytes.shape[-1], b_bytes.shape[-1])))
    digits, residual = kernels.lift(np.uint32(prime), a_bytes, inverse, planes, steps)
    exact_a, exact_inverse = flint.fmpz_mat(a.tolist()), flint.fmpz_mat(inverse.tolist())

    def times(matrix, sides):
        product = matrix * flint.fmpz_mat(sides.tolist())
        return np.array(list(map(int, product.entries())), object).reshape(sides.shape)

    for digit in digits:
        assert_same(digit, times(exact_inverse, b % prime) % prime)
        b = (b - times(exact_a, digit)) // prime
    assert_same(value_of(residual), b)


@pytest.mark.sample(3)
@both
@pytest.mark.parametrize(
    ("n", "a_bits", "b_bits", "sides"),
    [
        (16, 8, 8, 1),
        (48, 8, 90, 3),
        (16, 70, 8, 2),
        (32, 8, 8, 17),
        (144, 16, 8, 5),
        (272, 8, 8, 1),
    ],
)
def test_lift(rng, kernels, n, a_bits, b_bits, sides):
    # The steps are defined for any "inverse", and one that is wrong also tests inexact division.
    inverse = rng.integers(0, LEAST, (n, n)).astype(np.uint32)
    a, b = integers(rng, (n, n), a_bits), integers(rng, (n, sides), b_bits)
    check_lift(kernels, a, inverse, b, LEAST, steps=3 if n < 100 else 1)


@both
@pytest.mark.parametrize("entry", [-(2**15), 2**15 - 1])
def test_lift_at_the_ends_of_every_range(kernels, entry):
    a, inverse = np.full((32, 32), entry, object), np.full((32, 32), GREATEST - 1, np.uint32)
    check_lift(kernels, a, inverse, np.full((32, 1), -1, object), GREATEST, steps=3)


def check_product(kernels, a, b, words=None, **options):
    left, right = from_ints(a), from_ints(b)
    words = words or _product.product_width(left, right) // 4
    product = to_ints(kernels.multiply(left, right, words, **options).view(np.uint8))
    half = 1 << 32 * words - 1
    assert_same(product, (a @ b + half) % (2 * half) - half)


@both
@pytest.mark.parametrize(
    ("shape", "a_bits", "b_bits", "words"),
    [
        ((1, 1, 1), 8, 8, None),
        ((19, 37, 21), 8, 8, None),
        ((9, 20, 7), 64, 32, None),
        ((5, 33, 4), 8, 1000, None),
        ((1, 40, 18), 700, 32, None),
        ((1, 40, 18), 700, 32, 9),
        ((6, 17, 6), 300, 260, None),
        ((8, 9, 8), 32, 32, 1),
        ((8, 9, 8), 16, 8, 12),
    ],
)
def test_product(rng, kernels, shape, a_bits, b_bits, words):
    a, b = integers(rng, shape[:2], a_bits), integers(rng, shape[1:], b_bits)
    check_product(kernels, a, b, words)


@both
@pytest.mark.parametrize("bits", [8, 32, 128, 256])
def test_product_of_extremes(kernels, bits):
    ends = np.array([-(1 << bits - 1), (1 << bits - 1) - 1, -1], object)
    a = np.repeat(ends[:, None], 64, axis=1)
    check_product(kernels, a, a.T)


def test_product_in_tiles(rng):
    a, b = integers(rng, (37, 5), 16), integers(rng, (5, 11), 400)
    check_product(ShimKernels(), a, b, tile_bytes=40_000)
    check_product(ShimKernels(), a[:2], b[:, :3], tile_bytes=1)


@pytest.mark.parametrize(("depth", "entry"), [(2**17 + 5, 125), (2**21 + 5, -1)])
@pytest.mark.real_kernels
def test_product_deeper_than_one_sum_holds(depth, entry):
    a = np.broadcast_to(from_ints(entry, 4), (1, depth, 4))
    product = JaxKernels().multiply(a, a.swapaxes(0, 1), 3)
    assert to_ints(product.view(np.uint8)).item() == depth * entry**2


@on_gpu_only
@pytest.mark.real_kernels
def test_large_inverse(rng):
    check_inverse(JaxKernels(), of_rank(rng, 700, 650, 300), GREATEST)


@on_gpu_only
@pytest.mark.parametrize(("n", "bits", "sides"), [(1040, 8, 1), (1040, 16, 48), (400, 8, 1360)])
@pytest.mark.real_kernels
def test_large_lift(rng, n, bits, sides):
    inverse = rng.integers(0, GREATEST, (n, n)).astype(np.uint32)
    a = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (n, n)).astype(object)
    b = rng.integers(-128, 128, (n, sides)).astype(object)
    check_lift(JaxKernels(), a, inverse, b, GREATEST, steps=2)


@on_gpu_only
@pytest.mark.real_kernels
def test_product_in_tiles_on_a_gpu(rng):
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in [(9001, 24), (24, 8003)])
    product = JaxKernels().multiply(a[..., None].view(np.uint8), b[..., None].view(np.uint8), 1)
    assert np.array_equal(product.view(np.int32)[..., 0], a.astype(np.float32) @ b)
