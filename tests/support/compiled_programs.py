"""Keeps a long run within Linux's limit on the memory mappings of a process.

JAX caches every program that it compiles, and each takes several mappings for each of its CPU
kernels. At the limit, 65,530 by default, XLA's compiler dies of a segmentation fault.
"""

import gc
from pathlib import Path

import jax

MAPPINGS = Path("/proc/self/maps")

# Leaves room for the test that compiles most.
_MOST_KEPT = 30_000


def mapping_count():
    return MAPPINGS.read_bytes().count(b"\n") if MAPPINGS.exists() else 0


def release_programs(above=_MOST_KEPT):
    if mapping_count() > above:
        jax.clear_caches()
        gc.collect()  # some programs are held in reference cycles
