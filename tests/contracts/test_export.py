"""`jax.export` and the persistent compilation cache, across processes, on the default device."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from support.operations import LARGE, ON_GPU, OPERATIONS, SMALL, assert_close
from support.sparse_matrices import poisson

import jaxsolve
from jaxsolve import sparse

RUN_EXPORTED = """
import pathlib, pickle, sys, jax, jaxsolve

jax.config.update("jax_enable_x64", True)
jaxsolve.load_extension()
path = pathlib.Path(sys.argv[1])
programs = pickle.loads(path.read_bytes())
if "direct" in programs:
    jaxsolve.sparse.load_cudss()
results = {name: jax.export.deserialize(p).call(*x) for name, (p, x) in programs.items()}
path.write_bytes(pickle.dumps(jax.device_get(results)))
"""

RUN_CACHED = """
import json, jax, jaxsolve, numpy as np

jax.config.update("jax_enable_x64", True)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
a = np.array([[2, 1], [1, 3]], np.int8)
csr = jaxsolve.sparse.CSR.from_dense(a.astype(float))
solvers = {
    "dense": lambda b: jaxsolve.gesv(a, b.astype(float)),
    "iterative": lambda b: jaxsolve.sparse.cg(csr, b.astype(float)),
    "direct": lambda b: jaxsolve.sparse.solve(csr, b.astype(float)),
    "exact": lambda b: jaxsolve.exact_solve(a, b).to_float(),
}
report, b = {}, np.array([4, 7], np.int8)
for name, solver in solvers.items():
    lowered = jax.jit(solver).lower(b)
    events.clear()
    compiled = lowered.compile()
    report[name] = "/jax/compilation_cache/cache_hits" in events, compiled(b).tolist()
print(json.dumps(report))
"""


def run_python(code, *arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env={**os.environ, **variables},
        # With -c the working folder is importable, and must not hide an installed extension.
        cwd=Path(jaxsolve.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def export(function, *operands):
    checks = jaxsolve.disabled_export_checks()
    return jax.export.export(jax.jit(function), disabled_checks=checks)(*operands)


def dense_cases(rng):
    routes = [(name, SMALL) for name in ("posv", "gels-tall", "any-rank", "svd", "lu", "eigh")]
    for name, n in [*routes, ("gesv", LARGE), ("eigh", LARGE)]:
        operation = OPERATIONS[name]
        operands = operation.operands(rng, (2,), n)
        yield f"{name}-{n}", operation.ours, operands, jax.jit(operation.reference)(*operands)
    posv = OPERATIONS["posv"]
    ours, reference = (
        jax.grad(lambda a, b, f=f: f(a, b).sum()) for f in (posv.ours, posv.reference)
    )
    operands = posv.operands(rng, (2,), SMALL)
    yield "gradient", ours, operands, jax.jit(reference)(*operands)


def sparse_and_exact_cases(rng):
    a, b = sparse.CSR.from_scipy(poisson(4)), rng.normal(size=16)
    x = np.linalg.solve(a.to_dense(), b)

    def iterative(values, b):
        matrix = a.with_values(values)
        return sparse.gmres(matrix, b, preconditioner=sparse.ilu0(matrix), rtol=1e-13)

    yield "iterative", iterative, (a.values, b), x
    if ON_GPU:  # elsewhere these call back to the host
        m = rng.integers(-100, 100, (8, 8), np.int8)
        yield "product", jaxsolve.exact_matmul, (m, m), m.astype(int) @ m
        if sparse.load_cudss():
            yield "direct", lambda v, b: sparse.solve(a.with_values(v), b), (a.values, b), x


def test_serialised_programs_run_in_a_fresh_process(rng, tmp_path):
    programs, expected = {}, {}
    for name, function, operands, result in *dense_cases(rng), *sparse_and_exact_cases(rng):
        programs[name] = export(function, *operands).serialize(), jax.device_get(operands)
        expected[name] = result
    path = tmp_path / "programs"
    path.write_bytes(pickle.dumps(programs))
    run_python(RUN_EXPORTED, path)
    results = pickle.loads(path.read_bytes())
    for name, result in expected.items():
        assert_close(results[name], result)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_least_squares_exports_in_every_dtype(rng, dtype):
    operation = OPERATIONS["gels-tall"]
    a, b = operation.operands(rng, (2,), SMALL, dtype)
    x = export(operation.ours, a, b).call(a, b)
    assert_close(x, np.linalg.pinv(a.astype(complex)) @ b, 100 * np.finfo(dtype).eps)


def test_results_keep_their_types():
    def results(a):
        return jaxsolve.eigh(a, return_info=True), jaxsolve.factorize(a, "lu").slogdet()

    a = np.diag([2.0, 1])
    (pairs, info), determinant = jax.export.deserialize(export(results, a).serialize()).call(a)
    assert_close(pairs.eigenvalues, [1.0, 2])
    assert_close(determinant.logabsdet, np.log(2))
    assert info.ok


def test_other_custom_calls_are_still_refused():
    with pytest.raises(ValueError, match="no compatibility guarantees"):
        export(lambda x: jax.ffi.ffi_call("unknown", jax.typeof(x))(x), np.ones(2))


def test_a_host_callback_is_refused():
    a = np.eye(2, dtype=np.int8)
    with pytest.raises(NotImplementedError, match="host_callbacks"):
        export(lambda a: jaxsolve.exact_solve(a, a).to_float(), a)


@pytest.mark.exhaustive
def test_a_fresh_process_finds_programs_in_the_compilation_cache(tmp_path):
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    # The order of a set must not find its way into a program.
    first, second = (
        json.loads(run_python(RUN_CACHED, PYTHONHASHSEED=seed, **variables)) for seed in "12"
    )
    assert not any(was_found for was_found, _ in first.values())
    caches_callbacks = jax.__version_info__ >= (0, 11, 2) and not ON_GPU
    for name in second if caches_callbacks else ("dense", "iterative"):
        assert second[name][0], name
    for _, x in second.values():
        assert_close(x, [1.0, 2.0])
