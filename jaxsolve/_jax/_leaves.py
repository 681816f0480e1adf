"""Hiding pytrees from JAX, whose caches would keep their static parts, such as sparse patterns."""

from collections.abc import Callable, Sequence
from typing import Any

import jax


class OnLeaves:
    """A function of pytrees, as one from their leaves to those of its result."""

    def __init__(self, function: Callable[..., Any], operands_tree: Any) -> None:
        self._function, self._operands_tree = function, operands_tree

    def __call__(self, *leaves: Any) -> list[Any]:
        result = self._function(*jax.tree.unflatten(self._operands_tree, leaves))
        results, self._result_tree = jax.tree.flatten(result)
        return results

    def result_of(self, results: Sequence[Any]) -> Any:
        """Put the result together, once the function has been traced."""
        return jax.tree.unflatten(self._result_tree, results)


def jit_on_leaves(function: Callable[..., Any], operands_tree: Any) -> Callable[..., Any]:
    """Return a function of the leaves. JAX keeps its program for only as long as that lives."""
    flat = OnLeaves(function, operands_tree)
    flat.__name__ = function.__name__  # type: ignore[attr-defined]
    jitted = jax.jit(flat)
    return lambda *leaves: flat.result_of(jitted(*leaves))
