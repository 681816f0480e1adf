"""Derivatives checked against central differences, in float64 or complex128."""

import jax
import numpy as np
from support import matrices
from support.operations import assert_close


def assert_differentiable(rng, function, a, direction=None):
    """Check both modes of a function that returns one array, to second order."""
    step = matrices.gaussian(rng, a.shape, a.dtype) if direction is None else direction
    out = jax.eval_shape(function, a)
    weights = matrices.gaussian(rng, out.shape, out.dtype)

    @jax.jit
    def evaluate(a):
        gradient = jax.grad(lambda a: (function(a) * weights).real.sum())
        return jax.jvp(function, (a,), (step,)), jax.jvp(gradient, (a,), (step,))

    (_, tangent), (gradient, curvature) = evaluate(a)
    after, before = evaluate(a + 1e-6 * step), evaluate(a - 1e-6 * step)
    assert_close(tangent, (after[0][0] - before[0][0]) / 2e-6, 1e-6)
    assert_close(np.sum(gradient * step).real, np.sum(tangent * weights).real)
    assert_close(curvature, (after[1][0] - before[1][0]) / 2e-6, 1e-6)
