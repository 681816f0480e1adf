"""Sparse matrices with rows of irregular length, at and beside the limits of the kernels."""

import numpy as np
import scipy.sparse
from support import matrices
from support.random_cases import near
from support.sparse_matrices import poisson
from support.trials import describe, pick

# Past each of these mean lengths, a row gets twice the lanes.
LAST_MEAN_LENGTHS = [3, 6, 12, 24, 48]
# A row of more than 16 entries for each of its lanes goes to the whole warp.
LAST_LENGTHS = [16, 32, 64, 128, 256, 512]
# Multigrid coarsens above 200 unknowns.
LAST_ORDERS = [2, 32, 128, 200, 256, 600, 1024]
# A wider level of ILU(0) gets a launch of its own.
LAST_LEVEL_WIDTH = 1024


def _with_lengths(rng, lengths, columns):
    mask = np.arange(columns) < lengths[:, None]
    return rng.permuted(mask, axis=1)


def _random(rng, rows, columns):
    total = min(pick(rng, LAST_MEAN_LENGTHS) * rows + pick(rng, [0, 1]), rows * columns // 2 + 1)
    lengths = np.zeros(rows, int)
    long = [min(near(rng, [limit]), columns) for limit in LAST_LENGTHS]
    long = [length for length in long if length <= total / 4][: rows - 1]
    lengths[: len(long)] = long
    shares = rng.dirichlet(np.full(rows - len(long), 0.7))
    lengths[len(long) :] = rng.multinomial(total - sum(long), shares)
    return _with_lengths(rng, rng.permutation(lengths), columns)


def _banded(rng, rows, columns):
    below, above = rng.integers(pick(rng, LAST_MEAN_LENGTHS) + 1, size=(2, rows, 1))
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    return (-below <= offsets) & (offsets <= above)


def _grid(rng, rows, columns):
    """Its last line is cut short, and some links are missing."""
    links = poisson(int(max(rows, columns) ** 0.5) + 1)[:rows, :columns].toarray() != 0
    return links & (rng.random((rows, columns)) < pick(rng, [0.8, 1]))


def _two_levels(rng, rows, columns):
    """The first level has the limit's width or one beside it, and the second is narrow."""
    width = near(rng, [LAST_LEVEL_WIDTH])
    mask = np.zeros((rows, columns), bool)
    mask[width:, :width] = _with_lengths(rng, rng.integers(1, 40, rows - width), width)
    mask[:width, width:] = _with_lengths(rng, rng.integers(3, size=width), columns - width)
    return mask


PATTERNS = {"random": _random, "banded": _banded, "grid": _grid, "two levels": _two_levels}
FAMILIES = "random", "random", "banded", "grid"


def draw_pattern(rng, families=FAMILIES, square=True):
    """Return a matrix that is true at the entries."""
    family = pick(rng, families)
    rows = LAST_LEVEL_WIDTH + 70 if family == "two levels" else near(rng, LAST_ORDERS)
    columns = rows if square else near(rng, LAST_ORDERS)
    pattern = scipy.sparse.csr_array(PATTERNS[family](rng, rows, columns))
    describe(pattern=family, shape=pattern.shape, entries=pattern.nnz)
    return pattern


def with_gaussian_values(rng, pattern, dtype):
    values = matrices.gaussian(rng, pattern.nnz, dtype)
    return scipy.sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)


def with_dominant_diagonal(rng, pattern, dtype, hermitian, diffusive=False):
    """Dominance in rows and columns makes LU stable without pivots, and lets GMRES restart."""
    a = with_gaussian_values(rng, pattern, dtype)
    a = scipy.sparse.triu(a, 1) + scipy.sparse.tril(a, -1)
    a = -abs(a) if diffusive else a
    a = a + a.T.conj() if hermitian else a
    sums = np.maximum(abs(a).sum(axis=0), abs(a).sum(axis=1))
    return (a + scipy.sparse.diags_array(1.02 * sums + 0.1)).astype(dtype).tocsr()
