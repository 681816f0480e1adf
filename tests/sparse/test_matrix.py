"""`CSR`: what it is made from, its arithmetic, and its products."""

import pickle

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from jax.test_util import check_grads
from support.sparse_matrices import (
    arrow,
    assert_close,
    every_dtype,
    normal,
    real_and_complex,
    scattered,
)

from jaxsolve import sparse
from jaxsolve.sparse import CSR, Pattern


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format(rng, format):
    a = scattered(rng, (6, 8))
    converted = a.tobsr((2, 4)) if format == "bsr" else a.asformat(format)
    np.testing.assert_array_equal(CSR.from_scipy(converted).to_scipy().toarray(), a.toarray())


def test_unsorted_and_repeated_entries_with_wide_indices():
    indices, indptr = np.array([2, 0, 2, 1], np.int64), np.array([0, 3, 3, 4], np.int64)
    given = scipy.sparse.csr_array((np.array([100, 1, 100, 0], np.int8), indices, indptr))
    a = CSR.from_scipy(given)
    np.testing.assert_array_equal(a.to_dense(), [[1, 0, 200], [0, 0, 0], [0, 0, 0]])
    assert a.pattern.indices.tolist() == [0, 2, 1]  # the stored zero stays
    assert given.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("indices", [0, 3], "column index 3 is outside"),
        ("indices", [-1, 1], "column index -1 is outside"),
        ("indices", [0, 2**32 + 1], "column index 4294967297 is outside"),
        ("indptr", [0, 3, 2], "without falling"),
        ("indptr", [0, 1, 5], "without falling"),
        ("indptr", [0, 2], "must hold 3 offsets"),
        ("indptr", [], "must hold 3 offsets"),
    ],
)
def test_malformed_indices_are_refused(field, value, message):
    a = scipy.sparse.eye_array(2, format="csr")
    setattr(a, field, np.array(value))
    with pytest.raises(ValueError, match=message):
        CSR.from_scipy(a)
    with pytest.raises(ValueError, match=message):
        Pattern(a.indptr, a.indices, a.shape)


def test_offsets_whose_differences_wrap_around():
    indptr = [0, 2**63 - 1, -2, 1]
    with pytest.raises(ValueError, match="without falling"):
        Pattern(indptr, [0], (3, 3))
    with pytest.raises(ValueError, match="without falling"):
        CSR.from_scipy(scipy.sparse.csr_array((np.ones(1), [0], indptr), shape=(3, 3)))


def test_a_block_index_that_would_wrap_around():
    arrays = np.ones((1, 4, 4)), np.int32([2**30]), np.int32([0, 1, 1])
    with pytest.raises(ValueError, match="in blocks, column index 1073741824 is outside"):
        CSR.from_scipy(scipy.sparse.bsr_array(arrays, shape=(8, 8)))


def test_room_beyond_the_last_block_is_ignored(rng):
    a = scattered(rng, (6, 6)).tobsr((2, 2))
    expected = a.toarray()
    a.indices, a.data = np.append(a.indices, 99), np.concatenate([a.data, a.data[:1]])
    np.testing.assert_array_equal(CSR.from_scipy(a).to_dense(), expected)
    a.data = a.data[:1]
    with pytest.raises(ValueError, match="run from 0 to 1 "):
        CSR.from_scipy(a)


def test_a_diagonal_whose_offset_would_wrap_around():
    a = scipy.sparse.dia_array((np.ones((2, 1000)), [0, 1]), shape=(1000, 1000))
    a.offsets = np.array([2**32, 1])
    np.testing.assert_array_equal(CSR.from_scipy(a).to_dense(), np.eye(1000, k=1))
    a.offsets = np.array([0.5, 1])
    with pytest.raises(TypeError, match="vector of integers"):
        CSR.from_scipy(a)


@pytest.mark.parametrize(
    ("format", "field"), [("coo", "data"), ("dia", "offsets"), ("lil", "rows")]
)
def test_arrays_of_unequal_length(rng, format, field):
    a = scattered(rng, (7, 7)).asformat(format)
    setattr(a, field, getattr(a, field)[:1])
    with pytest.raises(ValueError, match="unequal shapes"):
        CSR.from_scipy(a)


