"""The specification of each dense operation, which drives all the tests of tests/contracts."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
from support import matrices
from support.matrices import adjoint, hermitian_part

import jaxsolve
from jaxsolve._jax import _extension

# In float64, orders for a team of lanes, for a block, and for the blocked solvers.
SMALL, LARGE, BLOCKED = 5, 35, 230
OWN_GRADIENT = 32  # with several right-hand sides, the gradient in the matrix has a kernel
ON_GPU = jax.default_backend() == "gpu"
ON_KERNELS = _extension.has_gpu()  # which may be emulated


@dataclasses.dataclass(frozen=True)
class Operation:
    """Each function takes stacks `a` and `b`.

    Attributes:
        covers: The public functions that this stands for.
        ours: Gives one array, which no choice of phases affects.
        reference: The same in plain JAX.
        matrix: Makes an `a` for those two.
        reporting: Gives the raw outputs and an `Info`, for a positive definite `a`.
    """

    covers: str
    ours: Callable
    reference: Callable
    matrix: Callable
    reporting: Callable

    def operands(self, rng, batch, n, dtype=np.float64, columns=2):
        a = self.matrix(rng, batch, n, dtype)
        return a, matrices.gaussian(rng, (*batch, a.shape[-2], columns), dtype)


def _through_eigh(eigh):
    """Apply a function of the matrix to b, which the eigenvectors' phases do not affect."""

    def apply(a, b):
        w, v = eigh(a)
        return jnp.matmul(v * jnp.sin(w)[..., None, :], _matmul(adjoint(v), b))

    return apply


def _top_of_pencil(eigh):
    def apply(a, b):
        w, v = eigh(
            a, a @ adjoint(a) / a.shape[-1] + jnp.exp(-(jnp.abs(a) ** 2)) * _identity_like(a)
        )
        return jnp.matmul(v * w[..., None, :], _matmul(adjoint(v), b))

    return apply


def _reference_top_of_pencil(a, b):
    root = _function_of(b, lambda w: w**-0.5)
    w, v = jnp.linalg.eigh(root @ hermitian_part(a) @ root)
    return w[..., -2:], root @ v[..., -2:]


def _function_of(a, fn):
    w, v = jnp.linalg.eigh(a)
    return (v * fn(w)[..., None, :]) @ adjoint(v)


def _identity_like(a):
    return jnp.eye(a.shape[-1], dtype=a.dtype).reshape(*[1] * (a.ndim - 2), *a.shape[-1:] * 2)


def _for_each_member(function):
    def apply(a, b):
        return function(a, b) if a.ndim == 2 else jax.vmap(apply)(a, b)

    return apply


def _spectral(function, projector):
    """The function closes over a traced number."""

    def apply(a, b):
        shift = (b[0, 0] * a[0, 0]).real
        return (function(a, lambda w: jnp.sin(w + shift)) + projector(a)) @ b

    return _for_each_member(apply)


def _matmul(a, b):
    return jnp.einsum("...ij,...jk->...ik", a, b)


def _least_squares(a, b):
    if a.shape[-2] >= a.shape[-1]:
        return jnp.linalg.solve(adjoint(a) @ a, _matmul(adjoint(a), b))
    return _matmul(adjoint(a), jnp.linalg.solve(a @ adjoint(a), b))


def _well_conditioned(rng, batch, n, dtype):
    return matrices.general(rng, batch, n, dtype) + (3 * n**0.5 * np.eye(n)[::-1]).astype(dtype)


def _damped(a, b, damp):
    gram = adjoint(a) @ a + damp**2 * _identity_like(adjoint(a) @ a)
    return jnp.linalg.solve(gram, _matmul(adjoint(a), b))


def _with_determinant(x, sign, logarithm):
    weight = (sign + logarithm / 100)[..., None, None]
    return jnp.einsum("...ij,...ij->...ij", x, weight)


def _through_factors(kind):
    def apply(a, b):
        f = jaxsolve.factorize(a, kind)
        return _with_determinant(f.solve(b, vector=False), *f.slogdet())

    return apply


def _solve_and_slogdet(a, b):
    return _with_determinant(jnp.linalg.solve(a, b), *jnp.linalg.slogdet(a))


def _wide(rng, batch, n, dtype):
    return matrices.gaussian(rng, (*batch, n, 2 * n), dtype)


def _with_info(function, rows=slice(None), columns=slice(None), **options):
    def apply(a, b):
        return function(a[..., rows, columns], b[..., rows, :], return_info=True, **options)

    return apply


def _all_from_factors(kind):
    def apply(a, b):
        f = jaxsolve.factorize(a, kind)
        x, info = f.solve(b, return_info=True)
        return (x, *f.slogdet(), f.rcond()), info

    return apply


