"""Time posv, gesv and gels beside stock JAX across orders and batches, and plot the ratios.

python benchmarks/sweep.py [--table FILE] [--plot FILE] [--reuse]
"""

import argparse
import csv
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import checking
import contenders
import jax
import numpy as np
from cases import Case
from timing import milliseconds

OPERATIONS = ("posv", "gesv", "gels")
# These include the first order after each change of route.
ORDERS = {
    "float32": (
        8,
        16,
        32,
        33,
        48,
        49,
        64,
        65,
        96,
        128,
        160,
        161,
        224,
        225,
        257,
        512,
        1024,
        1025,
        2048,
        4096,
    ),
    "float64": (8, 16, 32, 33, 48, 64, 112, 113, 161, 257, 512, 513, 1024, 2048, 4096),
    "complex64": (16, 33, 113, 161, 257, 1024),
    "complex128": (16, 33, 81, 113, 193, 1024),
}
ROWS_PER_COLUMN = 4  # for gels
FULL_BATCH_ENTRIES = 2**24
BATCHES = ("1", "16", "full")
FIELDS = ("operation", "dtype", "batches", "batch", "n", "jaxsolve_ms", "jax_ms")


def all_cases() -> list[tuple[str, Case]]:
    cases = []
    for operation in OPERATIONS:
        for dtype, orders in ORDERS.items():
            for n in orders:
                shape = (ROWS_PER_COLUMN * n, n) if operation == "gels" else (n,)
                full = FULL_BATCH_ENTRIES // (shape[0] * n)
                for name, batch in zip(BATCHES, (1, 16, full), strict=True):
                    if batch <= full and (name != "full" or full > 16):
                        cases.append((name, Case(operation, (batch, *shape), dtype)))
    return cases


def make_operands(case: Case) -> list[np.ndarray]:
    batch, rows, n = case.shape[0], case.shape[1], case.shape[-1]
    rng, parts = np.random.default_rng(0), 2 if case.dtype.startswith("complex") else 1
    real = np.finfo(case.dtype).dtype
    a, b = (rng.standard_normal((batch, rows, k * parts), real).view(case.dtype) for k in (n, 1))
    if case.operation == "posv":
        a = (a + a.conj().swapaxes(1, 2)) / (4 * n**0.5) + 2 * np.eye(n, dtype=real)
    return [a, b]


def compare(libraries: Any, functions: list[Any], operands: list[jax.Array]) -> list[float]:
    def take_turns() -> list[float]:
        pairs = zip(libraries, functions, strict=True)
        return [milliseconds(*pair, operands, round_seconds=0.005) for pair in pairs]

    times = take_turns()
    # Short calls are at the mercy of the host's load, so each gets the better of two turns.
    return list(map(min, times, take_turns())) if max(times) < 2 else times


def measure() -> list[dict[str, Any]]:
    jax.config.update("jax_enable_x64", True)
    libraries = contenders.ours(), contenders.stock_jax()

    def prepare(case: Case) -> tuple[list[jax.Array], list[Any]]:
        operands = jax.device_put(make_operands(case))
        functions = [jax.jit(library.ways[case.operation][0]) for library in libraries]
        return operands, [function.lower(*operands).compile() for function in functions]

    cases, rows = all_cases(), []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        prepared = list(pool.map(prepare, [case for _, case in cases]))
    for (name, case), (operands, functions) in zip(cases, prepared, strict=True):
        error = checking.error_of_first_member(case, operands, functions[0](*operands))
        if not error <= 1:
            sys.exit(f"{case.label}: wrong answer, at {error:.3g} times the accuracy gate")
        times = [f"{time:.4g}" for time in compare(libraries, functions, operands)]
        values = [case.operation, case.dtype, name, case.shape[0], case.shape[-1], *times]
        rows.append(dict(zip(FIELDS, values, strict=True)))
    return rows


def ratio(row: dict[str, Any]) -> float:
    return float(row["jax_ms"]) / float(row["jaxsolve_ms"])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 9.5), layout="constrained")
    grid = figure.subplots(len(ORDERS), len(OPERATIONS), sharex=True, sharey="col")
    for panels, dtype in zip(grid, ORDERS, strict=True):
        for axes, operation in zip(panels, OPERATIONS, strict=True):
            for name in BATCHES:
                key = operation, dtype, name
                line = [r for r in rows if (r["operation"], r["dtype"], r["batches"]) == key]
                label = "a batch of 2²⁴ entries" if name == "full" else f"batch {name}"
                axes.loglog([int(r["n"]) for r in line], list(map(ratio, line)), ".-", label=label)
            axes.axhline(1, color="black", linewidth=0.8)
            axes.set_title(f"{operation}, {dtype}", fontsize=10)
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.3)
    grid[0, 0].legend()
    figure.supxlabel(f"n (gels has {ROWS_PER_COLUMN} n rows)")
    figure.supylabel("time of stock JAX over ours")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, default="sweep.csv", help="where to save the times")
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    parser.add_argument("--reuse", action="store_true", help="read the table, and measure nothing")
    options = parser.parse_args()
    if options.reuse:
        rows: list[dict[str, Any]] = list(csv.DictReader(options.table.read_text().splitlines()))
    else:
        rows = measure()
        options.table.parent.mkdir(parents=True, exist_ok=True)
        with options.table.open("w", newline="") as file:
            writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
    print(f"The lowest of {len(rows)} ratios:")
    for row in sorted(rows, key=ratio)[:10]:
        print(f"{ratio(row):.2f} for {row['operation']} {row['batch']}x{row['n']}, {row['dtype']}")
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
