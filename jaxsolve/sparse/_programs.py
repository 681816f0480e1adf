"""A `jit` that keeps only the latest programs.

Each pattern, and each size, compiles anew. JAX would keep thousands of those programs, and on a CPU
each takes up to hundreds of memory mappings, of which Linux allows a process 65,530.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from jaxsolve._jax import _sharding
from jaxsolve._jax._leaves import jit_on_leaves

Function = TypeVar("Function", bound=Callable[..., Any])


def _program(
    function: Callable[..., Any], static: tuple[tuple[int, Any], ...], tree: Any, _: Any
) -> Callable[..., Any]:
    def with_static(*others: Any) -> Any:
        arguments = list(others)
        for place, value in static:
            arguments.insert(place, value)
        return function(*arguments)

    with_static.__name__ = function.__name__
    return jit_on_leaves(with_static, tree)


class Programs:
    """A store that several functions share. It frees the program that was used longest ago."""

    def __init__(self, kept: int) -> None:
        self.find = functools.lru_cache(kept)(_program)


# For programs of a few operations, and for those that hold a whole solver.
SMALL_PROGRAMS, LARGE_PROGRAMS = Programs(256), Programs(32)


def bounded_jit(
    programs: Programs, static_argnums: tuple[int, ...] = ()
) -> Callable[[Function], Function]:
    """Like `jax.jit`, for positional arguments."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            static = tuple((i, arguments[i]) for i in sorted(static_argnums))
            leaves, tree = jax.tree.flatten(
                [x for i, x in enumerate(arguments) if i not in static_argnums]
            )
            types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
            signature: Any = static, tree, types
            # Only `vmap` needs the mesh, and eager calls are spared the search for one.
            with _sharding.mesh_context(*(x for x in leaves if isinstance(x, jax.core.Tracer))):
                return programs.find(function, *signature)(*leaves)

        return cast(Function, call)

    return decorate
