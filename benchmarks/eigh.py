"""Measure eigh above the order of the fused kernel, and print Markdown tables.

python benchmarks/eigh.py [memory] [peers] [sweep] [shortcuts]
"""

import argparse
import functools
import os
import statistics
import sys
from typing import Any

# PyTorch and CuPy need device memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.4")
# Otherwise XLA spends minutes on trying out kernels for the products in the checks and shortcuts.
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=false")

import cases
import checking
import contenders
import jax
import jax.numpy as jnp
import numpy as np
from cases import Case
from tables import format_milliseconds, print_header, print_row
from timing import milliseconds, peer_milliseconds

import jaxsolve

RTOL = 1e-3
our_milliseconds = functools.partial(milliseconds, contenders.ours())


def unit_of(a: jax.Array) -> float:
    return a.shape[-1] * float(np.finfo(a.dtype).eps)


@jax.jit
def worst_errors(a: jax.Array, answer: Any) -> jax.Array:
    """Return the worst residual and orthogonality, in units of n eps."""
    errors = checking.eigh_errors(jnp, *(x.astype(np.float64) for x in (a, *answer)))
    return jnp.nan_to_num(jnp.stack(errors), nan=jnp.inf).max(axis=1) / unit_of(a)


def checked_errors(label: str, a: jax.Array, answer: Any, rtol: float = 0) -> np.ndarray:
    """Return `worst_errors`, or stop if one is too large."""
    errors = np.asarray(worst_errors(a, tuple(answer)))
    if not np.all(errors <= [max(3, rtol / unit_of(a)), 8]):
        sys.exit(f"{label}: wrong answer, with errors of {errors} n eps")
    return errors


def show_memory() -> None:
    """This must come first, since the allocator keeps only the highest peak."""
    a = jax.device_put(np.ones((640, 512, 512), np.float32))
    results = jax.block_until_ready(jaxsolve.eigh(a))
    peak = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    workspace = peak - a.nbytes - sum(x.nbytes for x in results)
    print(f"The workspace for 640x512 is {workspace / a.nbytes:.2f} times the input.")


def show_peers() -> None:
    peers, ratios = contenders.installed_peers(), {}
    header = ["case", "jaxsolve, ms", *(f"{peer.name}, ms" for peer in peers), "ratio", "target"]
    print_header([*header, "`eigvalsh`, ms", "its gain", "errors", "JAX's errors"])
    for case in cases.EIGH:
        [a] = jax.block_until_ready(checking.make_operands(case))
        our_errors = checked_errors(case.label, a, jaxsolve.eigh(a))
        jax_errors = worst_errors(a, tuple(jnp.linalg.eigh(a)))
        full, values = (our_milliseconds(f, [a]) for f in (jaxsolve.eigh, jaxsolve.eigvalsh))
        times = [peer_milliseconds(peer, case, [a]) for peer in peers]
        ratios[case] = min(t for t in times if t is not None) / full
        print_row(
            [
                case.label.removeprefix("eigh "),
                *map(format_milliseconds, (full, *times)),
                f"**{ratios[case]:.3g}**",
                f"{case.target or ''}",
                format_milliseconds(values),
                f"{full / values:.2f}",
                *("{:.2f}, {:.2f}".format(*errors.tolist()) for errors in (our_errors, jax_errors)),
            ]
        )
    mean = statistics.geometric_mean(ratios[case] for case in cases.EIGH_CONTEST)
    print(f"\nThe geometric mean of the contest's {len(cases.EIGH_CONTEST)} ratios is {mean:.2f}.")


def show_sweep() -> None:
    """Print the ratio to stock JAX, mostly just past the orders at which padding is least."""
    rng, orders = np.random.default_rng(0), [33, 65, 129, 257, 545, 1025, 2047]
    print_header(["ratio to JAX", *(f"n = {n}" for n in orders)])
    for dtype in np.float32, np.float64:
        for entries in 0, 2**20, 2**24:
            row = [
                f"{dtype.__name__}, " + (f"{entries >> 20} Mi entries" if entries else "one matrix")
            ]
            for n in orders:
                g = rng.standard_normal((max(entries // n**2, 1), n, n), dtype)
                a = jax.device_put(g + g.mT)
                ours, stock = (our_milliseconds(f, [a]) for f in (jaxsolve.eigh, jnp.linalg.eigh))
                row.append(f"{stock / ours:.2f}")
            print_row(row)


def show_shortcuts() -> None:
    print_header(["case", "full, ms", "shortcut, ms", "ratio"])
    for method, spectrum in ("lowrank", "low rank"), ("involution", "two clusters"):
        shortcut = functools.partial(jaxsolve.eigh, method=method, rtol=RTOL)
        for batch, n in (640, 512), (60, 1024), (8, 2048), (1, 4096), (4, 4096):
            [a] = checking.make_operands(Case("eigh", (batch, n), spectrum=spectrum))
            label = f"{method} {batch}x{n}"
            checked_errors(label, a, shortcut(a), RTOL)
            full, short = (our_milliseconds(f, [a]) for f in (jaxsolve.eigh, shortcut))
            print_row([label, *map(format_milliseconds, (full, short)), f"{full / short:.2f}"])


def main() -> None:
    parts = {
        "memory": show_memory,
        "peers": show_peers,
        "sweep": show_sweep,
        "shortcuts": show_shortcuts,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="which to run; all by default")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"{unknown.pop()!r} is not one of {', '.join(parts)}")
    if jax.default_backend() != "gpu":
        print("Without a GPU, eigh is LAPACK's, so there is nothing to compare.")
        return
    if not jaxsolve.load_extension():
        sys.exit("the CUDA extension did not load")
    jax.config.update("jax_enable_x64", True)
    versions = ", ".join(f"{peer.name} {peer.version}" for peer in contenders.installed_peers())
    print(f"{jax.devices()[0].device_kind}; {versions}")
    for name, show in parts.items():
        if name in chosen:
            print()
            show()


if __name__ == "__main__":
    main()
