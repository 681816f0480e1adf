"""A list of a program's linear algebra."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxsolve._jax import _extension
from jaxsolve.dropin._install import check_fit
from jaxsolve.dropin._jax_internals import Jaxpr, Var, calls_within, live_jaxpr
from jaxsolve.dropin._operations import OPERATIONS
from jaxsolve.dropin._routes import reason_to_leave

_LINEAR_ALGEBRA = {
    *OPERATIONS,
    *("cholesky_update", "eig", "geqp3", "hessenberg", "schur", "tridiagonal", "tridiagonal_solve"),
}
# What these make of a factor is still that factor.
_REARRANGEMENTS = {
    *("broadcast_in_dim", "conj", "convert_element_type", "copy", "reshape", "select_n", "slice"),
    *("squeeze", "stop_gradient", "transpose"),
}
# For a factorisation: how many triangular solves make a whole solve, and our call for it all.
_FUSED = {"cholesky": (2, "posv"), "lu": (2, "gesv"), "qr": (1, "gels"), "geqrf": (1, "gels")}


@dataclasses.dataclass(frozen=True)
class Row:
    """One call of a primitive. `shape` and `dtype` are those of its first operand."""

    operation: str
    shape: tuple[int, ...]
    dtype: np.dtype
    kernel: Literal["jaxsolve", "JAX"]
    why: str
    advice: str = ""


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` returns. It prints as a table, and iterates over its rows."""

    rows: tuple[Row, ...]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        if not self.rows:
            return "There is no call of JAX's linear algebra."
        names = [field.name for field in dataclasses.fields(Row)]
        lines = [names, *([str(getattr(row, name)) for name in names] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


class _Survey:
    """Lists the calls, and follows each factor to the solves that use it."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._solves: dict[int, int] = {}

    def visit(self, jaxpr: Jaxpr, arguments: list[int | None]) -> list[int | None]:
        """A value stands for the row whose factor it is, or None. Return those of the results."""
        sources = dict(zip(reversed(jaxpr.invars), reversed(arguments), strict=False))

        def read(variables: Any) -> list[int | None]:
            return [sources.get(x) if isinstance(x, Var) else None for x in variables]

        for step in jaxpr.eqns:
            name, operands = step.primitive.name, read(step.invars)
            results: list[int | None] = []
            if name in _LINEAR_ALGEBRA:
                results = [len(self.rows) if name in _FUSED else None] * len(step.outvars)
                self.rows.append(_row_of(step))
                if name == "triangular_solve" and operands[0] is not None:
                    self._count_solve(operands[0])
            elif name in _REARRANGEMENTS:
                results = [next((x for x in operands if x is not None), None)]
            for inner, given in calls_within(step):
                results = self.visit(inner, read(given))
            sources.update(zip(step.outvars, results, strict=False))
        return read(jaxpr.outvars)

    def _count_solve(self, place: int) -> None:
        self._solves[place] = self._solves.get(place, 0) + 1
        needed, ours = _FUSED[self.rows[place].operation]
        if self._solves[place] == needed:
            advice = f"jaxsolve.{ours} does this and its solve in one checked call"
            self.rows[place] = dataclasses.replace(self.rows[place], advice=advice)


def _row_of(step: Any) -> Row:
    name, operands = step.primitive.name, [x.aval for x in step.invars]
    reason = (
        reason_to_leave(name, operands, step.params) if _extension.has_gpu() else "there is no GPU"
    )
    a = operands[0]
    return Row(
        name, a.shape, a.dtype, "JAX" if reason else "jaxsolve", reason or "our kernel takes it"
    )


def _is_array(x: object) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype == bool or jnp.issubdtype(x.dtype, jnp.number)
    return isinstance(x, jax.Array | jax.ShapeDtypeStruct)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """List the linear algebra in `function(*args, **kwargs)`, and what `install` does with it.

    The function is traced and not run, so a `jax.ShapeDtypeStruct` will do for an array. Arguments
    that are not arrays are held constant.
    """
    check_fit()
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {i: x for i, x in enumerate(leaves) if _is_array(x)}

    def of_arrays(arrays: dict[int, Any]) -> Any:
        given, named = jax.tree.unflatten(
            structure, [arrays.get(i, x) for i, x in enumerate(leaves)]
        )
        results = jax.tree.leaves(function(*given, **named))
        may_hide_arrays = not all(_is_array(x) or np.isscalar(x) for x in results)
        return [] if may_hide_arrays else list(filter(_is_array, results))

    survey = _Survey()
    survey.visit(live_jaxpr(of_arrays, arrays), [])
    return Explanation(tuple(survey.rows))
