"""The result of `exact_solve` and `exact_inverse`."""

import dataclasses
import functools
import numbers
import operator
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxsolve._core._status import Info, Status, unpack_status
from jaxsolve.exact import _entries, _fractions, _integers
from jaxsolve.exact._errors import singular_matrix
from jaxsolve.exact._rounding import FLOAT_DTYPES, nearest_floats

_MOST_BITS_IN_REPR = 1024


def _ints(limbs: Any) -> np.ndarray:
    return _integers.to_ints(np.ascontiguousarray(limbs).view(np.uint8))


def _floats(dtype: np.dtype, numerators: Any, denominators: Any, status: Any) -> np.ndarray:
    numerators, denominators, status = _ints(numerators), _ints(denominators), np.asarray(status)
    floats = np.full(numerators.shape, np.nan, dtype)
    for member in np.ndindex(status.shape):
        if status[member] == Status.OK:
            floats[member] = nearest_floats(numerators[member], denominators[member], dtype)
    return floats


def _float_bytes(dtype: np.dtype, *leaves: Any) -> np.ndarray:
    # As bytes, because the callback's thread may not share the caller's jax_enable_x64.
    return _floats(dtype, *leaves)[..., None].view(np.uint8)


def _is_equal(fraction: Fraction, entry: Any) -> bool:
    if _entries.is_quotient(entry):
        return fraction.as_integer_ratio() == _entries.ratio("other", entry)
    return bool(fraction == (entry.item() if getattr(entry, "shape", None) == () else entry))


def _equal_entries(fractions: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(_is_equal, 2, 1)(fractions, others), bool)


def _as_tuples(fractions: Any) -> Any:
    return tuple(map(_as_tuples, fractions)) if isinstance(fractions, np.ndarray) else fractions


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RationalArray:
    """A vector or matrix of rationals over their least common denominator; under `vmap`, a batch.

    It is a pytree of 32-bit limbs in two's complement. Only `shape`, `info`, `to_float` and the
    choice of a batch member work on traced values. Reading a failed member's value raises.
    """

    _numerator_limbs: Any
    _denominator_limbs: Any
    _status: Any
    _null_vector_limbs: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._numerator_limbs.shape[:-1])

    @property
    def info(self) -> Info:
        return unpack_status(jnp.asarray(self._status))

    @functools.cached_property
    def numerators(self) -> np.ndarray:
        """Python ints, in a read-only object array."""
        self._check_readable()
        numerators = _ints(self._numerator_limbs)
        numerators.flags.writeable = False
        return numerators

    @property
    def denominator(self) -> Any:
        """A positive Python int; for a batch, an object array of one for each member."""
        self._check_readable()
        return _ints(self._denominator_limbs)[()]

    def to_fractions(self) -> np.ndarray:
        """Return an object array of `Fraction`s."""
        numerators, denominators = self.numerators, _ints(self._denominator_limbs)
        fractions = np.empty(self.shape, object)
        for member in np.ndindex(denominators.shape):
            fractions[member] = _fractions.to_fractions(
                numerators[member], denominators.item(member)
            )
        return fractions

    def to_float(self, dtype: DTypeLike | None = None) -> Any:
        """Return the nearest floats: infinite beyond their range, and NaN for a failed member.

        The result is a NumPy array, by default of float64. If traced it is a JAX array, by default
        of JAX's default float dtype.
        """
        default = jax.dtypes.canonicalize_dtype(float) if self._is_traced else np.float64
        wanted = np.dtype(default if dtype is None else dtype)
        if wanted not in FLOAT_DTYPES:
            allowed = ", ".join(map(str, FLOAT_DTYPES))
            raise TypeError(f"`dtype` must be one of {allowed}, but got {wanted}")
        leaves = self._numerator_limbs, self._denominator_limbs, self._status
        if not self._is_traced:
            return _floats(wanted, *leaves)
        if wanted != jax.dtypes.canonicalize_dtype(wanted):
            raise TypeError(f"a traced {wanted} result needs jax_enable_x64")
        raw = jax.pure_callback(
            functools.partial(_float_bytes, wanted),
            jax.ShapeDtypeStruct((*self.shape, wanted.itemsize), np.uint8),
            *leaves,
            vmap_method="broadcast_all",
        )
        return lax.bitcast_convert_type(raw, wanted)

    def __eq__(self, other: object) -> Any:
        """One bool for a `RationalArray` or nested lists; one an entry for an array or a number."""
        if isinstance(other, RationalArray):
            return self.shape == other.shape and self._has_values_of(other)
        if isinstance(other, list | tuple) or _entries.is_flint_matrix(other):
            fractions, others = self.to_fractions(), _entries.object_array(other)
            return self.shape == others.shape and bool(_equal_entries(fractions, others).all())
        if isinstance(other, np.ndarray | Array | numbers.Number) or _entries.is_quotient(other):
            return _equal_entries(self.to_fractions(), np.asarray(other))
        return NotImplemented

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal ^ True

    def __hash__(self) -> int:
        return hash(_as_tuples(self.to_fractions()))

    def _has_values_of(self, other: "RationalArray") -> bool:
        if self._status.shape != other._status.shape:  # the denominators cover other entries
            return np.array_equal(self.to_fractions(), other.to_fractions())
        return np.array_equal(self.denominator, other.denominator) and np.array_equal(
            self.numerators, other.numerators
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Return `to_fractions()[key]`; but on a batch, the first index chooses among members."""
        if self._status.ndim == 0:
            chosen = np.asarray(self.numerators[key], object)
            return _fractions.to_fractions(chosen, self.denominator)[()]
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        members = np.arange(len(self))[first]  # JAX would clamp an index that is out of bounds
        if np.ndim(members) == 0:
            member = jax.tree.map(operator.itemgetter(members), self)
            return member[tuple(rest)] if rest else member
        if not rest and first is not Ellipsis and members.ndim == 1:
            return jax.tree.map(operator.itemgetter(members), self)
        return self.to_fractions()[key]

    def __repr__(self) -> str:
        if self._is_traced or not isinstance(self._numerator_limbs, np.ndarray | Array):
            return f"RationalArray(limbs={self._numerator_limbs!r})"
        if failures := np.count_nonzero(self._status):
            return f"RationalArray(shape={self.shape}, failed={failures})"
        # Python refuses to write out an int of more than 4,300 digits.
        bits = max((d.bit_length() for d in _ints(self._denominator_limbs).flat), default=0)
        if 0 < np.prod(self.shape) <= 16:
            numerator_bits = sum(numerator.bit_length() for numerator in self.numerators.flat)
            if bits + numerator_bits <= _MOST_BITS_IN_REPR:
                formatter: Any = {"object": Fraction.__str__}
                text = np.array2string(
                    self.to_fractions(),
                    separator=", ",
                    prefix="RationalArray(",
                    formatter=formatter,
                )
                return f"RationalArray({text})"
        return f"RationalArray(shape={self.shape}, denominator of {bits} bits)"

    @property
    def _is_traced(self) -> bool:
        return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self))

    def _check_readable(self) -> None:
        if self._is_traced:
            raise TypeError(
                "Python numbers cannot be read from a traced result; return it from the "
                "transformed function first, or use `to_float()`"
            )
        failures = np.argwhere(np.asarray(self._status) != Status.OK)
        if len(failures) == 0:
            return
        member = tuple(failures[0].tolist())
        if np.asarray(self.info.code)[member] == Status.SINGULAR:
            place = member[0] if len(member) == 1 else member
            subject = f"batch member {place}" if member else "the matrix"
            raise singular_matrix(_ints(np.asarray(self._null_vector_limbs)[member]), subject)
        self.info.check()
