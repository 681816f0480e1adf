"""hermitian_function and hermitian_power, against divided differences in 600 bits."""

import itertools

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support import matrices
from support.accuracy import norm, unit
from support.matrices import DTYPES, adjoint
from support.operations import LARGE, SMALL, assert_close

import jaxsolve
from jaxsolve import Status


def exact_derivatives(fn, w, step):
    """Return f(A) and its two derivatives along `step`, at A = diag(w)."""
    n = len(w)
    with gmpy2.context(precision=600):
        x = [gmpy2.mpfr(float(t)) for t in w]
        x = [t + max(map(abs, x)) * i * gmpy2.mpfr(2) ** -200 for i, t in enumerate(x)]

        def difference(*points):
            if len(points) == 1:
                return fn(points[0])
            return (difference(*points[1:]) - difference(*points[:-1])) / (points[-1] - points[0])

        def at(*places):
            nudge = max(map(abs, x)) * gmpy2.mpfr(2) ** -210
            return difference(*(x[i] + k * nudge for k, i in enumerate(places)))

        e = np.array([[gmpy2.mpfr(float(t)) for t in row] for row in step])
        first, second = np.zeros((2, n, n))
        for i, j in itertools.product(range(n), repeat=2):
            first[i, j] = at(i, j) * e[i, j]
            second[i, j] = 2 * sum(at(i, k, j) * e[i, k] * e[k, j] for k in range(n))
        return np.diag([float(fn(t)) for t in x]), first, second


def along(function):
    """Return a function of a and a step, for the value and two derivatives."""

    def evaluate(a, step):
        def first(a):
            return jax.jvp(function, (a,), (step,))

        (value, tangent), (_, second) = jax.jvp(first, (a,), (step,))
        return value, tangent, second

    return jax.jit(evaluate)


def assert_accurate(found, expected, dtype):
    """The powers of eps are where each quadrature's error meets that of its quotient."""
    for actual, wanted, power in zip(found, expected, (1, 6 / 7, 2 / 3), strict=True):
        assert_close(actual, wanted, 16 * float(np.finfo(dtype).eps) ** power)


def spectra_with_every_gap(dtype):
    gaps = [0, *np.geomspace(np.finfo(dtype).eps, 1, 40)]
    return np.array([[1, 1 + gap, 1 + 2.5 * gap, 4] for gap in gaps], dtype)


FUNCTIONS = {
    "log": (jnp.log, gmpy2.log, 1),
    "log of tiny": (jnp.log, gmpy2.log, 2.0**-40),
    "sqrt of huge": (jnp.sqrt, gmpy2.sqrt, 2.0**40),
    "exp": (jnp.exp, gmpy2.exp, 1),
    "exp of tiny": (jnp.exp, gmpy2.exp, 2.0**-40),
    "sin": (lambda w: jnp.sin(4 * w), lambda w: gmpy2.sin(4 * w), 1),
    "log of huge": (jnp.log, gmpy2.log, 2.0**100),
    "log of least": (jnp.log, gmpy2.log, 2.0**-100),
    "kink": (lambda w: jnp.maximum(w, 1.25) ** 2, lambda w: max(w, 1.25) ** 2, 1),
    "inverse of huge": (lambda w: 1 / w, lambda w: 1 / w, 2.0**47),
    "stairs": (lambda w: jnp.floor(20.3 * w), lambda w: gmpy2.floor(20.3 * w), 1),
    "step": (lambda w: w > 1.25, lambda w: gmpy2.mpfr(int(w > 1.25)), 1),
}


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_at_every_gap(rng, name, dtype):
    fn, exact, scale = FUNCTIONS[name]
    step = matrices.hermitian(rng, (), 4, dtype) * scale
    derivatives = along(lambda a: jaxsolve.hermitian_function(a, fn))
    for w in spectra_with_every_gap(dtype) * scale:
        assert_accurate(derivatives(np.diag(w), step), exact_derivatives(exact, w, step), dtype)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_at_every_scale(rng, dtype):
    derivatives = jax.jit(lambda p, *x: along(lambda a: jaxsolve.hermitian_power(a, p))(*x))
    most = 0.85 * np.finfo(dtype).maxexp
    for p, size in itertools.product([0.5, -0.25, -1.0, 1.5, 3.0], [-most, 0, most]):
        scale = 2.0 ** round(size / max(abs(p), 1))
        step = matrices.hermitian(rng, (), 4, dtype) * scale
        for w in spectra_with_every_gap(dtype)[::4] * scale:
            expected = exact_derivatives(lambda x, p=p: x**p, w, step)
            assert_accurate(derivatives(p, np.diag(w), step), expected, dtype)


