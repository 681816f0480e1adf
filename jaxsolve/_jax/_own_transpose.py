"""A product whose transpose is ours, so that a gradient can have a kernel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxsolve._jax import _sharding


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
