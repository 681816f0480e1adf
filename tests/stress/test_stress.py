"""Threads, long runs, donation, and a GPU that is full or partly taken."""

import concurrent.futures
import functools
import gc
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.accuracy import assert_diagonalizes, assert_solves
from support.generated import generated
from support.operations import BLOCKED, LARGE, ON_GPU, OPERATIONS, SMALL, assert_close
from support.sparse_matrices import poisson

import jaxsolve
from jaxsolve import sparse

NAMES = ["posv", "gesv", "gels-tall", "eigh", "svd"]
FACTORS = ["cho_solve", "lu_solve", "qr-tall", "inv"]
ORDERS = [SMALL, LARGE, BLOCKED] if ON_GPU else [SMALL]
SHARED = 1100  # blocks and streams work together on one matrix


def compiled_calls(rng, names=NAMES, orders=ORDERS):
    calls = [
        functools.partial(
            jax.jit(OPERATIONS[name].ours), *jax.device_put(OPERATIONS[name].operands(rng, (3,), n))
        )
        for name in names
        for n in orders
    ]
    a, b = sparse.CSR.from_scipy(poisson(8)), jnp.ones(64)
    return [
        *calls,
        functools.partial(sparse.solve, a, b),
        functools.partial(sparse.ilu0(a).__matmul__, b),
    ]


@pytest.mark.exhaustive
def test_eight_threads_at_once(rng):
    calls = compiled_calls(rng, NAMES + FACTORS, ORDERS + [SHARED] * ON_GPU)
    integers = rng.integers(-99, 99, (81, 80))
    calls.append(lambda: jaxsolve.exact_solve(integers[1:], integers[0]).to_float())
    expected = [call() for call in calls]
    order = rng.integers(len(calls), size=400)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: np.asarray(calls[i]()), order))
    for i, result in zip(order, results, strict=True):
        assert_close(result, expected[i], 1e-14)


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_donated_inputs(rng, name):
    operation = OPERATIONS[name]
    for n in ORDERS:
        operands = operation.operands(rng, (3,), n)
        donating = jax.jit(operation.ours, donate_argnums=(0, 1))
        assert_close(donating(*map(jnp.array, operands)), operation.reference(*operands))


@pytest.mark.sample(4)
@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
@pytest.mark.parametrize("commands", ["", "FUSION,CUBLAS,CUSTOM_CALL,WHILE"], ids=["off", "on"])
@pytest.mark.parametrize("name", NAMES)
def test_inside_scan_with_command_buffers(rng, name, commands):
    operation = OPERATIONS[name]
    options = {"xla_gpu_enable_command_buffer": commands, "xla_gpu_graph_min_graph_size": 1}
    scanned = jax.jit(
        lambda *x: jax.lax.map(lambda x: operation.ours(*x), x), compiler_options=options
    )
    for n in ORDERS:
        # Later calls replay what the first recorded, on other buffers.
        for operands in [jax.device_put(operation.operands(rng, (4, 2), n)) for _ in range(3)]:
            assert_close(scanned(*operands), operation.reference(*operands))


@pytest.mark.usefixtures("whole_gpu")
def test_ten_thousand_calls_take_no_more_memory(rng):
    calls, a = compiled_calls(rng), sparse.CSR.from_scipy(poisson(8))
    calls.append(lambda: sparse.solve(a * rng.uniform(1, 2), np.ones(64)))

    def memory_after(count):
        for i in range(count):
            calls[i % len(calls)]().block_until_ready()
        gc.collect()
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        return 4096 * resident_pages, jax.devices()[0].memory_stats()["bytes_in_use"]

    (host, device), (later_host, later_device) = memory_after(1000), memory_after(10_000)
    assert later_host - host < 10_000 * 200
    assert later_device == device


@pytest.mark.usefixtures("whole_gpu")
def test_running_out_of_memory_is_an_exception(rng):
    a, b = OPERATIONS["gesv"].operands(rng, (), BLOCKED)
    many = jax.jit(lambda scales: jaxsolve.gesv(scales[:, None, None] * a[None], b[None]))
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        many(np.ones(1_000_000)).block_until_ready()
    assert_solves(a, b, np.asarray(many(np.ones(2))[0]))


HOLD_MULTIPROCESSORS = """
extern "C" __global__ void hold(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}
"""


@pytest.mark.usefixtures("whole_gpu")
@pytest.mark.parametrize("left", [1, 8, 60])
def test_another_kernel_holds_most_multiprocessors(rng, left):
    cupy = pytest.importorskip("cupy")
    device, stream = cupy.cuda.Device().attributes, cupy.cuda.Stream(non_blocking=True)
    hold = cupy.RawKernel(HOLD_MULTIPROCESSORS, "hold")
    hold.max_dynamic_shared_size_bytes = room = device["MaxSharedMemoryPerBlockOptin"]
    blocks = max(device["MultiProcessorCount"] - left, 1)
    for call in compiled_calls(rng, NAMES + FACTORS, [SHARED]):
        expected = np.asarray(call())
        hold((blocks,), (1024,), (np.int64(2e8),), shared_mem=room, stream=stream)
        assert_close(call(), expected, 1e-14)
        stream.synchronize()


def run_in_small_pool(function):
    """Call a function of this file in a process whose pool cannot grow, and return its log."""
    settings = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "true",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.08",
        "TF_CPP_MIN_LOG_LEVEL": "1",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    command = [sys.executable, "-c", f"import test_stress; test_stress.{function.__name__}()"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done.stderr.decode()


def ballast_beside(program, spare_bytes):
    sizes, stats = program.memory_analysis(), jax.devices()[0].memory_stats()
    left = sizes.output_size_in_bytes + sizes.temp_size_in_bytes + spare_bytes
    return jnp.zeros(stats["bytes_limit"] - stats["bytes_in_use"] - left, np.uint8)


def run_without_workspace():
    a = generated((256, 512, 512), np.float32, True)
    for function in jaxsolve.qr, jaxsolve.inv, jaxsolve.slogdet, jaxsolve.svd, jaxsolve.eigh:
        program = jax.jit(function).lower(a).compile()
        ballast = ballast_beside(program, 2**20).block_until_ready()
        with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
            jax.block_until_ready(program(a))
        ballast.delete()
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(jax.device_get(program(a))))
    assert_diagonalizes(*(x[::100] for x in jax.device_get((a, *jaxsolve.eigh(a)))))


@pytest.mark.usefixtures("whole_gpu")
def test_no_room_for_a_workspace_is_an_exception():
    assert "ran out of memory" in run_in_small_pool(run_without_workspace)


def solve_beside_ballast():
    a = generated((4000, 128, 128), np.float32, True)
    solve = jax.jit(functools.partial(jaxsolve.eigh, method="cusolver")).lower(a).compile()
    ballast = ballast_beside(solve, a.nbytes)
    results = jax.device_get((a, *solve(a)))
    ballast.delete()
    assert_diagonalizes(*(x[::333] for x in results))


@pytest.mark.usefixtures("whole_gpu")
def test_cusolver_takes_smaller_chunks_when_memory_is_short():
    log = run_in_small_pool(solve_beside_ballast)
    assert "ran out of memory" in log  # or the first try was enough
