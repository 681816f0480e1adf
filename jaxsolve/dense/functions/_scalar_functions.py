"""Functions of one eigenvalue: the caller's, with what it closes over made explicit, and powers."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxsolve._jax import _sharding
from jaxsolve._jax._closure import Closure
from jaxsolve._jax._custom_jvp import CustomJvp
from jaxsolve._jax._jaxprs import reduces_a_scalar
from jaxsolve.dense.functions._derivative import Basis, Family

Scalar = Callable[[Array], Any]


def _as_number(value: Any, real: np.dtype) -> Array:
    is_numeric = isinstance(value, Array | np.ndarray | np.generic | int | float | complex)
    if not is_numeric or jnp.ndim(value):
        found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        raise ValueError(f"`fn` must give one number for one eigenvalue, but it gave {found}")
    return jnp.asarray(
        value, np.result_type(real, np.complex64) if jnp.iscomplexobj(value) else real
    )


def as_family(fn: Scalar, basis: Basis) -> tuple[Family, Basis, list[Array]]:
    """Return `fn` as a family, the basis as it must be for that, and the arrays it closes over."""

    def value_at(x: Array) -> Array:
        try:
            value = fn(x)
        except (IndexError, TypeError, ValueError) as error:
            error.add_note("`hermitian_function` calls `fn` on one eigenvalue at a time.")
            raise
        return _as_number(value, x.dtype)

    # Inside `shard_map`, the argument must be traced as varying wherever the parameters do.
    basis, _ = _sharding.vary_together(basis, value_at(basis.points[0]))
    closure, arrays = Closure.of("fn", value_at, basis.points[0])
    if reduces_a_scalar(closure.jaxpr):
        raise ValueError(
            "`fn` takes a sum, mean or extreme of a single number: it is called on one eigenvalue "
            "at a time. Compute that from `eigvalsh(a)` outside, and let `fn` close over it"
        )

    def family(parameters: list[Array]) -> Callable[[Array], Array]:
        return jnp.vectorize(lambda x: closure(parameters, x))

    return family, basis, list(map(jnp.asarray, arrays))


@CustomJvp
def _power(x: Array, p: Array) -> Array:
    return lax.pow(x, p)


def _power_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> Any:
    """Unlike JAX's rule, this gives x^0 and x^1 their derivatives at zero."""
    (x, p), (dx, dp) = primals, tangents
    value, terms = _power(x, p), []
    if not isinstance(dx, SymbolicZero):
        terms.append(p * _power(jnp.where((p == 0) & (x == 0), 1, x), p - 1) * dx)
    if not isinstance(dp, SymbolicZero):
        terms.append(value * jnp.log(jnp.where(x == 0, 1, x)) * dp)
    return value, sum(terms, jnp.zeros_like(value))


_power.defjvp(_power_jvp, symbolic_zeros=True)


def clamped_power(w: Array, p: Array, eps: Array, clamps: Array) -> tuple[Array, Scalar]:
    """Return a unit, and w^p as a function of w / unit. If it `clamps`, w is at least `eps`.

    The unit is the eigenvalue with the largest power, so that no derivative leaves the range
    unless the result does.
    """
    sizes = jnp.abs(jnp.where(clamps, jnp.maximum(w, eps), w))
    unit = lax.stop_gradient(jnp.where(p < 0, sizes.min(), sizes.max()))
    limits = jnp.finfo(w.dtype)
    is_usable = (unit > 0) & (unit**p >= limits.tiny) & (jnp.abs(w).max() / unit <= limits.max / 4)
    unit = jnp.where(is_usable, unit, 1)
    factor = _power(unit, p)

    def fn(x: Array) -> Array:
        floor = eps / unit
        is_low = clamps & (x < floor)
        # Each branch gets a harmless argument where it is not taken, and so a finite derivative.
        low, high = _power(jnp.where(is_low, floor, 1), p), _power(jnp.where(is_low, 1, x), p)
        return factor * jnp.where(is_low, low, high)

    return unit, fn
