"""`CSR.from_coo` and `CSR.submatrix`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from jax.sharding import Mesh, PartitionSpec
from jax.test_util import check_grads
from support.sparse_matrices import assert_close, every_dtype, normal, real_and_complex, scattered

import jaxsolve
from jaxsolve import sparse
from jaxsolve._jax import _extension
from jaxsolve.sparse import CSR, Pattern
from jaxsolve.sparse._programs import SMALL_PROGRAMS

SHAPE = (6, 8)
ROWS, COLUMNS = np.random.default_rng(0).integers(0, SHAPE, (70, 2)).T


def assembled(values):
    return CSR.from_coo(ROWS, COLUMNS, values, SHAPE)


def reference(values):
    return scipy.sparse.coo_array((values, (ROWS, COLUMNS)), SHAPE).tocsr()


def block(values):
    return assembled(values).submatrix([4, 1, 1, 0], [7, 2, 0, 2, 3])


def assert_same(a, expected, tolerance=0):
    expected = expected.sorted_indices()
    assert a.pattern == Pattern(expected.indptr, expected.indices, expected.shape)
    assert a.dtype == expected.dtype
    assert_close(a.values, expected.data, tolerance)


@every_dtype
def test_unsorted_triplets_with_duplicates(rng, dtype):
    values = normal(rng, ROWS.size, dtype)
    eager = assembled(values)
    assert_same(eager, reference(values), 4 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(jax.jit(assembled)(values).values, eager.values)


def test_unsorted_triplets_without_duplicates():
    a = CSR.from_coo([1, 0, 1], [1, 2, 0], [1.0, 2, 3], (2, 3))
    np.testing.assert_array_equal(a.to_dense(), [[0, 0, 2], [3, 1, 0]])


def test_zeros_stay_and_narrow_integers_do_not_wrap():
    rows, columns = np.uint8([200, 0, 200, 0, 1]), np.uint8([199, 0, 199, 0, 1])
    a = CSR.from_coo(rows, columns, np.int8([100, 5, 100, -5, 0]), (201, 200))
    assert a.values.tolist() == [0, 0, 200]
    assert a.pattern.rows.tolist() == [0, 1, 200]
    assert a.submatrix([200, 0], [0, 199]).values.tolist() == [200, 0]


@real_and_complex
def test_an_infinity_spoils_nothing_else(dtype):
    a = CSR.from_coo([0, 0, 1], [0, 0, 1], np.array([np.inf, 1, 2], dtype), (2, 2))
    assert a.values.tolist() == [np.inf, 2]
    assert a.submatrix([0, 0, 1], [0, 1]).values.tolist() == [np.inf, np.inf, 2]


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_no_triplets(shape):
    a = CSR.from_coo([], [], [], shape)
    assert (a.shape, a.nnz) == (shape, 0)
    assert a.submatrix(np.ones(shape[0], bool), range(shape[1])).pattern == a.pattern


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([0, 2, 5], [1, 2, 3, 7]),
        ([5, 0, 2], [7, 3, 0, 1]),
        ([2, 2, 0, 2], [1, 7, 1, 0]),
        (np.arange(6) != 2, np.arange(8) % 3 > 0),
        ([True, False] * 3, range(8)),
        ([], [1, 2]),
        ([1, 2], np.zeros(8, bool)),
    ],
)
def test_submatrices_are_scipys(rng, rows, columns):
    m = scattered(rng, SHAPE, 5)
    expected, a = m[np.ix_(rows, columns)], CSR.from_scipy(m)
    assert_same(a.submatrix(rows, columns), expected)
    assert_same(jax.jit(lambda a: a.submatrix(rows, columns))(a), expected)


def test_indices_may_be_constant_jax_arrays(rng):
    values, rows, mask = normal(rng, ROWS.size), jnp.asarray(ROWS), jnp.arange(6) > 1

    @jax.jit
    def build(values):
        return CSR.from_coo(rows, jnp.asarray(COLUMNS), values, SHAPE).submatrix(mask, range(8))

    assert_same(build(values), reference(values)[2:], 1e-15)


@real_and_complex
def test_batches(rng, dtype):
    values = normal(rng, (2, 3, ROWS.size), dtype)
    expected = [[block(member).values for member in line] for line in values]
    np.testing.assert_array_equal(block(values).values, expected)
    np.testing.assert_array_equal(jax.vmap(jax.vmap(block), 1, 1)(values).values, expected)


def test_inside_shard_map(rng):
    mesh, spec = Mesh(jax.devices(), "batch"), PartitionSpec("batch")
    values = normal(rng, (2 * mesh.size, ROWS.size))
    sharded = jax.jit(jax.shard_map(block, mesh=mesh, in_specs=spec, out_specs=spec))
    np.testing.assert_array_equal(sharded(values).values, block(values).values)


@real_and_complex
def test_derivatives(rng, dtype):
    @jax.jit
    def function(values):
        return block(values).values ** 3, assembled(values).submatrix([3, 0], [5, 1, 2]).values ** 2

    check_grads(function, (normal(rng, ROWS.size, dtype),), order=2)


@real_and_complex
def test_a_gpu_adds_without_scatters_in_both_directions(monkeypatch, dtype):
    monkeypatch.setattr(_extension, "load_extension", lambda: True)
    function = jax.jit(jax.value_and_grad(lambda values: (block(values).values ** 2).real.sum()))
    text = function.trace(np.ones(ROWS.size, dtype)).lower(lowering_platforms=("cuda",)).as_text()
    assert "jaxsolve_sparse_multiply" in text
    assert "scatter" not in text


def test_equal_indices_reuse_the_patterns_and_programs(rng):
    first = block(normal(rng, ROWS.size))
    programs = SMALL_PROGRAMS.find.cache_info().misses
    a = CSR.from_coo(ROWS.tolist(), COLUMNS.astype(np.int16), normal(rng, ROWS.size), list(SHAPE))
    assert a.submatrix(np.array([4, 1, 1, 0]), (7, 2, 0, 2, 3)).pattern is first.pattern
    assert SMALL_PROGRAMS.find.cache_info().misses == programs


def test_indices_that_change_in_place():
    indices, diagonal = np.array([0, 1]), CSR.from_dense(np.diag([1.0, 2]))
    for expected in [[1, 0], [0, 2]], [[0, 2], [1, 0]]:
        a = CSR.from_coo(indices, [0, 1], [1.0, 2], (2, 2))
        np.testing.assert_array_equal(a.to_dense(), expected)
        np.testing.assert_array_equal(diagonal.submatrix(indices, [0, 1]).to_dense(), expected)
        indices[:] = 1, 0


def test_repeats_that_would_pass_the_memory_limit():
    a, repeats = CSR.from_dense(np.ones((1, 1000))), np.zeros(1000, int)
    previous = jaxsolve.set_memory_limit(1e6)
    try:
        for rows, columns in (repeats, [0]), (repeats[:10], np.tile(repeats, 100)):
            with pytest.raises(MemoryError, match="1000000 entries"):
                a.submatrix(rows, columns)
    finally:
        jaxsolve.set_memory_limit(previous)


def test_heat_flow_by_finite_elements(rng):
    """Linear triangles on the unit square, whose left side is held at 0 and right side at 1."""
    side = 6
    nodes, x = np.arange(side**2).reshape(side, side), np.tile(np.linspace(0, 1, side), side)
    lower = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, :-1]], axis=-1)
    upper = np.stack([nodes[1:, 1:], nodes[1:, :-1], nodes[:-1, 1:]], axis=-1)
    triangles = rng.permutation(np.concatenate([lower, upper]).reshape(-1, 3))
    element = np.array([[2, -1, -1], [-1, 1, 0], [-1, 0, 1]]) / 2  # the right angle comes first
    rows, columns = np.repeat(triangles, 3, axis=1).ravel(), np.tile(triangles, 3).ravel()
    free, shape = (x > 0) & (x < 1), (x.size, x.size)

    @jax.jit
    def temperatures(conductivity):
        k = CSR.from_coo(rows, columns, jnp.outer(conductivity, element).ravel(), shape)
        load = -(k.submatrix(free, ~free) @ x[~free])
        return sparse.solve(k.submatrix(free, free), load, assume_a="pos")

    assert_close(temperatures(np.ones(len(triangles))), x[free], 1e-14)

    conductivity = rng.uniform(0.5, 2, len(triangles))
    values = np.outer(conductivity, element).ravel()
    k = scipy.sparse.coo_array((values, (rows, columns)), shape).tocsr()[free]
    u, adjoint = x.copy(), np.zeros(x.size)
    u[free] = scipy.sparse.linalg.spsolve(k[:, free], -k[:, ~free] @ x[~free])
    adjoint[free] = scipy.sparse.linalg.spsolve(k[:, free], np.ones(free.sum()))
    gradient = -np.einsum("ei,ij,ej->e", adjoint[triangles], element, u[triangles])
    assert_close(temperatures(conductivity), u[free], 1e-13)
    assert_close(jax.grad(lambda c: temperatures(c).sum())(conductivity), gradient, 1e-12)


def triplets(rows=(0, 1), columns=(0, 2), values=(1.0, 2.0), shape=(2, 3)):
    return CSR.from_coo(rows, columns, values, shape)


def selection(rows=(0, 1), columns=(0, 2)):
    return triplets().submatrix(rows, columns)


@pytest.mark.parametrize("build", [triplets, selection])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"rows": [0, -1]}, ValueError, r"`rows\[1\]` is -1, but an index must not be negative"),
        ({"rows": [2, 0]}, ValueError, r"`rows\[0\]` is 2, but the matrix has only 2 rows"),
        ({"columns": [0, 2**32]}, ValueError, "is 4294967296, but the matrix has only 3 columns"),
        ({"columns": np.uint64([0, 2**64 - 1])}, ValueError, "has only 3 columns"),
        ({"rows": [0.0, 1.0]}, TypeError, "`rows` must be a vector of integers"),
        ({"columns": [[0, 1]]}, TypeError, "`columns` must be a vector of integers"),
        ({"rows": 0}, TypeError, "`rows` must be a vector of integers"),
        ({"rows": slice(2)}, TypeError, "not a slice"),
        ({"rows": np.ma.array([0, 1], mask=[0, 1])}, TypeError, "masked entries"),
    ],
)
def test_bad_indices(build, arguments, error, message):
    with pytest.raises(error, match=message):
        build(**arguments)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: jax.jit(triplets)(np.arange(2)), TypeError, "`rows` must be known at trace time"),
        (lambda: jax.jit(selection)(np.ones(2, bool)), TypeError, "`rows` must be known at trace"),
        (lambda: jax.vmap(selection)(np.eye(2, dtype=int)), TypeError, "`rows` must be known"),
        (lambda: triplets(rows=[True, False]), TypeError, "vector of integers"),
        (lambda: triplets(rows=[0]), ValueError, "`rows` has 1 indices, but `columns` has 2"),
        (lambda: triplets(values=np.ones(3)), ValueError, r"2 pairs of indices, .* \(3,\)"),
        (lambda: triplets(values=1.0), ValueError, "2 pairs of indices"),
        (lambda: triplets(shape=None), TypeError, "`shape` must be two integers"),
        (lambda: triplets(shape=(2.0, 3)), TypeError, "`shape` must be two integers"),
        (lambda: triplets(shape=(2, 3, 1)), ValueError, "two axes"),
        (lambda: selection(columns=[True, True]), ValueError, r"3 columns, but the mask .* \(2,\)"),
    ],
)
def test_misuse(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()