def _root_and_projector(a, _):
    root, info = jaxsolve.hermitian_power(a, -0.5, return_info=True)
    return (root, jaxsolve.spectral_projector(a, (0, 1))), info


def _through_cholesky(cholesky, cho_solve):
    def apply(a, b):
        factor = cholesky(a)
        return cho_solve((factor, True), b) + factor @ b

    return _for_each_member(apply)


def _through_lu(lu_factor, lu_solve):
    def apply(a, b):
        lu, piv = lu_factor(a)
        return lu_solve((lu, piv), b) + lu_solve((lu, piv), lu @ b, 2)

    return _for_each_member(apply)


def _with_shuffled_pivots(rng, batch, n, dtype):
    """Its rows are alike in length, so its pivots are LAPACK's."""
    a = matrices.general(rng, batch, n, dtype) + (3 * n**0.5 * np.eye(n)).astype(dtype)
    return a[..., rng.permutation(n), :]


def _through_qr(qr, solve_triangular):
    def apply(a, b):
        q, r = qr(a)
        y = adjoint(q) @ b
        return solve_triangular(r[:, : len(r)], y) + r @ adjoint(a) @ b / a.size

    return _for_each_member(apply)


def _inverse_and_slogdet(inv, slogdet):
    return lambda a, b: _with_determinant(_matmul(inv(a), b), *slogdet(a))


def _times_det(det):
    def apply(a, b):
        return det(a / (3 * a.shape[-1] ** 0.5)) * b

    return _for_each_member(apply)


def _through_svd(svd):
    def apply(a, b):
        u, s, vh = svd(a, full_matrices=False)
        return _matmul(adjoint(vh), _matmul(adjoint(u) * jnp.sin(s)[..., None], b))

    return apply


def _from_svd(polar, low_rank):
    def apply(a, b):
        u, p = polar(a)
        return _matmul(adjoint(u @ p @ p + low_rank(a, 2)), b)

    return apply


def _reference_polar(a):
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return u @ vh, (adjoint(vh) * s[..., None, :]) @ vh


def reference_low_rank(a, k):
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return (u * s[..., None, :])[..., :k] @ vh[..., :k, :]


def _polar_and_low_rank(a, _):
    a = a + _identity_like(a).cumsum(-1)  # zero has no derivative, though it does not fail
    factors, info = jaxsolve.polar(a, "left", return_info=True)
    return (*factors, jaxsolve.low_rank(a, 1)), info


def _tall(rng, batch, n, dtype):
    return matrices.gaussian(rng, (*batch, 2 * n, n), dtype)


def _factor_and_solve(factor, solve):
    def apply(a, b):
        factors, first = factor(a, return_info=True)
        x, second = solve(factors, b, return_info=True)
        return x, jax.tree.map(lambda x, y: jnp.where(first.ok, y, x), first, second)

    return apply


