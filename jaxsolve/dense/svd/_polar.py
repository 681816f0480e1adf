"""The polar decomposition, and the nearest rotation."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsolve._autodiff._rules import nan_if_failed, undifferentiable_where, with_derivatives_of
from jaxsolve._core import _arguments
from jaxsolve._core._arguments import Operand
from jaxsolve._core._matrices import matmul
from jaxsolve._core._reporting import reporting
from jaxsolve._core._scaling import scale_columns
from jaxsolve._core._status import finiteness_status, first_failure
from jaxsolve.dense.common._hermitian import TRIANGLES, adjoint, hermitian_matrix
from jaxsolve.dense.common._operation import Outcome, checked_matrices, run_operation, succeeded
from jaxsolve.dense.lu._det import determinant
from jaxsolve.dense.qr._derivative import as_tall, is_tall
from jaxsolve.dense.svd._decomposition import decompose
from jaxsolve.dense.svd._derivative import doubts_of, isometry

Side = Literal["right", "left"]


class PolarResult(NamedTuple):
    unitary: Array
    hermitian: Array


jax.export.register_namedtuple_serialization(PolarResult, serialized_name="jaxsolve.PolarResult")


def _member(a: Array, side: Side, proper: bool, is_differentiated: bool) -> Outcome:
    found = decompose(as_tall(a), "reduced")
    values, (v, u) = found.values, found.vectors
    if proper:  # a reflection costs least along the last pair of vectors
        sign, *_ = determinant(matmul(u, v.T), logarithmic=True)
        signs = jnp.ones_like(values).at[-1].set(sign)
        u, values = scale_columns(u, signs), values * signs

    def factors(tall: Array) -> list[Array]:
        unit = found.scaled(tall)
        w = isometry(unit, u, values, v)
        is_inner = (side == "right") == is_tall(a)
        product = matmul(adjoint(w), unit) if is_inner else matmul(unit, adjoint(w))
        modulus = found.restored(hermitian_matrix(product, TRIANGLES[None]))
        return [w if is_tall(a) else adjoint(w), modulus]

    if is_differentiated:
        margins = values - doubts_of(found.scaled(as_tall(a)), u, values, v)
        if proper:
            is_loose = margins[-2:].sum() <= 0 if values.size > 1 else False
        else:
            is_loose = (margins <= 0).any()
        outputs = undifferentiable_where(is_loose | (found.status != 0), factors, as_tall(a))
    else:
        outputs = factors(as_tall(a))
    status = first_failure(found.status, finiteness_status(outputs[1]))
    return [nan_if_failed(status, x) for x in outputs], status


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _polar(a: Array, side: Side, proper: bool, return_info: bool) -> Any:
    def of_empty(a: Array) -> Outcome:
        return succeeded(a, a, matmul(a.T, a) if side == "right" else matmul(a, a.T))

    member = functools.partial(_member, side=side, proper=proper)
    ways = (functools.partial(member, is_differentiated=x) for x in (True, False))
    return run_operation(
        functools.partial(with_derivatives_of, *ways),
        [a],
        if_empty=of_empty,
        result=lambda outputs: PolarResult(*outputs),
        return_info=return_info,
    )


@reporting(PolarResult)
def polar(
    a: Operand, side: Side = "right", *, proper: bool = False, return_info: bool = False
) -> Any:
    """Factorise `a = u @ p`, where `u` is the nearest matrix with orthonormal columns or rows.

    Both factors have derivatives wherever `u` is unique, also at repeated singular values.

    Args:
        a: Matrices of shape `(..., m, n)`, of any rank.
        side: Where the Hermitian factor stands: "left" gives `a = p @ u`.
        proper: Whether `u` is the nearest rotation, for a real square `a`. `p` then has one
            negative eigenvalue if the determinant of `a` is negative.
        return_info: Whether to return `((u, p), info)`.

    Returns:
        `(u, p)`, where `p` is positive semidefinite. Both are NaN for a member that fails.
    """
    _arguments.check_option("side", side, ("right", "left"))
    _arguments.check_flag("proper", proper)
    matrices = checked_matrices(a, return_info, square=False)
    if proper and (jnp.iscomplexobj(matrices) or matrices.shape[-2] != matrices.shape[-1]):
        raise ValueError(
            "`proper=True` needs real square matrices, but `a` has shape "
            f"{matrices.shape} and dtype {matrices.dtype}"
        )
    return _polar(matrices, side, bool(proper), bool(return_info))
