"""Looking into traced functions."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params

__all__ = [
    "ClosedJaxpr",
    "Jaxpr",
    "Literal",
    "casts_to_integers",
    "communicates_over",
    "count_results",
    "evaluate",
    "reduces_a_scalar",
]

_REDUCTIONS = ("reduce_max", "reduce_min", "reduce_sum")

# A value, and whether it depends on an operand that varies.
_Value = tuple[Any, bool]


def reduces_a_scalar(jaxpr: Jaxpr) -> bool:
    return any(
        (step.primitive.name in _REDUCTIONS and not step.params["axes"])
        or any(map(reduces_a_scalar, jaxprs_in_params(step.params)))
        for step in jaxpr.eqns
    )


def casts_to_integers(jaxpr: Jaxpr) -> bool:
    """Tell whether it truncates floats, which `jax.linear_transpose` takes for a linear step."""

    def truncates(step: Any) -> bool:
        before, after = (x[0].aval.dtype for x in (step.invars, step.outvars))
        return jnp.issubdtype(before, jnp.inexact) and not jnp.issubdtype(after, jnp.inexact)

    return any(
        (step.primitive.name == "convert_element_type" and truncates(step))
        or any(map(casts_to_integers, jaxprs_in_params(step.params)))
        for step in jaxpr.eqns
    )


def communicates_over(axes: frozenset[Any], jaxpr: Jaxpr) -> bool:
    """Tell whether it has a collective, such as `psum`, over one of these named axes."""

    def communicates(step: Any) -> bool:
        if not any(getattr(effect, "name", None) in axes for effect in step.effects):
            return False
        inner = list(jaxprs_in_params(step.params))
        is_collective = not inner and step.primitive.name != "axis_index"
        return is_collective or any(communicates_over(axes, x) for x in inner)

    return any(map(communicates, jaxpr.eqns))


def _inner(step: Any) -> Any:
    """Other calls count as one operation, since they may have a derivative of their own."""
    return step.params["jaxpr"] if step.primitive.name == "jit" else None


def count_results(traced: Any) -> int:
    return sum(
        len(step.outvars) if _inner(step) is None else count_results(_inner(step))
        for step in traced.jaxpr.eqns
    )


def evaluate(
    traced: Any,
    operands: Sequence[_Value],
    alter: Callable[[str, Array], Array] = lambda _, x: x,
    if_fixed: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> list[_Value]:
    """Run a traced function, passing each result that varies through `alter(operation, result)`.

    The other steps run in the context `if_fixed()`.
    """
    jaxpr = traced.jaxpr
    known = {name: (x, False) for name, x in zip(jaxpr.constvars, traced.consts, strict=True)}
    known.update(zip(jaxpr.invars, operands, strict=True))

    def read(name: Any) -> _Value:
        return (name.val, False) if isinstance(name, Literal) else known[name]

    for step in jaxpr.eqns:
        inputs = list(map(read, step.invars))
        if _inner(step) is not None:
            outputs = evaluate(_inner(step), inputs, alter, if_fixed)
            known.update(zip(step.outvars, outputs, strict=True))
            continue
        primitive, varies = step.primitive, any(varies for _, varies in inputs)
        with step.ctx.manager, contextlib.nullcontext() if varies else if_fixed():
            results = primitive.bind(
                *(x for x, _ in inputs), **primitive.get_bind_params(step.params)
            )
        for name, x in zip(
            step.outvars, results if primitive.multiple_results else [results], strict=True
        ):
            known[name] = (alter(primitive.name, x) if varies else x, varies)
    return list(map(read, jaxpr.outvars))
