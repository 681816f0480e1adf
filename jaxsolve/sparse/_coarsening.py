"""The set-up of algebraic multigrid, on the host."""

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jaxsolve.sparse._pattern import checked_product

# Levels end at this size, where a dense inverse is cheaper than a few more launches.
_COARSEST = 200
_MOST_LEVELS = 30
_STRONG_COUPLING = 0.25
# In units of the mean length. Interpolating to a longer row would join all of its neighbours.
_LONG_ROW = 16
# For each entry of the finest level. A grid in three dimensions needs up to 5 and 1.4.
_MOST_TERMS, _MOST_ENTRIES = 12, 2


def _sparse_galerkin_product(level: csr_array, p: csr_array, entries: int) -> csr_array | None:
    """Return `p^T level p`, unless it is too much for a finest level with so many entries."""
    product = p.T.tocsr()
    for factor in level, p:
        if np.diff(factor.indptr)[product.indices].sum(dtype=np.int64) > _MOST_TERMS * entries:
            return None
        product = checked_product(product, factor)
    return product if product.nnz <= _MOST_ENTRIES * entries else None


def prolongators(matrix: csr_array) -> list[csr_array]:
    """Return the interpolation from each level to the finer one. It is real.

    It is Ruge and Stuben's, unless that would fill the next level in, as on a random graph. Then it
    is constant on aggregates of neighbours, which adds no entry.
    """
    try:
        import pyamg
    except ModuleNotFoundError as error:
        raise ImportError(
            "multigrid needs pyamg: install the extra `jaxsolve[sparse]`", name=error.name
        ) from error

    diagonal = matrix.diagonal()
    if not np.isfinite(matrix.data).all():
        raise ValueError("multigrid cannot be set up from a matrix that holds NaN or infinity")
    if not diagonal.all():
        raise ValueError(
            f"multigrid needs a diagonal without zeros, but row {np.argmin(diagonal != 0)} has one"
        )
    # The method expects a positive diagonal, and pyamg has absolute thresholds.
    scales = np.sign(diagonal).conj() / np.float64(np.abs(diagonal).max(initial=0))
    level = csr_array((scipy.sparse.diags_array(scales) @ matrix).real, dtype=float, copy=True)
    level.eliminate_zeros()
    level.sort_indices()
    entries = level.nnz
    results: list[csr_array] = []
    while level.shape[0] > _COARSEST and len(results) + 1 < _MOST_LEVELS:
        strong = pyamg.strength.classical_strength_of_connection(level, theta=_STRONG_COUPLING)
        is_coarse = pyamg.classical.split.RS(strong)
        lengths = np.diff(strong.indptr)
        is_coarse[lengths > _LONG_ROW * lengths.mean()] = True
        if is_coarse.all() or not is_coarse.any():
            break
        p = csr_array(pyamg.classical.interpolate.classical_interpolation(level, strong, is_coarse))
        coarse = _sparse_galerkin_product(level, p, entries)
        if coarse is None:
            p = csr_array(pyamg.aggregation.standard_aggregation(strong + strong.T)[0], dtype=float)
            coarse = p.T.tocsr() @ level @ p
        results.append(p)
        level = coarse
    if not all(np.isfinite(p.data).all() for p in results):
        raise ValueError("multigrid's interpolation broke down on this matrix; try `ilu0`")
    return results
