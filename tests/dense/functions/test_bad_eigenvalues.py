"""Matrix functions at negative eigenvalues, at those that rounding hides, and with floors."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import matrices
from support.matrices import DTYPES, adjoint, gaussian, hermitian_part
from support.operations import assert_close

import jaxsolve
from jaxsolve import Status
from jaxsolve.dense.functions._zero_eigenvalues import zero_unresolved

power = functools.partial(jaxsolve.hermitian_power, return_info=True)


@jax.jit
def ranks(a):
    return jnp.einsum("...ii", jaxsolve.hermitian_function(a, lambda w: w != 0)).real


def diagonals(values, dtype=np.float64):
    return np.array([np.diag(w) for w in values], dtype)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_which_powers_exist(dtype):
    negative, infinite = Status.NOT_POSITIVE_DEFINITE, Status.NOT_FINITE
    cases = [  # the diagonal, p, eps, relative_eps, and the result's diagonal or status
        ([-4, 9], 0.5, 0, 0, negative),
        ([-4, 9], -0.5, 0, 0, negative),
        ([-1e-4, 1], 1.5, 0, 0, negative),
        ([-1e-12, 1], 0.5, 0, 0, [0, 1]),
        ([-1e-12, 1], -0.5, 0, 0, infinite),
        ([-4, 9], 0.5, 1, 0, [1, 3]),
        ([-4, 16], 0.5, 1, 0.25, [2, 4]),
        ([-4, 16], 0.5, 9, 0.25, [3, 4]),
        ([-40, 16], -1, 0, 0.25, [1 / 4, 1 / 16]),
        ([-4, -9], 0.5, 0, 0.25, [0, 0]),
        ([-4, 9], -1, 0, 0, [-1 / 4, 1 / 9]),
        ([-4, 9], -2, 0, 0, [1 / 16, 1 / 81]),
        ([-4, 9], 3, 1, 0.5, [-64, 729]),
        ([1, 1e-10], -0.5, 0, 0, [1, 1e5]),
        ([1, -1e-30], -1, 0, 0, [1, -1e30]),
        ([0, 9], 0.5, 0, 0, [0, 3]),
        ([0, 9], -1, 0, 0, infinite),
        ([0, 0], -0.5, 0, 0.5, infinite),
        *(([4, 9], p, bad, 0, infinite) for p in (0.5, 2) for bad in (-1, np.nan, np.inf)),
        *(([4, 9], p, 1, bad, infinite) for p in (0.5, 2) for bad in (-1, np.nan, np.inf)),
    ]
    w, *numbers, outcomes = zip(*cases, strict=True)
    p, eps, relative = (jnp.array(x, dtype) for x in numbers)
    found, info = power(diagonals(w, dtype), p, eps=eps, relative_eps=relative)
    assert info.code.tolist() == [x if isinstance(x, Status) else 0 for x in outcomes]
    for result, outcome in zip(found, outcomes, strict=True):
        expected = np.nan if isinstance(outcome, Status) else np.diag(outcome)
        assert_allclose(result, expected, rtol=1e-5)


def test_singular_matrices_have_no_inverse_root_or_logarithm():
    assert power([[1.0, 3], [3, 9]], -0.5)[1].code == Status.NOT_FINITE
    ring = 2 * np.eye(20) - np.roll(np.eye(20), 1, 0) - np.roll(np.eye(20), -1, 0)
    logarithm = jax.jit(lambda a: jaxsolve.hermitian_function(a, jnp.log, return_info=True))
    found, info = logarithm(np.float32([ring, ring + np.eye(20) / 1024]))
    assert info.code.tolist() == [Status.NOT_FINITE, 0]
    assert_allclose(np.trace(found[1]), np.linalg.slogdet(ring + np.eye(20) / 1024)[1], atol=2e-3)


def test_a_step_counts_the_rank(rng):
    x = gaussian(rng, (100, 33), np.float32)
    assert_allclose(jnp.trace(jaxsolve.hermitian_function(x @ x.T, lambda w: w > 0)), 33, 1e-5)


def semidefinite(rng, n, dtype):
    """Return matrices of known rank, with the rounding errors of their making, and that rank."""
    rank = int(rng.integers(1, n // 2 + 1))
    x = gaussian(rng, (n, rank), dtype)
    long = gaussian(rng, (n, 2 * n + 20), dtype)
    places = rng.permutation(n)[:, None]
    weights = np.triu(rng.random((n, n)), 1).astype(dtype)
    weights += weights.T
    factors = [
        (x, rank),
        (x + 1, rank),
        (x @ long[:rank], rank),
        (long * (places < rank), rank),
        (long * (places > 0), n - 1),
        (long[np.arange(n) % rank], rank),
        (long * (2.0 ** rng.integers(-2, 3, (n, 1))).astype(dtype) * (places > 0), n - 1),
    ]
    pairs = [(hermitian_part(f @ adjoint(f)), rank) for f, rank in factors]
    pairs += [(np.diag(weights.sum(axis=1)) - weights, n - 1), (np.full((n, n), rng.random()), 1)]
    scale = 2.0 ** rng.integers(-40, 40)
    return [((a * scale).astype(dtype), rank) for a, rank in pairs]


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("n", "dtype"), [(2, "f4"), (3, "f8"), (8, "c8"), (40, "c16"), (100, "f8"), (300, "f4")]
)
def test_noise_is_zero_and_nothing_else_is(rng, n, dtype):
    cases = [case for _ in range(max(200 // n, 1)) for case in semidefinite(rng, n, dtype)]
    a, expected = map(np.array, zip(*cases, strict=True))
    assert_allclose(ranks(a), expected, atol=0.01)
    assert_allclose(ranks(-a), expected, atol=0.01)
    assert (power(a, -0.5)[1].code == Status.NOT_FINITE).all()
    roots = np.asarray(power(a, 0.5)[0])
    for root, matrix in zip(roots, a, strict=True):
        assert_close(root @ root, matrix, 20 * max(n, 16) * np.finfo(dtype).eps)

    eps = np.finfo(dtype).eps
    spectra = np.where(rng.random((len(a), n)) < 0.5, 1, 200 * eps)
    spectra[:, 0], spectra[::2, 1] = 1, -200 * eps
    near = np.array([matrices.with_spectrum(rng, w, dtype) for w in spectra])
    assert_allclose(ranks(near), n, atol=0.01)
    assert power(near, -1)[1].ok.all()
    assert power(near, -0.5)[1].ok.tolist() == (spectra.min(axis=1) > 0).tolist()
    lowered = a - 4 * eps ** (2 / 3) * np.linalg.norm(a, 2, (1, 2), True) * np.eye(n, dtype=dtype)
    assert (power(lowered.astype(dtype), 0.5)[1].code == Status.NOT_POSITIVE_DEFINITE).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [2, 20, 100])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_tiny_entry_of_a_diagonal_keeps_its_inverse_root(rng, n, dtype):
    w = rng.uniform(0.5, 1, (4, n))
    w[:, 0] = 1e-10
    w[2:, 2::3] = 1e-12
    w = rng.permuted(w, axis=1)
    found, _ = power(diagonals(w, dtype), -0.5)
    assert_allclose(np.einsum("...ii->...i", found), w**-0.5, rtol=1e-5)


def test_an_exact_vector_restores_a_value_that_the_solver_lost():
    a, lost = np.diag(np.float32([0, 1e-10, 1e-30, 1])), np.float32([1e-8, -1e-8, 0, 1])
    found, _ = zero_unresolved(lost, np.eye(4, dtype="f4"), a, 0, 0)
    assert_allclose(found, np.diag(a), rtol=1e-6)


def test_a_posterior_covariance_has_a_root():
    x = np.linspace(0, 1, 40)
    prior = np.exp(-((x[:, None] - x) ** 2) * 8)
    cross = prior[:, ::5]
    a = prior - cross @ np.linalg.solve(cross[::5], cross.T)
    root, _ = power(a, 0.5, uplo="L")
    assert_allclose(root @ root, a, atol=1e-13)


def test_a_product_in_low_precision_has_a_root_unless_it_is_indefinite(rng):
    def rounded(x):  # to the digits of TF32
        return np.float32(np.float16(x))

    x, mixing = rng.standard_normal((10, 20, 5)), rounded(rng.standard_normal((10, 20, 20)))
    a = rounded(mixing @ rounded(x @ x.mT)) @ mixing.mT
    root = np.asarray(power(a, 0.5)[0])
    assert_close(root @ root, a, 2e-3)
    lowered = a - np.linalg.norm(a, 2, (1, 2), True) * np.eye(20, dtype="f4") / 200
    assert (power(lowered, 0.5)[1].code == Status.NOT_POSITIVE_DEFINITE).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_graded_inverse_is_right_or_fails(rng, dtype):
    n, count = 6, 60
    scales = np.geomspace(1, np.finfo(dtype).eps ** 0.75, n)
    scales = np.array([scales] * count + [rng.permutation(scales) for _ in range(count)])
    b = matrices.positive_definite(rng, (2 * count,), n, dtype) + np.eye(n)
    b[:count:2] *= np.eye(n)
    units = scales[:, :, None] * scales[:, None, :]
    inverse, info = map(jax.device_get, power((b * units).astype(dtype), -1))
    assert info.ok[:count:2].all()
    # The trace is that of the smallest eigenvalue, of which at least the size is known.
    found, expected = (np.einsum("...ii", x).real for x in (inverse, np.linalg.inv(b) / units))
    assert_allclose(found[info.ok], expected[info.ok], rtol=0.6)


def test_a_graded_inverse_root_has_two_digits_or_fails(rng):
    n, count = 40, 60
    scales = rng.permuted(np.geomspace(1, np.geomspace(1e-1, 1e-4, count), n).T, axis=1)
    x = rng.standard_normal((count, n, 4 * n)) * scales[:, :, None]
    a = np.float32(hermitian_part(x @ x.mT))
    w, v = np.linalg.eigh(np.float64(a))
    found, info = map(jax.device_get, power(a, -0.5))
    assert info.ok[: count // 3].all()
    for root, expected in zip(
        found[info.ok], (v * w[:, None] ** -0.5 @ v.mT)[info.ok], strict=True
    ):
        assert_close(root, expected, 0.01)
    assert power(a, 0.5)[1].ok.all()
    assert power(a, -0.5, relative_eps=1e-6)[1].ok.all()


def test_a_singular_block_is_judged_at_its_own_scale():
    a = np.zeros((2, 3, 3), np.float32)
    a[:, 0, 0], a[0, 1:, 1:], a[1, 1:, 1:] = 1, [[1, 3], [3, 9]], [[1, 3], [3, 10]]
    a[:, 1:, 1:] *= 1e-6
    assert_allclose(ranks(a), [2, 3], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_rounding_to_half_precision_leaves_a_root(rng, dtype):
    x = rng.standard_normal((20, 12, 3))
    a = (x @ x.mT).astype(dtype)
    root = np.float64(power(a, 0.5)[0])
    assert_close(root @ root, np.float64(a), 4 * float(jnp.finfo(dtype).eps))


@pytest.mark.exhaustive
def test_derivatives_at_a_hidden_zero_are_those_at_zero(rng):
    q = np.linalg.qr(rng.standard_normal((8, 3, 3)))[0]
    a, step = q * np.array([0.0, 1, 4]) @ q.mT, q @ np.ones((3, 3)) @ q.mT

    @jax.jit
    def tangent(p):
        return q.mT @ jax.jvp(lambda a: power(a, p)[0], (a,), (step,))[1] @ q

    expected = [[0, 1, 2], [1, 1.5, 7 / 3], [2, 7 / 3, 3]]
    assert_allclose(tangent(1.5), np.broadcast_to(expected, a.shape), atol=1e-13)
    assert not np.isfinite(tangent(0.5)).any()


def test_a_step_at_zero_has_the_derivative_of_the_projector(rng):
    x, step = gaussian(rng, (2, 12, 5), np.complex128)

    def by_step(x):
        return jaxsolve.hermitian_function(x @ adjoint(x), lambda w: w > 0)

    def by_formula(x):
        return x @ jnp.linalg.solve(adjoint(x) @ x, adjoint(x))

    found, expected = (jax.jvp(jax.jit(f), (x,), (step,)) for f in (by_step, by_formula))
    assert_close(found, expected)


def value_and_two_derivatives(function, t):
    def first(t):
        return jax.jvp(function, (t,), (jnp.ones_like(t),))

    (value, slope), (_, curvature) = jax.jvp(first, (t,), (jnp.ones_like(t),))
    return value, slope, curvature


@pytest.mark.exhaustive
def test_derivatives_of_an_indefinite_inverse(rng):
    spectra = np.array([[-4, -4, 9], [-1, 1, 1], [-1, 1 + 1e-9, 3], [-1e-3, 1e-3, 2e-3]])
    a, step = diagonals(spectra), matrices.hermitian(rng, (4,), 3, np.float64)
    derivatives = jax.jit(
        lambda p: value_and_two_derivatives(lambda t: power(a + t * step, p)[0], 0.0)
    )
    for p in -1, -2:
        expected = value_and_two_derivatives(
            lambda t, p=p: jnp.linalg.matrix_power(a + t * step, p), 0.0
        )
        for found, wanted in zip(derivatives(p), expected, strict=True):
            for member in range(4):
                assert_close(found[member], wanted[member])


def test_a_relative_floor_tames_a_preconditioner_at_any_scale(rng):
    g = rng.standard_normal((64, 8))
    scales = np.array([1e-12, 1, 1e12])[:, None, None]
    w, v = np.linalg.eigh(g @ g.T)
    expected = v * np.maximum(w, 1e-6 * w[-1]) ** -0.25 @ v.T
    found, _ = power(np.float32(scales * (g @ g.T)), -0.25, relative_eps=1e-6)
    for member in found * scales**0.25:
        assert_close(member, expected, 1e-4)


def test_a_floor_below_the_noise_still_holds(rng):
    g = rng.standard_normal((64, 8))
    w, v = np.linalg.eigh(g @ g.T)
    found, _ = power(np.float32(g @ g.T), -0.25, eps=1e-6)
    assert_close(found, v * np.maximum(w, 1e-6) ** -0.25 @ v.T, 1e-4)


@pytest.mark.exhaustive
def test_a_relative_floor_moves_with_the_largest_eigenvalue(rng):
    a = matrices.with_spectrum(rng, np.array([-1.0, 0.1, 2, 4]), np.complex128)
    step, weights = matrices.hermitian(rng, (2,), 4, np.complex128)

    def ours(a, p, share):
        return jaxsolve.hermitian_power(a, p, eps=0.01, relative_eps=share)

    def reference(a, p, share):
        w, v = jnp.linalg.eigh(a)
        return v * (jnp.maximum(w, share * w[-1]) ** p)[None, :] @ adjoint(v)

    @functools.partial(jax.jit, static_argnums=0)
    def derivatives(function, t):
        gradient = jax.grad(lambda t: (function(a + t[0] * step, *t[1:]) * weights).sum().real)
        return jax.jacfwd(lambda t: [gradient(t)] * 2, has_aux=True)(t)

    t = np.array([0, -0.5, 0.1])
    for found, wanted in zip(derivatives(ours, t), derivatives(reference, t), strict=True):
        assert_close(found, wanted)


@pytest.mark.exhaustive
def test_an_idle_floor_and_a_failed_member_spoil_no_derivative():
    a = diagonals([[1, 1], [np.nan, 1]])

    def loss(t):
        root, info = power(a + (t - 1) * np.eye(2)[None], 0.5, relative_eps=0.1)
        return jnp.where(info.ok[:, None, None], root, 0).sum()

    assert_close(jax.jit(jax.value_and_grad(jax.grad(loss)))(1.0), (1, -0.5))


def test_a_relative_floor_at_a_symbolic_order():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, n"), np.float64)
    root = jax.jit(lambda a: jaxsolve.hermitian_power(a, 0.5, relative_eps=0.25))
    assert jax.eval_shape(root, shape).shape == shape.shape
