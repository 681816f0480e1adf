"""The benchmark's inputs, and the check of every member of an answer.

float32 answers are checked in float64 on the device. float64 answers are checked there too, and a
sample of their members again in NumPy's long double.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from cases import Case


def _adjoint(a: Any) -> Any:
    return a.conj().swapaxes(-1, -2)


def _with_spectra(case: Case) -> jax.Array:
    batch, n = case.shape
    rng, place, eps = np.random.default_rng(0), np.arange(n), np.finfo(case.dtype).eps
    draws = rng.standard_normal((batch, n))
    spectra = {
        "even": np.linspace(-1, 1, n) + 0 * draws,
        "geometric": np.geomspace(1, eps, n) + 0 * draws,
        "two clusters": np.sign(draws) + 10 * eps * draws,
        "rank-deficient": np.where(place < 3 * n // 4, draws, 0),
        "nearly deficient": np.where(place < 3 * n // 4, draws, 10 * eps * draws),
        "low rank": np.where(place < n // 8, draws, 0),
    }
    kinds = [draws, *spectra.values()]
    spectra["mixed"] = np.stack([kinds[i % len(kinds)][i] for i in range(batch)])
    spectra["low rank and noise"] = np.where(place < n // 8, draws, 1e-4 * draws)
    spectra["graded"] = np.sign(draws) * 1e-4 ** (8 * place / n)
    # One basis for all, since a QR factorisation for each would take longer than the benchmark.
    q, _ = jnp.linalg.qr(rng.standard_normal((n, n)))
    a = jnp.matmul(q * spectra[case.spectrum][:, None, :], q.T)
    return ((a + _adjoint(a)) / 2).astype(case.dtype)


def make_operands(case: Case) -> tuple[jax.Array, ...]:
    if case.spectrum != "dense":
        return (_with_spectra(case),)
    batch, rows, n = case.shape[0], case.shape[1], case.shape[-1]

    @jax.jit
    def make() -> tuple[jax.Array, ...]:
        a_key, b_key = jax.random.split(jax.random.key(0, impl="rbg"))
        a = jax.random.normal(a_key, (batch, rows, n), case.dtype)
        if case.operation.startswith("eig"):
            return (a + _adjoint(a),)
        if case.operation.endswith("posv"):
            gram = a @ _adjoint(a) / n + jnp.eye(n, dtype=a.dtype)
            a = (gram + _adjoint(gram)) / 2
        return a, jax.random.normal(b_key, (batch, rows, case.columns), case.dtype)

    return make()


def _norm(x: Any) -> Any:
    return abs(x).sum(axis=-2).max(axis=-1)


def eigh_errors(xp: Any, a: Any, w: Any, v: Any) -> tuple[Any, Any]:
    """Return each member's relative residual, and its departure from orthogonality."""
    residual = _norm(a @ v - v * w[:, None, :]) / _norm(a)
    return residual, _norm(_adjoint(v) @ v - xp.eye(v.shape[-1]))


def _errors(xp: Any, operation: str, operands: Any, answer: Any) -> Any:
    """Return each member's error, in units where docs/accuracy.md allows max(n, 16) eps."""
    a = operands[0]
    if operation == "eigh":
        residual, departure = eigh_errors(xp, a, *answer)
        is_sorted = (xp.diff(answer[0]) >= 0).all(axis=-1)
        return xp.where(is_sorted, xp.maximum(residual / 3, departure / 8), xp.inf)
    if operation == "eigvalsh":
        return abs(answer - xp.linalg.eigvalsh(a)).max(axis=-1) / _norm(a)
    b = operands[1]
    if operation == "grad posv":
        x, weights = xp.linalg.solve(a, b), xp.linalg.solve(a, xp.ones_like(b))
        outer = -weights @ _adjoint(x)
        return xp.maximum(
            _norm(answer[0] - (outer + _adjoint(outer)) / 2) / _norm(outer),
            _norm(answer[1] - weights) / _norm(weights),
        )
    residual, size = b - a @ answer, _norm(a) * _norm(answer) + _norm(b)
    if operation == "gels":
        return _norm(_adjoint(a) @ residual) / (_norm(_adjoint(a)) * size)
    return _norm(residual) / size


def _gate(case: Case) -> float:
    return max(case.shape[-1], 16) * float(np.finfo(case.dtype).eps)


def _without_singular_members(case: Case, operands: Any, answer: Any) -> tuple[Any, Any]:
    """A large batch of Gaussian matrices has a few that are singular to working precision."""
    failed = np.flatnonzero(jnp.isnan(answer[:, 0, 0]))
    if len(failed) == 0:
        return operands, answer
    conditions = np.linalg.cond(np.asarray(operands[0][failed], np.complex128))
    kept = np.delete(np.arange(len(answer)), failed[conditions > 0.01 / np.finfo(case.dtype).eps])
    return jax.tree.map(lambda x: x[kept], (operands, answer))


def worst_error(case: Case, operands: Any, answer: Any) -> float:
    """Return the largest error of any member, as a fraction of the accuracy gate."""
    if case.operation.endswith("gesv"):
        operands, answer = _without_singular_members(case, operands, answer)

    @jax.jit
    def on_device(arrays: Any) -> jax.Array:
        wide = jax.tree.map(lambda x: x.astype(np.result_type(x.dtype, np.float64)), arrays)
        return jnp.nan_to_num(_errors(jnp, case.operation, *wide), nan=jnp.inf).max()

    def sample(x: jax.Array) -> np.ndarray:
        members = max(1, 10**7 // (case.shape[1] * case.shape[-1] ** 2))
        return np.asarray(x[:members]).astype(np.result_type(x.dtype, np.longdouble))

    error = float(on_device((operands, answer)))
    if np.finfo(case.dtype).bits == 64:
        samples = jax.tree.map(sample, (operands, answer))
        error = max(error, float(_errors(np, case.operation, *samples).max()))
    return error / _gate(case)


def error_of_first_member(case: Case, operands: Any, answer: Any) -> float:
    """Return it as a fraction of the accuracy gate, without compiling anything."""
    first = jax.tree.map(lambda x: np.asarray(x)[:1], (operands, answer))
    wider = np.float64 if np.finfo(case.dtype).bits == 32 else np.longdouble
    wide = jax.tree.map(lambda x: x.astype(np.result_type(x, wider)), first)
    return float(_errors(np, case.operation, *wide).max()) / _gate(case)
