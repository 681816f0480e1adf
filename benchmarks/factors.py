"""Time the public factorisations beside JAX's and PyTorch's, and print a Markdown table.

python benchmarks/factors.py [--dtype float64] [--match REGEX] [--shrink 1000]
"""

import argparse
import dataclasses
import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.4")  # PyTorch needs device memory too

import contenders
import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
from cases import Case
from contenders import Library
from tables import format_milliseconds, print_header, print_row
from timing import fastest_peer, milliseconds

import jaxsolve

SQUARE = [(1_000_000, 4), (200_000, 16), (100_000, 32), (4000, 128), (640, 512), (8, 2048)]
FOR_QR = [
    (1_000_000, 4, 4), (50_000, 32, 16), (10_000, 32, 32), (2000, 256, 32), (1000, 128, 128),
    (640, 512, 512), (8, 2048, 2048),
]  # fmt: skip
OF_JAX: dict[str, Callable[..., Any]] = {
    "cholesky": jnp.linalg.cholesky,
    "lu_factor": jsl.lu_factor,
    "inv": jnp.linalg.inv,
    "slogdet": jnp.linalg.slogdet,
    "solve_triangular": jsl.solve_triangular,
    "qr": jnp.linalg.qr,
}


def of_pytorch() -> dict[str, Callable[..., Any]]:
    from torch import linalg

    return {
        "cholesky": linalg.cholesky_ex,
        "lu_factor": linalg.lu_factor_ex,
        "inv": linalg.inv_ex,
        "slogdet": linalg.slogdet,
        "solve_triangular": functools.partial(linalg.solve_triangular, upper=True),
        "qr": linalg.qr,
    }


def peers() -> list[Library]:
    tables = {
        "JAX": lambda: {name: [jax.jit(f)] for name, f in OF_JAX.items()},
        "PyTorch": lambda: {name: [f] for name, f in of_pytorch().items()},
    }
    return [
        dataclasses.replace(peer, ways=tables[peer.name]())
        for peer in contenders.installed_peers()
        if peer.name in tables
    ]


def operands_of(case: Case) -> list[jax.Array]:
    batch, m, n = case.shape if case.operation == "qr" else (*case.shape, case.shape[-1])
    a = jax.random.normal(jax.random.key(0), (batch, m, n), case.dtype)
    if case.operation not in ("cholesky", "solve_triangular"):
        return [a]
    definite = jnp.matmul(a, a.mT.conj(), precision="highest") / n + jnp.eye(n, dtype=a.dtype)
    return [definite] if case.operation == "cholesky" else [jnp.triu(definite), a[..., :1]]


def departure(case: Case, operands: list[jax.Array], result: Any) -> float:
    """Return how far the first member's result is from LAPACK's, or an inverse's backward error."""
    with jax.default_device(jax.devices("cpu")[0]):
        first = [np.asarray(x[0]).astype(np.result_type(x.dtype, float)) for x in operands]
        expected = jax.tree.leaves(OF_JAX[case.operation](*first))
    found = [np.asarray(x[0]) for x in jax.tree.leaves(result)]
    if case.operation == "inv":  # whose forward error grows with the condition number
        residual = first[0] @ found[0] - np.eye(len(first[0]))
        return float(np.abs(residual).max() / (np.abs(first[0]) @ np.abs(found[0])).max())
    if case.operation == "lu_factor":  # a near tie may change the pivots, but not the determinant
        found, expected = ([np.log(np.abs(np.diagonal(x[0]))).sum()] for x in (found, expected))
    return max(np.abs(x - y).max() / np.abs(y).max() for x, y in zip(found, expected, strict=True))


def measure(case: Case, others: list[Library]) -> list[str]:
    operands, function = operands_of(case), getattr(jaxsolve, case.operation)
    error = departure(case, operands, function(*operands))
    if not error <= np.finfo(case.dtype).eps ** (1 / 3):
        sys.exit(f"{case.label}: wrong answer, off by {error:.3g}")
    ours = milliseconds(contenders.ours(), function, operands)
    theirs, peer = fastest_peer(others, case, operands)
    ratio = f"**{theirs / ours:.3g}**"
    return [case.label, format_milliseconds(ours), peer, format_milliseconds(theirs), ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--match", default="", help="run only the cases whose label matches")
    parser.add_argument("--shrink", type=int, default=1, help="divide the batches by this")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    others = peers()
    print_header(["case", "jaxsolve, ms", "fastest peer", "its ms", "ratio"])
    for name in OF_JAX:
        for batch, *sizes in FOR_QR if name == "qr" else SQUARE:
            case = Case(name, (max(batch // options.shrink, 1), *sizes), options.dtype)
            if re.search(options.match, case.label):
                print_row(measure(case, others))


if __name__ == "__main__":
    main()
