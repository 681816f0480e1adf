"""What is sent to a GPU. These need the extension, but no device."""

import importlib.metadata
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from support.meshes import make_mesh
from support.operations import BLOCKED, LARGE, OPERATIONS, OWN_GRADIENT, every_route
from support.sparse_matrices import poisson

import jaxsolve
from jaxsolve import sparse
from jaxsolve._jax import _extension

pytestmark = pytest.mark.skipif(not jaxsolve.load_extension(), reason="needs the CUDA extension")


def lower(function, *operands):
    return jax.jit(function).trace(*operands).lower(lowering_platforms=("cuda",)).as_text()


def export_with_shapes(function, operands, shapes):
    specs = jax.export.symbolic_args_specs(operands, shapes)
    allowed = jaxsolve.disabled_export_checks()
    export = jax.export.export(jax.jit(function), platforms=["cuda"], disabled_checks=allowed)
    return export(*specs).mlir_module()


def targets(text):
    return re.findall(r"stablehlo\.custom_call @(\w+)", text)


def gradient(function):
    return jax.grad(lambda a, b: function(a, b).sum(), (0, 1))


@pytest.fixture
def exact_targets(monkeypatch):
    def call_host(_, types, *operands):
        leaves, structure = jax.tree.flatten(types)
        return structure.unflatten(jax.ffi.ffi_call("host", leaves)(*operands))

    # JAX cannot lower a callback for a platform that it lacks.
    monkeypatch.setattr(jax, "pure_callback", call_host)
    a = np.eye(3, dtype=np.int8)
    solve, matmul = (targets(lower(f, a, a)) for f in (jaxsolve.exact_solve, jaxsolve.exact_matmul))
    jax.clear_caches()
    assert sorted(solve) == ["host", "jaxsolve_lift", "jaxsolve_modular_inverse"]
    return {*solve, *matmul} - {"host"}


@pytest.fixture
def sparse_targets(monkeypatch):
    monkeypatch.setattr(sparse._cudss, "load_cudss", lambda: True)
    a = sparse.CSR.from_scipy(poisson(16))

    def solves(a, b, multigrid):
        preconditioners = sparse.ilu0(a), multigrid.update(a)
        solutions = [sparse.gmres(a, b, preconditioner=m) for m in preconditioners]
        return sparse.factorize(a).info, sparse.solve(a, b), solutions

    found = targets(lower(solves, a, np.ones(256), sparse.amg(a)))
    jax.clear_caches()
    return set(found)


def test_the_lowering_uses_exactly_the_extensions_targets(rng, exact_targets, sparse_targets):
    from jaxsolve import _cuda

    used = set(sparse_targets)
    for operation in OPERATIONS.values():
        for n in OWN_GRADIENT, BLOCKED:
            used.update(targets(lower(operation.ours, *operation.operands(rng, (3,), n))))
    for name, n in itertools.product(["posv", "gesv"], [OWN_GRADIENT, LARGE, BLOCKED]):
        function, operands = OPERATIONS[name].ours, OPERATIONS[name].operands(rng, (3,), n)
        used.update(*(targets(lower(f, *operands)) for f in (function, gradient(function))))
    used.update(targets(lower(jaxsolve.gels, np.eye(3), np.ones(3))))
    used.update(targets(lower(gradient(jaxsolve.gesv), np.eye(400), np.ones(400))))
    used.update(targets(lower(lambda a: jaxsolve.lu_factor(a, rcond=0.1), np.eye(3))))
    used.update(targets(lower(jaxsolve.qr, np.eye(3))))
    shortcut = {"method": "lowrank", "rtol": 0.1}
    used.update(targets(lower(lambda a: jaxsolve.eigh(a, **shortcut), np.eye(LARGE, dtype="f4"))))
    with jaxsolve.installed():
        a = np.ones((100, 40, 40))
        used.update(targets(lower(lambda a: jnp.linalg.qr(a, "raw"), a)))
        used.update(targets(lower(jax.lax.linalg.householder_product, a, a[..., 0])))
    used.update(
        exact_targets, targets(lower(lambda a: jaxsolve.eigh(a, method="cusolver"), np.eye(3)))
    )
    of_jax = {name for name in used if "pivots_to_permutation" in name}
    assert used - of_jax == set(_cuda.targets())