def exact_gelu(x):
    return x * (1 + gmpy2.tanh(gmpy2.sqrt(2 / gmpy2.const_pi()) * (x + 0.044715 * x**3))) / 2


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("fn", "exact", "centre"),
    [
        (jnp.tanh, gmpy2.tanh, 3),
        (jax.nn.gelu, exact_gelu, -4),
        (lambda w: jnp.log(1 + w), gmpy2.log1p, 1e-5),
        (lambda w: jnp.exp(w) - 1, gmpy2.expm1, 1e-13),
        (lambda w: jnp.polyval(np.array([1, -3, 3, -1], w.dtype), w), lambda w: (w - 1) ** 3, 1.1),
        (jax.scipy.special.gammaln, gmpy2.lngamma, 1.5),
        (jax.checkpoint(lambda w: jnp.log(1 + w)), gmpy2.log1p, 0.01),
        (lambda w: w - jnp.log(1 + w), lambda w: w - gmpy2.log1p(w), 1e-9),
    ],
    ids=["tanh", "gelu", "log", "exp", "polyval", "gammaln", "checkpoint", "slope too"],
)
def test_functions_that_cancel_inside(rng, fn, exact, centre, dtype):
    step = matrices.hermitian(rng, (), 3, dtype)
    derivatives = along(lambda a: jaxsolve.hermitian_function(a, fn))
    for w in spectra_with_every_gap(dtype)[:, :3] * centre:
        found, expected = derivatives(np.diag(w), step), exact_derivatives(exact, w, step)
        # Their own errors are those of numbers near 1.
        assert_accurate(*([np.append(x, 1) for x in xs] for xs in (found, expected)), dtype)


def test_a_slope_that_underflows_is_not_taken_for_zero():
    def tangent(scale):
        a = np.diag(np.float32([1, 2])) * scale
        return jax.jvp(lambda a: jaxsolve.hermitian_function(a, lambda w: 1 / w), (a,), (a,))[1]

    assert_close(jax.jit(tangent)(1e12), np.diag([-1e-12, -0.5e-12]), 1e-6)
    assert np.isnan(jax.jit(tangent)(1e25)).all()


def test_hidden_cancellation_at_a_tie_at_zero(rng):
    a, step = np.diag([0, 1e-17, 3e-16, 1]), matrices.hermitian(rng, (), 4, np.float64)
    fn = jax.checkpoint(lambda w: jnp.exp(w) - 1)
    found = along(lambda a: jaxsolve.hermitian_function(a, fn))(a, step)
    assert_accurate(found, exact_derivatives(gmpy2.expm1, np.diag(a), step), np.float64)


@pytest.mark.exhaustive
def test_a_function_may_use_the_name_of_a_mapped_axis():
    def trace(a):
        return jnp.trace(jaxsolve.hermitian_function(a, lambda w: w * jax.lax.axis_index("i")))

    for axis, a in (0, np.ones((3, 2, 2))), (None, np.ones((2, 2))):
        mapped = jax.vmap(jax.value_and_grad(trace), axis, axis_name="i", axis_size=3)
        value, gradient = jax.jit(mapped)(a)
        assert_close(value, [0, 2, 4])
        assert_close(gradient[:, 0, 0], [0, 1, 2])


def test_a_function_may_close_over_a_key():
    def trace(a, key):
        return jnp.trace(jaxsolve.hermitian_function(a, lambda w: w * jax.random.normal(key)))

    key = jax.random.key(0)
    assert_close(jax.jit(jax.grad(trace))(np.eye(2), key), jax.random.normal(key) * np.eye(2))


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [SMALL, 2 * LARGE])
def test_a_complex_exponential_with_ties_in_any_basis(rng, n, dtype):
    a = matrices.with_spectrum(rng, np.arange(n) % 3 - 1.0, dtype)
    step = matrices.hermitian(rng, (), n, dtype)
    found = along(lambda a: jaxsolve.hermitian_function(a, lambda w: jnp.exp(1j * w)))(a, step)
    assert found[0].dtype == np.result_type(dtype, np.complex64)
    blocks = scipy.linalg.expm(1j * (np.kron(np.eye(3), a) + np.kron(np.eye(3, k=1), step)))
    value, first, half_of_second = np.split(blocks[:n], 3, axis=1)
    for actual, wanted in zip(found, (value, first, 2 * half_of_second), strict=True):
        assert_close(actual, wanted, 3 * unit(a) * norm(a))


