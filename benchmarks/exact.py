"""Time the exact functions beside python-flint, check that they agree, and print Markdown tables.

python benchmarks/exact.py [--match REGEX] [--no-flint]
"""

import argparse
import collections
import itertools
import os
import re
import statistics
import sys
import time
from typing import Any, NamedTuple
from unittest import mock

import flint
import jax
import numpy as np
from tables import format_milliseconds, print_header, print_row
from timing import timed

import jaxsolve
from jaxsolve.exact._progress import Progress


class Case(NamedTuple):
    operation: str
    n: int
    bits: int = 8
    sides: int = 1
    with_flint: bool = True

    @property
    def label(self) -> str:
        bits = f", {self.bits}-bit" if self.bits != 8 else ""
        sides = f", {self.sides} sides" if self.sides != 1 else ""
        return f"{self.operation} {self.n}{bits}{sides}"


GPU_CASES = [
    Case("solve", 250),
    Case("solve", 1000),
    Case("solve", 2000),
    Case("solve", 500, bits=32),
    Case("solve", 500, sides=64),
    Case("inverse", 250),
    Case("det", 1000),
    Case("nullspace", 500),
    Case("matmul", 1000, bits=64),
    Case("solve", 8000, with_flint=False),
]
CPU_CASES = [Case("solve", 600), Case("solve", 1000)]
STAGES = {
    "reading the input": "input",
    "inverting modulo a prime": "inverse",
    "lifting": "lifting",
    "finding the denominator": "denominator",
    "finding the numerators": "numerators",
    "proving": "proof",
    "reducing": "Python ints",
}


def make_operands(case: Case, seed: int) -> list[np.ndarray]:
    rng, limit = np.random.default_rng([case.n, seed]), 1 << case.bits - 1
    shapes = {
        "solve": [(case.n, case.n), (case.n, case.sides)],
        "matmul": [(case.n, case.n)] * 2,
        "nullspace": [(case.n - 10, case.n)],
    }
    return [
        rng.integers(-limit, limit, shape) for shape in shapes.get(case.operation, [(case.n,) * 2])
    ]


def run_ours(case: Case, operands: list[np.ndarray]) -> Any:
    result = getattr(jaxsolve, f"exact_{case.operation}")(*operands)
    if isinstance(result, jaxsolve.RationalArray):
        _ = result.numerators, result.denominator  # these are made when first read
    return result


def run_in_stages(case: Case, operands: list[np.ndarray]) -> tuple[dict[str, float], Any]:
    marks = [("", time.perf_counter())]

    def mark(_: Progress, stage: str, *sizes: int) -> None:
        marks.append((stage, time.perf_counter()))

    with mock.patch.object(Progress, "start", mark):
        result = run_ours(case, operands)
    marks.append(("", time.perf_counter()))
    times: dict[str, float] = collections.defaultdict(float)
    for (stage, start), (_, stop) in itertools.pairwise(marks):
        times[stage] += 1000 * (stop - start)
    return times, result


def run_flint(case: Case, operands: list[np.ndarray], threads: int) -> tuple[float, Any]:
    flint.ctx.threads = threads
    matrices = [flint.fmpz_mat(operand.tolist()) for operand in operands]
    method = {"inverse": "inv", "matmul": "__mul__"}.get(case.operation, case.operation)
    return timed(getattr(flint.fmpz_mat, method), *matrices)


def agree(case: Case, ours: Any, theirs: Any) -> bool:
    if case.operation == "det":
        return ours == int(theirs)
    if case.operation == "matmul":
        return flint.fmpz_mat(ours.tolist()) == theirs
    if case.operation == "nullspace":  # FLINT's columns are multiples of ours
        basis, nullity = theirs
        basis = np.array([[int(x) for x in row[:nullity]] for row in basis.tolist()], object)
        return np.array_equal(
            ours * basis[-nullity:].diagonal(), basis * ours[-nullity:].diagonal()
        )
    return all(
        (x.numerator, x.denominator) == (int(y.p), int(y.q))
        for x, y in zip(ours.flat, theirs.entries(), strict=True)
    )


def measure(case: Case, with_flint: bool) -> tuple[list[str], list[str] | None]:
    first_time, _ = timed(run_ours, case, make_operands(case, seed=0))
    stage_times, results = [], []
    for seed in range(1, 8 if first_time < 1000 else 4):
        operands = make_operands(case, seed)
        times, result = run_in_stages(case, operands)
        stage_times.append(times)
        results.append(result)
    our_times, stage_row = [statistics.median(sum(t.values()) for t in stage_times)], None
    if isinstance(result, jaxsolve.RationalArray):
        fraction_times = []
        for rationals in results:
            fraction_time, result = timed(rationals.to_fractions)
            fraction_times.append(fraction_time)
        our_times.append(our_times[0] + statistics.median(fraction_times))
        medians = [statistics.median(t[stage] for t in stage_times) for stage in STAGES]
        stage_row = [case.label, *map(format_milliseconds, medians)]

    flint_times: list[float] = []
    for threads in (1, len(os.sched_getaffinity(0))) if with_flint and case.with_flint else ():
        flint_time, expected = run_flint(case, operands, threads)
        flint_times.append(flint_time)
        if not agree(case, result, expected):
            sys.exit(f"{case.label}: jaxsolve and python-flint disagree")
    ratios = "; ".join(f"**{min(flint_times) / t:.3g}**" for t in our_times if flint_times)
    cells = [first_time, *[*our_times, None][:2], *(flint_times or [None, None])]
    return [case.label, *map(format_milliseconds, cells), ratios], stage_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="run only the cases whose label matches")
    parser.add_argument("--no-flint", action="store_true", help="skip FLINT, which takes minutes")
    options = parser.parse_args()
    on_gpu = jax.default_backend() == "gpu"
    if on_gpu and not jaxsolve.load_extension():
        sys.exit("the CUDA extension did not load")
    cases = [c for c in (GPU_CASES if on_gpu else CPU_CASES) if re.search(options.match, c.label)]
    if not cases:
        parser.error(f"no case matches {options.match!r}")

    device, cores = jax.devices()[0], len(os.sched_getaffinity(0))
    print(f"{device.device_kind}, {cores} cores; jax {jax.__version__}, ", end="")
    print(f"python-flint {flint.__version__} (FLINT {flint.__FLINT_VERSION__})\n")
    header = ["case", "first call, ms", "jaxsolve, ms", "with fractions, ms"]
    print_header([*header, "FLINT, 1 thread, ms", f"{cores} threads, ms", "ratio"])
    stage_rows = []
    for case in cases:
        row, stage_row = measure(case, not options.no_flint)
        print_row(row)
        stage_rows += [stage_row] if stage_row else []
    print()
    print_header(["ms in each stage", *STAGES.values()])
    for row in stage_rows:
        print_row(row)
    if on_gpu:
        print(f"\nPeak device memory: {device.memory_stats()['peak_bytes_in_use'] / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
