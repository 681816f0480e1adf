"""A linear function as a pytree, whose leaves are the arrays that it closes over."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.linalg
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxsolve._jax._closure import Closure
from jaxsolve._jax._jaxprs import communicates_over
from jaxsolve._jax._sharding import vary_over, varying_axes

Tree = TypeVar("Tree")


def flattened(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """Do as `ravel_pytree` does, which even for a vector would keep a program for each size."""
    if isinstance(tree, Array) and tree.ndim == 1:
        return tree, lambda x: x
    return ravel_pytree(tree)


def vector_to_trace(n: int, dtype: np.dtype, other: Any) -> Any:
    """Return zeros that take no memory, and inside `shard_map` vary as `other` does."""
    return vary_over(varying_axes(other), np.broadcast_to(np.zeros((), dtype), n))


def trace_together(trace: Callable[[Any], Tree], like: Any, *others: Any) -> Tree:
    """Return `trace(like)`, for a vector that varies inside `shard_map` wherever anything does."""
    maps = trace(like)
    axes = varying_axes((maps, like, others))
    _refuse_collectives(axes, maps)
    if axes != varying_axes(like):
        # A gradient in the function gains a sum over the devices once the vector varies.
        maps = trace(vary_over(axes, like))
        _refuse_collectives(axes, maps)
    return maps


def _refuse_collectives(axes: frozenset[Any], maps: Any) -> None:
    for matrix in jax.tree.leaves(maps, lambda x: isinstance(x, LinearMap)):
        if isinstance(matrix, LinearMap) and communicates_over(axes, matrix.program.jaxpr):
            raise ValueError(
                f"`{matrix.program.name}` has a collective, such as `psum`, but inside `shard_map` "
                "each device solves a system of its own. Compute that term outside the function; "
                "or, for one system, call the solver outside and put `shard_map` in the function"
            )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LinearMap:
    """A square matrix that is known by its product with a vector."""

    constants: list[Any]
    program: Closure = jax.tree.static()
    transposed: bool = jax.tree.static(default=False)

    @classmethod
    def of(
        cls, name: str, function: Callable[[Any], Any], like: Any, typed_by: str = "b"
    ) -> "LinearMap":
        """Trace a function of pytrees like `like`. The map acts on them flattened."""
        if isinstance(function, scipy.sparse.linalg.LinearOperator):
            raise TypeError(f"`{name}` is a SciPy operator, which JAX cannot trace")
        vector, unflatten = flattened(like)

        def on_vectors(x: Array) -> Array:
            y = function(unflatten(x))
            if jax.tree.map(jnp.shape, y) != jax.tree.map(jnp.shape, like):
                raise ValueError(
                    f"`{name}` must return the shape that it takes, {jax.tree.map(jnp.shape, like)}"
                    f", but it returns {jax.tree.map(jnp.shape, y)}"
                )
            flat = ravel_pytree(y)[0]
            if jnp.iscomplexobj(flat) and not jnp.iscomplexobj(x):
                raise TypeError(
                    f"`{name}` is complex, so `{typed_by}` must be, but its dtype is {x.dtype}"
                )
            return flat.astype(x.dtype)

        program, constants = Closure.of(name, on_vectors, vector)
        return cls(constants, program)

    @property
    def T(self) -> "LinearMap":
        return dataclasses.replace(self, transposed=not self.transposed)

    def is_transposable(self) -> bool:
        try:
            # JAX would keep the map, and its patterns, if that were an argument.
            jax.eval_shape(lambda x: self.T @ x, self.program.argument_type)
        except (RuntimeError, ValueError, TypeError, AssertionError):
            # Which of these JAX raises depends on the operation that it cannot transpose.
            return False
        return True

    def __matmul__(self, x: Array) -> Array:
        if x.ndim == 2:
            # Not every function can be mapped, and one column has no need.
            return (
                (self @ x[:, 0])[:, None] if x.shape[1] == 1 else jax.vmap(self.__matmul__, 1, 1)(x)
            )
        x, forward = self.program.as_argument(x), functools.partial(self.program, self.constants)
        return jax.linear_transpose(forward, x)(x)[0] if self.transposed else forward(x)