@pytest.mark.sample(1)
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_parameters_and_the_matrix_together(rng, outer, inner):
    a = matrices.with_spectrum(rng, np.array([1, 1, 1 + 1e-9, 3]), np.float64)
    step, weights = matrices.hermitian(rng, (2,), 4, np.float64)

    def loss(exponential, t):
        return (exponential(a + t[0] * step, t[1], t[2:]) * weights).sum()

    def ours(a, rate, factors):
        return jaxsolve.hermitian_function(a, lambda w: factors.prod() * jnp.exp(rate * w))

    def reference(a, rate, factors):
        return factors.prod() * jax.scipy.linalg.expm(rate * a)

    hessian = jax.jit(outer(inner(loss, 1), 1), static_argnums=0)
    # At a rate or a factor of zero, the function alone does not show what is near.
    for t in np.array([[0, 0.7, 2, 3], [0, 0, 1, 1], [0, 2, 0, 1]]):
        assert_close(hessian(ours, t), hessian(reference, t))


@pytest.mark.exhaustive
def test_the_exponent_and_the_floor_have_derivatives():
    def loss(t):
        return jnp.trace(jaxsolve.hermitian_power(np.diag([-1.0, 4]) * t[2], t[0], eps=t[1]))

    def reference(t):
        return t[1] ** t[0] + (4 * t[2]) ** t[0]

    t = np.array([-0.5, 0.25, 1])
    assert_close(jax.jit(jax.hessian(loss))(t), jax.hessian(reference)(t))


def test_what_is_clamped():
    a, powers = np.diag([-2.0, 0, 4]), np.array([0, 1, 2, 3, 0.5, -1])
    found = jaxsolve.hermitian_power(a, powers, eps=0.25)
    expected = [[1, 1, 1], [-2, 0, 4], [4, 0, 16], [-8, 0, 64], [0.5, 0.5, 2], [4, 4, 0.25]]
    assert_close(found, np.eye(3) * np.array(expected)[:, None])


def test_whole_powers_have_derivatives_at_zero_and_below(rng):
    a, step = np.diag([-2.0, 0, 0, 4]), matrices.hermitian(rng, (), 4, np.float64)
    ours = jax.jit(lambda p: along(lambda a: jaxsolve.hermitian_power(a, p))(a, step))
    for p in range(4):
        expected = along(lambda a, p=p: jnp.linalg.matrix_power(a, p))(a, step)
        np.testing.assert_allclose(ours(p), expected, atol=1e-13)


@pytest.mark.exhaustive
def test_a_clamped_eigenvalue_does_not_move():
    gradient = jax.grad(lambda a: jaxsolve.hermitian_power(a, 0.5, eps=1).sum())(np.diag([-1.0, 4]))
    assert_close(gradient, [[0, 0.2], [0.2, 0.25]])


def test_failures_stay_alone():
    a = np.array([np.diag(w) for w in ([1, 4], [0, 1], [np.nan, 1], [1, 4])])
    root, info = jaxsolve.hermitian_power(a, -0.5, eps=jnp.array([0, 0, 0, -1]), return_info=True)
    assert info.code.tolist() == [0, *[Status.NOT_FINITE] * 3]
    assert_close(root[0], np.diag([1, 0.5]))
    assert np.isnan(root[1:]).all()
    _, info = jaxsolve.spectral_projector(a, (0, 0), return_info=True)
    assert info.ok.tolist() == [True, True, False, True]


@pytest.mark.sample(1)
@pytest.mark.parametrize("uplo", ["L", "U"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, **options: jaxsolve.hermitian_power(a, 2, **options),
        lambda a, **options: jaxsolve.spectral_projector(a, (1, 2), **options),
    ],
    ids=["power", "projector"],
)
def test_one_triangle_is_read_and_the_result_is_hermitian(rng, function, uplo):
    a, step = matrices.hermitian(rng, (2,), SMALL, np.complex128)
    given, moved = (matrices.spoil_other_triangle(x, uplo) for x in (a, step))
    found = jax.jvp(lambda a: function(a, uplo=uplo), (given,), (moved,))
    assert_close(found, jax.jvp(function, (a,), (step,)))
    np.testing.assert_array_equal(found[0], adjoint(found[0]))


