"""What the primitives need in order to work on sharded arrays and inside `shard_map`."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import mlir
from jax.interpreters.mlir import ir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec


def mesh_axes(aval: ShapedArray) -> tuple[Any, ...]:
    """Return, for each axis, the explicit mesh axes that shard it, or None."""
    spec = aval.sharding.spec
    return (*spec, *[None] * (aval.ndim - len(spec)))


def sharding_like(aval: ShapedArray, axes: Sequence[Any]) -> NamedSharding:
    return NamedSharding(aval.sharding.mesh, PartitionSpec(*axes))


def _mesh_of(x: Array) -> AbstractMesh:
    return jax.typeof(x).sharding.mesh  # type: ignore[no-any-return]


def _explicit_mesh(operands: Sequence[Array]) -> AbstractMesh | None:
    return next((mesh for mesh in map(_mesh_of, operands) if mesh.explicit_axes), None)


def mesh_context(*operands: Array) -> contextlib.AbstractContextManager[None]:
    """Enter the operands' explicit mesh if the caller has not, as `vmap` over it requires."""
    mesh = _explicit_mesh(operands)
    if mesh is not None and jax.sharding.get_abstract_mesh().empty:
        return jax.sharding.use_abstract_mesh(mesh)
    return contextlib.nullcontext()


def on_one_mesh(*operands: Any) -> list[Any]:
    """Give leaves that have no mesh the others' explicit one, so that `vmap` can shard them."""
    mesh = _explicit_mesh(jax.tree.leaves(operands))

    def place(x: Array) -> Array:
        if mesh is None or not _mesh_of(x).empty:
            return x
        return jax.sharding.reshard(x, NamedSharding(mesh, PartitionSpec()))  # type: ignore[no-any-return]

    return list(jax.tree.map(place, operands))


def varying_axes(tree: Any) -> frozenset[Any]:
    """Return the axes of `shard_map` over which any leaf varies."""
    return frozenset().union(
        *(jax.typeof(x).manual_axis_type.varying for x in jax.tree.leaves(tree))
    )


def vary_over(axes: frozenset[Any], tree: Any) -> Any:
    def cast(x: Array) -> Array:
        missing = axes - varying_axes(x)
        return lax.pcast(x, tuple(sorted(missing)), to="varying") if missing else x

    return jax.tree.map(cast, tree) if axes else tree


def vary_together(*operands: Any) -> list[Any]:
    """Put the leaves on one mesh. Inside `shard_map`, each then varies wherever any does."""
    return vary_over(varying_axes(operands), on_one_mesh(*operands))  # type: ignore[no-any-return]


def mapped_with(other: Array, x: Array) -> Array:
    """Return `x`, mapped by any `vmap` that maps `other`, and along a mesh's axes as that is."""
    return jnp.where(other == other, x, x)


def shard_together(operands: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
    """Put the operands on one explicit mesh, with the mapped ones' first axes sharded alike."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.explicit_axes:
        return list(operands)
    specs = [mesh_axes(jax.typeof(x)) for x in operands]
    first = next((spec[0] for spec, m in zip(specs, mapped, strict=True) if m and spec[0]), None)
    return [
        jax.sharding.reshard(x, PartitionSpec(*((first, *spec[1:]) if is_mapped else spec)))
        for x, spec, is_mapped in zip(operands, specs, mapped, strict=True)
    ]


def batch_partitioning_attributes(ctx: mlir.LoweringRuleContext, batch_rank: int) -> dict[str, Any]:
    """Return the attributes that let XLA split a custom call along its batch axes.

    They are jaxlib's convention for its own solvers, not documented API.
    """
    avals: list[Any] = [*ctx.avals_in, *ctx.avals_out]
    if any(jax.export.is_symbolic_dim(size) for aval in avals for size in aval.shape):
        return {}
    sizes = list(avals[0].shape[:batch_rank])

    def factor(number: int) -> str:
        return chr(ord("i") + number) if number < 18 else f"z_{number - 17}"

    mappings = []
    for aval in avals:
        own = range(len(sizes), len(sizes) + aval.ndim - batch_rank)
        sizes += aval.shape[batch_rank:]
        mappings.append(f"[{', '.join(map(factor, [*range(batch_rank), *own]))}]")
    inputs, outputs = mappings[: len(ctx.avals_in)], mappings[len(ctx.avals_in) :]
    factors = ", ".join(f"{factor(number)}={size}" for number, size in enumerate(sizes))
    rule = f"({', '.join(inputs)})->({', '.join(outputs)}) {{{factors}}}, custom"
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_rank)}),
        "sdy.sharding_rule": ir.Attribute.parse(f"#sdy.op_sharding_rule<{rule}>"),
    }


class SharedAxisSplit:
    """Turns an axis of right-hand sides that share a matrix into (shards, rest).

    XLA splits a custom call only along axes that all operands have. With a copy of the matrix
    for each shard, sharded right-hand sides need no gathering.
    """

    def __init__(self, aval: ShapedArray, batch_rank: int, axis: int, shards: int) -> None:
        self._batch_rank, self._axis, self._shards = batch_rank, axis, shards
        self._mesh_axes = mesh_axes(aval)[axis]

    @classmethod
    def plan(
        cls, ctx: mlir.LoweringRuleContext, batch_rank: int, shared_axes: range, *, guess: bool
    ) -> "SharedAxisSplit | None":
        aval: Any = ctx.avals_in[-1]
        for axis in shared_axes:
            if names := mesh_axes(aval)[axis]:
                names = names if isinstance(names, tuple) else (names,)
                shards = math.prod(aval.sharding.mesh.shape[name] for name in names)
                return cls(aval, batch_rank, axis, shards)
        # On an automatic mesh the sharding is not known yet: allow for any along the first axis.
        devices = getattr(ctx.module_context.axis_context, "num_devices", 1)
        if guess and shared_axes and not aval.sharding.mesh.explicit_axes:
            size = aval.shape[shared_axes[0]]
            if not jax.export.is_symbolic_dim(size) and size and math.gcd(size, devices) > 1:
                return cls(aval, batch_rank, shared_axes[0], math.gcd(size, devices))
        return None

    def _out_sharding(self, x: Array, start: int, stop: int, new: Sequence[Any]) -> Any:
        if self._mesh_axes is None:
            return None
        axes = mesh_axes(jax.typeof(x))
        return PartitionSpec(*axes[:start], *new, *axes[stop:])

    def copy_matrix(self, x: Array) -> Array:
        at = self._batch_rank
        shape = (*x.shape[:at], self._shards, *x.shape[at:])
        kept = [axis for axis in range(len(shape)) if axis != at]
        sharding = self._out_sharding(x, at, at, [self._mesh_axes])
        return lax.broadcast_in_dim(x, shape, kept, out_sharding=sharding)

    def split(self, x: Array) -> Array:
        at = self._axis
        shape = (*x.shape[:at], self._shards, x.shape[at] // self._shards, *x.shape[at + 1 :])
        sharding = self._out_sharding(x, at, at + 1, [self._mesh_axes, None])
        return jnp.moveaxis(lax.reshape(x, shape, out_sharding=sharding), at, self._batch_rank)

    def merge(self, x: Array) -> Array:
        at = self._axis
        x = jnp.moveaxis(x, self._batch_rank, at)
        shape = (*x.shape[:at], x.shape[at] * x.shape[at + 1], *x.shape[at + 2 :])
        sharding = self._out_sharding(x, at, at + 2, [self._mesh_axes])
        return lax.reshape(x, shape, out_sharding=sharding)
