"""A custom-call target and its portable twin, as one JAX primitive."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import mlir

from jaxsolve._core._arguments import Shape, is_known
from jaxsolve._jax import _extension, _sharding
from jaxsolve._jax._primitive import BatchedPrimitive, Result

_ATTRIBUTE_TYPES: dict[type, Callable[[Any], Any]] = {bool: bool, float: np.float64}


class Call(NamedTuple):
    """The sizes of a routine's operands. A count that is symbolic is infinite."""

    shape: Shape  # of one member of the first operand
    dtype: np.dtype
    batch: float
    problems: float  # the blocks of the last operand that share a member
    columns: float  # of all those blocks


def _count(sizes: Shape) -> float:
    return math.prod(sizes) if is_known(sizes) else math.inf


class Routine(BatchedPrimitive):
    """A routine that runs as the target `jaxsolve_<name>` on CUDA, and as `twin` elsewhere.

    Args:
        name, ranks, results: As for `BatchedPrimitive`.
        twin: The same routine in JAX, for one member.
        layout: How the target's matrices lie in memory: by "rows", by "columns", or by rows with
            the blocks along shared axes "joined" side by side into one wide matrix.
        in_place: Whether the target overwrites the last operand with the first result. It must
            then treat that operand's columns on their own, if there are other operands.
        takes: Tells whether to use the target for a call. With this, operands that are empty or
            have symbolic members go to the twin too, which may call other routines.
        python_options: Options that the target does not take as attributes.
        twin_needs_x64: Whether the twin uses 64-bit types inside, whatever `jax_enable_x64` is.
        on_gpu: For a routine that has no target, what runs on CUDA instead. It is like the twin.
    """

    def __init__(
        self,
        name: str,
        ranks: Sequence[int],
        results: Callable[..., Sequence[Result]],
        twin: Callable[..., Sequence[Array]],
        *,
        layout: Literal["rows", "columns", "joined"] = "rows",
        in_place: bool = False,
        takes: Callable[[Call], bool] | None = None,
        python_options: Sequence[str] = (),
        twin_needs_x64: bool = False,
        on_gpu: Callable[..., Sequence[Array]] | None = None,
    ) -> None:
        super().__init__(name, ranks, results)
        self._twin, self._on_gpu = twin, on_gpu
        self._in_place, self._python_options = in_place, python_options
        self._layout, self._takes, self._twin_needs_x64 = layout, takes, twin_needs_x64

    def _lower(
        self,
        ctx: mlir.LoweringRuleContext,
        *values: Any,
        cuda: bool,
        is_split: bool,
        **options: Any,
    ) -> Any:
        batch_rank, leading = self._leading_ranks(ctx.avals_in)
        shared_axes = range(batch_rank, leading)
        function: Callable[..., list[Array]]
        if split := _sharding.SharedAxisSplit.plan(
            ctx, batch_rank, shared_axes, guess=not is_split
        ):
            function = functools.partial(self._call_split, split)
        elif cuda and self._suits_target(ctx.avals_in):
            return self._lower_to_target(ctx, values, options)
        else:
            twin = self._on_gpu if cuda and self._on_gpu else self._twin
            function = functools.partial(self._call_twin, twin)

        def call(*operands: Array) -> list[Array]:
            with _sharding.mesh_context(*operands):
                return function(*operands, **options)

        with jax.enable_x64(True) if self._twin_needs_x64 else contextlib.nullcontext():
            return mlir.lower_fun(call, multiple_results=True)(ctx, *values)

    def _suits_target(self, avals: Sequence[Any]) -> bool:
        if self._on_gpu or not _extension.load_extension():
            return False
        if self._takes is None:
            return True
        batch_rank, leading = self._leading_ranks(avals)
        shape = avals[0].shape[batch_rank:]
        if any(0 in aval.shape for aval in avals) or not is_known(shape):
            return False
        last = avals[-1].shape
        batch, shared = last[:batch_rank], last[batch_rank:leading]
        counts = map(_count, (batch, shared, shared + last[-1:]))
        return self._takes(Call(shape, avals[0].dtype, *counts))

    def _lower_to_target(
        self, ctx: mlir.LoweringRuleContext, values: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        batch_rank, leading = self._leading_ranks(ctx.avals_in)

        def layout(aval: Any, rank: int) -> tuple[int, ...]:
            major_to_minor = list(range(aval.ndim))
            if rank == 2 and self._layout != "rows":
                rows = major_to_minor.pop(-2)
                major_to_minor.insert(batch_rank if self._layout == "joined" else aval.ndim, rows)
            return tuple(reversed(major_to_minor))

        outputs: Sequence[Any] = ctx.avals_out
        rule = jax.ffi.ffi_lowering(
            self._primitive.name,
            operand_layouts=list(map(layout, ctx.avals_in, self._ranks)),
            result_layouts=[layout(aval, aval.ndim - leading) for aval in outputs],
            operand_output_aliases={len(values) - 1: 0} if self._in_place else None,
            extra_attributes=_sharding.batch_partitioning_attributes(ctx, batch_rank),
        )
        attributes = {
            name: _ATTRIBUTE_TYPES.get(type(value), np.int32)(value)
            for name, value in options.items()
            if name not in self._python_options
        }
        return rule(ctx, *values, **attributes)

    def _call_split(
        self, split: _sharding.SharedAxisSplit, *operands: Array, **options: Any
    ) -> list[Array]:
        shards = [*map(split.copy_matrix, operands[:-1]), split.split(operands[-1])]
        return list(map(split.merge, self._bind(shards, is_split=True, **options)))

    def _call_twin(
        self, twin: Callable[..., Sequence[Array]], *operands: Array, **options: Any
    ) -> list[Array]:
        batch_rank, leading = self._leading_ranks(operands)
        function: Callable[..., Sequence[Array]] = functools.partial(twin, **options)
        if self._in_place and leading > batch_rank:
            function = functools.partial(_call_side_by_side, function)
        else:
            for _ in range(batch_rank, leading):
                function = jax.vmap(function, in_axes=(*[None] * (len(operands) - 1), 0))
        for _ in range(batch_rank):
            function = jax.vmap(function)
        return list(function(*operands))


def _call_side_by_side(twin: Callable[..., Sequence[Array]], *operands: Array) -> list[Array]:
    """Call `twin` once, with the blocks of right-hand sides joined into one wide matrix."""
    blocks = jnp.moveaxis(operands[-1], -2, 0)
    [wide] = twin(*operands[:-1], blocks.reshape(blocks.shape[0], math.prod(blocks.shape[1:])))
    return [jnp.moveaxis(wide.reshape(blocks.shape), 0, -2)]
