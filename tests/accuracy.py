"""The accuracy gates of docs/accuracy.md, evaluated in higher precision than the answer's."""

import numpy as np
from matrices import adjoint


def widen(x):
    x = np.asarray(x)
    wider = np.float64 if np.finfo(x.dtype).bits <= 32 else np.longdouble
    return x.astype(np.result_type(x.dtype, wider))


def norm(a):
    return np.abs(a).sum(axis=-2).max(axis=-1, initial=0)


def unit(a):
    return max(a.shape[-1], 16) * np.finfo(a.dtype).eps


def assert_at_most(error, bound):
    assert np.isfinite(error).all()
    assert np.all(error <= bound), (
        f"{np.max(error[bound > 0] / bound[bound > 0]):.3g} times the bound"
    )


def assert_solves(a, b, x):
    """Check the normwise backward error of every column of every member."""
    assert x.dtype == a.dtype
    bound = unit(a)
    a, b, x = widen(a), widen(b), widen(x)
    residual = np.abs(b - a @ x).sum(axis=-2)
    size = norm(a)[..., None] * np.abs(x).sum(axis=-2) + np.abs(b).sum(axis=-2)
    assert_at_most(residual, bound * size)


def assert_diagonalizes(a, w, v):
    assert v.dtype == a.dtype
    assert w.dtype == np.finfo(a.dtype).dtype
    bound = unit(a)
    a, w, v = widen(a), widen(w), widen(v)
    assert np.all(np.diff(w, axis=-1) >= 0)
    assert_at_most(norm(a @ v - v * w[..., None, :]), 3 * bound * norm(a))
    assert_at_most(norm(adjoint(v) @ v - np.eye(a.shape[-1])), 8 * bound)


def assert_same_spectrum(a, w, reference):
    difference = np.abs(widen(w) - widen(reference)).max(axis=-1)
    assert_at_most(difference, unit(a) * norm(widen(a)))
