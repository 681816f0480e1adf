"""Rosenbrock23 in diffrax."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from support.integrations import DIFFUSION, WAYS, one_step, robertson, solve
from support.sparse_matrices import assert_close, normal, poisson

from jaxsolve import ode, sparse
from jaxsolve.ode import Rosenbrock23


def test_orders_of_the_step_its_error_estimate_and_its_dense_output():
    def exact(t):
        return 1 / (2 - jnp.sin(t))

    @jax.jit
    def errors(h):
        y1, estimate, dense, _ = one_step(lambda t, y, _: jnp.cos(t) * y**2, exact(0.3), h)
        error = exact(0.3 + h) - y1
        return jnp.array(
            [error, estimate - error, dense.evaluate(0.3 + h / 3) - exact(0.3 + h / 3)]
        )

    np.testing.assert_allclose(np.log2(errors(0.004) / errors(0.002)), [3, 4, 3], atol=0.05)


def test_it_is_l_stable():
    assert abs(one_step(lambda t, y, _: -1e12 * y, jnp.array(1.0), 1.0)[0]) < 1e-10


def test_a_stiff_forcing_needs_the_derivative_in_time():
    solution = solve(lambda t, y, _: -1e6 * (y - t) + 1, 0.0, t1=10.0)
    assert abs(solution.ys[0] - 10) < 1e-9
    assert solution.stats["num_steps"] < 15


def test_a_forcing_whose_slope_starts_infinite():
    def final(p):
        return solve(lambda t, y, p: p * jnp.sqrt(t), 0.0, args=p).ys[0]

    np.testing.assert_allclose(jax.value_and_grad(final)(3.0), [2, 2 / 3], rtol=1e-4)


def test_a_fall_from_rest_where_the_drag_has_no_jacobian():
    solution = solve(lambda t, v, _: jnp.array([0, -1]) - jnp.linalg.norm(v) * v, jnp.zeros(2))
    np.testing.assert_allclose(solution.ys[0], [0, -np.tanh(1)], atol=1e-4)


@pytest.mark.exhaustive
def test_robertson_as_a_pytree():
    def field(t, y, _=None):
        return list(robertson(t, y))

    times = np.array([0.4, 40, 4000])
    expected = scipy.integrate.solve_ivp(
        field, (0, 4000), [1, 0, 0], "Radau", times, rtol=1e-10, atol=1e-14
    )
    solver = Rosenbrock23([[1, 1, 1], [1, 1, 1], [0, 1, 0]])
    solution = solve(
        field, [1.0, 0.0, 0.0], solver, t1=4000.0, atol=1e-11, saveat=diffrax.SaveAt(ts=times)
    )
    np.testing.assert_allclose(solution.ys, expected.y, rtol=1e-4)
    assert solution.stats["num_steps"] < 2000  # stability would hold an explicit method to millions


def test_backwards_in_time_with_dense_output():
    saveat = diffrax.SaveAt(dense=True)
    solution = solve(lambda t, y, _: t * y, np.exp(2.0), t0=2.0, t1=0.0, saveat=saveat)
    assert abs(solution.evaluate(1.0) / np.exp(0.5) - 1) < 1e-3
    assert abs(solution.derivative(1.0) / np.exp(0.5) - 1) < 1e-3


@pytest.mark.parametrize(
    "way", [pytest.param(w, marks=[] if w == "direct" else pytest.mark.exhaustive) for w in WAYS]
)
def test_values_and_gradients_in_single_and_double(rng, way):
    dense, y0 = DIFFUSION.toarray(), normal(rng, 16)

    def exact(rate, y0):
        return (jax.scipy.linalg.expm(0.02 * rate * dense) @ y0)[5]

    def ours(rate, y0, rtol):
        a, solver = sparse.CSR.from_scipy(DIFFUSION.astype(y0.dtype)), Rosenbrock23(**WAYS[way])
        span = np.array([0, 0.02], y0.dtype)
        solution = solve(
            lambda t, y, k: k * (a @ y), y0, solver, *span, None, rtol, rtol, args=rate
        )
        return solution.ys[0, 5]

    value, gradients = jax.value_and_grad(ours, (0, 1))(1.5, y0, 1e-8)
    for actual, expected in zip(gradients, jax.grad(exact, (0, 1))(1.5, y0), strict=True):
        assert_close(actual, expected, 1e-3)
    assert abs(value - exact(1.5, y0)) < 1e-5
    single = ours(np.float32(1.5), y0.astype(np.float32), 1e-5)
    assert single.dtype == np.float32
    assert abs(single - value) < 1e-3


@pytest.mark.filterwarnings("ignore:Complex dtype support")
def test_a_complex_state(rng):
    a, y0 = sparse.CSR.from_scipy(0.01j * DIFFUSION), normal(rng, 16, np.complex128)
    solution = solve(lambda t, y, _: a @ y, y0, Rosenbrock23(a))
    assert_close(solution.ys[0], scipy.linalg.expm(a.to_scipy().toarray()) @ y0, 1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("way", ["dense", "direct", "ilu0"])
def test_mapped_parameters_in_forward_mode(way):
    def final(rate):
        solver, adjoint = Rosenbrock23(**WAYS[way]), diffrax.ForwardMode()
        return solve(
            lambda t, y, k: -k * y**2, jnp.ones(16), solver, args=rate, adjoint=adjoint
        ).ys[0, 0]

    rates = np.array([0.5, 3, 100])
    values, slopes = jax.vmap(lambda k: jax.jvp(final, (k,), (1.0,)))(rates)
    np.testing.assert_allclose(
        [values, slopes], [1 / (1 + rates), -1 / (1 + rates) ** 2], rtol=1e-3
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("way", ["matrix-free", "gmres", "ilu0"])
def test_gmres_holds_each_entry_to_its_own_size(rng, way):
    dense, y0 = DIFFUSION.toarray(), 1 + rng.random(16)

    @jax.jit
    def step(units):
        def end(y0):
            def field(t, y, _):
                return units * (dense @ (y / units))

            return one_step(field, units * y0, 0.1, Rosenbrock23(**WAYS[way]))[0] / units

        y1, pull_back = jax.vjp(end, y0)
        return y1, pull_back(y0)[0]

    expected = step(np.ones(16))
    for exponents in rng.integers(-30, 31, 16), np.repeat([0, -40], 8):
        for ours, plain in zip(step(2.0**exponents), expected, strict=True):
            assert_close(ours, plain, 1e-6)


def test_a_rejected_step_spares_the_gradient():
    def final(rate):
        solution = solve(lambda t, y, k: k * y, 1.0, dt0=1.0, args=rate, rtol=1e-8)
        return solution.ys[0], solution.stats["num_rejected_steps"]

    rate = 1 / ode._tableaux.ROSENBROCK23.gamma  # so that the first step's matrix is singular
    gradient, rejected = jax.grad(final, has_aux=True)(rate)
    assert rejected > 0
    assert_close(gradient, np.exp(rate), 1e-4)


@pytest.mark.exhaustive
def test_a_failed_iteration_rejects_the_step(rng):
    dense, y0 = DIFFUSION.toarray(), normal(rng, 16)
    solver = Rosenbrock23(linear_solver="gmres", linear_max_steps=4)

    def run(**options):
        return solve(lambda t, y, _: dense @ y, y0, solver, t1=0.02, dt0=0.02, **options)

    solution = run(rtol=1e-2, atol=1e-2)
    assert solution.stats["num_rejected_steps"] > 2
    assert_close(solution.ys[0], scipy.linalg.expm(0.02 * dense) @ y0, 1e-2)
    forced = run(stepsize_controller=diffrax.ConstantStepSize(), throw=False)
    assert forced.result == diffrax.RESULTS.singular
    assert np.isnan(forced.ys).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("pattern", [None, np.eye(2)], ids=["dense", "sparse"])
def test_a_singular_stage_matrix_is_an_infinite_error(pattern):
    gamma = ode._tableaux.ROSENBROCK23.gamma
    term, solver = diffrax.ODETerm(lambda t, y, _: y / gamma), Rosenbrock23(pattern)
    state = solver.init(term, 0.0, 1.0, jnp.ones(2), None)
    assert np.isposinf(solver.step(term, 0.0, 1.0, jnp.ones(2), None, state, False)[1]).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("pattern", [None, poisson(20)], ids=["fixed", "updated"])
def test_a_preconditioner_of_ones_own(rng, pattern):
    a, y0 = sparse.CSR.from_scipy(-1e4 * poisson(20)), jnp.asarray(normal(rng, 400))
    given = sparse.amg((-0.3 * a).add_diagonal(1))

    def step(**options):
        solver = Rosenbrock23(pattern, "gmres", linear_max_steps=12, **options)
        return jax.jit(lambda y: one_step(lambda t, y, _: a @ y, y, 1.0, solver)[0])(y0)

    expected = one_step(lambda t, y, _: a @ y, y0, 1.0, Rosenbrock23(a))[0]
    assert np.abs(step(preconditioner=given) - expected).max() < 1e-5
    assert np.isnan(step()).all()


def test_an_entry_that_leaves_the_pattern_later_is_an_error():
    with pytest.raises(Exception, match="entry outside the `pattern`"):
        solve(lambda t, y, _: -y[::-1] * (t > 0.5), jnp.arange(4.0), Rosenbrock23(np.eye(4)))
    with pytest.raises(ValueError, match="holds 4 numbers"):
        solve(lambda t, y, _: -y, jnp.arange(4.0), Rosenbrock23(np.eye(3)))


@pytest.mark.exhaustive
def test_a_vector_field_with_an_inexact_derivative(rng):
    a, y0 = sparse.CSR.from_scipy(poisson(4)), rng.normal(size=16)

    def end(**options):
        solver = Rosenbrock23(np.ones((16, 16)), **options)
        return solve(lambda t, y, _: -sparse.cg(a, y, rtol=1e-3), y0, solver, rtol=1e-4).ys[0]

    with pytest.raises(Exception, match="`check_pattern=False`"):
        end()
    expected = scipy.linalg.expm(-np.linalg.inv(a.to_dense())) @ y0
    assert np.abs(end(check_pattern=False) - expected).max() < 3e-3 * np.abs(y0).max()


def test_two_set_ups_of_multigrid_give_one_state():
    a = sparse.CSR.from_scipy(-poisson(16))
    term, solver = diffrax.ODETerm(lambda t, y, _: a @ y), Rosenbrock23(a, "gmres", "amg")
    first, second = (solver.init(term, 0.0, 1.0, jnp.ones(256), None) for _ in range(2))
    assert first.coarsening.prolongators
    assert jax.tree.structure(first) == jax.tree.structure(second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"linear_solver": "lu"}, "'direct', 'gmres'"),
        ({"preconditioner": "ilu0"}, 'is for `linear_solver="gmres"`'),
        ({"linear_solver": "gmres", "preconditioner": "amg"}, "needs the Jacobian's `pattern`"),
        ({"linear_solver": "gmres", "preconditioner": "jacobi"}, "None, 'ilu0', 'amg'"),
    ],
)
def test_misuse(options, message):
    with pytest.raises(ValueError, match=message):
        Rosenbrock23(**options)
