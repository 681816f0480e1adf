import math
import re
import tracemalloc
from fractions import Fraction

import jax
import numpy as np
import pyamg
import pytest
import scipy.sparse
from support.sparse_matrices import poisson

import jaxsolve
from jaxsolve import sparse
from jaxsolve.sparse._coarsening import prolongators
from jaxsolve.sparse._pattern import all_product_terms, product_pattern, product_terms

LIMIT = 10e6


@pytest.fixture(autouse=True)
def default_limit():
    default = jaxsolve.set_memory_limit(LIMIT)
    yield default
    jaxsolve.set_memory_limit(default)


def assert_refused_early(call, subject, error=MemoryError):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=subject):
            call()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < LIMIT


def small_integers(rng, *shape):
    return rng.integers(-128, 128, shape, np.int8)


def one_entry(*shape):
    return scipy.sparse.coo_array(([1.0], ([0], [0])), shape)


def test_the_default_admits_real_use_and_no_more(default_limit):
    assert default_limit == 64e9
    jaxsolve.set_memory_limit(default_limit)
    a, b = (jax.ShapeDtypeStruct(shape, np.int64) for shape in [(8000, 8000), (8000,)])
    assert jax.eval_shape(jaxsolve.exact_solve, a, b).shape == (8000,)
    with pytest.raises(MemoryError, match="limit is 64 GB"):
        jax.eval_shape(jaxsolve.exact_inverse, a)


def test_the_refusal_names_a_limit_that_suffices(rng):
    a, b = small_integers(rng, 20, 20), small_integers(rng, 20)
    assert jaxsolve.set_memory_limit(1000) == LIMIT
    with pytest.raises(MemoryError, match=r"limit is 1e-06 GB.*set_memory_limit") as refusal:
        jaxsolve.exact_solve(a, b)
    estimate = 1e9 * float(re.search(r"about (\S+) GB", str(refusal.value))[1])
    for limit in 1.001 * estimate, math.inf:
        jaxsolve.set_memory_limit(limit)
        assert (a.astype(object) @ jaxsolve.exact_solve(a, b).to_fractions() == b).all()


@pytest.mark.parametrize("limit", [0, -1, math.nan, "1 GB", None, True])
def test_a_bad_limit_changes_nothing(limit):
    with pytest.raises((TypeError, ValueError), match="`limit` must be"):
        jaxsolve.set_memory_limit(limit)
    assert jaxsolve.set_memory_limit(LIMIT) == LIMIT


@pytest.mark.parametrize(
    ("function", "shape", "subject"),
    [
        (lambda a: jaxsolve.exact_solve(a, a[0]), (600, 600), "exact solve"),
        (jaxsolve.exact_inverse, (150, 150), "150 right-hand sides"),
        (jax.jit(jaxsolve.exact_inverse), (150, 150), "150 right-hand sides"),
        (jaxsolve.exact_det, (600, 600), "exact solve"),
        (jaxsolve.exact_rank, (600, 600), "eliminating"),
        (jaxsolve.exact_nullspace, (100, 500), "400 right-hand sides"),
        (lambda a: jaxsolve.exact_nullspace(0 * a), (1, 2000), "basis"),
    ],
)
def test_large_exact_problems(rng, function, shape, subject):
    a = small_integers(rng, *shape)
    assert_refused_early(lambda: function(a), subject)


@pytest.mark.parametrize("kind", ["array", "lists"])
@pytest.mark.parametrize(
    ("function", "shape", "error", "subject"),
    [
        (jaxsolve.exact_det, (70_000, 70_000), ValueError, "order 70000"),
        (jaxsolve.exact_det, (60_000, 60_000), MemoryError, "order 60000"),
        (jaxsolve.exact_inverse, (70_000, 70_000), ValueError, "order 70000"),
        (jaxsolve.exact_inverse, (30_000, 30_000), MemoryError, "30000 right-hand sides"),
        (lambda a: jaxsolve.exact_solve(a, a[0]), (60_000, 60_000), MemoryError, "order 60000"),
        (
            lambda b: jaxsolve.exact_solve(np.eye(999, dtype=bool), b),
            (999, 3 * 10**6),
            MemoryError,
            "sides",
        ),
        (jaxsolve.exact_rank, (70_000, 70_000), MemoryError, "eliminating"),
        (jaxsolve.exact_nullspace, (70_000, 70_000), MemoryError, "eliminating"),
        (jaxsolve.exact_nullspace, (1, 10**6), MemoryError, "basis"),
        (lambda a: jaxsolve.exact_matmul(a, a), (70_000, 70_000), MemoryError, "product"),
    ],
)
def test_a_shape_is_refused_before_any_entry_is_read(
    default_limit, function, shape, error, subject, kind
):
    jaxsolve.set_memory_limit(default_limit)
    # Reading one of these entries would raise a TypeError.
    a = np.broadcast_to(1j, shape) if kind == "array" else [[1j] * shape[1]] * shape[0]
    assert_refused_early(lambda: function(a), subject, error)


