"""Rodas5P: its orders, and its accuracy on standard problems."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support.integrations import DIFFUSION, WAYS, one_step, robertson, solve
from support.sparse_matrices import assert_close, normal

from jaxsolve.ode import Rodas5P


def test_orders_of_the_step_its_error_estimate_and_its_dense_output():
    def exact(t):
        return 1 / (2 - jnp.sin(t))

    @jax.jit
    def errors(h):
        y1, estimate, dense, _ = one_step(
            lambda t, y, _: jnp.cos(t) * y**2, exact(0.3), h, Rodas5P()
        )
        inside = dense.evaluate(0.3 + h / 2) - exact(0.3 + h / 2)
        return jnp.array([exact(0.3 + h) - y1, estimate, inside])

    np.testing.assert_allclose(np.log2(errors(0.04) / errors(0.02)), [6, 5, 5], atol=0.3)


def test_it_is_l_stable():
    assert abs(one_step(lambda t, y, _: -1e12 * y, jnp.array(1.0), 1.0, Rodas5P())[0]) < 1e-10


def test_the_error_of_a_decay_follows_the_tolerance():
    end = jax.jit(
        lambda r: solve(lambda t, y, _: -y, 1.0, Rodas5P(), t1=10.0, rtol=r, atol=0).ys[0]
    )
    for rtol in 1e-3, 1e-5, 1e-8, 1e-11:
        assert abs(end(rtol) / np.exp(-10) - 1) <= 30 * rtol


def van_der_pol(t, y, _):
    return jnp.array([y[1], 1e6 * ((1 - y[0] ** 2) * y[1] - y[0])])


# The final values are those of the Test Set for IVP Solvers (Mazzia and Magherini, Bari).
@pytest.mark.parametrize(
    ("field", "y0", "t1", "atol", "expected"),
    [
        (
            robertson,
            [1, 0, 0],
            1e11,
            1e-18,
            [2.083340149701e-8, 8.333360770335e-14, 0.9999999791665],
        ),
        (van_der_pol, [2, 0], 2.0, 1e-8, [1.706167732170, -0.892809701025]),
    ],
    ids=["ROBER", "VDPOL"],
)
def test_standard_problems_within_the_default_steps(field, y0, t1, atol, expected):
    solution = solve(field, np.array(y0, float), Rodas5P(), t1=t1, rtol=1e-8, atol=atol)
    np.testing.assert_allclose(solution.ys[0], expected, rtol=10**-6.5)


def test_saved_values_of_a_very_stiff_unknown():
    times = np.linspace(0, 10, 101)
    options = {"t1": 10.0, "saveat": diffrax.SaveAt(ts=times)}
    ys = solve(lambda t, y, _: jnp.cos(t) - 1e9 * (y - jnp.sin(t)), 0.0, Rodas5P(), **options).ys
    np.testing.assert_allclose(ys, np.sin(times), atol=1e-5)


def test_a_forcing_whose_slope_starts_infinite():
    end = solve(lambda t, y, _: 3 * jnp.sqrt(t), 0.0, Rodas5P(), rtol=1e-9, atol=1e-12).ys[0]
    assert abs(end - 2) < 1e-7


def test_backwards_in_time_with_dense_output_of_a_pytree():
    def field(t, y, _):
        return {"y": t * y["y"]}

    start, saveat = {"y": np.exp(2.0)}, diffrax.SaveAt(dense=True)
    solution = solve(field, start, Rodas5P(), t0=2.0, t1=0.0, rtol=1e-9, saveat=saveat)
    assert abs(solution.evaluate(1.0)["y"] / np.exp(0.5) - 1) < 1e-7
    assert abs(solution.derivative(1.0)["y"] / np.exp(0.5) - 1) < 1e-6


@pytest.mark.sample(1)
@pytest.mark.parametrize("way", WAYS)
def test_values_and_gradients_with_every_linear_solver(rng, way):
    dense, y0 = DIFFUSION.toarray(), normal(rng, 16)

    def end(rate):
        solver = Rodas5P(**WAYS[way])
        return solve(lambda t, y, k: k * (dense @ y), y0, solver, t1=0.02, rtol=1e-8, args=rate).ys[
            0, 5
        ]

    exact = scipy.linalg.expm(0.03 * dense) @ y0
    value, slope = jax.value_and_grad(end)(1.5)
    assert abs(value - exact[5]) < 1e-7
    assert_close(slope, 0.02 * (dense @ exact)[5], 1e-5)


def test_an_ensemble_in_single_precision():
    def end(rate):
        span, y0 = np.float32([0, 1]), np.float32(1)
        return solve(lambda t, y, k: -k * y**2, y0, Rodas5P(), *span, rtol=1e-5, args=rate).ys[0]

    rates = np.float32([0.5, 3, 1e4])
    ends = jax.vmap(end)(rates)
    assert ends.dtype == np.float32
    np.testing.assert_allclose(ends, 1 / (1 + rates), rtol=1e-4)
