"""A JAX primitive that takes a whole batch in one call."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla
from jax.typing import DTypeLike

from jaxsolve._core._arguments import Shape
from jaxsolve._jax import _sharding

Result = tuple[Shape, DTypeLike]


def solution_results(
    shape: Shape, dtype: np.dtype, with_status: bool = False, **_: Any
) -> list[Result]:
    """Describe the results of a routine that solves for right-hand sides of this shape."""
    return [(shape, dtype), ((), np.int32)] if with_status else [(shape, dtype)]


def status_result(*_: Any, **__: Any) -> list[Result]:
    return [((), np.int32)]


class BatchedPrimitive(abc.ABC):
    """The primitive `jaxsolve_<name>`, with its types and its batching. A subclass lowers it.

    It has no derivative. Under `vmap`, all operands gain a batch axis, unless only the last one is
    mapped: that then gains a *shared* axis, after its batch axes, and the others are not copied.
    Results have the leading axes of the last operand.

    Args:
        name: Without the prefix.
        ranks: The number of axes of each operand, for one member.
        results: Gives the shape and dtype of each result for one member, from the last operand's
            shape and dtype and the options.
    """

    def __init__(
        self, name: str, ranks: Sequence[int], results: Callable[..., Sequence[Result]]
    ) -> None:
        self._ranks, self._results = ranks, results
        primitive = self._primitive = Primitive(f"jaxsolve_{name}")
        primitive.multiple_results = True
        primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
        primitive.def_abstract_eval(self._abstract_eval)
        batching.fancy_primitive_batchers[primitive] = self._batch
        mlir.register_lowering(primitive, functools.partial(self._lower, cuda=False))
        mlir.register_lowering(primitive, functools.partial(self._lower, cuda=True), "cuda")

    def __call__(self, *operands: Any, **options: Any) -> list[Array]:
        return self._bind(operands, is_split=False, **options)

    def _bind(self, operands: Sequence[Array], **params: Any) -> list[Array]:
        return list(self._primitive.bind(*_sharding.vary_together(*operands), **params))

    def _leading_ranks(self, operands: Sequence[Any]) -> tuple[int, int]:
        """Return the number of batch axes, and the number of batch and shared axes."""
        return operands[0].ndim - self._ranks[0], operands[-1].ndim - self._ranks[-1]

    def _abstract_eval(
        self, *avals: ShapedArray, is_split: bool, **options: Any
    ) -> list[ShapedArray]:
        for aval, rank in zip(avals, self._ranks, strict=True):
            if any(_sharding.mesh_axes(aval)[aval.ndim - rank :]):
                raise ValueError(
                    f"only batch axes may be sharded, but an operand has type {aval}; "
                    "replicate its last axes with `jax.sharding.reshard`"
                )
        last = avals[-1]
        _, leading = self._leading_ranks(avals)
        axes = _sharding.mesh_axes(last)[:leading]
        return [
            last.update(
                shape=last.shape[:leading] + shape,
                dtype=np.dtype(dtype),
                weak_type=False,
                sharding=_sharding.sharding_like(last, axes + (None,) * len(shape)),
            )
            for shape, dtype in self._results(last.shape[leading:], last.dtype, **options)
        ]

    def _batch(
        self, axis: Any, operands: Sequence[Array], mapped: Sequence[int | None], **params: Any
    ) -> tuple[list[Array], list[int | None]]:
        position: int | None
        if any(dim is not None for dim in mapped[:-1] or mapped):
            position = 0
            operands = [
                batching.bdim_at_front(x, dim, axis.size, axis.explicit_mesh_axis)
                for x, dim in zip(operands, mapped, strict=True)
            ]
        elif mapped[-1] is not None:
            position = operands[0].ndim - self._ranks[0]
            operands = [*operands[:-1], jnp.moveaxis(operands[-1], mapped[-1], position)]
        else:
            position = None
        results = self._bind(operands, **params)
        return results, [position] * len(results)

    @abc.abstractmethod
    def _lower(
        self,
        ctx: mlir.LoweringRuleContext,
        *values: Any,
        cuda: bool,
        is_split: bool,
        **options: Any,
    ) -> Any:
        """`is_split` tells that a `SharedAxisSplit` has already been applied."""
