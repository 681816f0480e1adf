"""ILU(0), stored as L D U with unit triangles, so that its transpose has the same form."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._status import Status, finiteness_status, first_failure, first_true, status_if
from jaxsolve._jax._primitive import solution_results
from jaxsolve.sparse import _pattern
from jaxsolve.sparse._csr import CSR, check_square, with_diagonal
from jaxsolve.sparse._levels import in_steps, row_levels, schedule
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._preconditioner import Preconditioner
from jaxsolve.sparse._programs import LARGE_PROGRAMS, bounded_jit
from jaxsolve.sparse._routine import SparseRoutine, call_target, opaque, take


def _subtract_in_steps(x: Array, steps: np.ndarray, term: Callable[..., Array]) -> Array:
    """For each step's lists (targets, *others), subtract `term(x, *others)` at the targets."""

    def step(x: Array, lists: Array) -> tuple[Array, None]:
        return x.at[..., lists[0]].subtract(term(x, *lists[1:]), mode="drop"), None

    return lax.scan(step, x, opaque(steps))[0]


def _pick(x: Array, places: Array) -> Array:
    return x.at[..., places].get(mode="clip")


def _factor_twin(values: Array, *, pattern: Pattern) -> list[Array]:
    """Entry (i, j) loses a_ik a_kj / a_kk, for each k before both, once k's level is reached."""
    rows, columns, diagonal = pattern.rows, pattern.indices, _pattern.diagonal_places(pattern)
    transposed, sources = _pattern.transposition(pattern)
    terms = np.stack(_pattern.product_terms(pattern, transposed, pattern))
    targets, left, right = terms[:, columns[terms[1]] < np.minimum(rows, columns)[terms[0]]]
    pivots = columns[left]
    lists = targets, left, sources[right], diagonal[pivots]
    values = _subtract_in_steps(
        values,
        in_steps(row_levels(pattern)[pivots], pattern.nnz, *lists),
        lambda x, left, right, pivot: _pick(x, left) / _pick(x, pivot) * _pick(x, right),
    )
    scaled = values / take(values, diagonal[np.minimum(rows, columns)])
    return [jnp.where(opaque((rows == columns)[None, None]), values, scaled)]


def _substitute_twin(factors: Array, x: Array, *, pattern: Pattern) -> list[Array]:
    rows, columns, factors = pattern.rows, pattern.indices, factors[:, None]

    def sweep(x: Array, chosen: np.ndarray, levels: np.ndarray) -> Array:
        [entries] = np.nonzero(chosen)
        lists = rows[entries], entries, columns[entries]
        steps = in_steps(levels[rows[entries]], pattern.shape[0], *lists)
        return _subtract_in_steps(x, steps, lambda x, e, j: _pick(factors, e) * _pick(x, j))

    x = sweep(x, columns < rows, row_levels(pattern))
    x = x / take(factors, _pattern.diagonal_places(pattern))
    return [sweep(x, columns > rows, -row_levels(pattern))]


def _call_by_levels(name: str, pattern: Pattern, *operands: Array) -> list[Array]:
    *levels, runs = schedule(pattern)
    indices = pattern.indptr, pattern.indices, *levels
    return [call_target(name, operands[-1].shape, *indices, *operands, in_place=True, runs=runs)]


_factor = SparseRoutine(
    "ilu",
    1,
    solution_results,
    _factor_twin,
    lambda values, pattern: _call_by_levels("ilu", pattern, values[:, 0]),
)
_substitute = SparseRoutine(
    "ilu_solve",
    2,
    solution_results,
    _substitute_twin,
    lambda factors, x, pattern: _call_by_levels("ilu_solve", pattern, factors, x),
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class IncompleteLU(Preconditioner):
    """The result of `ilu0`."""

    _a: CSR
    _status: Array
    _factors: CSR

    @property
    def T(self) -> "IncompleteLU":
        return IncompleteLU(self._a.T, self._status, self._factors.T)

    def _rebuild(self, a: CSR) -> "IncompleteLU":
        return ilu0(a)

    def _apply_to_rows(self, r: Array) -> Array:
        return _substitute(self._factors.values, r, pattern=self._factors.pattern)[0]


@bounded_jit(LARGE_PROGRAMS)
def _factors_and_status(a: CSR) -> tuple[CSR, Array]:
    factors = a.with_values(_factor(a.values, pattern=a.pattern)[0])
    zero_pivot = first_true(jnp.append(factors.diagonal() == 0, False))
    status = first_failure(
        finiteness_status(a.values), status_if(zero_pivot != 0, Status.SINGULAR, zero_pivot)
    )
    return factors, first_failure(status, finiteness_status(factors.values))


def ilu0(a: CSR) -> IncompleteLU:
    """Return the incomplete LU factorisation that keeps to the pattern of `a` and its diagonal.

    It does not pivot. A zero pivot shows in the result's `info`, as `SINGULAR` with its row.
    """
    a = with_diagonal(check_square(a))
    factors, status = _factors_and_status(lax.stop_gradient(a))
    return IncompleteLU(a, status, factors)