@pytest.mark.parametrize("name", ["posv", "gesv"])
def test_small_solves_and_their_gradients_use_the_fused_kernel(rng, name):
    function, operands = OPERATIONS[name].ours, OPERATIONS[name].operands(rng, (3,), 32)
    assert targets(lower(function, *operands)) == [f"jaxsolve_small_{name}"]
    backward = [f"jaxsolve_small_{name}", "jaxsolve_settle_failures", "jaxsolve_matrix_gradient"]
    assert targets(lower(gradient(function), *operands)) == [backward[0], *backward]


def test_a_gradient_of_gels_does_not_ask_the_device_what_to_refine():
    text = lower(gradient(jaxsolve.gels), np.ones((3, 200, 50)), np.ones((3, 200)))
    assert targets(text).count("jaxsolve_stored_gels") >= 2
    assert "stablehlo.case" not in text


@pytest.mark.parametrize("n", [8, BLOCKED])
@pytest.mark.parametrize("name", ["cholesky", "lu_factor", "inv", "det", "slogdet", "qr", "svd"])
def test_a_factorisation_is_one_call_and_no_other_work(name, n):
    text = lower(getattr(jaxsolve, name), np.ones((3, n, n)))
    assert re.findall(r"stablehlo\.(\w+)", text) == ["custom_call"]


@pytest.mark.parametrize(("solver", "kind"), [(jaxsolve.posv, "cholesky"), (jaxsolve.gesv, "lu")])
def test_a_gradient_on_the_chip_stores_its_factors(solver, kind):
    def loss(a, b):
        x, info = solver(a, b, return_info=True)
        return x.sum(), info

    text = lower(jax.grad(loss, has_aux=True), np.eye(LARGE), np.ones((LARGE, 4)))
    assert set(targets(text)) == {
        f"jaxsolve_{x}" for x in (kind, f"{kind}_checked_solve", f"{kind}_solve", "settle_failures")
    }


def test_a_gradient_in_registers_factors_anew(monkeypatch):
    monkeypatch.setattr(_extension, "has_gpu", lambda: True)
    a, b = np.eye(LARGE + 2), np.ones(LARGE + 2)
    names = ["chip_posv", "chip_posv", "settle_failures"]
    assert targets(lower(gradient(jaxsolve.posv), a, b)) == [f"jaxsolve_{name}" for name in names]
    jacobian = targets(lower(jax.jacfwd(jaxsolve.posv, 1), a, b))
    assert jacobian == [f"jaxsolve_{name}" for name in ("chip_posv", "cholesky", "cholesky_solve")]


@pytest.mark.parametrize(
    ("n", "dtype", "method", "target"),
    [
        (32, np.complex64, "auto", "small_eigh"),
        (32, np.float64, "cusolver", "syevd"),
        (33, np.float64, "auto", "large_eigh"),
        (33, np.complex64, "auto", "large_eigh"),
        (1025, np.complex128, "auto", "syevd"),
        (2048, np.float32, "auto", "large_eigh"),
        (4097, np.float32, "auto", "syevd"),
    ],
)
def test_the_route_of_eigh(n, dtype, method, target):
    text = lower(lambda a: jaxsolve.eigh(a, method=method), jax.ShapeDtypeStruct((n, n), dtype))
    assert targets(text) == [f"jaxsolve_{target}"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((32, 7), ["small_svd"]),
        ((7, 33), ["qr_factors", "small_svd"]),
        ((50, 33), ["qr_factors", "large_svd"]),
        ((4096, 4096), ["large_svd"]),
    ],
    ids=str,
)
def test_the_route_of_svd(shape, expected):
    text = lower(jaxsolve.svd, jax.ShapeDtypeStruct(shape, np.float32))
    assert targets(text) == [f"jaxsolve_{target}" for target in expected]


