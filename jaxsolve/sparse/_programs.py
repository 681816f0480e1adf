"""A `jit` that keeps only the latest programs.

Each pattern, and each size, compiles anew. JAX would keep thousands of those programs, and on a CPU
each takes up to hundreds of memory mappings, of which Linux allows a process 65,530.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])


def _program(
    function: Callable[..., Any], static: tuple[tuple[int, Any], ...], tree: Any, _: Any
) -> Callable[[list[Any]], Any]:
    """Return the function of the leaves. JAX keeps its program for as long as that lives.

    It sees no pytree or static argument, since other caches of its own would keep their patterns.
    """
    result_tree: Any = None

    def on_leaves(*leaves: Any) -> list[Any]:
        nonlocal result_tree
        arguments = jax.tree.unflatten(tree, leaves)
        for place, value in static:
            arguments.insert(place, value)
        results, result_tree = jax.tree.flatten(function(*arguments))
        return results

    on_leaves.__name__ = function.__name__
    jitted = jax.jit(on_leaves)

    def run(leaves: list[Any]) -> Any:
        results = jitted(*leaves)
        return jax.tree.unflatten(result_tree, results)

    return run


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
            return programs.find(function, *signature)(leaves)

        return cast(Function, call)

    return decorate
