"""A `jit` that keeps only the latest programs.

Each pattern, and each size, compiles anew. JAX would keep thousands of those programs, and on a CPU
each takes up to hundreds of memory mappings, of which Linux allows a process 65,530.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])


def _jitted_copy(function: Callable[..., Any], static_argnums: tuple[int, ...], _: Any) -> Any:
    # JAX's caches hold a program for as long as the function that it was traced from lives.
    @functools.wraps(function)
    def copy(*arguments: Any) -> Any:
        return function(*arguments)

    return jax.jit(copy, static_argnums=static_argnums)


class Programs:
    """A store that several functions share. It frees the program that was used longest ago."""

    def __init__(self, kept: int) -> None:
        self.find = functools.lru_cache(kept)(_jitted_copy)


# For programs of a few operations, and for those that hold a whole solver.
SMALL_PROGRAMS, LARGE_PROGRAMS = Programs(256), Programs(32)


def bounded_jit(
    programs: Programs, static_argnums: tuple[int, ...] = ()
) -> Callable[[Function], Function]:
    """Like `jax.jit`, for positional arguments."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            static = tuple(arguments[i] for i in static_argnums)
            leaves, tree = jax.tree.flatten(
                [x for i, x in enumerate(arguments) if i not in static_argnums]
            )
            types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
            signature: Any = static, tree, types
            return programs.find(function, static_argnums, signature)(*arguments)

        return cast(Function, call)

    return decorate
