"""What every dense operation does around its function of one matrix."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._autodiff._rules import nan_if_failed
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._status import Status, first_failure, status_if, unpack_status
from jaxsolve._jax import _sharding
from jaxsolve._jax._batches import map_members

# One member's outputs and its packed status, which may be None unless the caller wants the info.
Outcome = tuple[Sequence[Array], Array | None]


def checked_matrices(
    a: Operand, return_info: bool, *, square: bool, name: str = "a"
) -> Array | np.ndarray:
    _arguments.check_flag("return_info", return_info)
    matrices = _arguments.as_operand(name, a)
    _arguments.check_matrices(matrices, square=square, name=name)
    return matrices


def succeeded(a: Array, *outputs: Array) -> Outcome:
    return outputs, jnp.zeros_like(a, jnp.int32, shape=())


def unchanged(a: Array) -> Outcome:
    return succeeded(a, a)


def run_operation(
    member: Callable[..., Outcome],
    operands: Sequence[Array],
    *others: Any,
    if_empty: Callable[..., Outcome],
    result: Callable[[Sequence[Array]], Any] = operator.itemgetter(0),
    return_info: bool,
) -> Any:
    """Promote the operands, map `member` over the batch, and return what the caller asked for.

    Args:
        member: Takes one matrix of each operand, in the dtype to compute in, and of the others.
        operands: Stacks of matrices, which decide the dtype. Their leading axes broadcast.
        others: Further stacks for `map_members`.
        if_empty: Takes the operands in place of `member`, if the first has no entries.
        result: Makes the result from the outputs of the whole batch.
        return_info: Whether to return `(result, info)`.
    """
    dtype, working_dtype = _arguments.floating_dtypes(*operands)

    def on_member(*stacks: Any) -> Outcome:
        matrices, rest = _sharding.vary_together(*stacks[: len(operands)]), stacks[len(operands) :]
        outputs, status = if_empty(*matrices) if matrices[0].size == 0 else member(*matrices, *rest)
        return _narrow(outputs, status if return_info else None, dtype)

    outputs, status = map_members(on_member, *(x.astype(working_dtype) for x in operands), *others)
    return (result(outputs), unpack_status(status)) if return_info else result(outputs)


def _narrow(outputs: Sequence[Array], status: Array | None, dtype: np.dtype) -> Outcome:
    """Cast back to half precision, which may overflow, and which has no complex type."""
    if dtype.itemsize > 2 or any(map(jnp.iscomplexobj, outputs)):
        return outputs, status
    narrow = [x if x.dtype == np.int32 else x.astype(dtype) for x in outputs]
    overflows = [
        (jnp.isinf(x) & ~jnp.isinf(wide)).any() for x, wide in zip(narrow, outputs, strict=True)
    ]
    overflow = status_if(jnp.stack(overflows).any(), Status.NOT_FINITE)
    narrow = [nan_if_failed(overflow, x) if x.dtype == dtype else x for x in narrow]
    return narrow, None if status is None else first_failure(status, overflow)
