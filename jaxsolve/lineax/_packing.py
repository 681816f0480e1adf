"""An operator in a form that a solver's state can hold.

Chord methods call `lax.stop_gradient` on the state, so its leaves must be arrays, which a function
operator's jaxpr is not. diffrax also needs the states from two traces to have equal static parts.
"""

import dataclasses
import itertools
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import lineax as lx
import numpy as np

from jaxsolve._jax._jaxprs import ClosedJaxpr, Jaxpr, Literal


def _identity(value: Any) -> Hashable:
    """Return a key that two jaxprs share only if they do the same; JAX compares their addresses."""
    if type(value) in (tuple, list):
        return tuple(map(_identity, value))
    if isinstance(value, Jaxpr | ClosedJaxpr):
        constants = tuple(map(id, getattr(value, "consts", ())))
        return constants, _steps(getattr(value, "jaxpr", value))
    return value  # type: ignore[no-any-return]


def _parameters(step: Any) -> Hashable:
    # Each trace wraps a derivative rule anew, and a packed operator is never differentiated.
    return _identity(sorted(item for item in step.params.items() if item[0] != "jvp_jaxpr_fun"))


def _steps(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def names(*groups: Any) -> Hashable:
        return tuple(map(name, itertools.chain(*groups)))

    arguments = names(jaxpr.constvars, jaxpr.invars)
    steps = tuple(
        (step.primitive, _parameters(step), names(step.invars, step.outvars)) for step in jaxpr.eqns
    )
    return arguments, steps, names(jaxpr.outvars)


def _is_converted_closure(part: Any) -> bool:
    return isinstance(part, eqx.Module) and hasattr(part, "jaxpr") and hasattr(part, "consts")


def _static_identity(part: Any) -> Hashable:
    if _is_converted_closure(part):
        # Its constants are leaves. From JAX 0.11 the jaxpr holds them too, but those go unused.
        return _steps(part.jaxpr), tuple(map(_static_identity, jax.tree.leaves(part.consts)))
    return None if eqx.is_array(part) else _identity(part)


@dataclasses.dataclass(frozen=True)
class _Skeleton:
    tree: Any
    others: list[Any] = dataclasses.field(compare=False, repr=False)
    key: Hashable = dataclasses.field(repr=False)


class PackedOperator(eqx.Module):
    """A pytree whose leaves are the arrays of an operator."""

    arrays: list[Any]
    skeleton: _Skeleton = eqx.field(static=True)

    @classmethod
    def of(cls, operator: lx.AbstractLinearOperator) -> "PackedOperator":
        leaves, tree = jax.tree.flatten(operator)
        arrays, others = eqx.partition(leaves, eqx.is_array)
        parts = jax.tree.leaves(operator, is_leaf=_is_converted_closure)
        return cls(arrays, _Skeleton(tree, others, tuple(map(_static_identity, parts))))

    def unpack(self) -> lx.AbstractLinearOperator:
        leaves = eqx.combine(self.arrays, self.skeleton.others)
        return self.skeleton.tree.unflatten(leaves)  # type: ignore[no-any-return]
