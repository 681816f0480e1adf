"""Both Rosenbrock methods on M y' = f(t, y), with M regular or singular."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from support.integrations import DIFFUSION, WAYS, robertson, solve
from support.sparse_matrices import assert_close, normal

from jaxsolve import sparse
from jaxsolve.ode import Rodas5P, Rosenbrock23

METHODS = pytest.mark.parametrize("method", [Rodas5P, Rosenbrock23])
SEMI_EXPLICIT = np.diag([1.0, 1, 0])
MIXING = np.array([[1.0, 2, 1], [0, 1, 3], [2, 0, 1]])


def conserving(t, y, _):
    return robertson(t, y).at[2].set(y.sum() - 1)


@pytest.mark.sample(2)
@METHODS
@pytest.mark.parametrize("pattern", [None, np.ones((3, 3))], ids=["dense", "sparse"])
def test_robertson_with_its_conservation_law(method, pattern):
    options = {"t1": 1e5, "atol": 1e-12, "saveat": diffrax.SaveAt(ts=np.geomspace(0.01, 1e5, 8))}
    y0 = np.array([1.0, 0, 0])
    expected = solve(robertson, y0, Rodas5P(), rtol=1e-10, **options).ys
    found = solve(conserving, y0, method(pattern, mass_matrix=SEMI_EXPLICIT), **options).ys
    np.testing.assert_allclose(found, expected, rtol=1e-5 if method is Rodas5P else 3e-4)


def on_a_circle(t, y, _):
    """The solution is (sin t, cos t, tan t)."""
    return jnp.array([y[1], -y[2] * y[1], y[1] ** 3 * y[2] - jnp.sin(t) * (1 - y[0] ** 2)])


def circle_at(t):
    return np.array([np.sin(t), np.cos(t), np.tan(t)])


@pytest.mark.parametrize(("method", "order"), [(Rodas5P, 5), (Rosenbrock23, 2)])
def test_the_order_holds_for_a_nonlinear_dae(method, order):
    @jax.jit
    def error(h):
        solver, steps = method(mass_matrix=SEMI_EXPLICIT), diffrax.ConstantStepSize()
        solution = solve(
            on_a_circle, circle_at(0), solver, t1=0.5, dt0=h, stepsize_controller=steps
        )
        return jnp.abs(solution.ys[0] - circle_at(0.5)).max()

    assert abs(np.log2(error(1 / 32) / error(1 / 64)) - order) < 0.4


@METHODS
def test_algebraic_equations_that_are_sums_of_rows(method):
    @jax.jit
    def end(y0):
        solver = method(mass_matrix=MIXING @ SEMI_EXPLICIT)
        return solve(lambda t, y, _: MIXING @ on_a_circle(t, y, _), y0, solver, t0=0.2).ys[0]

    for mismatch in 0, 1e-5:
        assert_close(end(circle_at(0.2) + np.array([0, 0, mismatch])), circle_at(1), 3e-4)
    with pytest.raises(Exception, match="does not satisfy equation 0 "):
        jax.block_until_ready(end(circle_at(0.2) + np.array([0, 0, 0.1])))


@pytest.mark.parametrize("n", [3, 600])
def test_an_inconsistent_start_names_the_equation(n):
    is_algebraic = np.arange(n) >= n - 2
    mass = scipy.sparse.diags_array(1e-12 * ~is_algebraic)
    solver, y0 = Rodas5P(mass_matrix=mass), jnp.ones(n).at[-1].set(1.1)
    with pytest.raises(Exception, match=f"does not satisfy equation {n - 1} "):
        solve(lambda t, y, _: jnp.where(is_algebraic, 1e-20 * (y - y[0]), -y), y0, solver)


@METHODS
def test_a_switched_source_in_a_nonlinear_equation(method):
    times = np.array([0.5, 1.001, 1.1, 2])

    def run(source):
        def field(t, y, _):
            return jnp.array([y[1] - y[0], jnp.where(t < 1, 0, source) - y[1] - y[1] ** 3])

        steps = diffrax.PIDController(1e-6, 1e-9, jump_ts=np.array([1.0]))
        options = {"stepsize_controller": steps, "saveat": diffrax.SaveAt(ts=times)}
        ys = solve(field, jnp.zeros(2), method(mass_matrix=np.diag([1, 0])), t1=2.0, **options).ys
        return ys[-1, 0], ys

    slope, ys = jax.grad(run, has_aux=True)(2.0)
    expected = np.stack([1 - np.exp(1 - times), np.ones(4)], axis=1) * (times > 1)[:, None]
    np.testing.assert_allclose(ys, expected, atol=1e-4)
    assert abs(slope - expected[-1, 0] / 4) < 1e-4


@METHODS
def test_saved_values_follow_an_algebraic_unknown_from_a_mended_start(method):
    def field(t, y, _):
        return jnp.array([-0.01 * y[0], 2 + jnp.sin(t) - y[1]])

    times, solver = np.geomspace(1e-5, 10, 60), method(mass_matrix=np.diag([1, 0]))
    ys = solve(field, jnp.array([1, 2.001]), solver, t1=10.0, saveat=diffrax.SaveAt(ts=times)).ys
    np.testing.assert_allclose(ys[:, 1], 2 + np.sin(times), rtol=1e-5)


def test_backsolve_is_refused():
    adjoint = diffrax.BacksolveAdjoint(solver=diffrax.Tsit5())
    with pytest.raises(ValueError, match="use another adjoint"):
        solve(lambda t, y, _: -y, jnp.ones(1), Rodas5P(mass_matrix=[[2.0]]), adjoint=adjoint)


def test_rounding_is_no_inconsistency():
    def field(t, y, _):
        return jnp.array([y[1], y[1] - jnp.cos(np.pi / 2 + t)])

    end = solve(field, jnp.zeros(2), Rodas5P(mass_matrix=np.diag([1, 0]))).ys[0]
    assert_close(end, np.array([np.cos(1) - 1, -np.sin(1)]), 1e-5)


@pytest.mark.sample(1)
@pytest.mark.parametrize("way", WAYS)
def test_a_finite_element_mass_and_the_gradient_in_it(rng, way):
    mass = scipy.sparse.diags_array([1 / 6, 2 / 3, 1 / 6], offsets=[-1, 0, 1], shape=(16, 16))
    dense, y0 = DIFFUSION.toarray(), normal(rng, 16)

    def end(density):
        solver = Rodas5P(**WAYS[way], mass_matrix=density * sparse.CSR.from_scipy(mass))
        return solve(lambda t, y, _: dense @ y, y0, solver, t1=0.02, rtol=1e-8).ys[0, 5]

    exponent = 0.01 * np.linalg.solve(mass.toarray(), dense)
    exact = scipy.linalg.expm(exponent) @ y0
    value, slope = jax.value_and_grad(end)(2.0)
    assert abs(value - exact[5]) < 1e-7
    assert_close(slope, -(exponent @ exact)[5] / 2, 1e-5)


@pytest.mark.parametrize(
    ("mass", "error", "message"),
    [
        (np.ones(2), ValueError, "must be square"),
        (np.eye(3), ValueError, "holds 2 numbers"),
        (1j * np.eye(2), TypeError, "needs a complex state"),
    ],
)
def test_misuse(mass, error, message):
    with pytest.raises(error, match=message):
        solve(lambda t, y, _: -y, jnp.ones(2), Rodas5P(mass_matrix=mass))


def test_a_traced_dense_mass_cannot_join_a_pattern():
    with pytest.raises(TypeError, match=r"must be a `sparse\.CSR`"):
        jax.jit(lambda mass: Rodas5P(np.eye(2), mass_matrix=mass))(np.eye(2))
