"""Shard a batch over the devices of one process, and then over those of two processes.

Each member is a Gaussian likelihood with its gradient. Nothing in that function mentions devices:
the operands' sharding alone decides where each member is solved. The example uses GPUs if there are
several, and otherwise splits the CPU into devices.

The compiled program shows that the batch is never gathered. All that the devices exchange is one
boolean, `pred[]`, by which they agree whether the gradient has a failed member to deal with.
"""

import argparse
import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxsolve

MEMBERS_PER_DEVICE, ORDER, PROCESSES, CPU_DEVICES = 8, 8, 2, 4
LOOPBACK, PATIENCE_SECONDS = "127.0.0.1", 120
TRANSFERS = r"all-gather|all-reduce|all-to-all|collective-\w+|reduce-scatter"


def log_likelihood(covariance: Array, y: Array) -> Array:
    f = jaxsolve.factorize(covariance, "cholesky")
    return -(y @ f.solve(y) + f.slogdet().logabsdet) / 2


analyse = jax.jit(jax.vmap(jax.value_and_grad(log_likelihood)))


def make_batch(members: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)  # every process makes the same batch
    samples = rng.normal(size=(members, ORDER, 4 * ORDER))
    return samples @ samples.mT / (4 * ORDER), rng.normal(size=(members, ORDER))


def solve_on(devices: list[jax.Device], label: str) -> None:
    """Shard a batch over the devices, and compare this process's shards with one device's work."""
    batch = make_batch(MEMBERS_PER_DEVICE * len(devices))
    by_member = NamedSharding(Mesh(devices, ("members",)), PartitionSpec("members"))
    # A process gives only the members that its own devices hold.
    sharded = [jax.make_array_from_callback(x.shape, by_member, x.__getitem__) for x in batch]
    compiled = analyse.lower(*sharded).compile()
    results = jax.block_until_ready(compiled(*sharded))

    shards = results[0].addressable_shards
    expected = jax.device_get(analyse(*jax.device_put(batch, shards[0].device)))
    difference = np.max(
        [
            np.abs(np.asarray(shard.data) - whole[shard.index]).max() / np.abs(whole).max()
            for result, whole in zip(results, expected, strict=True)
            for shard in result.addressable_shards
        ]
    )
    members = ", ".join(f"{s.index[0].start}-{s.index[0].stop - 1}" for s in shards)
    print(f"{label}, on {len(shards)} of {len(devices)} {devices[0].platform} devices")
    print(f"  members: {members}")
    print(f"  relative difference from one device: {difference:.1e}")
    print(f"  transfers in the compiled program: {transfers(compiled.as_text()) or 'none'}")


def transfers(program: str) -> str:
    """Name each operation that moves data between devices, with the type of what it gives."""
    found = re.findall(rf"= (.+?) ({TRANSFERS})(?:-start)?\(", re.sub(r"{[\d,]*}", "", program))
    return ", ".join(sorted({f"{name} of {result}" for result, name in found}))


def join_and_solve(process: int, port: int, platform: str) -> None:
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", CPU_DEVICES // PROCESSES)
    address = f"{LOOPBACK}:{port}"
    jax.distributed.initialize(
        address,
        PROCESSES,
        process,
        local_device_ids=[process] if platform == "gpu" else None,
        cluster_detection_method="deactivate",
        initialization_timeout=PATIENCE_SECONDS // 2,
        coordinator_bind_address=address,  # the default is every interface
    )
    solve_on(jax.devices(), f"Process {process + 1} of {PROCESSES}")
    jax.distributed.shutdown()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def run_processes(platform: str) -> None:
    command = [sys.executable, __file__, f"--platform={platform}", f"--port={free_port()}"]
    # gRPC would send even loopback traffic to a proxy.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    children: list[subprocess.Popen[str]] = []
    try:
        for process in range(PROCESSES):
            arguments = [*command, f"--process={process}"]
            children.append(
                subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, text=True)
            )
        for child in children:
            print(child.communicate(timeout=PATIENCE_SECONDS)[0], end="")
            if child.returncode:
                sys.exit(f"A process failed with status {child.returncode}")
    finally:
        for child in children:  # one that has lost its peer would wait for minutes
            child.kill()
            child.wait()


def choose_devices() -> list[jax.Device]:
    jax.config.update("jax_num_cpu_devices", CPU_DEVICES)
    if jax.default_backend() == "gpu":
        if jax.device_count() > 1:
            return jax.devices()
        print("There is only one GPU, so this uses CPU devices.")
    return jax.devices("cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in ("--process", int), ("--port", int), ("--platform", str):
        parser.add_argument(name, type=kind, help=argparse.SUPPRESS)  # for `run_processes`
    arguments = parser.parse_args()
    # The first process would otherwise keep most of each GPU's memory from the others.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_enable_x64", True)
    if arguments.process is None:
        devices = choose_devices()
        solve_on(devices, "One process")
        run_processes(devices[0].platform)
    else:
        join_and_solve(arguments.process, arguments.port, arguments.platform)


if __name__ == "__main__":
    main()
