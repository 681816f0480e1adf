"""Functions as operands, and the arrays they close over, which `shard_map` may replicate."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P
from support.meshes import make_mesh, with_gradient
from support.operations import assert_close

import jaxsolve
from jaxsolve import sparse

BAND = 4 * np.eye(3) + np.eye(3, k=1) + np.eye(3, k=-1)
STORED = sparse.CSR.from_dense(BAND)


def product(d):
    return lambda x: STORED @ x + d * x


def dense_solve(d, b):
    return jnp.linalg.solve(BAND + jnp.diag(d), b)


def with_matrix_function(d, b):
    return jaxsolve.hermitian_function(BAND + jnp.diag(b), lambda w: 1 / (w + d @ BAND[0]))[0]


# Ours and a reference. The function closes over `d`, and over known arrays.
CASES = {
    "cg": (lambda d, b: sparse.cg(product(d), b, rtol=1e-13), dense_solve),
    "gmres": (lambda d, b: sparse.gmres(product(d), b, rtol=1e-13), dense_solve),
    "preconditioner": (
        lambda d, b: sparse.cg(STORED, b, preconditioner=lambda x: x / d, rtol=1e-13),
        lambda d, b: dense_solve(0 * d, b),
    ),
    "eigsh": (
        lambda d, b: sparse.eigsh(product(d), 1, M=lambda x: b * x, like=b, rtol=1e-12)[0],
        lambda d, b: jnp.linalg.eigvalsh((BAND + jnp.diag(d)) / jnp.sqrt(jnp.outer(b, b)))[-1:],
    ),
    "matrix function": (
        with_matrix_function,
        lambda d, b: jnp.linalg.inv(BAND + jnp.diag(b + d @ BAND[0]))[0],
    ),
}
every_case = pytest.mark.parametrize("name", CASES)


def on_devices(function, axes):
    """Do as `vmap` does, with one member on each device."""

    def member(*blocks):
        return function(*(x if at is None else x[0] for x, at in zip(blocks, axes, strict=True)))

    return jax.shard_map(
        lambda *blocks: member(*blocks)[None],
        mesh=make_mesh(),
        in_specs=tuple(P() if at is None else P("members") for at in axes),
        out_specs=P("members"),
    )


def operands(rng, axes):
    return [rng.uniform(1, 2, 3 if at is None else (4, 3)) for at in axes]


@pytest.mark.sample(2)
@every_case
@pytest.mark.parametrize("replicated", ["d", "b"])
def test_values(rng, name, replicated):
    ours, reference = CASES[name]
    axes = tuple(None if operand == replicated else 0 for operand in "db")
    d, b = operands(rng, axes)
    assert_close(jax.jit(on_devices(ours, axes))(d, b), jax.vmap(reference, axes)(d, b), 1e-10)


@pytest.mark.sample(1)
@every_case
def test_gradients_after_the_advised_cast(rng, name):
    (ours, reference), axes = CASES[name], (None, 0)
    advised = on_devices(lambda d, b: ours(lax.pcast(d, "members", to="varying"), b), axes)
    d, b = operands(rng, axes)
    expected = jax.jit(with_gradient(jax.vmap(reference, axes)))(d, b)
    for found, wanted in zip(jax.jit(with_gradient(advised))(d, b), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-13)


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["cg", "eigsh", "matrix function"])
def test_a_derivative_in_a_replicated_array_asks_for_the_cast(rng, name):
    mapped = on_devices(CASES[name][0], (None, 0))
    with pytest.raises(NotImplementedError, match="pcast"):
        jax.eval_shape(with_gradient(mapped), *operands(rng, (None, 0)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("axes", [(None, 0), (0, None)], ids=["d", "b"])
def test_the_gradient_in_the_right_hand_side_needs_no_cast(rng, axes):
    d, b = operands(rng, axes)
    ours, expected = (
        jax.jit(with_gradient(lambda b, solve=solve: solve(d, b)))(b)[1]
        for solve in (on_devices(CASES["gmres"][0], axes), jax.vmap(dense_solve, axes))
    )
    assert_close(ours, expected, 1e-10)


@pytest.mark.exhaustive
def test_a_function_that_has_no_transpose(rng):
    def solve(d, b):
        def multiply(x):
            return lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, d * s[1]), (0, x))[1]

        return sparse.cg(multiply, b, rtol=1e-13)

    d, b = operands(rng, (None, 0))
    assert_close(jax.jit(on_devices(solve, (None, 0)))(d, b), b / d, 1e-10)


@pytest.mark.exhaustive
def test_a_matrix_function_twice_in_reverse(rng):
    def second(function):
        first = jax.grad(lambda b: (function(b) ** 2).sum())
        return jax.jit(jax.grad(lambda b: (first(b) ** 2).sum()))

    ours, reference = (lambda b, f=f: f(np.ones(3), b) for f in CASES["matrix function"])
    [b] = operands(rng, (0,))
    assert_close(second(on_devices(ours, (0,)))(b), second(jax.vmap(reference))(b), 1e-9)


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["cg", "gmres", "preconditioner", "eigsh"])
def test_no_array_outlives_its_function(name):
    d = jnp.arange(1.0, 4)
    watched = weakref.ref(d)
    assert np.isfinite(CASES[name][0](d, jnp.ones(3))).all()
    del d
    gc.collect()
    assert watched() is None


@pytest.mark.sample(2)
@every_case
def test_no_tracer_leaks(name):
    with jax.checking_leaks():
        slopes = jax.eval_shape(jax.grad(lambda d: CASES[name][0](d, d).sum()), np.ones(3))
    assert slopes.shape == (3,)


def hessian_product(rows):
    """The gradient in a replicated vector is summed over the devices."""
    return jax.grad(lambda x: ((rows @ x) ** 2).sum() / 2)


def replicated_hessian_product(x):
    return jax.grad(lambda p: (BAND @ p) @ x)(jnp.ones(3))


def product_through_a_ref(rows):
    def multiply(x):
        kept = jax.new_ref(jnp.zeros_like(x))
        kept[...] = x
        return x + lax.psum(rows, "members") * kept[...]

    return multiply


COMMUNICATING = {
    "gradient": lambda rows, b: sparse.cg(hessian_product(rows), b),
    "psum": lambda rows, b: sparse.gmres(lambda x: lax.psum(rows * x, "members"), b * rows),
    "in a call": lambda rows, b: sparse.cg(jax.jit(lambda x: lax.psum(rows * x, "members")), b),
    "beside a ref": lambda rows, b: sparse.cg(product_through_a_ref(rows), b * rows),
    "once x varies": lambda rows, b: sparse.cg(replicated_hessian_product, b, x0=rows),
    "preconditioner": lambda rows, b: sparse.cg(STORED, b, preconditioner=hessian_product(rows)),
    "eigsh": lambda rows, b: sparse.eigsh(hessian_product(rows), 1, like=b)[0],
}


@pytest.mark.parametrize("name", COMMUNICATING)
def test_a_collective_that_must_be_repeated_is_refused(rng, name):
    with pytest.raises(ValueError, match="has a collective"):
        jax.eval_shape(on_devices(COMMUNICATING[name], (0, None)), *operands(rng, (0, None)))


@pytest.mark.sample(1)
@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["in a call", "plain"])
@pytest.mark.parametrize("axes", [(0, 0), (0, None)], ids=["own b", "one b"])
@pytest.mark.parametrize("name", ["cg", "gmres"])
def test_a_collective_on_other_arrays_runs_once(rng, name, axes, wrap):
    def solve(d, b):
        multiply = wrap(lambda x: BAND @ x + lax.pmean(d, "members") * x)
        return getattr(sparse, name)(multiply, b, rtol=1e-13)

    def reference(d, b):
        return jax.vmap(dense_solve, (None, 0))(d.mean(0), jnp.broadcast_to(b, d.shape))

    d, b = operands(rng, axes)
    b[0] = 0  # a device with its own b then takes no step
    found, expected = (
        jax.jit(with_gradient(f))(d, b) for f in (on_devices(solve, axes), reference)
    )
    for ours, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-9, atol=1e-13)


@pytest.mark.exhaustive
def test_a_function_may_ask_which_device_it_is_on(rng):
    def solve(b):
        return sparse.cg(jax.jit(lambda x: (1.0 + lax.axis_index("members")) * x), b, rtol=1e-13)

    [b] = operands(rng, (0,))
    assert_close(jax.jit(on_devices(solve, (0,)))(b), b / np.arange(1, 5)[:, None])


@pytest.mark.exhaustive
def test_one_system_whose_product_is_shared_among_devices(rng):
    product = jax.shard_map(
        lambda rows, x: hessian_product(rows)(x),
        mesh=make_mesh(),
        in_specs=(P("members"), P()),
        out_specs=P(),
    )
    rows, b = rng.normal(size=(8, 3)), rng.normal(size=3)
    found, expected = (
        jax.jit(with_gradient(solve))(rows, b)
        for solve in (
            lambda rows, b: sparse.cg(lambda x: product(rows, x), b, rtol=1e-13),
            lambda rows, b: jnp.linalg.solve(rows.T @ rows, b),
        )
    )
    for ours, wanted in zip(found, expected, strict=True):
        assert_close(ours, wanted, 1e-9)
