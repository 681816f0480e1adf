"""lineax's vectors are pytrees, and ours are flat."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from jax import Array


@dataclasses.dataclass(frozen=True)
class Space:
    """The pytrees that an operator takes or returns, in a form that can be hashed."""

    tree: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, structure: Any) -> "Space":
        leaves, tree = jax.tree.flatten(structure)
        # Without weak types, which would make the states of two steps of a loop differ.
        return cls(tree, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves))

    def flatten(self, vector: Any) -> Array:
        return jnp.concatenate([jnp.ravel(x) for x in self.tree.flatten_up_to(vector)])

    def unflatten(self, flat: Array) -> Any:
        ends = list(itertools.accumulate(math.prod(x.shape) for x in self.leaves))
        return self.tree.unflatten(
            (part if jnp.iscomplexobj(x) else part.real).astype(x.dtype).reshape(x.shape)
            for part, x in zip(jnp.split(flat, ends[:-1]), self.leaves, strict=True)
        )


def common_dtype(operator: lx.AbstractLinearOperator) -> np.dtype:
    leaves = jax.tree.leaves((operator.in_structure(), operator.out_structure()))
    return jnp.result_type(*(leaf.dtype for leaf in leaves))


def flat_product(operator: lx.AbstractLinearOperator) -> Callable[[Array], Array]:
    inputs, outputs = Space.of(operator.in_structure()), Space.of(operator.out_structure())
    return lambda x: outputs.flatten(operator.mv(inputs.unflatten(x)))
