"""The factorisations and their solves, on the plain sweep's matrices."""

import dataclasses
import functools

import numpy as np
from support import matrices
from support.accuracy import assert_at_most, assert_is_svd, assert_solves, norm, unit, widen
from support.matrices import adjoint
from support.poison import compiled_call
from support.trials import Trial, dense_case, describe, pick

import jaxsolve

MOST_WORK = 3e7


def _operands(rng, operation):
    """The checks multiply whole matrices, so there are fewer than for a solve."""

    def work(case):
        rows = case.rows or case.n
        return (rows + 8) * (case.n + 8) * min(rows, case.n)

    case = dense_case(rng, lambda case: case.operation == operation and work(case) < MOST_WORK)
    case = dataclasses.replace(case, batch=min(case.batch, int(MOST_WORK / work(case))))
    describe(case=case)
    return case.operands(rng)


def draw_cholesky(rng):
    (a, b), upper = _operands(rng, "posv"), pick(rng, [False, True])

    def factor_and_solve(a, b):
        factor = jaxsolve.cholesky(a, upper=upper)
        return factor, jaxsolve.cho_solve((factor, not upper), b, vector=False)

    def check(result):
        lower = widen(adjoint(result[0]) if upper else result[0])
        assert not np.triu(lower, 1).any()
        assert_at_most(norm(lower @ adjoint(lower) - a), unit(a) * norm(widen(a)))
        assert_solves(a, b, result[1])

    return Trial(compiled_call(factor_and_solve, a, b), check)


def draw_lu(rng):
    (a, b), trans = _operands(rng, "gesv"), pick(rng, [0, 1, 2])

    def solve_and_invert(a, b):
        x = jaxsolve.lu_solve(jaxsolve.lu_factor(a), b, trans, vector=False)
        return x, jaxsolve.inv(a)

    def check(result):
        assert_solves([a, a.mT, adjoint(a)][trans], b, result[0])
        assert_solves(a, np.eye(a.shape[-1]), result[1])

    return Trial(compiled_call(solve_and_invert, a, b), check)


def draw_triangle(rng):
    (a, b), lower, trans = _operands(rng, "posv"), pick(rng, [False, True]), pick(rng, [0, 1, 2])
    triangle = np.tril(a) if lower else np.triu(a)
    solve = functools.partial(jaxsolve.solve_triangular, lower=lower, trans=trans, vector=False)
    return Trial(
        compiled_call(solve, matrices.spoil_other_triangle(a, "L" if lower else "U"), b),
        functools.partial(assert_solves, [triangle, triangle.mT, adjoint(triangle)][trans], b),
    )


def draw_qr(rng):
    a, _ = _operands(rng, "gels")
    rounding = max(*a.shape[1:], 16) * np.finfo(a.dtype).eps

    def check(result):
        q, r = map(widen, result)
        assert not np.tril(r, -1).any()
        assert_at_most(abs(q @ r - a).sum(axis=1), 4 * rounding * abs(widen(a)).sum(axis=1))
        departure = norm(adjoint(q) @ q - np.eye(q.shape[-1]))
        assert_at_most(departure, np.full_like(departure, 8 * rounding))

    return Trial(compiled_call(jaxsolve.qr, a), check)


def draw_svd(rng):
    a, _ = _operands(rng, "gels")
    call = compiled_call(functools.partial(jaxsolve.svd, full_matrices=False), a)
    return Trial(call, lambda result: assert_is_svd(a, *result))
