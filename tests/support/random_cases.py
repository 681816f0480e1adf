"""Dense problems drawn from a seed, most of them at or beside a change of route."""

import dataclasses
import functools

import jax
import numpy as np
from support import matrices
from support.accuracy import (
    assert_diagonalizes,
    assert_least_squares,
    assert_same_spectrum,
    assert_solves,
    widen,
)

import jaxsolve
from jaxsolve._jax import _extension

# The last order of a size class, of a block's shared memory, or of a panel, for some dtype.
LAST_ORDERS = [
    2,
    3,
    4,
    6,
    8,
    12,
    16,
    24,
    32,
    32,
    48,
    64,
    64,
    80,
    96,
    112,
    128,
    144,
    160,
    192,
    224,
    256,
]
LAST_ROWS = [32, 64, 128, 256, 512, 1024, 2048]
KINDS = {"posv": "cholesky", "gesv": "lu", "gels": "qr"}
# The checks multiply in long double, which is slow.
MOST_EIGH_WORK, MOST_SOLVE_WORK = 3e7, 4e6


@dataclasses.dataclass(frozen=True)
class Case:
    operation: str
    dtype: type
    batch: int
    n: int
    rows: int | None = None
    columns: int = 1
    family: str = "gaussian"
    stored: bool = False
    options: tuple = ()

    def operands(self, rng):
        if self.operation.startswith("eig"):
            return (self._hermitian(rng),)
        shape = self.batch, self.rows or self.n, self.n
        a = self._definite(rng) if self.operation == "posv" else self._general(rng, shape)
        return a, matrices.gaussian(rng, (*shape[:2], self.columns), self.dtype)

    def _scales(self, rng, shape):
        return 2.0 ** rng.integers(-12, 12, shape) if self.family == "scaled" else np.ones(shape)

    def _spectrum(self, size):
        return np.geomspace(1, np.finfo(self.dtype).eps ** 0.5, size)

    def _definite(self, rng):
        if self.family == "hard":
            one = matrices.with_spectrum(rng, self._spectrum(self.n), self.dtype)
            return np.stack([one * 2 ** (i % 7) for i in range(self.batch)])
        scales = self._scales(rng, (self.batch, self.n, 1))
        a = matrices.positive_definite(rng, (self.batch,), self.n, self.dtype)
        return (scales * a * scales.mT).astype(self.dtype)

    def _general(self, rng, shape):
        rows, columns = shape[1:]
        if self.family == "hard":
            values = self._spectrum(min(rows, columns))
            one = matrices.with_singular_values(rng, max(rows, columns), values, self.dtype)
            return np.stack(
                [rng.permutation(one if rows >= columns else one.T) for _ in range(self.batch)]
            )
        scales = self._scales(
            rng, (self.batch, 1, columns) if rows >= columns else (self.batch, rows, 1)
        )
        return (matrices.gaussian(rng, shape, self.dtype) * scales).astype(self.dtype)

    def _hermitian(self, rng):
        if self.family == "hard" and self.n > 1:
            return rng.choice(matrices.hard_hermitian(rng, self.n, self.dtype), self.batch)
        scales = self._scales(rng, (self.batch, self.n, 1))
        a = matrices.hermitian(rng, (self.batch,), self.n, self.dtype)
        return (scales * a * scales.mT).astype(self.dtype)

    def function(self):
        options = dict(self.options)
        function = functools.partial(getattr(jaxsolve, self.operation), **options)
        if self.stored:
            return jax.jit(
                lambda a, b: jaxsolve.factorize(a, KINDS[self.operation], **options).solve(b)
            )
        return jax.jit(function)

    def given(self, a, *rest):
        """Return the operands with NaN wherever they must not be read."""
        uplo = dict(self.options).get("uplo")
        return matrices.spoil_other_triangle(a, uplo) if uplo else a, *rest

    def check(self, operands, result):
        a = operands[0]
        if self.operation == "eigh":
            assert_diagonalizes(a, *result)
        elif self.operation == "eigvalsh":
            lo, hi = dict(self.options).get("subset_by_index", (0, self.n - 1))
            scale = np.abs(widen(a)).max(axis=(1, 2))[:, None] + np.finfo(a.dtype).tiny
            unit = (widen(a) / scale[..., None]).astype(np.complex128)
            assert_same_spectrum(a, result, np.linalg.eigvalsh(unit)[:, lo : hi + 1] * scale)
        elif a.shape[1] > a.shape[2]:
            assert_least_squares(*operands, result)
        else:
            assert_solves(*operands, result)


def near(rng, limits):
    return max(1, int(rng.choice(limits) + rng.choice([-1, 0, 0, 1, 1])))


def draw(rng):
    operation = str(
        rng.choice(["posv", "gesv", "gels", "eigh", "eigvalsh"], p=[0.2, 0.25, 0.25, 0.2, 0.1])
    )
    is_spectral = operation.startswith("eig")
    n = near(rng, LAST_ORDERS) if rng.random() < 0.7 else int(np.exp(rng.uniform(0, np.log(300))))
    if not is_spectral and rng.random() < 0.04:
        n = near(rng, [512, 1024])
    rows = None
    if operation == "gels":
        rows = (
            near(rng, LAST_ROWS) if rng.random() < 0.6 else max(1, round(n * rng.uniform(0.5, 3)))
        )
    columns = int(rng.choice([1, 1, 1, 2, 4, 5, 32, 33, 70]))
    full = _extension.multiprocessors()
    batch = int(rng.choice([1, 1, 2, 3, 17, full, full + 1, 1000, 20_001]))
    most = (
        MOST_EIGH_WORK / (n + 8) ** 3
        if is_spectral
        else MOST_SOLVE_WORK / ((rows or n) * (n + 8) * columns)
    )
    options = {}
    if operation in ("posv", "eigh", "eigvalsh"):
        options["uplo"] = [None, "L", "U"][rng.integers(3)]
    if is_spectral and rng.random() < 0.25:
        options["subset_by_index"] = tuple(sorted(rng.integers(n, size=2).tolist()))
    if is_spectral and rng.random() < 0.1:
        options["method"] = "cusolver"
    stored = not is_spectral and bool(rng.random() < 0.3)
    if operation in ("posv", "gesv") and not stored and rng.random() < 0.1:
        options["refine"] = True
    dtype = matrices.DTYPES[rng.integers(4)]
    family = str(rng.choice(["gaussian", "scaled", "hard"]))
    batch = min(batch, max(1, int(most)))
    return Case(operation, dtype, batch, n, rows, columns, family, stored, tuple(options.items()))
