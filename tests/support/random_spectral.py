"""Pencils and powers of Hermitian matrices, drawn from a seed."""

import dataclasses
import functools

import numpy as np
import scipy.linalg
from support import matrices
from support.accuracy import assert_at_most, assert_diagonalizes_pencil, norm, unit, widen
from support.matrices import adjoint, hermitian_part
from support.poison import compiled_call
from support.trials import Trial, dense_case, describe, orthonormal, pick

import jaxsolve

MOST_WORK = 8e6
EXPONENTS = [-2, -1, -0.5, -0.25, 0, 1 / 3, 0.5, 1, 1.5, 2, 3]


def _eigh_case(rng):
    case = dense_case(rng, lambda case: case.operation == "eigh")
    most = max(1, int(MOST_WORK / (case.n + 8) ** 3))
    return dataclasses.replace(case, batch=min(case.batch, most))


def _assert_spectrum_of_pencil(a, b, w, lo, hi):
    """Use LAPACK's bound. The residuals cannot tell whether a subset is the right one."""
    wide_a, wide_b = a.astype(np.complex128), b.astype(np.complex128)
    expected = np.stack([scipy.linalg.eigvalsh(*pair) for pair in zip(wide_a, wide_b, strict=True)])
    size = norm(wide_a) + norm(wide_b) * np.abs(expected).max(axis=1)
    error = np.abs(w - expected[:, lo : hi + 1]).max(axis=1)
    assert_at_most(error, unit(a) * size / np.linalg.eigvalsh(wide_b)[:, 0])


def draw_pencil(rng):
    case = _eigh_case(rng)
    is_shared = rng.random() < 0.25
    describe(case=case, one_b_for_all=is_shared)
    options, count = dict(case.options), 1 if is_shared else case.batch
    lo, hi = options.get("subset_by_index", (0, case.n - 1))
    [a] = case.operands(rng)
    # At unit size, since the eigenvalues of the largest would overflow.
    a = (widen(a) / 2.0 ** np.frexp(np.abs(widen(a)).max((1, 2), keepdims=True))[1]).astype(a.dtype)
    b = matrices.positive_definite(rng, (count,), case.n, case.dtype)
    units = 2.0 ** (rng.integers(-12, 12, (count, case.n, 1)) * (case.family == "scaled"))
    given = [case.given((units * x * units.mT).astype(x.dtype))[0] for x in (a, b)]
    b = np.broadcast_to(b, a.shape)

    def check(result):
        w, v = result
        assert (v.shape, v.dtype) == ((case.batch, case.n, hi + 1 - lo), a.dtype)
        assert w.dtype == np.finfo(a.dtype).dtype
        assert np.all(np.diff(w) >= 0)
        assert_diagonalizes_pencil(a, b, w, (units * v).astype(v.dtype))
        _assert_spectrum_of_pencil(a, b, w, lo, hi)

    return Trial(compiled_call(functools.partial(jaxsolve.eigh, **options), *given), check)


def _spectra(rng, family, shape, least):
    if family == "graded":
        return np.broadcast_to(np.geomspace(1, least, shape[1]), shape)
    if family == "repeated":
        return rng.choice([least, 0.5, 1], shape)
    return rng.uniform(-1, 1, shape) * (rng.random(shape) < 0.8)


def draw_power(rng):
    case = _eigh_case(rng)
    batch, n, dtype, uplo = case.batch, case.n, case.dtype, dict(case.options)["uplo"]
    family = pick(rng, ["graded", "repeated", "indefinite"])
    describe(dtype=dtype, batch=batch, n=n, uplo=uplo, family=family)
    real, least = np.finfo(dtype).dtype, float(np.finfo(dtype).eps) ** 0.25
    scales = 2.0 ** rng.integers(-12, 12, (batch, 1))
    vectors = orthonormal(rng, (batch, n, n), dtype)
    w = (scales * _spectra(rng, family, (batch, n), least)).astype(vectors.real.dtype)
    p = rng.choice(EXPONENTS, (batch, 1)).astype(real)
    floors = [least, 0.25] if family == "indefinite" else [0, 0, 0.25]
    floor = (scales * rng.choice(floors, (batch, 1))).astype(real)

    def with_spectrum(values):
        return vectors * values[:, None] @ adjoint(vectors)

    a = hermitian_part(with_spectrum(w)).astype(dtype)

    def check(power):
        assert (power.shape, power.dtype) == (a.shape, dtype)
        points = np.where((p < 0) | (p != np.round(p)), np.maximum(w, floor), w)
        expected = with_spectrum(points**p)
        slope = np.abs(p * np.abs(points) ** np.where(p == 0, 0, p - 1)).max(axis=1)
        # The residual of `eigh` acts through the slope, and its loss of orthogonality directly.
        bound = unit(a) * (3 * slope * norm(widen(a)) + 8 * norm(expected))
        assert_at_most(norm(widen(power) - expected), bound)

    def raise_to(a, p, floor):
        return jaxsolve.hermitian_power(a, p, eps=floor, uplo=uplo)

    return Trial(compiled_call(raise_to, *case.given(a), p[:, 0], floor[:, 0]), check)
