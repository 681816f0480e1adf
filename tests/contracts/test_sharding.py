"""Batches sharded over four CPU devices."""

import contextlib
import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import matrices
from support.meshes import make_mesh, with_gradient
from support.operations import OPERATIONS, SMALL, assert_close, every_route

import jaxsolve
from jaxsolve.dense.eigh._cusolver_guard import restore_orthogonality

MODES = pytest.mark.parametrize("mode", [AxisType.Auto, AxisType.Explicit], ids=lambda m: m.name)


def place(mesh, x, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def run_without_gathering(function, *operands):
    compiled = jax.jit(function).lower(*operands).compile()
    assert "all-gather" not in compiled.as_text()
    return compiled(*operands)


@pytest.mark.sample(2)
@MODES
@every_route
def test_sharded_batch_and_its_gradient(rng, operation, n, mode):
    mesh, (a, b) = make_mesh(mode), operation.operands(rng, (8,), n)
    expected = jax.jit(with_gradient(operation.reference))(a, b)
    with jax.set_mesh(mesh):
        sharded = place(mesh, a, "members"), place(mesh, b, "members")
        results = run_without_gathering(with_gradient(operation.ours), *sharded)
    for result, wanted in zip(results, expected, strict=True):
        assert result.sharding.shard_shape(result.shape)[0] == 2
        assert_close(result, wanted)


@pytest.mark.sample(1)
@MODES
@pytest.mark.parametrize(("name", "n"), [("posv", 5), ("gesv", 35), ("gels-tall", 5)])
@pytest.mark.parametrize("layout", ["shared a", "shared b", "replicated b"])
def test_one_operand_sharded(rng, name, n, layout, mode):
    operation, mesh = OPERATIONS[name], make_mesh(mode)
    a, b = operation.operands(rng, (8,), n)
    a, b = a[0] if layout == "shared a" else a, b[0] if layout == "shared b" else b
    expected = np.linalg.pinv(a) @ b
    with jax.set_mesh(mesh):
        a = place(mesh, a) if layout == "shared a" else place(mesh, a, "members")
        b = place(mesh, b, "members") if layout == "shared a" else place(mesh, b)
        x = run_without_gathering(operation.ours, a, b)
    assert x.sharding.shard_shape(x.shape)[0] == 2
    assert_close(x, expected)


FIXED = np.diag(np.float32([1, 2, 4]))
BESIDE_AN_UNMAPPED_OPERAND = {
    "posv": (lambda a: jaxsolve.posv(a, FIXED), lambda a: np.linalg.inv(a) @ FIXED),
    "gesv": (lambda a: jaxsolve.gesv(a, FIXED), lambda a: np.linalg.inv(a) @ FIXED),
    "gels": (lambda a: jaxsolve.gels(a, FIXED), lambda a: np.linalg.inv(a) @ FIXED),
    "shared a": (lambda b: jaxsolve.gesv(FIXED, b), lambda b: np.linalg.inv(FIXED) @ b),
    "damp": (
        lambda a: jaxsolve.gels(FIXED, FIXED, damp=a[0, 0]),
        lambda a: FIXED**2 / (FIXED**2 + a[:, :1, :1] ** 2),
    ),
    "damp, any rank": (
        lambda a: jaxsolve.gels(FIXED, FIXED, damp=a[0, 0], method="svd"),
        lambda a: FIXED**2 / (FIXED**2 + a[:, :1, :1] ** 2),
    ),
    "factors": (
        lambda a: jaxsolve.factorize(a, "qr").solve(FIXED),
        lambda a: np.linalg.inv(a) @ FIXED,
    ),
    "lu_solve": (
        lambda a: jaxsolve.lu_solve(jaxsolve.lu_factor(a), FIXED),
        lambda a: np.linalg.inv(a) @ FIXED,
    ),
    "pencil": (
        lambda a: jaxsolve.eigvalsh(a, FIXED),
        lambda a: np.sort(np.linalg.eigvals(np.linalg.inv(FIXED) @ a).real),
    ),
}


@pytest.mark.sample(1)
@pytest.mark.parametrize("sets_mesh", [True, False])
@pytest.mark.parametrize("name", BESIDE_AN_UNMAPPED_OPERAND)
def test_vmap_over_an_explicit_mesh_with_an_unmapped_operand(rng, name, sets_mesh):
    ours, reference = BESIDE_AN_UNMAPPED_OPERAND[name]
    mesh, a = make_mesh(AxisType.Explicit), matrices.positive_definite(rng, (8,), 3, np.float32)
    with jax.set_mesh(mesh) if sets_mesh else contextlib.nullcontext():
        x = jax.vmap(ours)(place(mesh, a, "members"))
    assert x.sharding.shard_shape(x.shape)[0] == 2
    assert_close(x, reference(a), 1e-4)


@pytest.mark.sample(1)
@MODES
@pytest.mark.parametrize(
    "name", ["posv", "gesv", "gels-tall", "gels-wide", "any-rank", "cholesky", "lu", "qr"]
)
def test_sharded_solves_exchange_no_data(rng, name, mode):
    mesh, operation = make_mesh(mode), OPERATIONS[name]
    with jax.set_mesh(mesh):
        sharded = [place(mesh, x, "members") for x in operation.operands(rng, (8,), SMALL)]
        text = jax.jit(with_gradient(operation.ours)).lower(*sharded).compile().as_text()
    shared = re.findall(r"= (.*?) (?:all-[a-z]+|collective|reduce-scatter)[a-z-]*\(", text)
    # For LU and QR the devices agree, by a flag, whether any member needs refinement.
    flags = set() if name in ("posv", "cholesky") else {"pred[]"}
    assert {shape for result in shared for shape in re.findall(r"\w+\[.*?\]", result)} <= flags


@pytest.mark.sample(1)
@MODES
@pytest.mark.parametrize("solver", [jaxsolve.posv, jaxsolve.gesv, jaxsolve.gels])
def test_sharded_info_without_a_mesh_context(solver, mode):
    a = np.tile(np.eye(3), (8, 1, 1))
    a[5, 1, 1] = 0
    a = place(make_mesh(mode), a, "members")
    _, info = run_without_gathering(lambda a: solver(a, np.ones(3), return_info=True), a)
    assert info.index.tolist() == [0, 0, 0, 0, 0, 2, 0, 0]


@pytest.mark.sample(1)
@every_route
@pytest.mark.parametrize("shared", ["neither", "a", "b"])
def test_shard_map_and_its_gradient(rng, operation, n, shared):
    a, b = operation.operands(rng, (8,), n)
    a, b = a[0] if shared == "a" else a, b[0] if shared == "b" else b
    axes = tuple(None if shared == name else 0 for name in "ab")
    specs = tuple(P() if axis is None else P("members") for axis in axes)
    mapped = jax.shard_map(
        jax.vmap(operation.ours, axes),
        mesh=make_mesh(AxisType.Auto),
        in_specs=specs,
        out_specs=P("members"),
    )
    expected = jax.jit(with_gradient(jax.vmap(operation.reference, axes)))(a, b)
    for result, wanted in zip(jax.jit(with_gradient(mapped))(a, b), expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.exhaustive
def test_a_replicated_power(rng):
    a = matrices.positive_definite(rng, (8,), SMALL, np.float64)
    mesh, specs = make_mesh(AxisType.Auto), (P("members"), P())
    mapped = jax.shard_map(
        jaxsolve.hermitian_power, mesh=mesh, in_specs=specs, out_specs=P("members")
    )
    found, expected = (
        jax.jit(jax.value_and_grad(lambda p, power=power: power(a, p).sum()))(0.5)
        for power in (mapped, jaxsolve.hermitian_power)
    )
    assert_close(found, expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_manual", [False, True])
def test_a_relative_floor_of_a_sharded_batch(is_manual):
    mesh, scales = make_mesh(AxisType.Explicit), np.arange(1.0, 9)

    def root(a, share):
        return jaxsolve.hermitian_power(a, 0.5, relative_eps=share)

    if is_manual:
        root = jax.shard_map(root, in_specs=(P("members"), P()), out_specs=P("members"))
    with jax.set_mesh(mesh):
        a = place(mesh, scales[:, None, None] ** 2 * np.diag([0.0, 1]), "members")
        value_and_slope = jax.value_and_grad(lambda share, a: root(a, share).sum())
        found = run_without_gathering(value_and_slope, 0.25, a)
    assert_close(found, (1.5 * scales.sum(), scales.sum()))


@MODES
def test_cusolvers_vectors_are_mended_where_they_lie(rng, mode):
    mesh = make_mesh(mode)
    skewed, q = matrices.nearly_unitary(rng, (8,), 35, np.float64)
    with jax.set_mesh(mesh):
        sharded = place(mesh, skewed, "members")
        mended, failed = run_without_gathering(jax.vmap(restore_orthogonality), sharded)
    np.testing.assert_allclose(mended, q, rtol=0, atol=1e-14)
    assert not np.any(failed)


def test_a_sharded_matrix_is_refused():
    mesh = make_mesh(AxisType.Explicit)
    with jax.set_mesh(mesh), pytest.raises(ValueError, match="only batch axes may be sharded"):
        jaxsolve.eigh(place(mesh, np.eye(4 * SMALL), "members"))