@pytest.mark.parametrize(
    "entry", [1e-300, 1 << 20_000, Fraction(1, 1 << 20_000)], ids=["float", "int", "fraction"]
)
def test_one_entry_that_widens_all(entry):
    a = np.ones((100, 100), float if isinstance(entry, float) else object)
    a[0, 0] = entry
    assert_refused_early(lambda: jaxsolve.exact_solve(a, np.ones(100, int)), "widened")


def test_an_eager_solve_is_judged_by_its_values():
    a = np.eye(64, dtype=np.int64)
    a[0, 0] = 1 << 60
    assert jaxsolve.exact_inverse(a).denominator == 1 << 60
    with pytest.raises(MemoryError):
        jax.jit(jaxsolve.exact_inverse)(a)


def test_many_short_answers_are_not_refused(rng):
    a, x = small_integers(rng, 150, 150), small_integers(rng, 150, 150)
    np.testing.assert_array_equal(jaxsolve.exact_solve(a, a.astype(int) @ x).numerators, x)


def test_huge_shapes():
    assert_refused_early(lambda: sparse.CSR.from_scipy(one_entry(10**7, 1)), "pattern")
    wide = sparse.CSR.from_scipy(one_entry(1, 10**7))
    assert_refused_early(lambda: wide.T, "pattern")
    assert_refused_early(wide.to_dense, "dense")


def test_ilu_terms():
    pattern = sparse.CSR.from_dense(np.ones((100, 100))).pattern
    assert_refused_early(lambda: product_terms(pattern, pattern, pattern), "1000000 terms")


def test_a_product_is_judged_by_its_entries_and_not_its_terms():
    column, square = (sparse.CSR.from_dense(np.ones(s)).pattern for s in [(2000, 1), (100, 100)])
    assert_refused_early(lambda: product_pattern(column, column), "4000000 entries")
    assert product_pattern(square, square) == square


def test_terms_of_a_product():
    pattern = sparse.CSR.from_dense(np.ones((100, 100))).pattern
    assert_refused_early(lambda: all_product_terms(pattern, pattern), "1000000 terms")


def test_coarsening_by_levels_is_that_of_pyamg():
    matrix = scipy.sparse.csr_array(poisson(50))
    matrix = matrix / matrix.diagonal().max()
    levels = pyamg.ruge_stuben_solver(matrix.copy(), max_coarse=200).levels[:-1]
    assert len(levels) > 1
    for ours, level in zip(prolongators(matrix), levels, strict=True):
        assert (ours != level.P).nnz == 0


def test_colouring_and_its_products():
    wide = sparse.CSR.from_scipy(one_entry(1, 10**6)).pattern
    x = jax.numpy.ones(10**6)
    assert_refused_early(lambda: sparse.jacobian(lambda x: x[:1], x, wide), "colouring")
    with pytest.raises(MemoryError, match="2000 products"):
        sparse.jacobian(lambda x: x.sum(), np.ones(2000), np.ones((1, 2000)))


@pytest.mark.sample(1)
@pytest.mark.parametrize(("shape", "restart"), [((2000,), 1000), ((2000, 30), 30)])
def test_gmres_basis(shape, restart):
    a, b = sparse.CSR.from_scipy(scipy.sparse.eye_array(2000)), np.ones(shape)
    assert_refused_early(lambda: sparse.gmres(a, b, restart=restart), f"restart={restart}")
    np.testing.assert_allclose(sparse.gmres(a, b, restart=2), b, rtol=1e-12)
