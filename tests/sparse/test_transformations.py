"""Every sparse solver under JAX's transformations, against the same on a dense matrix."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from support.sparse_matrices import (
    assert_close,
    definite,
    dominant,
    normal,
    poisson,
    real_and_complex,
)

from jaxsolve import sparse
from jaxsolve.sparse import CSR

gmres = functools.partial(sparse.gmres, rtol=1e-13)
SOLVERS = {
    "lu": sparse.solve,
    "stored": lambda a, b, **options: sparse.factorize(a).solve(b, **options),
    "cholesky": functools.partial(sparse.solve, assume_a="pos"),
    "gmres": gmres,
    "ilu0": lambda a, b, **options: gmres(a, b, preconditioner=sparse.ilu0(a), **options),
    "function": lambda a, b, **options: gmres(lambda x: a @ x, b, **options),
    "cg": functools.partial(sparse.cg, rtol=1e-13),
}
every_solver = pytest.mark.parametrize("name", SOLVERS)
each_kind = pytest.mark.parametrize("name", ["lu", "ilu0", "function"])


def system(rng, name, dtype=np.float64):
    make = definite if name in ("cholesky", "cg") else dominant
    return CSR.from_scipy(make(rng, 12, dtype)), normal(rng, 12, dtype)


def dense_solve(a, b):
    return jnp.linalg.solve(a.to_dense(), b)


def check(transform, solver, *operands):
    ours, expected = (jax.jit(transform(f))(*operands) for f in (solver, dense_solve))
    for x, y in zip(*map(jax.tree.leaves, (ours, expected)), strict=True):
        assert_close(x, np.asarray(y), 1e-10)


def loss_of(solve):
    return lambda a, b: jnp.sin(solve(a, b)).real.sum()


@pytest.mark.sample(2)
@every_solver
@real_and_complex
def test_first_derivatives(rng, name, dtype):
    a, b = system(rng, name, dtype)
    steps = a.with_values(normal(rng, a.nnz, dtype)), normal(rng, 12, dtype)

    def both_modes(solve):
        return lambda *x: (jax.jvp(solve, x, steps), jax.grad(loss_of(solve), (0, 1))(*x))

    check(both_modes, SOLVERS[name], a, b)


@pytest.mark.exhaustive
@each_kind
def test_second_derivatives_through_scan(rng, name):
    def hessian(solve):
        def loss(scales, a, b):
            def step(x, _):
                return solve((scales[0] * a).add_diagonal(scales[1] ** 2), x), None

            return jnp.sin(jax.lax.scan(step, b * scales[2], length=2)[0]).sum()

        return jax.hessian(loss)

    check(hessian, SOLVERS[name], np.array([0.5, 0.7, 3]), *system(rng, name))


@pytest.mark.exhaustive
@each_kind
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_mapped_solves_and_gradients(rng, name, axes):
    a, b = system(rng, name)
    a = a if axes[0] is None else a.with_values(a.values[None] + 0.1 * normal(rng, (3, a.nnz)))
    b = b if axes[1] is None else normal(rng, (3, 12))
    check(lambda f: jax.vmap(jax.value_and_grad(loss_of(f), (0, 1)), axes), SOLVERS[name], a, b)


@pytest.mark.sample(1)
@every_solver
def test_inside_a_while_loop(rng, name):
    def looped(solve):
        return lambda a, b: jax.lax.while_loop(
            lambda s: s[0] < 3, lambda s: (s[0] + 1, solve(a.add_diagonal(s[0]), s[1])), (0, b)
        )

    check(looped, SOLVERS[name], *system(rng, name))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["lu", "ilu0", "function", "gmres", "cg", "atol"])
def test_inside_shard_map(rng, name):
    a, _ = system(rng, name)
    mesh, rows = Mesh(jax.devices(), "i"), PartitionSpec("i")

    def sharded(solve):
        mapped = jax.vmap(jax.grad(loss_of(solve), 1), (None, 0))
        return jax.shard_map(mapped, mesh=mesh, in_specs=(PartitionSpec(), rows), out_specs=rows)

    solver = functools.partial(gmres, atol=1e-14) if name == "atol" else SOLVERS[name]
    check(sharded, solver, a, normal(rng, (2 * mesh.size, 12)))


@pytest.mark.sample(3)
@pytest.mark.parametrize("sets_mesh", [True, False])
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_products_of_a_batch_on_an_explicit_mesh(rng, axes, sets_mesh):
    a, _ = system(rng, "lu")
    mesh = Mesh(jax.devices(), "i", axis_types=(AxisType.Explicit,))
    stacks = normal(rng, (2 * mesh.size, a.nnz)), normal(rng, (2 * mesh.size, 12, 3))
    operands = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]
    rows = NamedSharding(mesh, PartitionSpec("i"))
    placed = [jax.device_put(x, rows) if len(x) == len(stacks[0]) else x for x in operands]

    def mapped(convert):
        def product(values, x):
            return convert(a.with_values(values).add_diagonal(x[:, 0])) @ x

        return jax.jit(jax.vmap(product, axes))

    with jax.set_mesh(mesh) if sets_mesh else contextlib.nullcontext():
        program = mapped(lambda a: a).lower(*placed).compile()
        y = program(*placed)
    assert "all-gather" not in program.as_text()
    assert y.sharding.shard_shape(y.shape) == (2, 12, 3)
    assert_close(y, np.asarray(mapped(CSR.to_dense)(*operands)), 1e-12)


@pytest.mark.sample(1)
@each_kind
@pytest.mark.parametrize("bad", [0, np.nan])
def test_a_failed_member_spoils_a_gradient_only_if_it_is_used(rng, name, bad):
    a, b = system(rng, name)
    stack = a.with_values(np.stack([a.values, bad * a.values]))

    @jax.jit
    @functools.partial(jax.grad, argnums=1)
    def gradient(stack, b, masks):
        x, info = jax.vmap(lambda a: SOLVERS[name](a, b, return_info=True))(stack)
        return jnp.where((info.ok | ~masks)[:, None], x, 0).sum()

    expected = np.linalg.solve(a.to_scipy().toarray().T, np.ones(12))
    assert_close(gradient(stack, b, True), expected, 1e-10)
    assert np.isnan(gradient(stack, b, False)).all()


@pytest.mark.sample(1)
@pytest.mark.parametrize("build", [sparse.ilu0, sparse.amg])
@pytest.mark.parametrize("as_function", [False, True])
def test_the_backward_pass_transposes_the_preconditioner(rng, build, as_function):
    """The wind is so strong that the untransposed one would need many more steps."""
    a, b = CSR.from_scipy(poisson(20, wind=30)), normal(rng, 400)
    m = build(a)

    def solve(a, b):
        updated = m.update(a)
        return gmres(
            a, b, preconditioner=updated.__matmul__ if as_function else updated, max_steps=16
        )

    check(lambda f: jax.grad(loss_of(f), (0, 1)), solve, a, b)
    assert not gmres(a.T, b, preconditioner=m, max_steps=16, return_info=True)[1].ok


@pytest.mark.exhaustive
@pytest.mark.parametrize("rtol", [1e-13, 1e-20])
def test_atol_and_a_guess_do_not_touch_derivatives(rng, rtol):
    a, b = system(rng, "gmres")
    solve = functools.partial(gmres, a, rtol=rtol, atol=1e-3, x0=np.ones(12))
    tiny, dense = 1e-20 * b, a.to_scipy().toarray()
    tolerance = 1e-10 if rtol > 1e-16 else 1e-7  # the default takes over from the impossible
    assert_close(jax.jvp(solve, (b,), (tiny,))[1], np.linalg.solve(dense, tiny), tolerance)
    assert_close(jax.vjp(solve, b)[1](tiny)[0], np.linalg.solve(dense.T, tiny), tolerance)


def test_a_derivative_that_does_not_converge_is_nan():
    a, eigenvector = CSR.from_dense(np.diag([1.0, 2, 3])), np.eye(3)[0]
    value, gradient = jax.value_and_grad(lambda b: gmres(a, b, max_steps=1).sum())(eigenvector)
    assert value == 1
    assert np.isnan(gradient).all()


@pytest.mark.exhaustive
def test_strict_promotion(rng):
    m, b = definite(rng, 300, np.complex64), normal(rng, 300, np.complex64)
    with jax.numpy_dtype_promotion("strict"):
        a = CSR.from_scipy(m)
        multigrid = sparse.amg(a)
        solutions = (
            sparse.solve(a, b),
            sparse.gmres(a, b),
            sparse.cg(a, b, preconditioner=multigrid),
        )
        assert (multigrid @ b).dtype == np.complex64
    for x in solutions:
        assert_close(m @ x, b, 1e-3)
