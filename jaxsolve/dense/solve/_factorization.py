"""Factors to keep and solve with many times."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsolve._autodiff._linear_solve import differentiable_solve, hermitian_solve
from jaxsolve._autodiff._rules import OwnDerivative, nan_if_failed, undifferentiable_where
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._status import Info, Status, unpack_status
from jaxsolve._jax import _sharding
from jaxsolve._jax._batches import map_members
from jaxsolve.dense.cholesky._factors import Cholesky
from jaxsolve.dense.cholesky._semidefinite import is_singular
from jaxsolve.dense.common._hermitian import TRIANGLES, Uplo
from jaxsolve.dense.common._sides import checked_operands, solve_batch
from jaxsolve.dense.common._solutions import Solution, checked_solution
from jaxsolve.dense.lu._factors import Lu
from jaxsolve.dense.qr._derivative import as_tall, is_tall, solve_with_qr
from jaxsolve.dense.qr._factors import QrFactors
from jaxsolve.dense.qr._rank import default_tolerance
from jaxsolve.dense.qr._stored import Fit
from jaxsolve.dense.systems._condition import checked_factors, reciprocal_condition
from jaxsolve.dense.systems._method import SquareMethod

Kind = Literal["cholesky", "lu", "qr"]
_KINDS: dict[str, Kind] = {
    "cholesky": "cholesky",
    "pos": "cholesky",
    "lu": "lu",
    "gen": "lu",
    "qr": "qr",
}


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


jax.export.register_namedtuple_serialization(
    SlogdetResult, serialized_name="jaxsolve.SlogdetResult"
)


class _NoFactors(NamedTuple):
    """Those of an empty matrix."""

    status: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Factorization:
    """What `factorize` returns: a pytree whose leaves all have the batch's leading axes.

    Derivatives flow through `a`. The factors are constants, whose form may change in any release.
    """

    a: Array
    _factors: Any
    kind: Kind = dataclasses.field(metadata={"static": True})
    uplo: Uplo = dataclasses.field(metadata={"static": True})
    _rcond: float | None = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        matrix = jax.typeof(self.a) if isinstance(self.a, Array) else self.a
        return f"Factorization({self.kind!r} of {matrix})"

    @property
    def info(self) -> Info:
        """How the factorisation of each member fared."""
        return unpack_status(self._factors.status)

    @overload
    def solve(
        self, b: Operand, *, vector: bool | None = ..., return_info: Literal[False] = ...
    ) -> Array: ...
    @overload
    def solve(
        self, b: Operand, *, vector: bool | None = ..., return_info: Literal[True]
    ) -> tuple[Array, Info]: ...
    def solve(self, b: Operand, *, vector: bool | None = None, return_info: bool = False) -> Any:
        """Return what `posv`, `gesv` or `gels` would. A more precise `b` factorises `a` again."""
        _, sides = checked_operands(self.a, b, vector, return_info)
        return _solve(self, sides, vector, bool(return_info))

    def slogdet(self) -> SlogdetResult:
        """Return the sign, or phase, of the determinant and the logarithm of its size.

        They are 0 and -inf for a singular member.
        """
        if self.a.shape[-2] != self.a.shape[-1]:
            raise ValueError(f"`slogdet` needs square matrices, but `a` has shape {self.a.shape}")
        return SlogdetResult(*_slogdet(self))

    def rcond(self) -> Array:
        """Estimate `1 / (|A| |A^-1|)` in the 1-norm, with the pseudo-inverse if not square.

        It is 0 for a singular member.
        """
        return jnp.asarray(_rcond(self))


@dataclasses.dataclass(frozen=True)
class _Member:
    """One matrix, in the dtype that it is computed in."""

    a: Array
    factors: Any
    method: SquareMethod | None  # None stands for QR

    @classmethod
    def of(cls, f: Factorization) -> "_Member":
        a = f.a.astype(_arguments.floating_dtypes(f.a)[1])
        method = _square_method(f.kind, f.uplo)
        factors = f._factors if method is None else f._factors.with_matrix(a)
        return cls(a, lax.stop_gradient(factors), method)

    def matrix(self, a: Array) -> Array:
        return a if self.method is None else self.method.operator.matrix(a)

    def solve(self, b: Array) -> Solution:
        a, factors, b = _sharding.vary_together(self.a, self.factors, b)
        if jnp.iscomplexobj(b) and not jnp.iscomplexobj(a):
            parts, status = self.solve(jnp.concatenate([b.real, b.imag], axis=1))
            return lax.complex(parts[:, : b.shape[1]], parts[:, b.shape[1] :]), status
        if self.method is None:
            return solve_with_qr(factors, a, b)
        return differentiable_solve(self.method.operator, a, factors, b)

    def solve_constant(self, b: Array, transpose: bool) -> Array:
        if self.method is not None:
            return jnp.asarray(self.factors.solve(b, transpose))
        fit = Fit.LEAST_SQUARES if is_tall(self.a) != transpose else Fit.LEAST_NORM
        return hermitian_solve(lambda r: self.factors.fit(r, fit)[0], b, transpose)


def _square_method(kind: Kind, uplo: Uplo) -> SquareMethod | None:
    return None if kind == "qr" else Lu() if kind == "lu" else Cholesky(TRIANGLES[uplo])


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _factor(a: Array, kind: Kind, uplo: Uplo, rcond: float | None) -> Any:
    method = _square_method(kind, uplo)

    def member(a: Array) -> Any:
        if a.size == 0:
            return _NoFactors(jnp.zeros_like(a, jnp.int32, shape=()))
        if method is None:
            return QrFactors.of(as_tall(a), default_tolerance(a.dtype) if rcond is None else rcond)
        return checked_factors(method, a, rcond).with_matrix(None)

    return map_members(member, lax.stop_gradient(a).astype(_arguments.floating_dtypes(a)[1]))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _solve(f: Factorization, b: Array, vector: bool | None, return_info: bool) -> Any:
    precision = jnp.finfo(_arguments.floating_dtypes(f.a, b)[1])
    if precision.bits > jnp.finfo(_arguments.floating_dtypes(f.a)[1]).bits:
        f = factorize(
            f.a.astype(jnp.promote_types(f.a.dtype, precision.dtype)),
            f.kind,
            uplo=f.uplo,
            rcond=f._rcond,
        )
    return solve_batch(
        lambda _, b, member: _Member.of(member).solve(b),
        f.a,
        b,
        f,
        square=f.kind != "qr",
        vector=vector,
        return_info=return_info,
    )


def _is_singular(f: Factorization) -> Array:
    """Tell whether a member failed for that reason. One that is only below `rcond` is not."""
    member = _Member.of(f)
    status = member.factors.status
    info = unpack_status(status)
    if f.kind == "qr":
        return (info.code == Status.RANK_DEFICIENT) & (not f._rcond)
    status = jnp.where((status == Status.SINGULAR) & bool(f._rcond), 0, status)
    if f.kind == "lu":
        return unpack_status(status).code == Status.SINGULAR
    a = lax.stop_gradient(member.a)
    return is_singular(member.factors.upper, status, a, triangle=TRIANGLES[f.uplo])[0]


@OwnDerivative
def _member_slogdet(f: Factorization) -> tuple[Array, Array]:
    sign, logarithm = (nan_if_failed(f._factors.status, x) for x in f._factors.slogdet())
    singular = _is_singular(f)
    return jnp.where(singular, 0, sign), jnp.where(singular, -jnp.inf, logarithm)


@_member_slogdet.defjvp
def _member_slogdet_jvp(primals: tuple[Factorization], tangents: tuple[Factorization]) -> Any:
    """d log det A = trace(A^-1 dA), whose imaginary part turns the phase."""
    sign, logarithm = _member_slogdet(*primals)
    member = _Member.of(*primals)
    inverse, _ = member.solve(jnp.eye(member.a.shape[0], dtype=member.a.dtype))
    trace = (inverse.T * member.matrix(tangents[0].a.astype(inverse.dtype))).sum()
    turn = (trace - trace.real.astype(trace.dtype)) * sign
    return (sign, logarithm), (turn if jnp.iscomplexobj(sign) else jnp.zeros_like(sign), trace.real)


def _of_factors(function: Callable[[Factorization], Any], f: Factorization) -> Any:
    """Call a function that has no derivative at a failed member."""
    return undifferentiable_where(
        f._factors.status != 0, lambda a: function(dataclasses.replace(f, a=a)), f.a
    )


@jax.jit
def _slogdet(f: Factorization) -> Any:
    def member(f: Factorization) -> tuple[Array, Array]:
        if f.a.size == 0:
            return jnp.ones((), f.a.dtype), jnp.zeros((), f.a.real.dtype)
        sign, logarithm = _of_factors(_member_slogdet, f)
        return sign.astype(f.a.dtype), logarithm.astype(f.a.real.dtype)

    return map_members(member, f)


@jax.jit
def _rcond(f: Factorization) -> Any:
    def of_member(f: Factorization) -> Array:
        if f.a.size == 0:
            return jnp.ones((), f.a.real.dtype)
        member = _Member.of(f)
        estimate = reciprocal_condition(
            member.a, member.matrix, member.solve_constant, lambda b: member.solve(b)[0]
        )
        singular = _is_singular(f)
        estimate = nan_if_failed(jnp.where(singular, 0, member.factors.status), estimate)
        return jnp.where(singular, 0, estimate).astype(f.a.real.dtype)

    return map_members(functools.partial(_of_factors, of_member), f)


def factorize(
    a: Operand, kind: Kind | Literal["pos", "gen"], *, uplo: Uplo = None, rcond: float | None = None
) -> Factorization:
    """Factorise `a` once, for any number of solves, determinants and condition numbers.

    Args:
        a: Matrices of shape `(..., n, n)`, or `(..., m, n)` for "qr".
        kind: "cholesky" or "pos" as in `posv`, "lu" or "gen" as in `gesv`, "qr" as in `gels`.
        uplo: For "cholesky": None needs `a` to be Hermitian; "L" or "U" reads that triangle alone.
        rcond: As in those functions. 0 skips the test for a singular matrix.

    Returns:
        The factorisation. What is computed from a member that failed is NaN; see its `info`.
    """
    _arguments.check_option("kind", kind, _KINDS)
    kind = _KINDS[kind]
    rcond = _arguments.as_tolerance("rcond", rcond)
    _arguments.check_option("uplo", uplo, TRIANGLES)
    if uplo is not None and kind != "cholesky":
        raise ValueError(f'`uplo={uplo!r}` needs `kind="cholesky"`: {kind!r} reads all of `a`')
    operand = _arguments.as_operand("a", a)
    # A copy of a NumPy array, which the caller may go on to change.
    matrices = operand if isinstance(operand, Array) else jnp.array(operand)
    _arguments.check_matrices(matrices, square=kind != "qr")
    matrices = matrices.astype(_arguments.floating_dtypes(matrices)[0])
    return Factorization(matrices, _factor(matrices, kind, uplo, rcond), kind, uplo, rcond)


@jax.jit
def solve_transposed(f: Factorization, b: Array) -> tuple[Array, Info]:
    """Solve with `a.mT` for vectors that promote to the dtype of `a`, without derivatives."""

    def of_member(_: Array, b: Array, f: Factorization) -> Solution:
        member = _Member.of(f)
        return checked_solution(member.solve_constant(b, True), member.factors.status)

    x, info = solve_batch(of_member, f.a.mT, b, f, square=False, vector=True, return_info=True)
    return x, info
