"""Operations that take NumPy's arrays or JAX's, so that the direct solver's rules are written once.

Beside cuDSS those rules are traced. Beside SuperLU they run in NumPy, since XLA would take seconds
to compile them for each pattern.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax

from jaxsolve._core import _scaling
from jaxsolve._core._status import Status
from jaxsolve._jax import _sharding
from jaxsolve.sparse import _pattern, _routine
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._products import multiply_vectors

AnyArray = Any
State = TypeVar("State")


def namespace(x: AnyArray) -> Any:
    return np if isinstance(x, np.ndarray | np.generic) else jnp


def while_loop(
    is_open: Callable[[State], AnyArray], step: Callable[[State], State], state: State
) -> State:
    if namespace(jax.tree.leaves(state)[0]) is jnp:
        return lax.while_loop(is_open, step, *_sharding.vary_together(state))  # type: ignore[no-any-return]
    while is_open(state):
        state = step(state)
    return state


def update_if(flag: AnyArray, update: Callable[[State], State], state: State) -> State:
    if namespace(flag) is jnp:
        return lax.cond(flag, update, lambda same: same, *_sharding.vary_together(state))  # type: ignore[no-any-return]
    return update(state) if flag else state


def take(x: AnyArray, places: np.ndarray) -> AnyArray:
    return x.take(places, axis=-1) if namespace(x) is np else _routine.take(x, places)


def part_size(x: AnyArray) -> AnyArray:
    return namespace(x).maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)


def largest_parts(x: AnyArray) -> AnyArray:
    """Return the largest `part_size` along the last axis, or infinity if one is not finite."""
    if namespace(x) is jnp:
        return _scaling.largest_part(x, axis=-1)
    return np.fmin(part_size(x).max(axis=-1), np.inf)


def exponents(x: AnyArray) -> AnyArray:
    if namespace(x) is jnp:
        return _scaling.exponents(x)
    return np.where(x == 0, -(2**20), np.frexp(part_size(x))[1] - 1)


def times_power_of_two(x: AnyArray, exponent: AnyArray) -> AnyArray:
    if namespace(x) is jnp:
        return _scaling.times_power_of_two(x, exponent)
    parts = x[..., None].view(x.real.dtype)
    return np.ldexp(parts, exponent[..., None]).view(x.dtype)[..., 0]


def _is_subnormal(part: AnyArray) -> AnyArray:
    """Read the bits, since on a CPU XLA's threads take such a number for zero, in NumPy too."""
    limits = np.finfo(part.dtype)
    doubled = part.view(f"uint{limits.bits}") << 1  # without the sign
    return (doubled > 0) & (doubled < 2 << limits.nmant)


def input_size(x: AnyArray) -> AnyArray:
    """Like `part_size`, but a subnormal number counts as the least normal one."""
    xp = namespace(x)
    if x.dtype.kind == "c":
        return xp.maximum(input_size(x.real), input_size(x.imag))
    return xp.where(_is_subnormal(x), np.finfo(x.dtype).tiny, abs(x))


def scale_input(x: AnyArray, exponent: AnyArray) -> AnyArray:
    """Like `times_power_of_two`, but keep subnormal entries, which new units may make large."""
    if x.dtype.kind == "c":
        return scale_input(x.real, exponent) + 1j * scale_input(x.imag, exponent)
    xp, limits, is_low = namespace(x), np.finfo(x.dtype), _is_subnormal(x)
    if xp is jnp or is_low.any():
        bits = x.view(f"int{limits.bits}")
        digits = (bits & (2**limits.nmant - 1)).astype(x.dtype)
        x = xp.where(is_low, xp.where(bits < 0, -digits, digits), x)
        exponent = xp.where(is_low, exponent + (limits.minexp - limits.nmant), exponent)
    return times_power_of_two(x, exponent)


