"""All that the drop-in knows of JAX's internals: its lowering rules, and the calls within calls."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, Var
from jax.interpreters import mlir
from jax.interpreters.partial_eval import dce_jaxpr

__all__ = ["Jaxpr", "Var"]

# It takes the stock rule, and then what that takes.
Override = Callable[..., Any]

_SAMPLE_CALLS: dict[str, Callable[[Any], Any]] = {
    "cholesky": lax.linalg.cholesky,
    "lu": lax.linalg.lu,
    "qr": lax.linalg.qr,
    "geqrf": lambda a: jnp.linalg.qr(a, mode="raw"),
    "householder_product": lambda a: lax.linalg.householder_product(a, a[0]),
    "ormqr": lambda a: lax.linalg.ormqr(a, a[0], a),
    "eigh": lax.linalg.eigh,
    "svd": lax.linalg.svd,
    "triangular_solve": lambda a: lax.linalg.triangular_solve(a, a),
}


def _primitive(name: str) -> Any:
    return getattr(importlib.import_module("jax._src.lax.linalg"), f"{name}_p")


def _tables(platform: str) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Return the platform's rules, and those that serve where it has none."""
    private = importlib.import_module("jax._src.interpreters.mlir")
    return private._platform_specific_lowerings[platform], private._lowerings


def _stock_rule(platform: str, name: str) -> Any:
    own, common = _tables(platform)
    return (own.get(_primitive(name)) or common[_primitive(name)]).rule


def _parameters(name: str) -> set[str]:
    def steps(jaxpr: Jaxpr) -> Iterator[Any]:
        for step in jaxpr.eqns:
            yield step
            for inner, _ in calls_within(step):
                yield from steps(inner)

    sample = live_jaxpr(_SAMPLE_CALLS[name], jax.ShapeDtypeStruct((2, 2), np.float32))
    [step] = [step for step in steps(sample) if step.primitive is _primitive(name)]
    return set(step.params)


def check_fit(platform: str, parameters: Mapping[str, set[str]]) -> None:
    """Raise unless these primitives have these parameters, and rules that we can reach."""
    refusal = f"jaxsolve.install() does not fit jax {jax.__version__}, and has changed nothing"
    try:
        found = {name: _parameters(name) for name in parameters}
        for name in parameters:
            _stock_rule(platform, name)
        mlir.LoweringParameters().for_export  # noqa: B018
    except (AttributeError, ImportError, KeyError, TypeError, ValueError) as error:
        raise RuntimeError(f"{refusal}: {error!r}") from error
    for name, expected in parameters.items():
        if found[name] != expected:
            raise RuntimeError(f"{refusal}: `{name}` has the parameters {sorted(found[name])}")


def override_rules(platform: str, overrides: Mapping[str, Override]) -> Callable[[], None]:
    """Put the overrides in place of the platform's rules, and return what undoes that."""
    own, _ = _tables(platform)
    before = {_primitive(name): own.get(_primitive(name)) for name in overrides}
    for name, override in overrides.items():
        mlir.register_lowering(
            _primitive(name), _bound(override, _stock_rule(platform, name)), platform
        )

    def undo() -> None:
        for primitive, entry in before.items():
            if entry is None:
                del own[primitive]
            else:
                own[primitive] = entry

    return undo


def _bound(override: Override, stock: Any) -> Any:
    def rule(ctx: mlir.LoweringRuleContext, *values: Any, **parameters: Any) -> Any:
        # `jax.export` would refuse our custom calls.
        if ctx.module_context.lowering_parameters.for_export:
            return stock(ctx, *values, **parameters)
        return override(stock, ctx, *values, **parameters)

    return rule


def live_jaxpr(function: Callable[[Any], Any], argument: Any) -> Jaxpr:
    """Trace a function, and drop the steps that no result needs, if its results are in sight."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    return dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0] if jaxpr.outvars else jaxpr


def calls_within(step: Any) -> Iterator[tuple[Jaxpr, Sequence[Any]]]:
    """Yield each program that a step runs, with the operands that its last arguments stand for."""
    parameters, operands = step.params, step.invars
    if step.primitive.name == "custom_linear_solve":  # its other programs are only for derivatives
        lengths = parameters["const_lengths"]
        first = lengths.matvec + lengths.vecmat
        constants = operands[first : first + lengths.solve]
        yield parameters["jaxprs"].solve.jaxpr, [*constants, *operands[sum(lengths) :]]
        return
    if platforms := parameters.get("branches_platforms"):  # of `lax.platform_dependent`
        taken = [i for i, names in enumerate(platforms) if names is None or "cuda" in names]
        parameters = {"branches": tuple(parameters["branches"][i] for i in taken[:1])}
    for name, value in parameters.items():
        for candidate in value if isinstance(value, tuple) else [value]:
            inner = getattr(candidate, "jaxpr", candidate)
            if isinstance(inner, Jaxpr):
                yield inner, [] if name == "cond_jaxpr" else operands
