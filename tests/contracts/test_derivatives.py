"""Forward, reverse and second derivatives, against those of `jax.numpy.linalg`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.operations import LARGE, OPERATIONS, SMALL, assert_close, every_route

import jaxsolve

REAL_AND_COMPLEX = pytest.mark.parametrize("dtype", [np.float64, np.complex128])


def assert_same(transform, operation, *operands):
    ours, expected = (
        jax.tree.leaves(jax.jit(transform(function))(*operands))
        for function in (operation.ours, operation.reference)
    )
    for actual, wanted in zip(ours, expected, strict=True):
        assert_close(actual, wanted, 1e-9)


def loss_of(function):
    return lambda a, b: (jnp.abs(function(a, b) + 0.5) ** 2).sum()


@pytest.mark.sample(4)
@every_route
@REAL_AND_COMPLEX
def test_first_and_second_order(rng, operation, n, dtype):
    operands = operation.operands(rng, (2,), n, dtype)
    directions = tuple(matrices.gaussian(rng, x.shape, dtype) for x in operands)

    def derivatives(function):
        def forward(*operands):
            return jax.jvp(function, operands, directions)[1]

        def evaluate(*operands):
            gradient = jax.grad(loss_of(function), (0, 1))
            forward_of_reverse = jax.jvp(gradient, operands, directions)
            reverse_of_forward = jax.grad(loss_of(forward), (0, 1))(*operands)
            return forward(*operands), forward_of_reverse, reverse_of_forward

        return evaluate

    assert_same(derivatives, operation, *operands)


@pytest.mark.sample(1)
@every_route
def test_each_operand_alone(rng, operation, n):
    def derivatives(function):
        in_a, in_b = jax.grad(loss_of(function), 0), jax.hessian(loss_of(function), 1)
        return lambda a, b: (in_a(a, b), in_b(a, b))

    assert_same(derivatives, operation, *operation.operands(rng, (), n, columns=1))


@pytest.mark.sample(2)
@pytest.mark.parametrize("name", ["posv", "gesv", "gels-tall", "gels-wide"])
def test_tangents_do_not_depend_on_the_scale(rng, name):
    a, b = OPERATIONS[name].operands(rng, (), SMALL, np.float32)
    direction = matrices.gaussian(rng, a.shape, np.float32)

    @jax.jit
    def tangent(scale):
        solve = OPERATIONS[name].ours
        return jax.jvp(lambda a: solve(a, b), (a * scale,), (direction * scale,))[1] * scale

    for scale in np.float32([2.0**70, 2.0**-70]):
        assert_close(tangent(scale), tangent(np.float32(1)), 1e-5)


@pytest.mark.sample(2)
@pytest.mark.parametrize("n", [SMALL, 40, 180, 230])
def test_gradient_of_gesv_with_columns_of_any_scale(rng, n):
    a, b = OPERATIONS["gesv"].operands(rng, (), n, np.float32, columns=1)
    scales = np.float32(2.0) ** rng.permutation(np.linspace(-100, 100, n)).round()[:, None].astype(
        "f4"
    )
    gradient = jax.grad(lambda b: (jaxsolve.gesv(a * scales.T, b) * scales).sum())(b)
    assert_close(gradient, np.linalg.solve(a.T.astype(float), np.ones((n, 1))), 1e-5)


@pytest.mark.sample(1)
@REAL_AND_COMPLEX
@pytest.mark.parametrize(("name", "n", "columns"), [("posv", 32, 32), ("gesv", 17, 64)])
def test_gradient_with_many_right_hand_sides(rng, name, n, columns, dtype):
    operands = OPERATIONS[name].operands(rng, (3,), n, dtype, columns)
    assert_same(lambda f: jax.grad(loss_of(f), (0, 1)), OPERATIONS[name], *operands)


@pytest.mark.sample(1)
@every_route
def test_hessian(rng, operation, n):
    a, b = operation.operands(rng, (), n)
    directions = matrices.gaussian(rng, (*a.shape, 3), np.float64)

    def hessian(function):
        return jax.hessian(lambda t: loss_of(function)(a + directions @ t, b * (1 + t[0])))

    assert_same(hessian, operation, jnp.zeros(3))


@pytest.mark.sample(1)
@every_route
def test_gradient_through_a_shared_matrix(rng, operation, n):
    a, _ = operation.operands(rng, (), n)
    _, b = operation.operands(rng, (3,), n)
    assert_same(lambda f: jax.grad(loss_of(jax.vmap(f, (None, 0))), (0, 1)), operation, a, b)


@pytest.mark.sample(3)
@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("in_axes", [(None, 1), (2, None), (1, 2)], ids=str)
def test_gradient_of_a_map_over_inner_axes(rng, name, in_axes):
    """The batch is as long as the matrix, so that no shape gives away a mistaken axis."""
    operation, n = OPERATIONS[name], SMALL
    operands = [
        x[0] if axis is None else np.moveaxis(x, 0, axis)
        for x, axis in zip(operation.operands(rng, (n,), n, columns=n), in_axes, strict=True)
    ]
    assert_same(lambda f: jax.grad(loss_of(jax.vmap(f, in_axes)), (0, 1)), operation, *operands)


@pytest.mark.parametrize("name", ["posv", "gesv"])
@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_linear_transpose(rng, name, n):
    a, b = OPERATIONS[name].operands(rng, (), n, np.complex128)
    assert_same(lambda f: jax.linear_transpose(lambda b: f(a, b), b), OPERATIONS[name], b)


@pytest.mark.sample(1)
@REAL_AND_COMPLEX
@pytest.mark.parametrize("uplo", ["L", "U"])
@pytest.mark.parametrize(
    "function",
    [lambda a, **options: jaxsolve.posv(a, jnp.arange(SMALL), **options), jaxsolve.eigvalsh],
    ids=["posv", "eigvalsh"],
)
def test_derivatives_read_one_triangle(rng, function, uplo, dtype):
    a = matrices.spoil_other_triangle(matrices.positive_definite(rng, (), SMALL, dtype), uplo)
    direction = matrices.spoil_other_triangle(matrices.general(rng, (), SMALL, dtype), uplo)

    def loss(a):
        return (jnp.abs(function(a, uplo=uplo)) ** 3).sum()

    difference = (loss(a + 1e-6 * direction) - loss(a - 1e-6 * direction)) / 2e-6
    assert_close(jax.jvp(loss, (a,), (direction,))[1], difference, 1e-6)
    gradient = np.asarray(jax.grad(loss)(a))
    assert np.all(gradient[np.isnan(a)] == 0)
    assert_close(np.nansum(gradient * direction).real, difference, 1e-6)


@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_eigenvalues_have_a_gradient_at_a_tie(n):
    for values in jaxsolve.eigvalsh, lambda a: jaxsolve.eigh(a).eigenvalues:
        gradient = jax.grad(lambda a, values=values: values(a).sum())(np.eye(n))
        assert_close(gradient, np.eye(n))


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("solver", [jaxsolve.posv, jaxsolve.gesv, jaxsolve.gels])
def test_info_rides_along_with_a_gradient(solver, n):
    def loss(scales):
        x, info = solver(scales[:, None, None] * jnp.eye(n)[None], jnp.ones(n), return_info=True)
        return x.sum(), info

    for differentiate in jax.grad, jax.jacfwd:
        gradient, info = jax.jit(differentiate(loss, has_aux=True))(jnp.array([1.0, 2.0]))
        assert_close(gradient, [-n, -n / 4])
        assert info.ok.tolist() == [True, True]


def test_eigh_info_rides_along_with_a_gradient():
    def loss(a):
        w, info = jaxsolve.eigvalsh(a, return_info=True)
        return w[-1], info

    gradient, info = jax.grad(loss, has_aux=True)(np.diag([1.0, 2.0]))
    assert_close(gradient, np.diag([0.0, 1.0]))
    assert info.ok


@pytest.mark.sample(1)
@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize(
    "function",
    [
        jaxsolve.posv,
        jaxsolve.gesv,
        jaxsolve.gels,
        lambda a, _: jaxsolve.eigh(a, a).eigenvectors,
        lambda a, _: jaxsolve.hermitian_power(a, 0.5) + jaxsolve.spectral_projector(a, (0, 1)),
    ],
)
def test_every_product_asks_for_full_precision(function, n):
    gradient = jax.grad(lambda a, b: function(a, b).sum())
    with jax.default_matmul_precision("bfloat16"):
        text = jax.jit(gradient).lower(np.eye(n, dtype="f4"), np.ones((n, 2), "f4")).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("[HIGHEST, HIGHEST]" in line for line in products)
