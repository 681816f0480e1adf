"""Check jaxsolve's answers, time it beside each installed peer, and print a Markdown table.

python benchmarks/dense.py [--group small|large|complex|stored] [--match REGEX]
"""

import argparse
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

# PyTorch and CuPy need device memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.4")

import cases
import checking
import contenders
import jax
from cases import Case
from contenders import Library
from tables import format_milliseconds, print_header, print_row
from timing import milliseconds, peer_milliseconds

import jaxsolve

GROUPS = {
    "small": cases.SMALL,
    "large": cases.LARGE,
    "complex": cases.COMPLEX,
    "stored": cases.STORED,
}


def memory_ratio(function: Callable[..., Any], operands: Sequence[jax.Array]) -> float:
    """Return the peak of XLA's buffers for one call, over the size of its inputs and outputs.

    Above the fused kernels, the handlers take a little workspace besides.
    """
    memory = jax.jit(function).lower(*operands).compile().memory_analysis()
    needed = memory.argument_size_in_bytes + memory.output_size_in_bytes
    return (needed + memory.temp_size_in_bytes) / needed


def gradient_cost(case: Case, ours: Library, operands: Sequence[jax.Array], time: float) -> str:
    """Return the time of `value_and_grad` in both operands, over that of the call."""
    if case not in cases.LARGE or case.operation == "eigh":
        return ""
    [solve] = ours.ways[case.operation]
    function = jax.jit(jax.value_and_grad(lambda a, b: solve(a, b).real.sum(), (0, 1)))
    return f"{milliseconds(ours, function, operands) / time:.2f}"


def measure(case: Case, ours: Library, peers: Sequence[Library]) -> list[str]:
    operands = jax.block_until_ready(checking.make_operands(case))
    [function] = ours.ways[case.operation]
    arguments = ours.arguments(case.operation, operands)
    error = checking.worst_error(case, operands, function(*arguments))
    if not error <= 1:
        sys.exit(f"{case.label}: wrong answer, at {error:.3g} times the accuracy gate")
    our_time = milliseconds(ours, function, arguments)
    times = [peer_milliseconds(peer, case, operands) for peer in peers]
    fastest = min((t for t in times if t is not None), default=math.nan)
    return [
        case.label,
        *map(format_milliseconds, (our_time, *times)),
        f"**{fastest / our_time:.3g}**",
        f"{(times[0] or math.nan) / our_time:.3g}",
        f"{error:.2f}",
        f"{memory_ratio(function, arguments):.2f}",
        gradient_cost(case, ours, operands, our_time),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=list(GROUPS), help="all of them by default")
    parser.add_argument("--match", default="", help="run only the cases whose label matches")
    options = parser.parse_args()
    group = GROUPS.get(options.group) or [case for group in GROUPS.values() for case in group]
    chosen = [case for case in group if re.search(options.match, case.label)]
    if not chosen:
        parser.error(f"no case matches {options.match!r}")
    jax.config.update("jax_enable_x64", True)
    if jax.default_backend() == "gpu" and not jaxsolve.load_extension():
        sys.exit("the CUDA extension did not load")

    ours, peers = contenders.ours(), contenders.installed_peers()
    versions = ", ".join(f"{library.name} {library.version}" for library in (ours, *peers))
    print(f"{jax.devices()[0].device_kind}; {versions}\n")
    header = ["case", *(f"{library.name}, ms" for library in (ours, *peers))]
    header += ["ratio to fastest", "ratio to JAX", "error", "memory", "gradient"]
    print_header(header)
    for case in chosen:
        print_row(measure(case, ours, peers))


if __name__ == "__main__":
    main()
