"""The accuracy gates of docs/accuracy.md, evaluated in higher precision than the answer's."""

import numpy as np
from support.matrices import adjoint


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


def assert_least_squares(a, b, x):
    """Check that the residual is orthogonal to the columns, as far as a stable method makes it."""
    assert x.dtype == a.dtype
    bound = max(a.shape[-1], 16) * np.finfo(a.dtype).eps
    a, b, x = widen(a), widen(b), widen(x)
    size = norm(adjoint(a)) * (norm(a) * norm(x) + norm(b))
    assert_at_most(norm(adjoint(a) @ (b - a @ x)), bound * size)


def _subtract_product(c, a, b):
    """Return c - a @ b. NumPy multiplies long doubles slowly, so large ones are split in two."""
    if a.real.dtype != np.longdouble or not 64 < a.shape[-1] <= 8192:
        return c - a @ b
    if np.iscomplexobj(a):
        left = np.concatenate([a.real, a.imag], axis=-1)
        real = _subtract_product(c.real, left, np.concatenate([b.real, -b.imag], axis=-2))
        imag = _subtract_product(c.imag, left, np.concatenate([b.imag, b.real], axis=-2))
        return real + 1j * imag

    def split(x):
        scale = 2.0 ** np.frexp(np.abs(x).max(axis=(-2, -1), keepdims=True))[1].astype(x.dtype)
        x = (x / scale).astype(np.float64)
        high = np.round(x * 2**20) / 2**20  # so that sums of 8192 products are exact
        return high, x - high, scale

    (a_high, a_low, a_scale), (b_high, b_low, b_scale) = split(a), split(b)
    rest = a_low @ (b_high + b_low) + a_high @ b_low
    return c - a_scale * b_scale * ((a_high @ b_high).astype(np.longdouble) + rest)


def eigh_errors(a, w, v):
    """Return the norms of each member's residual and departure from orthogonality."""
    a, w, v = widen(a), widen(w), widen(v)
    residual = _subtract_product(v * w[..., None, :], a, v)
    return norm(residual), norm(_subtract_product(np.eye(v.shape[-1]), adjoint(v), v))


def assert_diagonalizes(a, w, v):
    assert v.dtype == a.dtype
    assert w.dtype == np.finfo(a.dtype).dtype
    assert np.all(np.diff(widen(w), axis=-1) >= 0)
    residual, departure = eigh_errors(a, w, v)
    assert_at_most(residual, 3 * unit(a) * norm(widen(a)))
    assert_at_most(departure, np.full_like(departure, 8 * unit(a)))


def _singular_values(a):
    """LAPACK's SVD stops at 100 eps, which at small orders is more than the bound itself."""
    m, n = a.shape[-2:]
    if m + n > 100:
        return np.linalg.svd(a, compute_uv=False)
    doubled = np.zeros((*a.shape[:-2], m + n, m + n), a.dtype)
    doubled[..., n:, :n] = a
    return np.linalg.eigvalsh(doubled)[..., : -min(m, n) - 1 : -1]


def assert_singular_values(a, values):
    assert values.dtype == np.finfo(a.dtype).dtype
    assert np.all(values >= 0)
    assert np.all(np.diff(values, axis=-1) <= 0)
    expected = _singular_values(a.astype(np.result_type(a.dtype, float)))
    bound = 4 * max(*a.shape[-2:], 16) * np.finfo(a.dtype).eps * expected[..., 0]
    assert_at_most(np.abs(values - expected).max(axis=-1), bound)


def assert_is_svd(a, u, values, vh):
    assert_singular_values(a, values)
    k, rounding = values.shape[-1], max(*a.shape[-2:], 16) * np.finfo(a.dtype).eps
    a, u, values, vh = map(widen, (a, u, values, vh))
    residual = _subtract_product(a, u[..., :k] * values[..., None, :], vh[..., :k, :])
    assert_at_most(norm(residual), 4 * rounding * norm(a))
    for x in u, adjoint(vh):
        departure = norm(_subtract_product(np.eye(x.shape[-1]), adjoint(x), x))
        assert_at_most(departure, np.full_like(departure, 8 * rounding))


def assert_diagonalizes_pencil(a, b, w, v):
    bound = unit(a)
    a, b, w, v = map(widen, (a, b, w, v))
    condition = np.linalg.cond(b.astype(np.complex128))
    size = (norm(a) + np.abs(w).max(axis=-1) * norm(b)) * norm(v)
    assert_at_most(norm(a @ v - b @ v * w[..., None, :]), 3 * bound * size * condition**0.5)
    assert_at_most(norm(adjoint(v) @ b @ v - np.eye(v.shape[-1])), 8 * bound * condition)


def assert_same_spectrum(a, w, reference):
    difference = np.abs(widen(w) - widen(reference)).max(axis=-1)
    assert_at_most(difference, unit(a) * norm(widen(a)))