def test_other_malformed_matrices():
    lists, rounded = scipy.sparse.lil_array((3, 3)), scipy.sparse.eye_array(3, format="csr")
    lists.rows[1], lists.data[1] = [0, 1, 2], [1.0]
    with pytest.raises(ValueError, match="row 1 has 3 indices but 1 values"):
        CSR.from_scipy(lists)
    rounded.indices = rounded.indices + 0.5
    with pytest.raises(TypeError, match="vector of integers"):
        CSR.from_scipy(rounded)
    shortened = BCOO.fromdense(np.eye(3))
    shortened.data = shortened.data[:1]
    with pytest.raises(ValueError, match="unequal shapes"):
        CSR.from_jax(shortened)


@pytest.mark.parametrize("length", [1, 4, 9])
@pytest.mark.parametrize(
    "use",
    [
        lambda a: a.T,
        lambda a: a @ np.ones(3),
        lambda a: a + a,
        lambda a: a.add_diagonal(1),
        lambda a: a.submatrix([0], [0]),
        lambda a: sparse.gmres(a, np.ones(3)),
        CSR.diagonal,
        CSR.to_dense,
        sparse.ilu0,
    ],
)
def test_values_that_a_tree_map_has_resized(use, length):
    a = CSR.from_dense(np.array([[4.0, 1, 0], [2, 0, 1], [0, 3, 6]]))
    with pytest.raises(ValueError, match="has 6 entries"):
        use(jax.tree.map(lambda values: np.resize(values, length), a))


@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_jax_matrices_with_padding_and_traced_data(rng, kind):
    dense = scattered(rng, (5, 7), 2).toarray()
    padded = kind.fromdense(dense, nse=30)
    np.testing.assert_array_equal(CSR.from_jax(padded).to_dense(), dense)
    rest = padded.tree_flatten()[0][1:]
    traced = jax.jit(lambda data: CSR.from_jax(kind((data, *rest), shape=dense.shape)))(padded.data)
    np.testing.assert_array_equal(traced.to_dense(), dense)


def test_jax_matrices_with_numpy_indices_under_jit():
    rows, columns, offsets = np.array([0, 0, 1]), np.array([0, 1, 1]), np.array([0, 2, 3])

    @jax.jit
    def convert(data, traced_columns):
        with pytest.raises(TypeError, match="known at trace time"):
            CSR.from_jax(BCSR((data, traced_columns, offsets), shape=(2, 2)))
        by_places = BCOO((data, np.stack([rows, columns], axis=1)), shape=(2, 2))
        return CSR.from_jax(by_places), CSR.from_jax(BCSR((data, columns, offsets), shape=(2, 2)))

    for a in convert(np.array([1.0, 2, 3]), columns):
        np.testing.assert_array_equal(a.to_dense(), [[1, 2], [0, 3]])


