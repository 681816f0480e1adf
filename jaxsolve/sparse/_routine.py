"""Primitives whose patterns are options, so that a transformation sees only values and vectors."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad, mlir

from jaxsolve._jax import _extension, _sharding
from jaxsolve._jax._primitive import BatchedPrimitive, Result

Implementation = Callable[..., Sequence[Array]]


@dataclasses.dataclass(frozen=True)
class _Options:
    """JAX caches the types of calls, and would keep their patterns. A callable it holds weakly."""

    items: tuple[tuple[str, Any], ...]

    def __call__(self) -> dict[str, Any]:
        return dict(self.items)


class SparseRoutine(BatchedPrimitive):
    """A routine whose operands have one axis each. It is `on_cuda` there, and `twin` elsewhere.

    Both get the last operand with shape (batch, sides, size), and the others without the middle
    axis. Their results start with those two axes. If an operand is empty, the results are zero.
    """

    def __init__(
        self,
        name: str,
        operands: int,
        results: Callable[..., Sequence[Result]],
        twin: Implementation,
        on_cuda: Implementation,
    ) -> None:
        super().__init__(
            name, [1] * operands, lambda shape, dtype, options: results(shape, dtype, **options())
        )
        self._twin, self._on_cuda = twin, on_cuda

    def __call__(self, *operands: Any, **options: Any) -> list[Array]:
        return super().__call__(*operands, options=_Options(tuple(sorted(options.items()))))

    def define_as_bilinear(
        self, in_first: Callable[..., Array], in_last: Callable[..., Array]
    ) -> None:
        """Give it derivatives, from its transposes in each operand.

        They get the cotangent, the other operand, and the number of batch axes.
        """

        def jvp(
            primals: Sequence[Array], tangents: Sequence[Any], *, is_split: bool, options: _Options
        ) -> Any:
            steps = [(tangents[0], primals[1]), (primals[0], tangents[1])]
            first, *rest = (
                self(*pair, **options())[0] for pair in steps if ad.Zero not in map(type, pair)
            )
            return self(*primals, **options()), [sum(rest, first)]

        def transpose(
            cotangents: Sequence[Any], first: Any, last: Any, *, is_split: bool, options: _Options
        ) -> Any:
            if isinstance(y := cotangents[0], ad.Zero):
                return [None, None]
            if ad.is_undefined_primal(first):
                return [in_first(y, last, first.aval.ndim - 1, **options()), None]
            return [None, in_last(y, first, **options())]

        ad.primitive_jvps[self._primitive] = jvp
        ad.primitive_transposes[self._primitive] = transpose

    def _lower(
        self,
        ctx: mlir.LoweringRuleContext,
        *values: Any,
        cuda: bool,
        is_split: bool,
        **params: Any,
    ) -> Any:
        options = params["options"]()
        function = self._on_cuda if cuda and _extension.load_extension() else self._twin
        outputs: Sequence[Any] = ctx.avals_out

        def call(*operands: Array) -> list[Array]:
            if any(0 in x.shape for x in (*operands, *outputs)):
                return [jnp.zeros_like(operands[-1], x.dtype, x.shape) for x in outputs]
            *others, last = operands
            batch = math.prod(operands[0].shape[:-1])
            stacks = [x.reshape(batch, x.shape[-1]) for x in others]
            results = function(*stacks, last.reshape(batch, -1, last.shape[-1]), **options)
            return [x.reshape(aval.shape) for x, aval in zip(results, outputs, strict=True)]

        def call_on_mesh(*operands: Array) -> list[Array]:
            """An explicit mesh refuses scatters and merged axes, so XLA is left to shard them."""
            with _sharding.mesh_context(*operands):
                if not (axes := jax.sharding.get_abstract_mesh().explicit_axes):
                    return call(*operands)
                specs = [x.sharding.spec for x in outputs]
                return jax.sharding.auto_axes(call, axes=axes, out_sharding=specs)(*operands)  # type: ignore[no-any-return]

        with jax.numpy_dtype_promotion("standard"):
            return mlir.lower_fun(call_on_mesh, multiple_results=True)(ctx, *values)


def call_target(
    name: str,
    shape: tuple[int, ...],
    *operands: Array | np.ndarray,
    in_place: bool = False,
    **attributes: Any,
) -> Array:
    """Call a handler of csrc/sparse/handlers.cc whose one result has the last operand's dtype."""
    result = jax.ShapeDtypeStruct(shape, operands[-1].dtype)
    aliases = {len(operands) - 1: 0} if in_place else None
    call = jax.ffi.ffi_call(f"jaxsolve_{name}", result, input_output_aliases=aliases)
    return call(*operands, **attributes)


def opaque(constant: np.ndarray | Array) -> Array:
    """Hide a large constant from XLA, which would take seconds to fold each operation on it."""
    return lax.optimization_barrier(jnp.asarray(constant))  # type: ignore[no-any-return]


def take(x: Array, places: np.ndarray) -> Array:
    """Index the last axis. The place past its end holds a zero."""
    if places.size and places.max() == x.shape[-1]:
        x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)])
    return x.at[..., opaque(places)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(x: Array, places: np.ndarray, terms: Array) -> Array:
    """Add along the last axis."""
    return x.at[..., opaque(places)].add(
        terms, mode="promise_in_bounds", wrap_negative_indices=False
    )
