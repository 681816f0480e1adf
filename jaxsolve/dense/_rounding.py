"""How far rounding may take a JAX function from its exact value.

The size of its values does not tell, since `1 - tanh(x)**2` and `log(1 + x)` cancel inside.
Following its operations finds that. Sampling finds what happens within one, as in `lgamma`.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from jaxsolve._members import scattered_values

_ULPS = 2  # that one operation may be off by
_TRIAL = 2.0**-6  # an error whose effects neither underflow nor, added up, overflow
_EXACT = {"abs", "broadcast_in_dim", "max", "min", "neg", "reshape", "select_n", "squeeze"}

# A value, and whether it depends on the function's argument.
_Value = tuple[Any, bool]


def _inner(step: Any) -> Any:
    """Other calls count as one operation, since they may have a derivative of their own."""
    return step.params["jaxpr"] if step.primitive.name == "jit" else None


def _count_results(traced: Any) -> int:
    return sum(
        len(step.outvars) if _inner(step) is None else _count_results(_inner(step))
        for step in traced.jaxpr.eqns
    )


def _perturb(x: Array, error: Array) -> Array:
    if x.ndim > 1:  # the units of a hidden layer do not all err the same way
        error = error * scattered_values(x[0].size, error.dtype).reshape(1, *x.shape[1:])
    return x * (1 + error).astype(x.dtype)


def _evaluate(traced: Any, operands: Sequence[_Value], errors: Iterator[Array]) -> list[_Value]:
    """Run a traced function, with a relative error in each result that depends on the argument."""
    jaxpr = traced.jaxpr
    known = {name: (x, False) for name, x in zip(jaxpr.constvars, traced.consts, strict=True)}
    known.update(zip(jaxpr.invars, operands, strict=True))

    def read(name: Any) -> _Value:
        return (name.val, False) if isinstance(name, Literal) else known[name]

    for step in jaxpr.eqns:
        inputs = list(map(read, step.invars))
        if _inner(step) is not None:
            known.update(zip(step.outvars, _evaluate(_inner(step), inputs, errors), strict=True))
            continue
        primitive, varies = step.primitive, any(varies for _, varies in inputs)
        with step.ctx.manager:
            results = primitive.bind(
                *(x for x, _ in inputs), **primitive.get_bind_params(step.params)
            )
        for name, x in zip(
            step.outvars, results if primitive.multiple_results else [results], strict=True
        ):
            rounds = (
                varies and primitive.name not in _EXACT and jnp.issubdtype(x.dtype, jnp.inexact)
            )
            known[name] = (_perturb(x, next(errors)) if rounds else x, varies)
    return list(map(read, jaxpr.outvars))


def _propagated(f: Callable[[Array], Array], x: Array) -> Array:
    """Add up what the rounding of `x` and of each operation does to each entry of `f(x)`."""
    traced = jax.make_jaxpr(lambda x: f(x))(x)

    def with_errors(errors: Array) -> Any:
        supply = (errors[i] for i in itertools.count())
        [(value, _)] = _evaluate(traced, [(_perturb(x, next(supply)), True)], supply)
        return jnp.asarray(value)

    none = jnp.zeros(1 + _count_results(traced), x.dtype)
    effects = jnp.abs(jax.jacfwd(lambda z: with_errors(z * _TRIAL))(none))
    # An effect that leaves the range on its way is taken to be like that of the last operation.
    total = jnp.where(jnp.isfinite(effects), effects, 0).sum(axis=-1)
    total = jnp.maximum(total, 2 * _TRIAL * jnp.abs(f(x)))
    return total * (_ULPS * float(np.finfo(x.dtype).eps) / _TRIAL)


def _sampled(f: Callable[[Array], Array], x: Array) -> Array:
    """Measure how far f strays from a chord close to x. A true step shows on one side only."""
    fractions = jnp.array([0.07, 0.19, 0.33, 0.46, 0.61, 0.74, 0.88, 1], x.dtype)
    reach = float(np.finfo(x.dtype).eps) ** 0.6 * jnp.stack([x, -x])
    centre = x[None, None, :]
    points = centre + reach[:, None, :] * fractions[None, :, None]
    rises, runs = f(points) - f(x)[None, None, :], points - centre
    shares = runs / jnp.where(runs[:, -1:] == 0, 1, runs[:, -1:])
    strays = jnp.abs(rises - rises[:, -1:] * shares.astype(rises.dtype)).max(axis=1).min(axis=0)
    return jnp.where(jnp.isfinite(strays), strays, 0)


def rounding_errors(f: Callable[[Array], Array], x: Array) -> Array:
    """Return a likely bound for each entry of `f(x)`, where f acts on each entry of an array."""
    return jnp.maximum(_propagated(f, x), 4 * _sampled(f, x))
