"""Both eigensolvers on the host."""

from typing import NamedTuple

import numpy as np
from support import host_shim

from jaxsolve._core._status import unpack_status
from jaxsolve.dense.common._hermitian import TRIANGLES


def small_eigh(a, uplo=None, vectors=True):
    batch, n, _ = a.shape
    outputs = [((batch, n), a.real.dtype), (a.shape if vectors else 0, a.dtype), (batch, np.int32)]
    numbers = TRIANGLES[uplo], batch, n, vectors
    w, v, status = host_shim.run("small", ["eigh", a.dtype.name], numbers, [a], outputs)
    return w, v, unpack_status(status)


class Plan(NamedTuple):
    block_bits: int = 0
    warp_bits: int = 0
    panel: int = 8
    tiles_on_chip: int = 0
    reflector_block: int = 32
    bisection_lanes: int = 1


def large_eigh(a, plan=(), uplo=None, vectors=True, free_bytes=2**31 - 1, subset=None):
    batch, n, _ = a.shape
    subset = subset or range(n)
    columns = (batch, n, len(subset)) if vectors else 0
    outputs = [((batch, len(subset)), a.real.dtype), (columns, a.dtype), (batch, np.int32)]
    numbers = TRIANGLES[uplo], batch, n, vectors, free_bytes, subset.start, len(subset), *plan
    return host_shim.run("eigh", ["large", a.dtype.name], numbers, [a], outputs)
