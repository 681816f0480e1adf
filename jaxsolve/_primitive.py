"""Makes JAX primitives: of a custom-call target with its portable twin, and of a product."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla
from jax.typing import DTypeLike

from jaxsolve import _extension, _sharding
from jaxsolve._checks import Shape, is_known

Result = tuple[Shape, DTypeLike]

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


class Routine:
    """A routine that runs as the target `jaxsolve_<name>` on CUDA, and as `twin` elsewhere.

    It has no derivative. Under `vmap`, all operands gain a batch axis, unless only the last one is
    mapped: that then gains a *shared* axis, after its batch axes, and the others are not copied.
    Results have the leading axes of the last operand.

    Args:
        name: The target's name, without the prefix.
        ranks: The number of axes of each operand, for one member.
        results: Gives the shape and dtype of each result for one member, from the last operand's
            shape and dtype and the options.
        twin: The same routine in JAX, for one member.
        layout: How the target's matrices lie in memory: by "rows", by "columns", or by rows with
            the blocks along shared axes "joined" side by side into one wide matrix.
        in_place: Whether the target overwrites the last operand with the first result. It must
            then treat that operand's columns on their own, if there are other operands.
        takes: Tells whether to use the target for a call. With this, operands that are empty or
            have symbolic members go to the twin too, which may call other routines.
        python_options: Options that the target does not take as attributes.
        twin_needs_x64: Whether the twin uses 64-bit types inside, whatever `jax_enable_x64` is.
        has_target: If not, the twin runs on CUDA too.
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
        has_target: bool = True,
    ) -> None:
        self._target = f"jaxsolve_{name}"
        self._ranks, self._results, self._twin = ranks, results, twin
        self._in_place, self._python_options = in_place, python_options
        self._layout, self._takes, self._twin_needs_x64 = layout, takes, twin_needs_x64

        primitive = self._primitive = Primitive(self._target)
        primitive.multiple_results = True
        primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
        primitive.def_abstract_eval(self._abstract_eval)
        batching.fancy_primitive_batchers[primitive] = self._batch
        mlir.register_lowering(primitive, functools.partial(self._lower, cuda=False))
        mlir.register_lowering(primitive, functools.partial(self._lower, cuda=has_target), "cuda")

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
        elif cuda and _extension.load_extension() and self._suits_target(ctx.avals_in):
            return self._lower_to_target(ctx, values, options)
        else:
            function = self._call_twin

        def call(*operands: Array) -> list[Array]:
            with _sharding.mesh_context(*operands):
                return function(*operands, **options)

        with jax.enable_x64(True) if self._twin_needs_x64 else contextlib.nullcontext():
            return mlir.lower_fun(call, multiple_results=True)(ctx, *values)

    def _suits_target(self, avals: Sequence[Any]) -> bool:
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
            self._target,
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

    def _call_twin(self, *operands: Array, **options: Any) -> list[Array]:
        batch_rank, leading = self._leading_ranks(operands)
        function: Callable[..., Sequence[Array]] = functools.partial(self._twin, **options)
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


def with_own_transpose(
    name: str, product: Callable[..., Array], transposed: Callable[..., Array]
) -> Callable[..., Array]:
    """Return `product(a, x, **options)`, whose transpose in `a` is `transposed(y, x, **options)`.

    Both must take leading axes, and the product has the type of `x`. Where only one operand is
    mapped, the plain product takes over, since its transpose sums over the batch as it goes.
    """
    primitive = Primitive(f"jaxsolve_{name}")

    def call(a: Array, x: Array, **options: Any) -> Any:
        return primitive.bind(*_sharding.vary_together(a, x), **options)

    def jvp(primals: Sequence[Array], tangents: Sequence[Any], **options: Any) -> Any:
        filled = tuple(map(ad.instantiate_zeros, tangents))
        return jax.jvp(functools.partial(product, **options), tuple(primals), filled)

    def transpose(y: Any, _: Any, x: Array, **options: Any) -> list[Array | None]:
        return [None if isinstance(y, ad.Zero) else transposed(y, x, **options), None]

    def batch(operands: Sequence[Array], mapped: Sequence[Any], **options: Any) -> Any:
        if None in mapped:
            return jax.vmap(functools.partial(product, **options), mapped)(*operands), 0
        return call(*map(jnp.moveaxis, operands, mapped, (0, 0)), **options), 0

    primitive.def_impl(product)
    primitive.def_abstract_eval(lambda _, x, **options: x)
    ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = jvp, transpose
    batching.primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, mlir.lower_fun(product, multiple_results=False))
    return call
