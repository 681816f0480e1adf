"""A `jit` that keeps only its latest programs.

Each pattern, and each size, compiles anew. JAX would keep thousands of those programs, and on a CPU
each takes up to hundreds of memory mappings, of which Linux allows a process 65,530.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])

# How many programs a function keeps: one of a few operations, and one that holds a whole solver.
SMALL_PROGRAMS, LARGE_PROGRAMS = 128, 32


def bounded_jit(kept: int, static_argnums: tuple[int, ...] = ()) -> Callable[[Function], Function]:
    """Like `jax.jit`, for positional arguments. The program that was used longest ago is freed."""

    def decorate(function: Function) -> Function:
        @functools.lru_cache(kept)
        def program(*signature: Any) -> Any:
            # JAX's caches hold a program for as long as the function that it was traced from lives.
            @functools.wraps(function)
            def own_copy(*arguments: Any) -> Any:
                return function(*arguments)

            return jax.jit(own_copy, static_argnums=static_argnums)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            static = tuple(arguments[i] for i in static_argnums)
            leaves, tree = jax.tree.flatten(
                [x for i, x in enumerate(arguments) if i not in static_argnums]
            )
            types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
            return program(static, tree, types)(*arguments)

        return cast(Function, call)

    return decorate
