"""vmap, scan, remat, symbolic shapes and command buffers."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.operations import OPERATIONS, SMALL, assert_close, every_route


@pytest.mark.sample(2)
@every_route
@pytest.mark.parametrize("in_axes", [(0, 0), (2, 1), (1, None), (None, 2)], ids=str)
def test_vmap_over_any_axes(rng, operation, n, in_axes):
    stacks = operation.operands(rng, (3,), n)
    operands = [
        x[0] if axis is None else np.moveaxis(x, 0, axis)
        for x, axis in zip(stacks, in_axes, strict=True)
    ]
    ours, expected = (
        jax.vmap(f, in_axes)(*operands) for f in (operation.ours, operation.reference)
    )
    assert_close(ours, expected)


@pytest.mark.sample(1)
@every_route
def test_nested_vmap_with_shared_matrices(rng, operation, n):
    a, _ = operation.operands(rng, (3,), n)
    _, b = operation.operands(rng, (2, 3, 4), n)

    def nest(function):
        return jax.vmap(jax.vmap(jax.vmap(function, (None, 0))), (None, 0))

    assert_close(nest(operation.ours)(a, b), nest(operation.reference)(a, b))


@pytest.mark.sample(1)
@every_route
def test_scan_and_its_gradient(rng, operation, n):
    a, b = operation.operands(rng, (4,), n)

    def run(function, scale):
        @jax.checkpoint
        def step(total, operands):
            x = function(operands[0] * (scale + jnp.tanh(total) ** 2), operands[1])
            return x.mean(), x.sum()

        return jax.lax.scan(step, jnp.zeros(()), (a, b))[1].sum()

    differentiate = jax.jit(jax.value_and_grad(run, 1), static_argnums=0)
    assert_close(differentiate(operation.ours, 1.0), differentiate(operation.reference, 1.0))


@pytest.mark.sample(1)
@every_route
def test_second_derivative_through_scan(rng, operation, n):
    a, b = operation.operands(rng, (2,), n)
    steps = operation.operands(rng, (2,), n)[0] / 10

    def second_derivative(function):
        def total(t):
            def outer(a):
                return jax.lax.map(lambda b: jnp.sin(function(a, b)).sum(), b)

            return jax.lax.map(outer, a + t * steps).sum()

        return jax.jit(jax.hessian(total))(0.0)

    assert_close(second_derivative(operation.ours), second_derivative(operation.reference), 1e-9)


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["posv", "gels-wide", "any-rank", "refined"])
def test_a_matrix_is_not_copied_for_each_right_hand_side(rng, name):
    a, _ = OPERATIONS[name].operands(rng, (), 40)
    b = np.ones((300, 40, 1))
    gradient = jax.grad(lambda a: jax.vmap(OPERATIONS[name].ours, (None, 0))(a, b).sum())
    shapes = re.findall(r"tensor<300x(\d+)x(\d+)x", jax.jit(gradient).lower(a).as_text())
    assert max(min(map(int, shape)) for shape in shapes) < 40


@pytest.mark.sample(1)
@every_route
def test_without_jit(rng, operation, n):
    a, b = operation.operands(rng, (2,), n)
    with jax.disable_jit():
        x = operation.ours(a, b)
    assert_close(x, operation.reference(a, b))


@pytest.mark.sample(4)
@every_route
def test_symbolic_batch_size(rng, operation, n):
    a, b = operation.operands(rng, (3,), n)
    specs = jax.export.symbolic_args_specs((a, b), "batch, _, _")
    traced = jax.jit(operation.ours).trace(*specs)
    assert str(traced.out_info.shape[0]) == "batch"


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="command buffers need a GPU")
@pytest.mark.parametrize("name", ["posv", "gesv", "eigh"])
def test_replay_from_a_command_buffer(rng, name):
    operation = OPERATIONS[name]
    options = {
        "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL",
        "xla_gpu_graph_min_graph_size": 1,
    }
    function = jax.jit(operation.ours, compiler_options=options)
    for _ in range(3):
        operands = operation.operands(rng, (2,), SMALL, columns=40)
        assert_close(function(*operands), operation.reference(*operands))
