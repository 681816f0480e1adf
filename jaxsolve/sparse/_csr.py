"""A sparse matrix with a static pattern and traced values."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from numpy.typing import ArrayLike

from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._memory import check_memory
from jaxsolve._jax import _sharding
from jaxsolve.sparse import _assembly, _conversion, _pattern
from jaxsolve.sparse._arguments import as_array, known, working_dtype
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._products import multiply_vectors
from jaxsolve.sparse._programs import SMALL_PROGRAMS, bounded_jit
from jaxsolve.sparse._routine import add_at, opaque, take


@jax.tree_util.register_pytree_with_keys_class
class CSR:
    """A sparse matrix. It is a pytree whose one leaf is `values`.

    The values may have leading axes, which hold a batch of matrices for `jax.vmap` to map over.

    Attributes:
        pattern: Where the entries are. A jitted function is compiled once for each pattern.
        values: The entries, row by row, and by ascending column within a row.
    """

    __slots__ = ("_pattern", "_values")
    __array_ufunc__ = None  # so that NumPy's operators defer to ours

    def __init__(self, pattern: Pattern, values: Operand) -> None:
        if not isinstance(pattern, Pattern):
            raise TypeError(
                f"`pattern` must be a `Pattern`, but got {type(pattern).__name__}; to convert a "
                "matrix, use `CSR.from_scipy`, `CSR.from_dense` or `CSR.from_jax`"
            )
        array = _arguments.as_operand("values", values)
        _check_length(pattern, array)
        self._pattern, self._values = pattern, as_array(array, working_dtype(array))

    @classmethod
    def from_coo(
        cls, rows: ArrayLike, columns: ArrayLike, values: Operand, shape: tuple[int, int]
    ) -> "CSR":
        """Add each `values[k]` to the entry `(rows[k], columns[k])`, as in finite elements.

        Duplicates are summed in the same order on every run. Zeros stay in the pattern.

        Args:
            rows: A vector of integers from 0, in any order. It must be known at trace time.
            columns: The same, and as long.
            values: One for each pair of indices. They may be traced. Leading axes hold a batch.
            shape: The numbers of rows and columns.
        """
        assembly = _assembly.of_triplets(rows, columns, shape)
        array, count = _arguments.as_operand("values", values), assembly.terms.shape[1]
        if array.shape[-1:] != (count,):
            raise ValueError(
                f"there are {count} pairs of indices, but `values` has shape {array.shape}; its "
                "last axis must hold one value for each"
            )
        return cls(assembly.pattern, assembly.entries(as_array(array, working_dtype(array))))

    @classmethod
    def from_scipy(cls, matrix: Any) -> "CSR":
        """Convert any SciPy format. Duplicates are summed; stored zeros stay, except in DIA."""
        return cls(*_conversion.scipy_entries(matrix).compress())

    @classmethod
    def from_dense(cls, a: Operand) -> "CSR":
        """Keep the entries that are not zero."""
        return cls(*_conversion.dense_entries(a).compress())

    @classmethod
    def from_jax(cls, matrix: Any) -> "CSR":
        """Convert a `BCSR` or `BCOO`. Its data may be traced, but not its indices."""
        return cls(*_conversion.jax_entries(matrix).compress())

    def to_scipy(self) -> scipy.sparse.csr_array:
        check_single(self)
        values = known("the values", self._values, "call `to_scipy` outside `jit`")
        return _pattern.scipy_matrix(self._pattern, values)

    @bounded_jit(SMALL_PROGRAMS)
    def to_dense(self) -> Array:
        _check_length(self._pattern, self._values)
        shape = (*self._values.shape[:-1], *self.shape)
        check_memory(f"a dense array of shape {shape}", math.prod(shape) * self.dtype.itemsize)
        dense = jnp.zeros_like(self._values, shape=shape)
        places = dense.at[..., opaque(self._pattern.rows), opaque(self._pattern.indices)]
        return places.set(self._values, unique_indices=True)

    @property
    def pattern(self) -> Pattern:
        return self._pattern

    @property
    def values(self) -> Array:
        return self._values

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def nnz(self) -> int:
        return self._pattern.nnz

    @property
    def dtype(self) -> np.dtype:
        return self._values.dtype

    def with_values(self, values: Operand) -> "CSR":
        return CSR(self._pattern, values)

    def astype(self, dtype: jax.typing.DTypeLike) -> "CSR":
        return self.with_values(as_array(self._values, dtype))

    def conj(self) -> "CSR":
        return self._mapped(jnp.conj) if self.dtype.kind == "c" else self

    @property
    def T(self) -> "CSR":
        return _transposed(self)

    def diagonal(self) -> Array:
        return on_pattern(self, _pattern.diagonal_pattern(self._pattern)).values

    def submatrix(self, rows: ArrayLike, columns: ArrayLike) -> "CSR":
        """Keep these rows and columns, as SciPy's `A[np.ix_(rows, columns)]` does.

        Args:
            rows: A boolean mask, or a vector of integers from 0, whose order and repeats the
                result follows. It must be known at trace time.
            columns: The same, for the columns.
        """
        _check_length(self._pattern, self._values)
        assembly = _assembly.of_submatrix(self._pattern, rows, columns)
        return CSR(assembly.pattern, assembly.entries(self._values))

    def add_diagonal(self, shift: Operand) -> "CSR":
        """Add a number, or a vector, to the diagonal. Entries that it lacks join the pattern."""
        shift = _number_or_array("shift", shift)
        if np.shape(shift) not in ((), (min(self.shape),)):
            raise ValueError(
                f"`shift` must be a number or have shape ({min(self.shape)},), but its shape is "
                f"{np.shape(shift)}"
            )
        return _add_diagonal(self, shift)

    def __matmul__(self, x: Operand) -> Array:
        if isinstance(x, CSR) or scipy.sparse.issparse(x):
            raise TypeError("a `CSR` multiplies only dense arrays; write `A @ (B @ x)`")
        check_single(self)
        return _multiply(self, checked_sides("x", x, self.shape))

    def __rmatmul__(self, x: Operand) -> Array:
        return _multiply_from_left(self, _arguments.as_operand("x", x))

    def __mul__(self, number: Any) -> "CSR":
        return self._mapped(operator.mul, _checked_number(number))

    __rmul__ = __mul__

    def __truediv__(self, number: Any) -> "CSR":
        return self._mapped(operator.truediv, _checked_number(number))

    def __neg__(self) -> "CSR":
        return self._mapped(operator.neg)

    def __add__(self, other: "CSR") -> "CSR":
        pattern = _pattern.union(self._pattern, self._checked_term(other).pattern)
        return on_pattern(self, pattern)._mapped(operator.add, on_pattern(other, pattern).values)

    def __sub__(self, other: "CSR") -> "CSR":
        return self + -self._checked_term(other)

    def _mapped(self, function: Callable[..., Array], *others: Any) -> "CSR":
        return self.with_values(_entrywise(function, self._values, *others))

    def _checked_term(self, other: object) -> "CSR":
        if not isinstance(other, CSR):
            raise TypeError(
                f"only a `CSR` can be added to a `CSR`, not {type(other).__name__}; for a multiple "
                "of the identity use `add_diagonal`"
            )
        if other.shape != self.shape:
            raise ValueError(f"the shapes {self.shape} and {other.shape} differ")
        return other

    def __repr__(self) -> str:
        return f"CSR({self._pattern}, values={self._values!r})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], Pattern]:
        return [(jax.tree_util.GetAttrKey("values"), self._values)], self._pattern

    @classmethod
    def tree_unflatten(cls, pattern: Pattern, leaves: list[Any]) -> "CSR":
        # Unchecked, since JAX passes placeholders too.
        matrix = object.__new__(cls)
        matrix._pattern, [matrix._values] = pattern, leaves
        return matrix


def _check_length(pattern: Pattern, values: Array | np.ndarray) -> None:
    """Whatever indexes the values checks this again, since `jax.tree.map` can change it."""
    if values.shape[-1:] != (pattern.nnz,):
        raise ValueError(
            f"the pattern has {pattern.nnz} entries, but `values` has shape {values.shape}"
        )


def _number_or_array(name: str, value: Any) -> Any:
    """Leave a Python number as it is, so that it does not widen the matrix's dtype."""
    return value if type(value) in (int, float, complex) else _arguments.as_operand(name, value)


