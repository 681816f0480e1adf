"""A `custom_jvp` whose function and rule agree on what `vmap` maps, and along which axis.

Under `jit`, JAX maps the two apart, and takes the function's axes for the rule's too. Where they
differ, a derivative raises or, if the lengths happen to match, is quietly transposed. Inside
`shard_map`, a result must likewise vary over the same mesh axes as its tangent.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxsolve._jax._sharding import on_one_mesh, vary_together

Tree = TypeVar("Tree")


class CustomJvp(jax.custom_jvp[Tree]):
    """A `vmap` that maps any operand maps every result, along its first axis.

    Inside `shard_map`, each operand varies wherever any does. Static arguments must come first.
    """

    def __init__(self, function: Callable[..., Tree], nondiff_argnums: Sequence[int] = ()) -> None:
        @functools.wraps(function)
        def aligned(*operands: Any) -> Tree:
            return _aligned_with(operands, function(*operands))

        super().__init__(aligned, nondiff_argnums)

    def __call__(self, *operands: Any) -> Tree:
        count = len(self.nondiff_argnums)
        return super().__call__(*operands[:count], *vary_together(*operands[count:]))

    def defjvp(
        self, jvp: Callable[..., tuple[Tree, Tree]], symbolic_zeros: bool = False
    ) -> Callable[..., tuple[Tree, Tree]]:
        @functools.wraps(jvp)
        def aligned(*operands: Any) -> tuple[Tree, Tree]:
            results, tangents = jvp(*operands)
            # JAX gives a tangent its result's axis.
            return _aligned_with(operands[-2], results), tangents

        return super().defjvp(aligned, symbolic_zeros)


def _aligned_with(operands: Any, results: Tree) -> Tree:
    traced = [x for x in jax.tree.leaves(operands) if isinstance(x, jax.core.Tracer)]
    return jax.tree.map(lambda x: _first.bind(x, *traced), results) if traced else results


def _batch(
    axis: Any, operands: Sequence[Array], mapped: Sequence[int | None]
) -> tuple[Array, int | None]:
    if all(place is None for place in mapped):
        return _first.bind(*operands), None
    x, *others = on_one_mesh(*operands)
    stack = batching.bdim_at_front(x, mapped[0], axis.size, axis.explicit_mesh_axis)
    return _first.bind(stack, *others), 0


# Returns its first operand. The others only tell which axes are mapped.
_first = Primitive("jaxsolve_aligned")
_first.def_impl(lambda x, *_: x)
_first.def_abstract_eval(lambda x, *_: x)
ad.primitive_jvps[_first] = lambda primals, tangents: (_first.bind(*primals), tangents[0])
ad.primitive_transposes[_first] = lambda y, x, *others: [
    y if ad.is_undefined_primal(x) else None,
    *(None for _ in others),
]
batching.fancy_primitive_batchers[_first] = _batch
mlir.register_lowering(_first, lambda _, x, *others: [x])
