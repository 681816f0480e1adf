"""How each member of a batch fared."""

import dataclasses
import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

# Inside the library a status is one int32: the code, with the pivot above it.
# csrc/device/status.h holds the same encoding.
_CODE_BITS = 4


class Status(enum.IntEnum):
    """The values of `Info.code`."""

    OK = 0
    NOT_FINITE = 1
    NOT_POSITIVE_DEFINITE = 2
    SINGULAR = 3
    RANK_DEFICIENT = 4
    NOT_CONVERGED = 5
    NOT_HERMITIAN = 6
    UNSTABLE = 7


_CAUSES = {
    Status.NOT_FINITE: "the input holds NaN or infinity, or the result overflows",
    Status.NOT_POSITIVE_DEFINITE: "the matrix is not positive definite (pivot {index}; 0 if none)",
    Status.SINGULAR: (
        "the matrix is singular to working precision, or to `rcond` (pivot {index}; 0 if none)"
    ),
    Status.RANK_DEFICIENT: "the matrix is rank deficient (pivot {index})",
    Status.NOT_CONVERGED: "the iteration did not converge",
    Status.NOT_HERMITIAN: (
        'the matrix is not Hermitian; if it fills one triangle, pass `uplo="L"` or `uplo="U"` '
        "(a sparse matrix must store both)"
    ),
    Status.UNSTABLE: (
        "the factors are inaccurate, because entries grew in elimination or the units are "
        "extreme; try `gels`"
    ),
}


def _message(status: Status, batched: bool) -> str:
    member = "batch member {member} failed" if batched else "the call failed"
    return f"{member} with {status.name}: {_CAUSES[status]}"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info:
    """A pytree of arrays with the batch's shape.

    Attributes:
        ok: Whether the member succeeded. If not, its outputs are NaN.
        code: Its `Status`.
        index: The failing pivot, counted from 1 as in LAPACK, or 0.
    """

    ok: Array
    code: Array
    index: Array

    def check(self) -> None:
        """Raise `numpy.linalg.LinAlgError` for the first member that failed.

        On traced values this is a `checkify` check, so the enclosing function must be wrapped in
        `jax.experimental.checkify.checkify`.
        """
        if isinstance(self.code, jax.core.Tracer):
            self._check_traced()
            return
        codes = np.asarray(self.code)
        failures = np.argwhere(codes != Status.OK)
        if len(failures) == 0:
            return
        member = tuple(failures[0].tolist())
        message = _message(Status(codes[member]), codes.ndim > 0).format(
            member=member[0] if len(member) == 1 else member, index=np.asarray(self.index)[member]
        )
        if len(failures) > 1:
            message += f"; {len(failures)} of {codes.size} members failed"
        raise np.linalg.LinAlgError(message)

    def _check_traced(self) -> None:
        if self.code.size == 0:
            return
        # Reductions, not indexing, so that a sharded batch stays where it is.
        place = jnp.arange(self.code.size).reshape(self.code.shape)
        first = jnp.min(jnp.where(self.ok, self.code.size, place))
        code, index = (jnp.sum(jnp.where(place == first, x, 0)) for x in (self.code, self.index))
        member = jnp.squeeze(jnp.asarray(jnp.unravel_index(first, self.code.shape or (1,))))
        for status in _CAUSES:
            message = _message(status, self.code.ndim > 0)
            fields = {"member": member, "index": index}
            used: dict[str, Any] = {
                name: value for name, value in fields.items() if f"{{{name}}}" in message
            }
            checkify.check(code != status.value, message, **used)


jax.export.register_pytree_node_serialization(
    Info,
    serialized_name="jaxsolve.Info",
    serialize_auxdata=lambda _: b"",
    deserialize_auxdata=lambda _: (),
)


def unpack_status(status: Array) -> Info:
    code = status & ((1 << _CODE_BITS) - 1)
    return Info(ok=code == 0, code=code, index=status >> _CODE_BITS)


def status_if(failed: Array, code: Status, index: Array | int = 0) -> Array:
    """Return the packed status that is `code`, at pivot `index`, where `failed`."""
    return jnp.where(failed, jnp.asarray(index, jnp.int32) << _CODE_BITS | code.value, 0)


def first_true(flags: Array) -> Array:
    """Return the position of the first flag that is set, counted from 1, or 0."""
    end = flags.size + 1
    first = jnp.min(jnp.where(flags, jnp.arange(1, end, dtype=jnp.int32), end))
    return jnp.where(first == end, 0, first)


def first_failure(earlier: Array, later: Array) -> Array:
    return jnp.where(earlier == 0, later, earlier)


def finiteness_status(x: Array) -> Array:
    return status_if(~jnp.isfinite(x).all(), Status.NOT_FINITE)
