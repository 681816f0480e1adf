"""Measure eigh above the order of the fused kernel, and print Markdown tables.

python benchmarks/eigh.py [memory] [peers] [sweep] [step] [shortcuts] [options]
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
from parts import parse_with_parts, run_parts
from tables import format_milliseconds, print_header, print_row
from timing import fastest_peer, milliseconds

import jaxsolve

RTOL = 1e-3
our_milliseconds = functools.partial(milliseconds, contenders.ours())


def unit_of(a: jax.Array) -> float:
    return a.shape[-1] * float(np.finfo(a.dtype).eps)


@jax.jit
def worst_errors(a: jax.Array, answer: Any) -> jax.Array:
    """Return the worst residual and orthogonality, in units of n eps."""
    wide = (x.astype(np.result_type(x.dtype, np.float64)) for x in (a, *answer))
    errors = checking.eigh_errors(jnp, *wide)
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
    ratios = {}
    header = ["case", "jaxsolve, ms", "fastest peer", "its ms", "ratio"]
    print_header([*header, "`eigvalsh`, ms", "its gain", "errors", "JAX's errors"])
    for case in cases.EIGH:
        [a] = jax.block_until_ready(checking.make_operands(case))
        our_errors = checked_errors(case.label, a, jaxsolve.eigh(a))
        jax_errors = worst_errors(a, tuple(jnp.linalg.eigh(a)))
        full, values = (our_milliseconds(f, [a]) for f in (jaxsolve.eigh, jaxsolve.eigvalsh))
        theirs, peer = fastest_peer(contenders.installed_peers(), case, [a])
        ratios[case] = theirs / full
        print_row(
            [
                case.label.removeprefix("eigh "),
                format_milliseconds(full),
                peer,
                format_milliseconds(theirs),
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


def show_step() -> None:
    """Print the time at n = 33 over that at 32, where the kernel changes."""
    rng, batches = np.random.default_rng(0), [1, 500, 10_000]
    print_header(["n = 33 over n = 32", *(f"batch of {batch}" for batch in batches)])
    for dtype in "float32", "float64", "complex64", "complex128":
        row = [dtype]
        for batch in batches:
            g = rng.standard_normal((2, batch, 33, 33))
            g = (g[0] + 1j * g[1] if "complex" in dtype else g[0]).astype(dtype)
            a = g + g.mT.conj()
            below, above = (
                our_milliseconds(jaxsolve.eigh, [jax.device_put(a[:, :n, :n])]) for n in (32, 33)
            )
            row.append(f"{above / below:.2f}")
        print_row(row)


def show_shortcuts() -> None:
    print_header(["case", "full, ms", "shortcut, ms", "ratio", '`"auto"`, ms', "ratio"])
    methods = {
        "low rank and noise": "lowrank",
        "graded": "lowrank",
        "two clusters": "involution",
        "dense": None,
    }
    for shape in (640, 512), (60, 1024), (1, 4096):
        for spectrum, method in methods.items():
            case = Case("eigh", shape, spectrum=spectrum)
            [a] = checking.make_operands(case)
            full = our_milliseconds(jaxsolve.eigh, [a])
            row = [case.label.removeprefix("eigh "), format_milliseconds(full)]
            for choice in method, "auto":
                if choice is None:
                    row += ["", ""]
                    continue
                shortcut = functools.partial(jaxsolve.eigh, method=choice, rtol=RTOL)
                checked_errors(case.label, a, shortcut(a), RTOL)
                short = our_milliseconds(shortcut, [a])
                row += [format_milliseconds(short), f"**{full / short:.2f}**"]
            print_row(row)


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
        "step": show_step,
        "shortcuts": show_shortcuts,
        "options": show_options,
    }
    options = parse_with_parts(argparse.ArgumentParser(description=__doc__), parts)
    if jax.default_backend() != "gpu":
        print("Without a GPU, eigh is LAPACK's, so there is nothing to compare.")
        return
    if not jaxsolve.load_extension():
        sys.exit("the CUDA extension did not load")
    jax.config.update("jax_enable_x64", True)
    versions = ", ".join(f"{peer.name} {peer.version}" for peer in contenders.installed_peers())
    print(f"{jax.devices()[0].device_kind}; {versions}\n")
    run_parts(parts, options)


if __name__ == "__main__":
    main()
