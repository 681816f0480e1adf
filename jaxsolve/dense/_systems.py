"""What the linear solvers share: reading `b`, and reporting failure."""

import abc
from collections.abc import Callable
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve import _checks, _sharding
from jaxsolve._checks import Operand, Shape
from jaxsolve._info import Info, finiteness_status, first_failure, nan_if_failed, unpack_status
from jaxsolve._primitive import Result
from jaxsolve.dense._members import map_members, narrow
from jaxsolve.dense._square_operator import SquareOperator

# A solution, and its packed status.
Solution = tuple[Array, Array]


class Solver(abc.ABC):
    """Solves with one square matrix, without derivatives."""

    @abc.abstractmethod
    def solve(self, b: Array, transpose: bool = False) -> Array:
        """Return x, which is all NaN if it failed."""

    def solve_and_report(self, b: Array, transpose: bool) -> tuple[Array, Any]:
        """Return x, and whatever the solve itself knows of how it went. If None, `judge` tells."""
        return self.solve(b, transpose), None

    def judge(self, b: Array, x: Array) -> Array:
        """Return the status of `x = solve(b)`."""
        return finiteness_status(x)

    def for_reuse(self) -> "Solver":
        """Return the solver to take if there are several solves, as in a derivative."""
        return self


class Factors(Solver):
    """A `Solver` that holds the factors of its matrix."""

    status: Array

    def judge(self, b: Array, x: Array) -> Array:
        return first_failure(self.status, finiteness_status(x))


class SquareMethod(Protocol):
    """A factorisation, with its way of reading `a`."""

    @property
    def operator(self) -> SquareOperator: ...

    def exact_terms(self, a: Array) -> list[Array]:
        """Return matrices whose sum is the operator's, without rounding."""

    def equilibration(self, a: Array) -> tuple[Array, Array]:
        """Return the exponents of two that bring its rows and columns to unit size."""

    def factor(self, a: Array) -> Factors: ...

    def largest_small_order(self, dtype: np.dtype) -> int:
        """Return the last order in the table of csrc/kernels/small_*.cu."""

    def solve_fused(
        self, a: Array, b: Array, transpose: bool, *, small: bool, with_status: bool
    ) -> list[Array]:
        """Factor and solve in one kernel. Only the small one can leave out the status."""


def checked_operands(
    a: Operand, b: Operand, vector: bool | None, return_info: bool
) -> tuple[Array | np.ndarray, Array | np.ndarray]:
    _checks.check_flag("vector", vector, optional=True)
    _checks.check_flag("return_info", return_info)
    return _checks.as_operand("a", a), _checks.as_operand("b", b)


def solve_batch(
    solve_member: Callable[..., Solution],
    a: Array,
    b: Array,
    *others: Any,
    square: bool,
    vector: bool | None,
    return_info: bool,
) -> Array | tuple[Array, Info]:
    """Run a solver for one matrix, which is not empty, on the caller's operands.

    `others` are further stacks for `map_members`.
    """
    _checks.check_matrices(a, square=square)
    as_vectors = _checks.reads_as_vectors(a.shape, b.shape, vector)
    dtype, working_dtype = _checks.floating_dtypes(a, b)

    def member(a: Array, b: Array, *others: Any) -> tuple[Array, Array | None]:
        if a.size == 0:
            x, status = checked_solution(jnp.matmul(a.mT, b), finiteness_status(b))
        else:
            x, status = solve_member(*_sharding.vary_together(a, b), *others)
        [x], narrowed_status = narrow([x], status if return_info else None, dtype)
        return x, narrowed_status

    b = b[..., None] if as_vectors else b
    x, status = map_members(member, a.astype(working_dtype), b.astype(working_dtype), *others)
    x = x[..., 0] if as_vectors else x
    return (x, unpack_status(status)) if return_info else x


def checked_solution(x: Array, matrix_status: Array) -> Solution:
    """Fail `x` if its matrix failed or it is not finite, which also catches a non-finite `b`."""
    status = first_failure(matrix_status, finiteness_status(x))
    return nan_if_failed(status, x), status


def identity_if_failed(status: Array, a: Array) -> Array:
    """Keep NaN and infinity from the vendor's routines, which make no promises about them."""
    return jnp.where(status == 0, a, jnp.eye(a.shape[0], a.shape[1], dtype=a.dtype))


def first_true(flags: Array) -> Array:
    """Return the position of the first flag that is set, counted from 1, or 0."""
    end = flags.size + 1
    first = jnp.min(jnp.where(flags, jnp.arange(1, end, dtype=jnp.int32), end))
    return jnp.where(first == end, 0, first)


def solution_results(
    shape: Shape, dtype: np.dtype, with_status: bool = False, **_: Any
) -> list[Result]:
    """Describe the results of a routine that solves for right-hand sides of this shape."""
    return [(shape, dtype), ((), np.int32)] if with_status else [(shape, dtype)]


def slogdet_of_diagonal(diagonal: Array, scales: Array | None = None) -> tuple[Array, Array]:
    """Return the sign and the logarithm of the product of `diagonal / scales`."""
    logarithms = jnp.log(jnp.abs(diagonal)) - (0 if scales is None else jnp.log(scales))
    return jnp.sign(jnp.sign(diagonal).prod()), logarithms.sum()


def hermitian_solve(solve: Callable[[Array], Array], b: Array, transpose: bool) -> Array:
    """Solve with a Hermitian matrix, or with its plain transpose, which is its conjugate."""
    return solve(b.conj()).conj() if transpose else solve(b)
