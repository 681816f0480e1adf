"""Direct solves on the host, through a cache of SuperLU's factors that is keyed by content."""

import collections
import threading
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from jaxsolve._core._status import Status
from jaxsolve.sparse._methods import CacheInfo, Method, settings
from jaxsolve.sparse._pattern import Pattern, scipy_matrix, transposition
from jaxsolve.sparse._portable import Matrix


def _factor(pattern: Pattern, method: Method, values: np.ndarray) -> Any:
    """Return SuperLU's factors, or None if the matrix has none of this kind."""
    matrix = scipy_matrix(pattern, values)
    options: dict[str, Any] = {}
    if method == Method.CHOLESKY:
        below = scipy.sparse.tril(matrix, -1)
        matrix = below + below.T.conj() + scipy.sparse.diags_array(matrix.diagonal().real)
        options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    if method == Method.CHOLESKY or transposition(pattern).pattern == pattern:
        options["permc_spec"] = "MMD_AT_PLUS_A"
    try:
        factors = scipy.sparse.linalg.splu(matrix.tocsc(), **options)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return None
    if method != Method.CHOLESKY:
        return factors
    # Without exchanges, the pivots are the squares of Cholesky's.
    is_definite = (factors.perm_r == factors.perm_c).all() and (factors.U.diagonal().real > 0).all()
    return factors if is_definite else None


class _Cache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._factors: collections.OrderedDict[Any, Any] = collections.OrderedDict()
        self._factorizations = 0

    def factors_of(self, pattern: Pattern, method: Method, values: np.ndarray) -> Any:
        key = pattern, method, values.dtype, values.tobytes()
        with self._lock:
            if key in self._factors:
                self._factors.move_to_end(key)
                return self._factors[key]
        factors = _factor(pattern, method, values)
        with self._lock:
            self._factorizations += 1
            self._factors[key] = factors
            while len(self._factors) > settings.cache_size:
                self._factors.popitem(last=False)
        return factors

    def info(self) -> CacheInfo:
        with self._lock:  # SuperLU orders the matrix each time
            return CacheInfo(len(self._factors), self._factorizations, self._factorizations)

    def clear(self) -> None:
        with self._lock:
            self._factors.clear()
            self._factorizations = 0


cache = _Cache()


def solve(method: Method, a: Matrix, b: np.ndarray) -> tuple[np.ndarray, np.int32]:
    """Solve for each row of `b`, and return the matrix's status too."""
    factors = cache.factors_of(a.pattern, method, a.values)
    if factors is None:
        status = Status.NOT_POSITIVE_DEFINITE if method == Method.CHOLESKY else Status.SINGULAR
        return np.zeros_like(b), np.int32(status)
    return factors.solve(b.T).T, np.int32(Status.OK)
