"""Seeded test matrices."""

import numpy as np

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def gaussian(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if np.issubdtype(dtype, np.complexfloating):
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def hermitian_part(a):
    return a / 2 + adjoint(a) / 2


def hermitian(rng, batch, n, dtype):
    return hermitian_part(gaussian(rng, (*batch, n, n), dtype))


def positive_definite(rng, batch, n, dtype):
    g = gaussian(rng, (*batch, n, n), dtype)
    return hermitian_part(g @ adjoint(g) / max(n, 1) + np.eye(n) / 10).astype(dtype)


def general(rng, batch, n, dtype):
    return gaussian(rng, (*batch, n, n), dtype)


def nearly_unitary(rng, batch, n, dtype):
    """Return a matrix whose columns overlap by about 1e-9, and the nearest unitary one."""
    q = np.linalg.qr(general(rng, batch, n, dtype))[0]
    return q + q @ (1e-9 * hermitian(rng, batch, n, dtype)), q


def with_spectrum(rng, spectrum, dtype):
    n = len(spectrum)
    q, _ = np.linalg.qr(gaussian(rng, (n, n), np.result_type(dtype, np.float64)))
    return hermitian_part((q * spectrum) @ adjoint(q)).astype(dtype)


def with_singular_values(rng, m, values, dtype):
    wide, n = np.result_type(dtype, np.float64), len(values)
    left, right = (np.linalg.qr(gaussian(rng, (rows, n), wide))[0] for rows in (m, n))
    return ((left * values) @ right).astype(dtype)


def spoil_other_triangle(a, uplo):
    """Put NaN in the triangle that `uplo` says is not read."""
    keep = np.tri(a.shape[-1], dtype=bool)
    return np.where(keep if uplo == "L" else keep.T, a, np.nan).astype(a.dtype)


def dependent_columns(rng, m, dtype):
    """Return seven m x 3 matrices, of which only the first and the last have full rank."""
    a = gaussian(rng, (7, m, 3), dtype)
    year = 2000 + np.arange(m) % 20
    a[1, :, 1] = 0
    a[2] = 1
    a[3, :, 2] = a[3, :, 0] - 2 * a[3, :, 1]
    a[4] = np.stack([year**0, year, year - 2000], axis=1)  # R's diagonal does not show this one
    a[5] = np.stack([year**0, year % 2, 1 - year % 2], axis=1)  # the dummy-variable trap
    return a


def hard_hermitian(rng, n, dtype):
    """Return a stack of the kinds of matrix that break eigensolvers."""
    limits = np.finfo(dtype)
    steps = np.arange(n)
    dense = hermitian(rng, (), n, dtype)
    unit = dense / np.abs(dense).max()
    gradings = [
        np.geomspace(1, float(limits.eps) ** power, n)[::way] for power in (2, 5) for way in (1, -1)
    ]
    band = np.eye(n, k=1) + np.eye(n, k=-1)
    kinds = [
        dense,
        np.zeros((n, n)),
        np.eye(n),
        np.ones((n, n)),
        np.diag(rng.standard_normal(n)),
        np.eye(n)[::-1],
        band,
        band + np.diag(np.abs(steps - (n - 1) / 2)),  # Wilkinson's close pairs
        np.eye(n) + limits.eps * dense,
        *(g[:, None] * dense * g for g in gradings),
        gradings[1][:, None] * band * gradings[1],
        np.full((n, n), 0.31),
        np.outer(steps % 3, steps % 3),
        np.exp(-((steps[:, None] - steps) ** 2) / 3),  # a Gaussian process's covariance
        *(np.diag(steps + 1.0) + dense * limits.tiny**power for power in (0.53, 0.8)),
        unit * (limits.max / (2 * n)),
        unit * (limits.tiny / limits.eps),
        with_spectrum(rng, np.geomspace(1, limits.eps, n), dtype),
        with_spectrum(rng, np.where(steps < n // 2, -1.0, 1.0), dtype),
        with_spectrum(rng, steps % 2 + steps * limits.eps, dtype),
        with_spectrum(rng, np.where(steps < 2, 1.0, 0.0), dtype),
        with_spectrum(rng, np.linspace(-1, 1, n), dtype),
        with_spectrum(rng, np.where(steps < n // 2, steps * limits.eps, steps / n), dtype),
        np.triu(np.tril(dense, 3), -3),
        # Long sums of equal terms, whose rounding errors do not cancel.
        0.9 + 0.1 * np.eye(n),
        (steps[:, None] < n // 3) != (steps < n // 3),
    ]
    if np.dtype(dtype).kind == "c":
        kinds += _hard_complex(rng, dense)
    return np.stack(kinds).astype(dtype)


def _hard_complex(rng, dense):
    n, half = len(dense), len(dense) // 2
    steps, phases = np.arange(n), np.exp(2j * np.pi * rng.random(n))
    same, skew = dense[:half, :half], dense[:half, n - half :] - dense[:half, n - half :].T
    kramers = np.pad(np.block([[same, skew], [-skew.conj(), same.conj()]]), (0, n % 2))
    circulant = dense[0][(steps[:, None] - steps) % n]
    hopping = np.eye(n, k=1) * phases
    return [
        dense.real,
        1j * dense.imag,
        kramers,
        hermitian_part(circulant),
        hermitian_part(hopping),
        hermitian_part(np.outer(phases, phases.conj())),
        1j * np.sign(steps[:, None] - steps),
    ]


def hard_for_svd(rng, m, n, dtype):
    """Return a stack of the families that LAPACK's own tests use, and a few more."""
    k, limits = min(m, n), np.finfo(dtype)
    eps, ones, places = float(limits.eps), np.ones(k), np.arange(k)
    spectra = [0 * ones, places == 0, places < k - 1, ones, 1 + 10 * eps * places]
    spectra += [np.geomspace(1, least, k) for least in (eps**0.5, eps, eps**2)]
    spectra += [np.where(places < k // 2, 1, least) for least in (eps**0.5, eps)]
    stack = [with_singular_values(rng, max(m, n), s, dtype) for s in spectra]
    stack = [x if m >= n else x.T for x in stack]
    dense = gaussian(rng, (m, n), dtype)
    rows, columns = np.geomspace(1, eps, m)[:, None], np.geomspace(1, eps, n)
    stack += [dense, dense * rows, dense * rows[::-1], dense * columns, dense * columns[::-1]]
    stack += [dense * rows[::-1] * columns[::-1], dense * rng.permutation(rows) * columns]
    diagonal, above = np.eye(m, n), np.eye(m, n, 1)
    glued = diagonal * (1 + np.abs(np.arange(n) % 7 - 3)) + above * np.where(
        np.arange(n) % 7, 1, eps
    )
    stack += [glued, (diagonal + above) * columns, (diagonal + above) * columns[::-1]]
    stack += [np.ones((m, n)), diagonal - np.triu(np.ones((m, n)), 1), above]
    t, s = np.linspace(0, 1, m)[:, None], np.linspace(0, 1, n)
    few = rng.integers(-1, 2, (m, (k + 1) // 2)) @ rng.integers(-1, 2, ((k + 1) // 2, n))
    stack += [np.exp(-20 * (t - s) ** 2), t ** np.arange(n)[::-1], few + np.eye(m, n) * (k == 1)]
    kahan = (diagonal - np.cos(1.2) * np.triu(np.ones((m, n)), 1)) * np.sin(1.2) ** np.arange(m)[
        :, None
    ]
    stack += [kahan, 0.9 + 0.1 * diagonal, diagonal[::-1], diagonal - np.eye(m, n, -1)]
    for choices in [0, 1], [1, eps**0.5, 3 * eps, eps]:
        stack.append(diagonal * rng.choice(choices, n) + above * rng.choice(choices, n))
    # The large kernel takes the columns from the last one back, so these stay bidiagonal.
    stack += [x[:, ::-1] for x in (glued, (diagonal + above) * columns, *stack[-2:])]
    stack += [dense * (limits.max / (8 * max(m, n))), dense * (limits.tiny / eps)]
    return np.stack(stack).astype(dtype)