def fail_if(failed: AnyArray, code: Status, status: AnyArray = 0) -> AnyArray:
    """Return `code` where `failed`, unless `status` holds an earlier failure."""
    return namespace(failed).where(failed & (status == 0), np.int32(code), status)


def is_finite(x: AnyArray) -> AnyArray:
    return namespace(x).isfinite(x).all(axis=-1)


def _repeated(indptr: AnyArray, indices: AnyArray, count: int) -> tuple[AnyArray, AnyArray]:
    xp = namespace(indptr)
    members = xp.arange(count, dtype=np.int32)[:, None]
    ends = indptr[None, 1:] + members * indices.size
    return xp.append(indptr[:1], ends), (indices[None] + members * (indptr.size - 1)).ravel()


@_pattern.derived
def _repeated_on_host(pattern: Pattern, count: int) -> tuple[np.ndarray, np.ndarray]:
    return _repeated(pattern.indptr, pattern.indices, count)


@dataclasses.dataclass(frozen=True)
class Matrix:
    """A square matrix that stores its whole diagonal, or a group of them.

    A group's values have the shape (members, entries), and its vectors (..., members, n).
    """

    pattern: Pattern
    values: AnyArray

    @property
    def is_group(self) -> bool:
        return bool(self.values.ndim == 2)

    def with_values(self, values: AnyArray) -> "Matrix":
        return Matrix(self.pattern, values)

    def __abs__(self) -> "Matrix":
        return self.with_values(abs(self.values))

    @property
    def T(self) -> "Matrix":
        pattern, sources = _pattern.transposition(self.pattern)
        return Matrix(pattern, take(self.values, sources))

    def on(self, pattern: Pattern) -> "Matrix":
        """Drop the entries that `pattern` lacks, and store zeros for its others."""
        if pattern == self.pattern:
            return self
        xp = namespace(self.values)
        padded = xp.append(self.values, xp.zeros_like(self.values[..., :1]), axis=-1)
        return Matrix(pattern, take(padded, _pattern.embedding(self.pattern, pattern).sources))

    def diagonal(self) -> AnyArray:
        return take(self.values, _pattern.diagonal_places(self.pattern))

    def or_identity(self, is_kept: AnyArray) -> "Matrix":
        xp, ones = namespace(self.values), self.pattern.rows == self.pattern.indices
        if xp is np and is_kept.all():
            return self
        ones = ones if xp is np else _routine.opaque(ones)
        return self.with_values(
            xp.where(is_kept[..., None], self.values, ones.astype(self.values.dtype))
        )

    def times(self, x: AnyArray) -> AnyArray:
        """Multiply a vector, or each row of a matrix."""
        if namespace(self.values) is np:
            rows = x.reshape(-1, self.in_scipy.shape[0])
            return np.ascontiguousarray((self.in_scipy @ rows.T).T).reshape(x.shape)
        if not self.is_group:
            return multiply_vectors(self.pattern, self.values, x)
        return multiply_vectors(self.pattern, self.values, x.swapaxes(0, -2)).swapaxes(0, -2)

    def row_totals(self) -> AnyArray:
        shape = (*self.values.shape[:-1], self.pattern.shape[1])
        return self.times(namespace(self.values).ones(shape, self.values.dtype))

    def block_indices(self) -> tuple[AnyArray, AnyArray]:
        """Return `indptr` and `indices`. Those of a group put its members along the diagonal."""
        arrays = self.pattern.indptr, self.pattern.indices
        if not self.is_group:
            return arrays
        if namespace(self.values) is np:
            return _repeated_on_host(self.pattern, len(self.values))
        return _repeated(_routine.opaque(arrays[0]), _routine.opaque(arrays[1]), len(self.values))

    @functools.cached_property
    def in_scipy(self) -> scipy.sparse.csr_array:
        indptr, indices = self.block_indices()
        return scipy.sparse.csr_array(
            (self.values.ravel(), indices, indptr), (indptr.size - 1,) * 2
        )
