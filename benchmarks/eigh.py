"""Measure eigh above the order of the fused kernel, and print Markdown tables.

python benchmarks/eigh.py [memory] [peers] [sweep] [shortcuts] [options]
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
    header = ["case", "jaxsolve, ms", *(f"{peer.name}, ms" for peer in peers), "ratio"]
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


def show_options() -> None:
    """Time the top 16 pairs, a pencil and an inverse root, beside the plain decomposition."""
    header = ["case", "`eigh`, ms", "top 16, ms", "its gain", "pencil, ms", "in JAX, ms"]
    print_header([*header, "inverse root, ms", "in JAX, ms", "with gradient, ms"])
    for shape in (2000, 64), (640, 512), (60, 1024), (1, 4096):
        [a], n = checking.make_operands(Case("eigh", shape)), shape[1]
        b, _ = checking.make_operands(Case("posv", shape))
        top = functools.partial(jaxsolve.eigh, subset_by_index=(n - 16, n - 1))
        root = functools.partial(jaxsolve.hermitian_power, p=-0.5)
        label = "x".join(map(str, shape))
        checked_errors(label, a, top(a))
        calls = [
            (jaxsolve.eigh, [a]),
            (top, [a]),
            (jaxsolve.eigh, [a, b]),
            (stock_pencil, [a, b]),
            (root, [b]),
            (stock_inverse_root, [b]),
            (jax.value_and_grad(lambda b, root=root: (root(b) ** 2).sum()), [b]),
        ]
        for (ours, operands), (stock, _) in calls[2:4], calls[4:6]:
            found, wanted = (jax.tree.leaves(f(*operands))[0] for f in (ours, stock))
            if not jnp.abs(found - wanted).max() <= 100 * unit_of(a) * jnp.abs(wanted).max():
                sys.exit(f"{label}: our answer is not that of {stock.__name__}")
        times = [our_milliseconds(jax.jit(f), operands) for f, operands in calls]
        cells = list(map(format_milliseconds, times))
        print_row([label, *cells[:2], f"**{times[0] / times[1]:.2f}**", *cells[2:]])


@jax.jit
def stock_pencil(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    solve = functools.partial(jax.scipy.linalg.solve_triangular, jnp.linalg.cholesky(b), lower=True)
    w, y = jnp.linalg.eigh(solve(solve(a).mT))
    return w, solve(y, trans="T")


@jax.jit
def stock_inverse_root(a: jax.Array) -> jax.Array:
    w, v = jnp.linalg.eigh(a)
    return jnp.matmul(v * w[..., None, :] ** -0.5, v.mT, precision="highest")


def main() -> None:
    parts = {
        "memory": show_memory,
        "peers": show_peers,
        "sweep": show_sweep,
        "shortcuts": show_shortcuts,
        "options": show_options,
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