def _checked_number(number: Any) -> Any:
    if isinstance(number, CSR) or np.ndim(number) != 0:
        raise TypeError("a `CSR` is scaled only by a number; for a product use `@`")
    return _number_or_array("the factor", number)


def check_single(a: object, name: str = "a") -> CSR:
    if not isinstance(a, CSR):
        raise TypeError(
            f"`{name}` must be a `CSR`, but got {type(a).__name__}; convert it with "
            "`CSR.from_scipy`, `CSR.from_dense` or `CSR.from_jax`"
        )
    _check_length(a.pattern, a.values)
    if a.values.ndim != 1:
        raise ValueError(
            f"this `CSR` holds a batch, with values of shape {a.values.shape}; map over it with "
            "`jax.vmap`"
        )
    return a


def check_square(a: object, name: str = "a") -> CSR:
    a = check_single(a, name)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"`{name}` must be square, but its shape is {a.shape}")
    return a


def checked_sides(name: str, value: Operand, shape: tuple[int, int]) -> Array | np.ndarray:
    """Return a vector, or a matrix of columns, that a matrix of this shape can multiply."""
    array = _arguments.as_operand(name, value)
    if array.ndim not in (1, 2) or array.shape[0] != shape[1]:
        raise ValueError(
            f"`{name}` of shape {array.shape} does not fit a matrix of shape {shape}: it must have "
            f"shape ({shape[1]},) or ({shape[1]}, k); for a batch use `jax.vmap`"
        )
    return array


