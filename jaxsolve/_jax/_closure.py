"""A user's function, traced so that the arrays it closes over can pass through our rules.

Inside `shard_map` those rules make all operands vary together, but a traced function holds its own
casts of what was replicated, and so takes each array only with the type that it had.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive, set_current_trace, take_current_trace
from jax.interpreters import ad, batching, mlir

from jaxsolve._jax._jaxprs import communicates_over, evaluate
from jaxsolve._jax._sharding import vary_over, varying_axes


@dataclasses.dataclass(frozen=True, eq=False)
class Closure:
    name: str
    jaxpr: Any  # of the arrays, and then the argument
    are_known: tuple[bool, ...]  # for each array, whether it was known at tracing

    @classmethod
    def of(cls, name: str, function: Callable[[Array], Array], x: Any) -> tuple["Closure", Any]:
        """Also return the arrays that the function closes over."""
        traced = jax.make_jaxpr(function)(x)
        axes = frozenset(getattr(effect, "name", None) for effect in traced.effects)
        # Steps with other effects, such as those on a `Ref`, must stay in their order.
        if None not in axes and communicates_over(axes, traced.jaxpr):
            traced = _hoist_fixed_steps(traced, x)
        are_known = tuple(not isinstance(c, jax.core.Tracer) for c in traced.consts)
        # A jaxpr may hold its constants, and caches of programs would then keep them alive.
        inputs = [*traced.jaxpr.constvars, *traced.jaxpr.invars]
        jaxpr = traced.jaxpr.replace(constvars=[], invars=inputs)
        return cls(name, jaxpr, are_known), list(traced.consts)

    @property
    def argument_type(self) -> Any:
        return self.jaxpr.invars[-1].aval

    def as_argument(self, x: Array) -> Array:
        return vary_over(self.argument_type.manual_axis_type.varying, x)  # type: ignore[no-any-return]

    def __call__(self, arrays: Sequence[Array], x: Array) -> Array:
        typed = map(self._as_traced, arrays, self.jaxpr.invars, self.are_known)
        return jax.core.eval_jaxpr(self.jaxpr, [], *typed, x)[0]  # type: ignore[no-any-return]

    def _as_traced(self, x: Array, variable: Any, is_known: bool) -> Array:
        axes = variable.aval.manual_axis_type
        if varying_axes(x) == axes.varying:
            return x
        return _retype.bind(lax.stop_gradient(x) if is_known else x, axes=axes, name=self.name)  # type: ignore[no-any-return]


def _hoist_fixed_steps(traced: Any, x: Any) -> Any:
    """Run now what does not depend on `x`, since devices may call the function unequally often."""
    with take_current_trace() as outside:
        go_outside = functools.partial(set_current_trace, outside)
    return jax.make_jaxpr(lambda x: evaluate(traced, [(x, True)], if_fixed=go_outside)[0][0])(x)


def _refuse(primals: Any, tangents: Any, *, axes: Any, name: str) -> Any:
    # Backwards, the function's own cast would sum over devices before failures are masked.
    raise NotImplementedError(
        f"for a derivative inside `shard_map`, the arrays that `{name}` closes over must vary as "
        'the other operands do: pass them through `jax.lax.pcast(x, axis_name, to="varying")` '
        f"outside `{name}`"
    )


# Changes the type alone: every device holds the same values.
_retype = Primitive("jaxsolve_retype")
_retype.def_impl(lambda x, **_: x)
_retype.def_abstract_eval(lambda x, *, axes, name: x.update(manual_axis_type=axes))
ad.primitive_jvps[_retype] = _refuse
batching.defvectorized(_retype)
mlir.register_lowering(_retype, lambda _, x, **options: [x])