OPERATIONS = {
    "posv": Operation(
        "posv",
        lambda a, b: jaxsolve.posv(a, b, vector=False),
        lambda a, b: jnp.linalg.solve(hermitian_part(a), b),
        matrices.positive_definite,
        _with_info(jaxsolve.posv),
    ),
    "gesv": Operation(
        "gesv solve",
        lambda a, b: jaxsolve.gesv(a, b, vector=False),
        jnp.linalg.solve,
        _well_conditioned,
        _with_info(jaxsolve.solve),
    ),
    "gels-tall": Operation(
        "gels",
        lambda a, b: jaxsolve.gels(a, b, vector=False),
        _least_squares,
        _tall,
        _with_info(jaxsolve.gels, columns=slice(-1)),
    ),
    "gels-wide": Operation(
        "gels",
        lambda a, b: jaxsolve.gels(a, b, vector=False),
        _least_squares,
        _wide,
        _with_info(jaxsolve.gels, rows=slice(1, None)),
    ),
    "any-rank": Operation(
        "gels",
        lambda a, b: jaxsolve.gels(a, b, vector=False, method="svd", damp=0.5),
        lambda a, b: _damped(a, b, 0.5),
        _wide,
        _with_info(jaxsolve.gels, rows=slice(1, None), method="svd"),
    ),
    "refined": Operation(
        "gesv",
        lambda a, b: jaxsolve.gesv(a, b, vector=False, refine=True, rcond=1e-9),
        jnp.linalg.solve,
        _well_conditioned,
        _with_info(jaxsolve.gesv, refine=True, rcond=1e-9),
    ),
    "cholesky": Operation(
        "factorize",
        _through_factors("cholesky"),
        lambda a, b: _solve_and_slogdet(hermitian_part(a), b),
        matrices.positive_definite,
        _all_from_factors("cholesky"),
    ),
    "lu": Operation(
        "factorize",
        _through_factors("lu"),
        _solve_and_slogdet,
        _well_conditioned,
        _all_from_factors("lu"),
    ),
    "qr": Operation(
        "factorize",
        _through_factors("qr"),
        _solve_and_slogdet,
        _well_conditioned,
        _all_from_factors("qr"),
    ),
    "cho_solve": Operation(
        "cholesky cho_solve",
        _through_cholesky(jaxsolve.cholesky, jaxsolve.cho_solve),
        _through_cholesky(jnp.linalg.cholesky, jax.scipy.linalg.cho_solve),
        matrices.positive_definite,
        _factor_and_solve(
            jaxsolve.cholesky, lambda c, b, **options: jaxsolve.cho_solve((c, True), b, **options)
        ),
    ),
    "lu_solve": Operation(
        "lu_factor lu_solve",
        _through_lu(jaxsolve.lu_factor, jaxsolve.lu_solve),
        _through_lu(jax.scipy.linalg.lu_factor, jax.scipy.linalg.lu_solve),
        _with_shuffled_pivots,
        _factor_and_solve(jaxsolve.lu_factor, jaxsolve.lu_solve),
    ),
    "qr-tall": Operation(
        "qr solve_triangular",
        _through_qr(jaxsolve.qr, jaxsolve.solve_triangular),
        _through_qr(jnp.linalg.qr, jax.scipy.linalg.solve_triangular),
        _tall,
        lambda a, _: jaxsolve.qr((a + _identity_like(a))[..., :-1], "complete", return_info=True),
    ),
    "inv": Operation(
        "inv slogdet",
        _inverse_and_slogdet(jaxsolve.inv, jaxsolve.slogdet),
        _inverse_and_slogdet(jnp.linalg.inv, jnp.linalg.slogdet),
        _well_conditioned,
        lambda a, _: jaxsolve.inv(a, assume_a="pos", return_info=True),
    ),
    "det": Operation(
        "det",
        _times_det(jaxsolve.det),
        _times_det(jnp.linalg.det),
        _well_conditioned,
        lambda a, _: jaxsolve.det(a, return_info=True),
    ),
    "eigh": Operation(
        "eigh eigvalsh",
        _through_eigh(jaxsolve.eigh),
        _through_eigh(jnp.linalg.eigh),
        matrices.hermitian,
        lambda a, _: jaxsolve.eigvalsh(a, return_info=True),
    ),
    "pencil": Operation(
        "eigh",
        _top_of_pencil(
            lambda a, b: jaxsolve.eigh(a, b, subset_by_index=(a.shape[-1] - 2, a.shape[-1] - 1))
        ),
        _top_of_pencil(_reference_top_of_pencil),
        matrices.hermitian,
        lambda a, _: jaxsolve.eigh(a[..., ::-1, ::-1], a, return_info=True),
    ),
    "spectral": Operation(
        "hermitian_function hermitian_power spectral_projector",
        _spectral(jaxsolve.hermitian_function, lambda a: jaxsolve.spectral_projector(a, (0, 1))),
        _spectral(_function_of, lambda a: _function_of(a, lambda w: jnp.arange(w.size) < 2)),
        matrices.hermitian,
        _root_and_projector,
    ),
    "svd": Operation(
        "svd svdvals",
        _through_svd(jaxsolve.svd),
        _through_svd(jnp.linalg.svd),
        _wide,
        lambda a, _: jaxsolve.svdvals(a, return_info=True),
    ),
    "polar": Operation(
        "polar low_rank",
        _from_svd(jaxsolve.polar, jaxsolve.low_rank),
        _from_svd(_reference_polar, reference_low_rank),
        _tall,
        _polar_and_low_rank,
    ),
    "pinv": Operation(
        "pinv",
        lambda a, b: _matmul(jaxsolve.pinv(a), b),
        _least_squares,
        _tall,
        lambda a, _: jaxsolve.pinv(a, return_info=True),
    ),
}

_ROUTES = [(name, SMALL) for name in OPERATIONS] + [(n, LARGE) for n in ("posv", "gesv", "eigh")]
_ROUTES.append(("posv", OWN_GRADIENT))
if ON_KERNELS:  # elsewhere these are the same LAPACK calls
    _ROUTES += [("posv", BLOCKED), ("gesv", BLOCKED), ("gels-tall", LARGE), ("pencil", LARGE)]
    _ROUTES.append(("svd", LARGE))
# These take several times as long to compile, and have quick tests of their own.
_MARKS = dict.fromkeys(["any-rank", "pinv"], pytest.mark.exhaustive)
every_route = pytest.mark.parametrize(
    ("operation", "n"),
    [
        pytest.param(OPERATIONS[name], n, id=f"{name}-{n}", marks=_MARKS.get(name, ()))
        for name, n in _ROUTES
    ],
)


def assert_close(actual, expected, tolerance=1e-10):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()
