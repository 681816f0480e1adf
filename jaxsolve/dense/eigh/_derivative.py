"""The derivatives of eigenvalues and eigenvectors, of every order, and where they do not exist."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsolve._autodiff._linear_solve import implicit_hermitian_solve
from jaxsolve._autodiff._rules import (
    OwnDerivative,
    held_where,
    last_tangent_where,
    nan_tangent_where,
)
from jaxsolve._core._matrices import matmul, squares
from jaxsolve._core._scaling import (
    divide_by_real,
    largest_part,
    scale_columns,
    scale_rows,
    unit_scale,
)
from jaxsolve.dense.common._hermitian import adjoint
from jaxsolve.dense.eigh._routines import in_subset

ULPS = 4  # that the entries of a computed matrix may be off by


def _row_lengths(a: Array) -> Array:
    down, up = unit_scale(largest_part(a))
    return jnp.sqrt(squares(a * down.astype(a.dtype)).sum(axis=1)) * up


def _times(b: Array | None, x: Array) -> Array:
    return x if b is None else matmul(b, x)


def _overlaps(x: Array, y: Array) -> Array:
    return (x.conj() * y).sum(axis=0)


def ties_with_next(
    w: Array, v: Array, a: Array, b: Array | None = None, *, is_rough: bool = False
) -> Array:
    """Tell, for each gap, whether the solver's errors and those of the entries could make it.

    An eigenvalue is judged by the rows that its vector lies in, so that the small ones of a graded
    matrix stay apart. A shortcut's pairs are rough: any vector may come with its Rayleigh quotient.
    """
    residuals = matmul(a, v) - scale_columns(_times(b, v), w)
    errors = _row_lengths(residuals.T) if is_rough else jnp.abs(_overlaps(v, residuals))
    if b is not None:
        roots = jnp.sqrt(jnp.diagonal(b).real)
        a, b = (scale_columns(scale_rows(x, 1 / roots), 1 / roots) for x in (a, b))
        v = scale_rows(v, roots)
    eps = float(np.finfo(w.dtype).eps)

    def rounding(matrix: Array) -> Array:
        return (squares(v) * (eps * _row_lengths(matrix))[:, None]).sum(axis=0)

    doubts = 2 * errors + ULPS * (rounding(a) + jnp.abs(w) * (eps if b is None else rounding(b)))
    return w[1:] - w[:-1] <= doubts[1:] + doubts[:-1]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Spectrum:
    """All eigenpairs, as constants, and which of them are wanted."""

    values: Array
    vectors: Array
    ties: Array
    subset: range | None = jax.tree.static()

    def wanted(self, x: Array) -> Array:
        return in_subset(self.subset, x)

    def is_tied(self) -> Array:
        return self.wanted(jnp.pad(self.ties, (1, 0)) | jnp.pad(self.ties, (0, 1)))


@functools.partial(OwnDerivative, nondiff_argnums=(0,))
def eigenpairs(vectors: bool, spectrum: Spectrum, a: Array, b: Array | None) -> list[Array]:
    """Return the wanted values, and perhaps vectors, as functions of Hermitian `a` and `b`."""
    return [spectrum.wanted(x) for x in (spectrum.values, spectrum.vectors)[: 1 + vectors]]


@eigenpairs.defjvp
def _eigenpairs_jvp(vectors: bool, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    """For each pair, dw = v^H (dA - w dB) v, and dv solves a system that only that pair enters:

        (w B - A + s B v v^H B) dv = (dA - w dB) v - (dw + s v^H dB v / 2) B v,  for any s > 0.

    So an isolated pair has all of its derivatives, whatever ties there are among the others.
    """
    (spectrum, a, b), (_, da, db) = primals, tangents
    outputs = eigenpairs(True, *primals)
    tied = spectrum.is_tied()
    w, v = held_where(tied, outputs[0]), held_where(tied[None, :], outputs[1])
    moved, stretch = matmul(da, v), jnp.zeros_like(w)
    if b is not None:
        moved -= scale_columns(stretched := matmul(db, v), w)
        stretch = _overlaps(v, stretched).real / 2
    dw = _overlaps(v, moved).real
    value_tangent = last_tangent_where(tied, (a, b), dw)
    if not vectors:
        return outputs[:1], [value_tangent]

    place = jnp.arange(spectrum.values.size)
    is_own = place[:, None] == spectrum.wanted(place)[None, :]
    gaps = spectrum.wanted(spectrum.values)[None, :] - spectrum.values[:, None]
    # A larger s than the nearest gap would swamp the second derivative with its rounding errors.
    nearest = jnp.where(is_own | tied[None, :], jnp.inf, jnp.abs(gaps)).min(axis=0)
    size, bv = jnp.where(nearest < jnp.inf, nearest, 1), _times(b, v)
    sides = moved - scale_columns(bv, dw if b is None else dw + size * stretch)
    divisors = jnp.where(is_own | tied[None, :], size[None, :], gaps)

    def multiply(y: Array) -> Array:
        along = scale_columns(bv, size.astype(y.dtype) * _overlaps(bv, y))
        return jnp.where(tied[None, :], y, scale_columns(_times(b, y), w) - matmul(a, y) + along)

    def solve(r: Array) -> Array:
        rotated = matmul(adjoint(spectrum.vectors), r)
        return matmul(spectrum.vectors, divide_by_real(rotated, divisors))

    dv = implicit_hermitian_solve(multiply, solve, jnp.where(tied[None, :], 0, sides))
    return outputs, [
        value_tangent,
        nan_tangent_where(tied[None, :], jnp.where(tied[None, :], sides, dv)),
    ]
