"""One small problem for each family. A trial returns its error as a fraction of its bound."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from jaxsolve.dense.cholesky import cholesky, posv
from jaxsolve.dense.eigh import eigh
from jaxsolve.dense.functions import hermitian_power
from jaxsolve.dense.lu import gesv
from jaxsolve.dense.qr import qr
from jaxsolve.dense.solve import gels
from jaxsolve.dense.svd import svd
from jaxsolve.exact import exact_solve

Matrices = np.ndarray[Any, Any]
# The kernels for a few lanes, for one block, and for many.
_DENSE_CASES = [(12, "float32"), (48, "complex128"), (384, "float32")]
_MEMBERS = 4


class Trial(NamedTuple):
    name: str
    errors: list[Callable[[], float]]
    needs_diffrax: bool = False


def gaussian(shape: tuple[int, ...], dtype: str) -> Matrices:
    rng = np.random.default_rng(shape)
    entries = rng.standard_normal(shape)
    return (entries + 1j * rng.standard_normal(shape) if "complex" in dtype else entries).astype(
        dtype
    )


def definite(a: Matrices) -> Matrices:
    """Return Hermitian matrices whose eigenvalues are between 1 and 9, or nearly."""
    n = a.shape[-1]
    return np.asarray((a + a.mT.conj()) / math.sqrt(2 * n) + 5 * np.eye(n), a.dtype)


def _wide(*arrays: Any) -> list[Matrices]:
    return [np.asarray(x, np.result_type(x.dtype, np.float64)) for x in arrays]


def _norm(a: Matrices) -> Matrices:
    return np.asarray(np.linalg.matrix_norm(a, ord=1))


def _in_units(errors: Matrices, a: Matrices) -> float:
    """Return the largest over N eps."""
    return float(np.max(errors) / (max(*a.shape[-2:], 16) * np.finfo(a.dtype).eps))


def _departure(q: Matrices) -> Matrices:
    return _norm(q.mT.conj() @ q - np.eye(q.shape[-1])) / 8


def _backward_error(given: Matrices, sides: Matrices, solution: Any) -> float:
    a, b, x = _wide(given, sides, solution)
    return _in_units(_norm(b - a @ x) / (_norm(a) * _norm(x) + _norm(b)), given)


def _sides(a: Matrices) -> Matrices:
    return gaussian((*a.shape[:-1], 2), a.dtype.name)


def _posv(a: Matrices) -> float:
    return _backward_error(definite(a), _sides(a), posv(definite(a), _sides(a)))


def _gesv(a: Matrices) -> float:
    a = np.roll(definite(a), 3, axis=-2)  # needs pivoting, but is far from singular
    return _backward_error(a, _sides(a), gesv(a, _sides(a)))


def _gels(square: Matrices) -> float:
    tall = square[..., ::2]
    a, b, x = _wide(tall, _sides(tall), gels(tall, _sides(tall)))
    scale = _norm(a.mT) * (_norm(a) * _norm(x) + _norm(b))
    return _in_units(_norm(a.mT.conj() @ (b - a @ x)) / scale, tall)


def _cholesky(given: Matrices) -> float:
    a, factor = _wide(definite(given), cholesky(definite(given)))
    return _in_units(_norm(a - factor @ factor.mT.conj()) / _norm(a), given)


def _qr(given: Matrices) -> float:
    a, q, r = _wide(given, *qr(given))
    return _in_units(np.maximum(_norm(a - q @ np.triu(r)) / _norm(a), _departure(q)), given)


def _eigh(given: Matrices) -> float:
    hermitian = given + given.mT.conj()
    a, w, v = _wide(hermitian, *eigh(hermitian))
    residual = _norm(a @ v - v * w[..., None, :]) / (3 * _norm(a))
    return _in_units(np.maximum(residual, _departure(v)), given)


def _svd(given: Matrices) -> float:
    a, u, s, vh = _wide(given, *svd(given))
    residual = _norm(a - u * s[..., None, :] @ vh) / (4 * _norm(a))
    return _in_units(np.stack([residual, _departure(u), _departure(vh.mT)]), given)


def _square_root(given: Matrices) -> float:
    a, root = _wide(definite(given), hermitian_power(definite(given), 0.5))
    # The residual of the eigenpairs counts once, and their departure from orthogonality twice.
    return _in_units(_norm(a - root @ root) / ((3 + 2 * 8) * _norm(a)), given)


def _dense(name: str, error_of: Callable[[Matrices], float]) -> Trial:
    def error(n: int, dtype: str) -> float:
        return error_of(gaussian((_MEMBERS, n, n), dtype))

    return Trial(name, [functools.partial(error, *case) for case in _DENSE_CASES])


def _exact() -> float:
    system = np.random.default_rng(0).integers(-100, 100, (40, 41))
    a, b = system[:, :-1], system[:, -1]
    x = exact_solve(a, b).to_fractions()
    return 0 if np.array_equal(a.astype(object) @ x, b) else math.inf


def _sparse(solver: str) -> float:
    sparse = importlib.import_module("jaxsolve.sparse")
    line = scipy.sparse.diags_array([-1.0, 2.5, -1], offsets=[-1, 0, 1], shape=(20, 20))
    grid, b = scipy.sparse.kronsum(line, line), gaussian((400,), "float64")
    options = {"rtol": 1e-14} if solver == "cg" else {}
    x = getattr(sparse, solver)(sparse.CSR.from_scipy(grid), b, **options)
    return _backward_error(grid.toarray(), b[:, None], np.asarray(x)[:, None])


def _stiff() -> float:
    """The solution is cos t, and the bound 30 times the tolerance."""
    diffrax, ode = map(importlib.import_module, ("diffrax", "jaxsolve.ode"))
    term = diffrax.ODETerm(lambda t, y, _: 1e4 * (jax.numpy.cos(t) - y) - jax.numpy.sin(t))
    controller = diffrax.PIDController(rtol=1e-8, atol=1e-8)
    solution = diffrax.diffeqsolve(
        term, ode.Rodas5P(), 0, 1, None, np.ones(2), stepsize_controller=controller
    )
    return float(np.abs(np.asarray(solution.ys) - math.cos(1)).max() / 30e-8)


TRIALS = [
    _dense("posv", _posv),
    _dense("gesv", _gesv),
    _dense("gels", _gels),
    _dense("cholesky", _cholesky),
    _dense("qr", _qr),
    _dense("eigh", _eigh),
    _dense("svd", _svd),
    _dense("hermitian_power", _square_root),
    Trial("exact_solve", [_exact]),
    Trial("sparse.solve", [functools.partial(_sparse, "solve")]),
    Trial("sparse.cg", [functools.partial(_sparse, "cg")]),
    Trial("ode.Rodas5P", [_stiff], needs_diffrax=True),
]