def test_an_svd_of_symbolic_height_goes_to_the_vendor():
    shape = jax.export.symbolic_shape("m, 4", constraints=["m >= 4"])
    exported = jax.export.export(jax.jit(jaxsolve.svd), platforms=["cuda"])
    assert "jaxsolve_" not in str(
        targets(exported(jax.ShapeDtypeStruct(shape, "f4")).mlir_module())
    )


@pytest.mark.parametrize(("kilobytes", "target"), [(99, "syevd"), (227, "large_eigh")])
def test_the_route_of_eigh_depends_on_the_device(monkeypatch, kilobytes, target):
    monkeypatch.setattr(_extension, "shared_memory_kb", lambda: kilobytes)
    a = jax.ShapeDtypeStruct((3000 + kilobytes,) * 2, np.float32)
    assert targets(lower(jaxsolve.eigh, a)) == [f"jaxsolve_{target}"]


@pytest.mark.sample(6)
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("posv", "cholesky"),
        ("gesv", "lu"),
        ("gels-tall", "qr"),
        *((k, k) for k in ("cholesky", "lu", "qr")),
    ],
)
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(lambda a, b: f(a, b), (None, 0)),
        gradient,
        lambda f: jax.hessian(lambda a, b: (f(a, b) ** 2).sum()),
    ],
    ids=["vmap", "grad", "hessian"],
)
def test_one_matrix_is_factored_once(rng, name, target, transform):
    a, _ = OPERATIONS[name].operands(rng, (), BLOCKED)
    _, b = OPERATIONS[name].operands(rng, (3,), BLOCKED)
    text = lower(transform(OPERATIONS[name].ours), a, b)
    [call] = [line for line in text.splitlines() if f"custom_call @jaxsolve_{target}(" in line]
    assert f"(tensor<{a.shape[0]}x{a.shape[1]}xf64>) ->" in call


def test_sharding_attributes_are_those_of_jaxs_own_solvers():
    def attributes(function):
        [call] = [
            x
            for x in lower(function, a).splitlines()
            if re.search(r"custom_call.*(potrf|cholesky\()", x)
        ]
        return re.findall(r'num_batch_dims = "\d"|sdy\.sharding_rule = #[^}]*}, custom>', call)

    a = np.ones((4, 2, BLOCKED, BLOCKED))
    ours = attributes(lambda a: jaxsolve.posv(a, a))
    assert len(ours) == 2
    assert ours == attributes(jnp.linalg.cholesky)


def assert_calls_split_along_the_batch(text, size):
    calls = [line for line in text.splitlines() if "custom_call @jaxsolve_" in line]
    assert calls
    for call in calls:
        rule = re.search(r"op_sharding_rule<(.*?) {i=(\d+)", call)
        assert rule, call
        arrays = re.findall(r"\[(.*?)\]", rule[1])
        assert [axes.split(", ")[0] for axes in arrays] == ["i"] * len(arrays), call
        assert len(arrays) == call.rpartition(" : ")[2].count(f"tensor<{size}x"), call
        assert int(rule[2]) == size, call
        assert re.search(r'num_batch_dims = "[1-9]"', call), call


@pytest.mark.sample(12)
@pytest.mark.parametrize("n", [OWN_GRADIENT, LARGE, BLOCKED])
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_dense_call_has_a_rule_that_shards_the_batch(rng, name, n):
    function = jax.value_and_grad(lambda a, b: OPERATIONS[name].ours(a, b).sum(), (0, 1))
    assert_calls_split_along_the_batch(lower(function, *OPERATIONS[name].operands(rng, (3,), n)), 3)


def test_the_vendors_eigh_has_that_rule_too():
    a = jax.ShapeDtypeStruct((3, LARGE, LARGE), np.complex64)
    assert_calls_split_along_the_batch(lower(jaxsolve.eigh, a), 3)