def test_a_pattern_is_a_value(rng):
    m = scattered(rng, (9, 9))
    a, twin, other = CSR.from_scipy(m), CSR.from_dense(m.toarray()), CSR.from_scipy(m.T)
    traces = []
    double = jax.jit(lambda a: traces.append(a.pattern) or 2 * a)
    for matrix in a, twin, pickle.loads(pickle.dumps(a)), other:
        np.testing.assert_array_equal(double(matrix).to_dense(), 2 * matrix.to_dense())
    assert traces == [a.pattern, other.pattern]
    assert len(jax.tree.leaves(a)) == 1
    a.to_scipy().indices[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        a.pattern.indices[0] = 100
    np.testing.assert_array_equal(a.pattern.indices, m.indices)


@real_and_complex
def test_arithmetic(rng, dtype):
    first, second, shift = scattered(rng, (7, 9), 3, dtype), scattered(rng, (7, 9)), normal(rng, 7)

    @jax.jit
    def results(a, b, h):
        return a + b, a - b, -a.T.conj(), (-h * a).add_diagonal(1), (a / 4).add_diagonal(shift)

    a, b, eye = first.toarray(), second.toarray(), np.eye(7, 9)
    expected = a + b, a - b, -a.T.conj(), eye - 0.5 * a, a / 4 + shift[:, None] * eye
    ours = CSR.from_scipy(first)
    for actual, dense in zip(results(ours, CSR.from_scipy(second), 0.5), expected, strict=True):
        assert actual.nnz < dense.size
        assert_close(actual.to_dense(), dense, 1e-15)
    np.testing.assert_array_equal(ours.diagonal(), a.diagonal())
    np.testing.assert_array_equal((np.float64(2) * ours).to_dense(), 2 * a)
    assert_close(shift @ ours, shift @ a, 1e-15)


def test_python_numbers_keep_single_precision():
    a = CSR.from_dense(np.eye(3, dtype=np.float32))
    assert (2.0 * a).add_diagonal(1.0).dtype == np.float32
    assert a.add_diagonal(1j).dtype == np.complex64


@every_dtype
@pytest.mark.parametrize("per_row", [1, 5, 20, 150])
def test_products(rng, dtype, per_row):
    m = scattered(rng, (67, 300), per_row, dtype).tolil()
    m[[5, 6, 66]] = normal(rng, (3, 300), dtype)  # too long for their own lanes
    x = normal(rng, (300, 3), dtype)
    assert_close(CSR.from_scipy(m) @ x, m.toarray() @ x.astype(complex), 16 * np.finfo(dtype).eps)


def test_a_product_with_very_long_rows(rng):
    m, x = arrow(rng, 20_000), normal(rng, 20_000)
    assert_close(CSR.from_scipy(m) @ x, m @ x, 1e-14)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_matrices_without_entries(shape):
    a = CSR.from_dense(np.zeros(shape))
    np.testing.assert_array_equal(a @ np.ones(shape[1]), np.zeros(shape[0]))
    np.testing.assert_array_equal((a + a).T.add_diagonal(1).to_dense(), np.eye(*shape[::-1]))


def test_mapped_products(rng):
    a = CSR.from_scipy(scattered(rng, (6, 5), 3))
    stack, x = a.with_values(normal(rng, (2, a.nnz))), normal(rng, (5, 3))
    product = jax.vmap(jax.vmap(lambda a, x: a @ x, (None, 1), 1), (0, None))
    assert_close(product(stack, x), np.asarray(stack.to_dense()) @ x, 1e-15)


@pytest.mark.sample(1)
@real_and_complex
def test_derivatives_of_products(rng, dtype):
    a = CSR.from_scipy(scattered(rng, (6, 5), 3, dtype))

    @jax.jit
    def function(values, x):
        return (lambda a: a.T @ (a.add_diagonal(2) @ x))(a.with_values(values))

    check_grads(function, (a.values, normal(rng, (5, 2), dtype)), order=2)


IDENTITY = CSR.from_dense(np.eye(3))


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: CSR.from_scipy(np.eye(2)), TypeError, "from_dense"),
        (lambda: CSR.from_dense(np.ones(3)), ValueError, "two axes"),
        (lambda: jax.jit(CSR.from_dense)(np.eye(2)), TypeError, "with_values"),
        (lambda: CSR.from_jax(BCOO.fromdense(np.eye(2), n_batch=1)), ValueError, "n_batch is 1"),
        (lambda: Pattern([0, 2], [1, 0], (1, 2)), ValueError, "must ascend"),
        (lambda: IDENTITY.with_values(np.ones(4)), ValueError, "has 3 entries"),
        (lambda: IDENTITY @ np.ones(4), ValueError, r"\(4,\) does not fit"),
        (lambda: IDENTITY @ IDENTITY, TypeError, "only dense"),
        (lambda: IDENTITY * np.ones(3), TypeError, "only by a number"),
        (lambda: IDENTITY + 1, TypeError, "add_diagonal"),
        (lambda: IDENTITY + CSR.from_dense(np.eye(2)), ValueError, "differ"),
        (lambda: IDENTITY.add_diagonal(np.ones(2)), ValueError, r"shape \(3,\)"),
        (lambda: IDENTITY.with_values(np.ones((2, 3))) @ np.ones(3), ValueError, "jax.vmap"),
    ],
)
def test_misuse(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()
