"""A call that JAX's partial evaluation cannot enter.

When `scan` is differentiated, that inlines each `custom_jvp` in its body and drops the rule. A
second derivative would then see a function whose factors are constants, and be quietly wrong.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxsolve._jax._leaves import OnLeaves

Tree = TypeVar("Tree")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Body:
    """A traced function of flat operands."""

    traced: Any

    def __call__(self, *operands: Array) -> list[Array]:
        return jax.core.eval_jaxpr(self.traced.jaxpr, self.traced.consts, *operands)

    def __repr__(self) -> str:
        return str(self.traced)


def call_sealed(function: Callable[..., Tree], *operands: Any) -> Tree:
    """Call a function that closes over no tracer. `vmap` maps all results, and none transposes."""
    leaves, tree = jax.tree.flatten(operands)
    flat = OnLeaves(function, tree)
    results = _sealed.bind(*leaves, body=_Body(jax.make_jaxpr(flat)(*leaves)))
    return flat.result_of(results)  # type: ignore[no-any-return]


def _run(*operands: Array, body: _Body) -> list[Array]:
    return body(*operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, body: _Body) -> Any:
    steps = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}

    def of_moving(moving: dict[int, Array]) -> list[Array]:
        return body(*(moving.get(i, x) for i, x in enumerate(primals)))

    results, moves = jax.jvp(of_moving, ({i: primals[i] for i in steps},), (steps,))
    return results, [ad.Zero(jax.typeof(t)) if t.dtype == jax.float0 else t for t in moves]


def _batch(
    axis: Any, operands: Sequence[Array], mapped: Sequence[int | None], *, body: _Body
) -> Any:
    is_named = any(getattr(effect, "name", None) == axis.name for effect in body.traced.effects)
    if not is_named and all(place is None for place in mapped):
        results = _sealed.bind(*operands, body=body)
        return results, [None] * len(results)
    function = jax.vmap(body, tuple(mapped), axis_name=axis.name, axis_size=axis.size)
    results = call_sealed(function, *operands)
    return results, [0] * len(results)


_sealed = Primitive("jaxsolve_sealed")
_sealed.multiple_results = True
_sealed.def_impl(_run)
_sealed.def_effectful_abstract_eval(lambda *_, body: (body.traced.out_avals, body.traced.effects))
ad.primitive_jvps[_sealed] = _jvp
batching.fancy_primitive_batchers[_sealed] = _batch
mlir.register_lowering(_sealed, mlir.lower_fun(_run))
