"""The set-up of algebraic multigrid, on the host."""

import numpy as np
import scipy.sparse

from jaxsolve.sparse._pattern import checked_product

# Levels end at this size, where a dense inverse is cheaper than a few more launches.
_COARSEST = 200
_MOST_LEVELS = 30
_STRONG_COUPLING = 0.25


def prolongators(matrix: scipy.sparse.csr_array) -> list[scipy.sparse.csr_array]:
    """Return Ruge and Stuben's interpolation from each level to the finer one. It is real."""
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
    level = scipy.sparse.csr_array(
        (scipy.sparse.diags_array(scales) @ matrix).real, dtype=float, copy=True
    )
    level.eliminate_zeros()
    level.sort_indices()
    # Level by level, since one dense row can make the next level a dense matrix.
    results: list[scipy.sparse.csr_array] = []
    while level.shape[0] > _COARSEST and len(results) + 1 < _MOST_LEVELS:
        strong = pyamg.strength.classical_strength_of_connection(level, theta=_STRONG_COUPLING)
        is_coarse = pyamg.classical.split.RS(strong)
        if is_coarse.all() or not is_coarse.any():
            break
        p = pyamg.classical.interpolate.classical_interpolation(level, strong, is_coarse)
        results.append(scipy.sparse.csr_array(p))
        level = checked_product(checked_product(p.T.tocsr(), level), p)
    if not all(np.isfinite(p.data).all() for p in results):
        raise ValueError("multigrid's interpolation broke down on this matrix; try `ilu0`")
    return results
