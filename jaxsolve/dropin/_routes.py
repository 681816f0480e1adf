"""Which of JAX's calls our kernels take.

None may be taken that a target would decline, since its twin would make the same call again.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jax import lax

from jaxsolve._core._arguments import is_known
from jaxsolve._core._limits import limit
from jaxsolve._jax import _extension, _sharding
from jaxsolve._jax._routine import Call
from jaxsolve.dense.common._sizes import takes_panels
from jaxsolve.dense.eigh._routes import route_for
from jaxsolve.dense.svd._routes import takes_order
from jaxsolve.dropin._operations import OPERATIONS

_DTYPES = ("float32", "float64", "complex64", "complex128")


def _substitution_is_faster(call: Call) -> bool:
    n, size = call.shape[0], call.dtype.itemsize
    if call.batch == 1:
        return n <= 64 or size == 4 or (size == 8 and call.columns > 1)
    return size == 4 or call.batch <= 4096 or not (8 < n <= 16 and 8 < call.columns <= 16)


def _is_faster(name: str, call: Call) -> bool:
    """Measured beside JAX on Hopper, as by `benchmarks/dropin.py sweep`."""
    (m, n), k = call.shape, min(call.shape)
    is_shared_well = m <= 256 * call.batch  # a block finds the overlaps of a whole panel
    is_single_precision = call.dtype.name in ("float32", "complex64")
    return {
        "cholesky": call.batch > 1 or n <= 32 or (n >= 1024 and is_single_precision),
        "qr": max(m, n) <= limit("SmallQrSide") or k >= (3 if m >= n else 32),
        "geqrf": k >= 32,
        "householder_product": k >= 16 and is_shared_well,
        "ormqr": k > 32 and is_shared_well and (call.batch <= 32 or k >= 256),
        "triangular_solve": _substitution_is_faster(call),
    }.get(name, True) and max(m, n) > 1


def _lacks_kernel(name: str, call: Call, parameters: Mapping[str, Any]) -> str:
    m, n = call.shape
    if name == "lu" and m != n:
        return "our LU takes only square matrices"
    if name == "qr" and parameters["pivoting"]:
        return "our QR does not pivot"
    if name in ("lu", "qr", "geqrf") and not takes_panels(call):
        return "the matrix is too tall for our panels"
    if parameters.get("algorithm") not in (None, lax.linalg.SvdAlgorithm.DEFAULT):
        return "the call names an algorithm"
    if parameters.get("subset_by_index") not in (None, (0, min(m, n))):
        return "JAX has no subsets on a GPU"
    if name == "eigh" and route_for(n, call.dtype) is None:
        return "our eigensolvers do not take this order and dtype"
    if name == "svd" and not takes_order(call):
        return "our SVD does not take this order"
    return ""


def reason_to_leave(name: str, operands: Sequence[Any], parameters: Mapping[str, Any]) -> str:
    """Return why a call of a primitive stays JAX's, or nothing."""
    if name not in OPERATIONS:
        return "we have no kernel for it"
    if not _extension.load_extension():
        return "the CUDA extension is not loaded"
    a = operands[0]
    if a.dtype.name not in _DTYPES:
        return f"our kernels do not take {a.dtype.name}"
    if not all(is_known(x.shape) and x.size for x in operands):
        return "an operand is empty, or has a symbolic shape"
    if any(any(_sharding.mesh_axes(x)[a.ndim - 2 :]) for x in operands):
        return "the axes of a matrix are sharded"
    columns = operands[-1].shape[-1 if parameters.get("left_side", True) else -2]
    call = Call(a.shape[-2:], a.dtype, math.prod(a.shape[:-2]), 1, columns)
    if reason := _lacks_kernel(name, call, parameters):
        return reason
    if not _is_faster(name, call):
        return "JAX is as fast at this size"
    return ""
