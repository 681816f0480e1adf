"""Print time and peak memory at a usual size and at ten times that, beside the predicted growth.

python benchmarks/scaling.py [--entries N] [--unknowns N] [--jobs N] [case ...]

The size of `exact_solve` is the number of entries of a random 8-bit matrix, with one right-hand
side. That of the others is the number of unknowns of a five-point Laplacian, in float64.

Each measurement has a fresh process. The first call includes compilation; the second reuses all
that is cached, so for `ilu0` and `amg` it is `update`. Memory is the rise of the peak over what the
process held with its input ready. It needs glibc. Fixed costs make growth fall short of the
prediction, most of all on a GPU.
"""

import argparse
import concurrent.futures
import ctypes
import math
import multiprocessing
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes share the GPU

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from tables import format_milliseconds, print_header, print_row
from timing import timed

import jaxsolve
from jaxsolve import sparse
from jaxsolve.sparse._colouring import colouring

jax.config.update("jax_enable_x64", True)

FACTOR = 10
GMRES_STEPS = 60

# The first call, and the second, which is given the result of the first.
Calls = tuple[Callable[[], Any], Callable[[Any], Any]]


def laplacian(unknowns: int) -> scipy.sparse.csr_array:
    n = round(math.sqrt(unknowns))
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n))
    return scipy.sparse.kronsum(line, line, "csr")


def twice(function: Callable[[], Any]) -> Calls:
    return function, lambda _: function()


def exact_solve(entries: int) -> Calls:
    n = round(math.sqrt(entries))
    system = np.random.default_rng(0).integers(-128, 128, (n + 1, n), np.int8)
    return twice(lambda: jaxsolve.exact_solve(system[:n], system[n]))


def from_scipy(unknowns: int) -> Calls:
    matrix = laplacian(unknowns)
    return twice(lambda: sparse.CSR.from_scipy(matrix))


def colours(unknowns: int) -> Calls:
    # A pattern keeps its colouring, so each call has its own.
    first, second = (sparse.CSR.from_scipy(laplacian(unknowns)).pattern for _ in range(2))
    return lambda: colouring(first), lambda _: colouring(second)


def ilu0(unknowns: int) -> Calls:
    a = sparse.CSR.from_scipy(laplacian(unknowns))
    return lambda: sparse.ilu0(a), lambda m: m.update(a)


def amg(unknowns: int) -> Calls:
    a = sparse.CSR.from_scipy(laplacian(unknowns))
    return lambda: sparse.amg(a), lambda m: m.update(a)


def gmres(unknowns: int) -> Calls:
    a = sparse.CSR.from_scipy(laplacian(unknowns))
    b = jnp.asarray(np.random.default_rng(0).normal(size=a.shape[0]))
    return twice(lambda: sparse.gmres(a, b, rtol=0.0, max_steps=GMRES_STEPS, return_info=True))


class Case(NamedTuple):
    """Time and memory should grow as these powers of the size, but for logarithms."""

    prepare: Callable[[int], Calls]
    size: str = "unknowns"
    time_power: float = 1
    memory_power: float = 1


CASES = {
    "amg": Case(amg),
    "exact_solve": Case(exact_solve, "entries", time_power=1.5),  # n steps of n^2 each
    "from_scipy": Case(from_scipy),
    "colouring": Case(colours),
    "ilu0": Case(ilu0),
    "gmres": Case(gmres),  # a fixed number of steps
}


class Measurement(NamedTuple):
    first_milliseconds: float
    second_milliseconds: float
    host_megabytes: float
    device_megabytes: float | None


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def peak_until(done: threading.Event) -> int:
    """Poll, since the system's own peak includes that of building the input."""
    peak = 0
    while not done.wait(0.002):
        peak = max(peak, resident_bytes())
    return max(peak, resident_bytes())


def measure(name: str, size: int) -> Measurement:
    device = jax.devices()[0]
    jaxsolve.gesv(np.eye(2), np.ones(2)).block_until_ready()  # loads the compiler and the kernels
    first, second = CASES[name].prepare(size)
    held_on_device = (device.memory_stats() or {}).get("bytes_in_use")
    # Or the call would reuse, unseen, what building the input freed.
    ctypes.CDLL(None).malloc_trim(0)
    held_on_host, done = resident_bytes(), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as watcher:
        host_peak = watcher.submit(peak_until, done)
        try:
            first_time, result = timed(first)
        finally:
            done.set()
    statistics = device.memory_stats()
    return Measurement(
        first_time,
        timed(second, result)[0],
        (host_peak.result() - held_on_host) / 1e6,
        (statistics["peak_bytes_in_use"] - held_on_device) / 1e6 if statistics else None,
    )


def growth_cell(usual: float | None, large: float | None) -> str:
    if usual is None or large is None:
        return ""
    growth = f" (**{large / usual:.1f}**)" if usual > 0 else ""
    return f"{format_milliseconds(usual)}; {format_milliseconds(large)}{growth}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)}; all by default")
    parser.add_argument("--entries", type=int, default=1_000_000, help="the usual exact size")
    parser.add_argument("--unknowns", type=int, default=65_536, help="the usual sparse size")
    parser.add_argument("--jobs", type=int, default=4, help="processes that run at a time")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case called {unknown.pop()}")
    sizes = {name: getattr(arguments, CASES[name].size) for name in arguments.cases or CASES}
    print(f"Each cell: at the usual size; at {FACTOR} times that (**growth**)\n")
    times, memories = ["first call, ms", "second call, ms"], ["host, MB", "device, MB"]
    print_header(["case", "usual size", *times, "predicted", *memories, "predicted"])
    with concurrent.futures.ProcessPoolExecutor(
        arguments.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as processes:
        pending = {
            name: [processes.submit(measure, name, factor * size) for factor in (1, FACTOR)]
            for name, size in sizes.items()
        }
        for name, (usual, large) in pending.items():
            case, cells = CASES[name], list(map(growth_cell, usual.result(), large.result()))
            times = [*cells[:2], f"{FACTOR**case.time_power:.0f}"]
            memories = [*cells[2:], f"{FACTOR**case.memory_power:.0f}"]
            print_row([name, f"{sizes[name]} {case.size}", *times, *memories])


if __name__ == "__main__":
    main()