def on_pattern(a: CSR, pattern: Pattern) -> CSR:
    """Drop the entries that `pattern` lacks, and store zeros for those that `a` lacks."""
    _check_length(a.pattern, a.values)
    return a if a.pattern == pattern else _embedded(a, pattern)


def with_diagonal(a: CSR) -> CSR:
    return on_pattern(a, _pattern.with_diagonal(a.pattern))


def hermitian_part(a: CSR) -> CSR:
    return (a + a.T.conj()) / 2


def row_sums(a: CSR) -> Array:
    """Return the sum of each row's absolute values."""
    sizes = jnp.abs(a.values)
    return multiply_vectors(a.pattern, sizes, jnp.ones(a.shape[1], sizes.dtype))


def as_pattern(value: Any) -> Pattern:
    """Return the stored entries of a sparse matrix, or those of a dense one that are not zero."""
    if isinstance(value, Pattern | CSR):
        return value.pattern if isinstance(value, CSR) else value
    if scipy.sparse.issparse(value):
        return _conversion.scipy_entries(value).locate()[0]
    if _conversion.is_jax_sparse(value):
        return _conversion.jax_entries(value).locate()[0]
    if not isinstance(value, Array | np.ndarray | list):
        raise TypeError(
            f"`pattern` must be a `Pattern`, or a sparse or dense matrix, but got "
            f"{type(value).__name__}"
        )
    return _conversion.dense_entries(value).locate()[0]


@bounded_jit(SMALL_PROGRAMS, static_argnums=(0,))
def _entrywise(function: Callable[..., Array], *operands: Any) -> Array:
    return function(*operands)


# These are jitted so that, in eager use, their indices stay on the device.
@bounded_jit(SMALL_PROGRAMS, static_argnums=(1,))
def _embedded(a: CSR, pattern: Pattern) -> CSR:
    return CSR(pattern, take(a.values, _pattern.embedding(a.pattern, pattern).sources))


@bounded_jit(SMALL_PROGRAMS)
def _transposed(a: CSR) -> CSR:
    _check_length(a.pattern, a.values)
    pattern, sources = _pattern.transposition(a.pattern)
    return CSR(pattern, take(a.values, sources))


@bounded_jit(SMALL_PROGRAMS)
def _add_diagonal(a: CSR, shift: Any) -> CSR:
    a = with_diagonal(a).astype(working_dtype(a.values, shift))
    values, shift = _sharding.on_one_mesh(a.values, shift)
    places = _pattern.diagonal_places(a.pattern)
    shifts = jnp.broadcast_to(shift.astype(a.dtype), (*a.values.shape[:-1], places.size))
    return a.with_values(add_at(values, places, shifts))


@bounded_jit(SMALL_PROGRAMS)
def _multiply(a: CSR, x: Array | np.ndarray) -> Array:
    dtype = working_dtype(a.values, x)
    return multiply_vectors(a.pattern, a.values.astype(dtype), jnp.asarray(x, dtype).T).T


@bounded_jit(SMALL_PROGRAMS)
def _multiply_from_left(a: CSR, x: Array | np.ndarray) -> Array:
    return (a.T @ x.T).T
