"""Parts for derivative rules that must hold in both modes and at every order.

JAX drops a custom rule when it transposes a tangent. `lax.custom_linear_solve` is the one public
operation that keeps a transpose and a derivative of our choosing, so both tricks here rest on it.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsolve._jax import _sharding
from jaxsolve._jax._custom_jvp import CustomJvp
from jaxsolve._jax._sealed import call_sealed

Tree = TypeVar("Tree")


class OwnDerivative(CustomJvp[Tree]):
    """A `custom_jvp` whose rule is never dropped."""

    def __call__(self, *operands: Any) -> Tree:
        count = len(self.nondiff_argnums)
        return call_sealed(
            functools.partial(super().__call__, *operands[:count]), *operands[count:]
        )


@functools.partial(OwnDerivative, nondiff_argnums=(0, 1))
def with_derivatives_of(
    differentiable: Callable[[Array], Tree], plain: Callable[[Array], Tree], a: Array
) -> Tree:
    """Return `plain(a)`. A derivative calls the other, which gives the same with more work."""
    return plain(a)


@with_derivatives_of.defjvp
def _with_derivatives_of_jvp(
    differentiable: Callable[[Array], Any], _: Any, primals: tuple[Array], tangents: tuple[Array]
) -> Any:
    return jax.jvp(differentiable, primals, tangents)


def with_value(value: Array, function: Array) -> Array:
    """Return `value`, with the derivatives of a function that differs from it by rounding."""
    return value + (function - lax.stop_gradient(function))


def nan_where(flag: Array, x: Array) -> Array:
    # A product, so that it can be transposed.
    return x * jnp.where(flag, np.nan, 1.0).astype(x.dtype)


def nan_tangent_where(flag: Array, tangent: Array) -> Array:
    """Make a tangent NaN where the flag is set. Backwards, zero stays zero: it was not used."""
    flag, tangent = _sharding.vary_together(flag, tangent)
    return lax.custom_linear_solve(  # type: ignore[no-any-return]
        lambda x: x,
        tangent,
        lambda _, t: nan_where(flag, t),
        lambda _, t: nan_where(flag & (t != 0), t),
    )


def with_vanishing_term(term: Callable[[Any], Array], operands: Any, total: Array) -> Array:
    """Return `total + term(operands)`, for a linear term that is zero here but not nearby.

    Only a further derivative computes it.
    """
    # As one array, since JAX cannot transpose a solve if only some of its leaves vary.
    joined, split = ravel_pytree(_sharding.vary_together(operands, total))

    def multiply(x: Array) -> Array:
        operands, total = split(x)
        # Without the checkpoint, transposing would compute the term's coefficients at once.
        return ravel_pytree([operands, total - jax.checkpoint(term)(operands)])[0]

    return split(lax.custom_linear_solve(multiply, joined, lambda _, x: x, lambda _, x: x))[1]  # type: ignore[no-any-return]


@functools.partial(OwnDerivative, nondiff_argnums=(0,))
def without_derivative(reason: str, x: Tree) -> Tree:
    return x


@without_derivative.defjvp
def _refuse(reason: str, primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(reason)


@OwnDerivative
def held_where(flag: Array, x: Array) -> Array:
    """Return `x`, as a constant where the flag is set."""
    return x


@held_where.defjvp
def _held_where_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    return held_where(*primals), jnp.where(primals[0], 0, tangents[1])


@OwnDerivative
def dependent_zero(operands: list[Array]) -> Array:
    """Return a zero that depends on every entry of the operands."""
    return jnp.zeros_like(operands[0], np.float32, shape=())


@dependent_zero.defjvp
def _dependent_zero_jvp(primals: tuple[list[Array]], tangents: tuple[list[Array]]) -> Any:
    parts = [part(t).sum() for t in tangents[0] for part in (jnp.real, jnp.imag)]
    return dependent_zero(*primals), sum(part.astype(np.float32) for part in parts)


def last_tangent_where(flag: Array, operands: Any, tangent: Array) -> Array:
    """Return `tangent`. Where the flag is set, its own derivatives in the operands are NaN."""

    def term(t: Array) -> Array:
        zero = dependent_zero(jax.tree.leaves(operands)).astype(t.dtype)
        return nan_tangent_where(flag, jnp.where(flag, zero * t, 0))

    return with_vanishing_term(term, tangent, tangent)


@OwnDerivative
def _nan_derivatives_where(flag: Array, source: Array, x: Array) -> Array:
    return x


@_nan_derivatives_where.defjvp
def _nan_derivatives_where_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    flag, (_, source, tangent) = primals[0], tangents
    spread = jnp.zeros_like(primals[2]) + source.astype(tangent.dtype)
    if jnp.iscomplexobj(spread):
        spread *= 1 + 1j
    return _nan_derivatives_where(*primals), nan_tangent_where(
        flag, jnp.where(flag, spread, tangent)
    )


def undifferentiable_where(flag: Array, function: Callable[..., Tree], *operands: Any) -> Tree:
    """Call `function`. If the flag is set, its derivatives are NaN, unless its results go unused.

    The derivatives of the function itself are then dropped, so they may be anything.
    """
    flag, operands = _sharding.vary_together(flag, operands)
    # The exponential, so that there is a dependence at every order.
    source = jnp.exp(dependent_zero(list(filter(_is_inexact, jax.tree.leaves(operands)))))
    held = jax.tree.map(lambda x: held_where(flag, x) if _is_inexact(x) else x, operands)

    def finish(x: Array) -> Array:
        return _nan_derivatives_where(flag, source, x) if _is_inexact(x) else x

    return jax.tree.map(finish, function(*held))  # type: ignore[no-any-return]


def _is_inexact(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


@CustomJvp
def nan_if_failed(status: Array, x: Array) -> Array:
    return nan_where(status != 0, x)


@nan_if_failed.defjvp
def _nan_if_failed_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    return call_sealed(nan_if_failed, *primals), nan_tangent_where(primals[0] != 0, tangents[1])
