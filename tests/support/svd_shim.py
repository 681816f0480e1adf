"""Both SVD kernels on the host."""

from typing import NamedTuple

import numpy as np
from support import host_shim


class Plan(NamedTuple):
    blocks: int = 1
    threads: int = 32
    row_lanes: int = 4
    rows_on_chip: int = 0


def svd(a, wanted="reduced", plan=(), free_bytes=2**31 - 1):
    """Return U, the values, V^H and the status."""
    batch, m, n = a.shape
    has_v, columns = wanted != "values", {"reduced": n, "complete": m}.get(wanted, 0)
    outputs = [((batch, n), a.real.dtype), (batch, np.int32)]
    outputs += [((batch, n * has_v, n), a.dtype), ((batch, m, columns), a.dtype)]
    words = "small" if m <= 32 else "large", a.dtype.name
    numbers = batch, m, n, has_v, columns, free_bytes, *plan
    values, status, vh, u = host_shim.run("svd", words, numbers, [a], outputs)
    return u, values, vh, status
