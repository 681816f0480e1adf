"""What `ilu0` and `amg` return."""

import abc
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._autodiff._rules import nan_where, without_derivative
from jaxsolve._core._arguments import Operand
from jaxsolve._core._status import Info, unpack_status
from jaxsolve._jax import _sharding
from jaxsolve.sparse import _pattern
from jaxsolve.sparse._arguments import working_dtype
from jaxsolve.sparse._csr import CSR, check_square, checked_sides, on_pattern
from jaxsolve.sparse._programs import LARGE_PROGRAMS, bounded_jit


class Preconditioner(abc.ABC):
    """An approximate inverse of a matrix. It is a pytree, and `M @ r` applies it."""

    _a: CSR  # with its whole diagonal; a derivative of the matrix shows here alone
    _status: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self._a.shape

    @property
    def dtype(self) -> np.dtype:
        return self._a.dtype

    @property
    def info(self) -> Info:
        """If it failed, products are NaN, and a solver that is given it reports this cause."""
        return unpack_status(self._status)

    @property
    @abc.abstractmethod
    def T(self) -> Self: ...

    def update(self, a: CSR) -> Self:
        """Return the preconditioner of another matrix, whose entries lie within this pattern."""
        pattern = self._a.pattern
        if check_square(a).shape != self.shape or _pattern.union(pattern, a.pattern) != pattern:
            raise ValueError(
                f"the preconditioner was built for {pattern}, which does not hold {a.pattern}; "
                "build a new one"
            )
        return self._rebuild(on_pattern(a, pattern))

    def __matmul__(self, r: Operand) -> Array:
        check_square(self._a)
        return _apply(self, checked_sides("r", r, self.shape))  # type: ignore[arg-type]

    @abc.abstractmethod
    def _rebuild(self, a: CSR) -> Self: ...

    @abc.abstractmethod
    def _apply_to_rows(self, r: Array) -> Array:
        """Apply it along the last axis of an array that has its dtype."""


@bounded_jit(LARGE_PROGRAMS)
def _apply(m: Preconditioner, r: Array) -> Array:
    dtype = working_dtype(m._a.values, r)
    if jnp.iscomplexobj(r) and m.dtype.kind != "c":
        return lax.complex(m @ r.real, m @ r.imag)
    m, r = _sharding.vary_together(without_derivative(_NO_DERIVATIVE, m), r.astype(m.dtype))

    def apply(m: Preconditioner, r: Array) -> Array:
        return nan_where(m._status != 0, m._apply_to_rows(r.T).T)

    # Only for its transposed solve: the product is never used, since `m` has no derivative.
    y = lax.custom_linear_solve(
        lambda x: x, r, lambda _, r: apply(m, r), lambda _, r: apply(m.T, r)
    )
    return y.astype(dtype)  # type: ignore[no-any-return]


_NO_DERIVATIVE = (
    "a preconditioner has no derivative in its matrix. Pass it to `gmres` or `cg`, whose solutions "
    "do not depend on it, or build it from `jax.lax.stop_gradient(a)`"
)
