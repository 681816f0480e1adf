"""A `custom_jvp` whose function and rule agree on the axis that `vmap` maps.

Under `jit`, JAX maps the two apart, and takes the function's axis for the rule's too. Where they
differ, the derivative is transposed, which raises no error if the two axes have the same length.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")


class CustomJvp(jax.custom_jvp[Tree]):
    def __init__(self, function: Callable[..., Tree], nondiff_argnums: Sequence[int] = ()) -> None:
        @functools.wraps(function)
        def aligned(*operands: Any) -> Tree:
            return _mapped_axes_first(function(*operands))

        super().__init__(aligned, nondiff_argnums)

    def defjvp(
        self, jvp: Callable[..., tuple[Tree, Tree]], symbolic_zeros: bool = False
    ) -> Callable[..., tuple[Tree, Tree]]:
        @functools.wraps(jvp)
        def aligned(*operands: Any) -> tuple[Tree, Tree]:
            results, tangents = jvp(*operands)
            return _mapped_axes_first(results), tangents  # JAX gives a tangent its result's axis

        return super().defjvp(aligned, symbolic_zeros)


def _mapped_axes_first(results: Tree) -> Tree:
    def align(x: Any) -> Any:
        return _axes_first.bind(x) if isinstance(x, jax.core.Tracer) and jnp.ndim(x) else x

    return jax.tree.map(align, results)  # type: ignore[no-any-return]


def _batch(operands: Sequence[Array], mapped: Sequence[int]) -> tuple[Array, int]:
    return _axes_first.bind(jnp.moveaxis(operands[0], mapped[0], 0)), 0


_axes_first = Primitive("jaxsolve_mapped_axes_first")
_axes_first.def_impl(lambda x: x)
_axes_first.def_abstract_eval(lambda x: x)
ad.deflinear2(_axes_first, lambda cotangent, _: [cotangent])
batching.primitive_batchers[_axes_first] = _batch
mlir.register_lowering(_axes_first, lambda _, x: [x])
