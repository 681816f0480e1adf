"""A function and its rule may differ in what `vmap` and `shard_map` make of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from support.meshes import make_mesh

import jaxsolve
from jaxsolve._jax._custom_jvp import CustomJvp


def test_a_rule_may_move_the_mapped_axis(rng):
    @CustomJvp
    def double(x):
        return 2 * x

    @double.defjvp
    def _(primals, tangents):
        return tuple(2 * x[None].sum(0) for x in (*primals, *tangents))

    x, step = rng.normal(size=(2, 3, 3))
    value, tangent = jax.jvp(jax.jit(jax.vmap(double, 1)), (x,), (step,))
    np.testing.assert_array_equal(value, 2 * x.T)
    np.testing.assert_array_equal(tangent, 2 * step.T)


@CustomJvp
def standing_for(x, constant):
    return constant


@standing_for.defjvp
def _(primals, tangents):
    return primals[1], tangents[0]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_tangent_may_be_mapped_where_the_value_is_not(rng, axis):
    x, weights = rng.normal(size=(2, 3, 3))
    mapped = jax.jit(jax.vmap(standing_for, (axis, None)))
    gradient = jax.grad(lambda x: (mapped(x, jnp.ones(3)) * weights).sum())(x)
    np.testing.assert_array_equal(gradient, np.moveaxis(weights, 0, axis))


def test_a_tangent_may_vary_over_a_mesh_where_the_value_does_not(rng):
    mesh = make_mesh()
    mapped = jax.shard_map(
        standing_for, mesh=mesh, in_specs=(P("members"), P()), out_specs=P("members")
    )
    x, weights = rng.normal(size=(2, 8))
    gradient = jax.jit(jax.grad(lambda x: mapped(x, np.ones(2)) @ weights))(x)
    np.testing.assert_array_equal(gradient, weights)


def test_a_status_stays_with_its_member_under_a_derivative(rng):
    a, b = rng.normal(size=(3, 4, 2)), rng.normal(size=(3, 3, 4))
    b[0, 1] = np.nan
    fit = jax.vmap(lambda b: jaxsolve.gels(a, b, vector=True, return_info=True))
    x, _, info = jax.jvp(fit, (b,), (b,), has_aux=True)
    assert np.argwhere(np.isnan(x).any(axis=-1)).tolist() == [[0, 1]]
    assert np.argwhere(~info.ok).tolist() == [[0, 1]]