@pytest.mark.parametrize("mode", [AxisType.Auto, AxisType.Explicit], ids=lambda m: m.name)
@pytest.mark.parametrize("name", ["posv", "gesv", "gels-tall"])
def test_sharded_sides_of_one_matrix_become_a_batch_of_shards(rng, name, mode):
    mesh = make_mesh(mode)
    a, b = OPERATIONS[name].operands(rng, (8,), BLOCKED)
    b = jax.device_put(b, jax.NamedSharding(mesh, jax.P("members")))
    with jax.set_mesh(mesh):
        lines = lower(OPERATIONS[name].ours, a[0], b).splitlines()
    # The factorisation itself is not sharded.
    on_sides = [line for line in lines if re.search(r"custom_call.*x2xf64>", line)]
    assert_calls_split_along_the_batch("\n".join(on_sides), 4)


@pytest.mark.sample(6)
@every_route
def test_symbolic_batch_size(rng, operation, n):
    text = export_with_shapes(operation.ours, operation.operands(rng, (3,), n), "batch, _, _")
    assert "custom_call @jaxsolve_" in text


def test_eigh_of_symbolic_order_goes_to_the_vendor():
    text = export_with_shapes(jaxsolve.eigh, [np.ones((3, 5, 5))], "batch, n, n")
    assert "jaxsolve_syevd" in targets(text)


def test_the_vendors_eigh_with_64_bit_types_enabled_around_the_call_alone():
    def decompose(a):
        with jax.enable_x64(True):
            return jaxsolve.eigh(a, method="cusolver")

    with jax.enable_x64(False):
        assert targets(lower(decompose, np.ones((2, 40, 40), np.complex64))) == ["jaxsolve_syevd"]


def test_a_panel_too_tall_for_the_gpu_goes_to_the_vendor(monkeypatch):
    monkeypatch.setattr(_extension, "multiprocessors", lambda: 2)
    for n, is_ours in (2048, True), (2049, False):
        a, b = (jax.ShapeDtypeStruct((n, k), np.float32) for k in (n, 1))
        assert ("jaxsolve_lu" in targets(lower(jaxsolve.gesv, a, b))) == is_ours
        assert ("jaxsolve_qr" in targets(lower(jaxsolve.gels, a, b))) == is_ours


def test_cudss_inside_shard_map(monkeypatch):
    monkeypatch.setattr(sparse._cudss, "load_cudss", lambda: True)
    a, rows = sparse.CSR.from_scipy(poisson(2)), jax.P("i")
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "i")

    def solve(b):
        f = sparse.factorize(a * b[0])
        return jnp.where(f.info.ok, f.solve(b), 0)

    text = lower(jax.shard_map(solve, mesh=mesh, in_specs=rows, out_specs=rows), np.ones(16))
    jax.clear_caches()
    assert "jaxsolve_cudss" in targets(text)


def test_the_pinned_cudss_loads_and_other_libraries_do_not():
    from jaxsolve import _cuda

    with pytest.raises(RuntimeError, match="no function cudssGetProperty"):
        _cuda.load_cudss("libm.so.6")
    if not list(importlib.metadata.distributions(name="nvidia-cudss-cu13")):
        pytest.skip("cuDSS's wheel is not installed")
    assert sparse.load_cudss()


def test_the_dropin_replaces_the_cuda_lowerings_alone():
    def calls(a):
        linalg = jax.lax.linalg
        lower = linalg.cholesky(a)
        return linalg.triangular_solve(lower, a), linalg.lu(a), linalg.qr(a), linalg.eigh(a)

    a = jax.ShapeDtypeStruct((100, 8, 8), np.float32)
    with jaxsolve.installed():
        text, on_cpu = lower(calls, a), jax.jit(calls).trace(a).lower(lowering_platforms=("cpu",))
    ours = "cholesky_factor", "substitute", "lu", "lu_exchanges", "small_qr", "small_eigh"
    assert set(targets(text)) == {f"jaxsolve_{name}" for name in ours}
    assert_calls_split_along_the_batch(text, 100)
    assert "jaxsolve" not in "".join(targets(on_cpu.as_text()) + targets(lower(calls, a)))
