"""Damped and truncated least squares, on matrices built from a known SVD."""

import numpy as np
from support import matrices
from support.accuracy import assert_at_most, assert_least_squares, assert_solves, widen
from support.matrices import adjoint
from support.poison import compiled_call
from support.trials import Trial, dense_case, describe, orthonormal, pick

import jaxsolve

MOST_WORK = 2e7


def _work(case):
    return case.rows * case.n * (min(case.rows, case.n) + 4 * case.columns + 32)


def _lengths(x):
    return np.sqrt((np.abs(x) ** 2).sum(axis=-2))


def _assert_near_solution(x, b, left, kept, right, damp, largest, least):
    """Hold x to Wedin's bound, for a backward error of N eps."""
    backward = 2 * max(kept.shape[1], 16) * np.finfo(x.dtype).eps * np.hypot(largest, damp)
    gains = np.divide(kept, kept**2 + damp**2, out=np.zeros_like(kept), where=kept > 0)
    weights = gains[..., None] * (adjoint(left) @ widen(b))
    residual = widen(b) - left @ (kept[..., None] * weights)
    least = np.hypot(least, damp)
    bound = backward * (_lengths(weights) / least + _lengths(residual) / least**2)
    assert_at_most(_lengths(widen(x) - right @ weights), bound)


def _assert_backward_stable(a, b, damp, x):
    """A tall problem with damping is one without, that has more rows."""
    rows = (damp[..., None] * np.eye(a.shape[2])).astype(a.dtype)
    sides = np.concatenate([b, np.zeros_like(x)], axis=1)
    assert_least_squares(np.concatenate([a, rows], axis=1), sides, x)


def draw(rng, method):
    case = dense_case(rng, lambda case: case.operation == "gels" and _work(case) <= MOST_WORK)
    m, n, dtype = case.rows, case.n, case.dtype
    if m >= 2 * n and rng.random() < 0.5:
        m -= n  # so that the rows of the damping bring it to the change of route
    size, batch = min(m, n), min(case.batch, int(MOST_WORK / _work(case)))
    family = pick(rng, ["full", "deficient", "truncated"][: 3 if method == "svd" else 2])
    is_damped = method == "qr" or rng.random() < 0.4
    least = float(np.finfo(dtype).eps) ** pick(rng, [0, 0.1, 0.25])
    describe(dtype=dtype, shape=(batch, m, n, case.columns), family=family, damped=is_damped)

    left, right = (orthonormal(rng, (batch, rows, size), dtype) for rows in (m, n))
    scales = 2.0 ** rng.integers(-12, 12, (batch, 1))
    ranks = np.full((batch, 1), size)
    if family != "full":
        choices = [0, 1, size - 1, size - 1, *rng.integers(size + 1, size=4)]
        ranks = np.maximum(rng.choice(choices, (batch, 1)), int(family == "truncated"))
    kept = (scales * np.geomspace(1, least, size) * (np.arange(size) < ranks)).astype(
        left.real.dtype
    )
    dropped = (kept == 0) * scales * least / 16 * (family == "truncated")
    a = (left * (kept + dropped)[:, None] @ adjoint(right)).astype(dtype)
    b = matrices.gaussian(rng, (batch, m, case.columns), dtype)
    damp = (
        is_damped * scales * rng.choice([-1, 1], (batch, 1)) * 2 ** rng.uniform(-6, 3, (batch, 1))
    )
    damp = damp.astype(np.finfo(dtype).dtype)
    rcond = least / 4 if family == "truncated" else None

    def solve(a, b, damp):
        return jaxsolve.gels(a, b, damp=damp if is_damped else 0, method=method, rcond=rcond)

    def check(x):
        assert (x.shape, x.dtype) == ((batch, n, case.columns), dtype)
        # QR keeps the values that are zero, and only the damping bounds their effect.
        counted = kept if method == "qr" else np.where(kept > 0, kept, scales)
        smallest = counted.min(axis=1, keepdims=True)
        _assert_near_solution(x, b, left, kept, right, widen(damp), scales, smallest)
        if m >= n and family != "truncated":
            _assert_backward_stable(a, b, damp, x)
        elif family == "full" and not is_damped:
            assert_solves(a, b, x)

    return Trial(compiled_call(solve, a, b, damp[:, 0]), check)