def test_types_and_empty_matrices():
    assert jaxsolve.hermitian_power(np.eye(2, dtype="f4"), np.float64(0.5)).dtype == np.float32
    assert jaxsolve.hermitian_power(np.eye(2, dtype="f2"), 0.5).dtype == np.float16
    assert_close(jaxsolve.hermitian_function([[2, 1], [1, 2]], jnp.square), [[5, 4], [4, 5]])
    assert jaxsolve.hermitian_function(np.ones((2, 0, 0)), jnp.exp).shape == (2, 0, 0)
    assert jaxsolve.hermitian_power(np.ones((0, 3, 3)), 0.5).shape == (0, 3, 3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_strict_promotion(rng, dtype):
    a, step = matrices.positive_definite(rng, (2,), 3, dtype)

    def functions(a):
        power = jaxsolve.hermitian_power(a, -0.5, eps=0.1, relative_eps=0.1)
        turn = jaxsolve.hermitian_function(a, lambda w: jnp.exp(jax.lax.complex(0 * w, w)))
        return power, turn, jaxsolve.spectral_projector(a, (0, 1))

    def gradient(a):
        return jax.grad(lambda a: sum(x.real.sum() for x in functions(a)))(a)

    with jax.numpy_dtype_promotion("strict"):
        power, turn, _ = jax.jit(functions)(a)
        assert jax.eval_shape(lambda a: jax.jvp(gradient, (a,), (step,)), a)[1].dtype == dtype
    assert_close(turn, scipy.linalg.expm(1j * a), 1e-5)
    w, v = np.linalg.eigh(a)
    assert_close(power, v * np.maximum(w, 0.1 * max(w[-1], 1)) ** -0.5 @ adjoint(v), 1e-5)


@pytest.mark.exhaustive
def test_a_third_derivative_is_refused():
    def trace(t):
        return jaxsolve.hermitian_power(t * np.eye(2), 0.5).sum()

    with pytest.raises(NotImplementedError, match="second order only"):
        jax.make_jaxpr(jax.jacfwd(jax.jacfwd(jax.grad(trace))))(1.0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: jaxsolve.hermitian_function(a, 2), TypeError, "must be a function"),
        (lambda a: jaxsolve.hermitian_function(a, lambda w: w / w.max()), ValueError, "at a time"),
        (lambda a: jaxsolve.hermitian_function(a, lambda w: w * a[0, 0]), ValueError, "one number"),
        (lambda a: jaxsolve.hermitian_function(a[0, 0], jnp.exp), ValueError, "two axes"),
        (lambda a: jaxsolve.hermitian_power(a, 1j), TypeError, "must be real"),
        (lambda a: jaxsolve.hermitian_power(a, [1, 2, 3]), ValueError, "each member"),
        (lambda a: jaxsolve.hermitian_power(a, 0.5, eps=-1), ValueError, "at least 0"),
        (lambda a: jaxsolve.hermitian_power(a, 0.5, eps=np.nan), ValueError, "finite"),
        (lambda a: jaxsolve.hermitian_power(a, 1, relative_eps=-1), ValueError, "`relative_eps`"),
        (lambda a: jaxsolve.hermitian_power(a, 1, relative_eps=[0] * 3), ValueError, "each member"),
        (lambda a: jaxsolve.hermitian_power(a, 1, uplo="lower"), ValueError, "uplo"),
        (lambda a: jaxsolve.spectral_projector(a, None), TypeError, "two integers"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3, 3)))


def test_a_second_derivative_along_two_directions(rng):
    a, p, q = matrices.hermitian(rng, (3,), 3, np.float64)

    def slope(a):
        return jax.jvp(lambda a: jaxsolve.hermitian_function(a, jnp.square), (a,), (p,))[1]

    assert_close(jax.jit(lambda a: jax.jvp(slope, (a,), (q,))[1])(a), p @ q + q @ p, 1e-8)


def test_an_empty_result_has_the_dtype_of_any_other():
    a = np.ones((2, 0, 0), np.float32)
    assert jaxsolve.hermitian_function(a, lambda w: jnp.exp(1j * w)).dtype == np.complex64
    assert jaxsolve.hermitian_power(a, 0.5).dtype == np.float32
