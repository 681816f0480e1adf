"""The linear solvers' targets, on the host. Operands are stacks."""

import numpy as np
from support import host_shim

from jaxsolve._core._status import unpack_status
from jaxsolve.dense.common._sizes import panel_width
from jaxsolve.dense.qr._stored import Fit
from jaxsolve.dense.systems._factor_checks import Checks


def run(routine, inputs, outputs, options=(), problems=1):
    sizes = (*inputs[0].shape, inputs[-1].shape[-1], problems)
    words = [routine, inputs[0].dtype.name]
    return host_shim.run("dense", words, (*sizes, *options), inputs, outputs)


def _like(x):
    return x.shape, x.dtype


def solve(routine, operands, b, option=0, problems=1, checks=Checks.ALL):
    """Run a fused routine on `[a]`, or a solve on stored factors."""
    outputs = [_like(b), ((len(b), problems), np.int32)]
    x, status = run(routine, [*operands, b], outputs, [option, checks], problems)
    return x, unpack_status(status)


def small_solve(operation, a, b, option=0):
    """`b` has an axis of problems after that of the batch."""
    batch, problems, n, columns = b.shape
    numbers = option, batch, n, problems, columns, Checks.ALL
    outputs = [(b.shape, b.dtype), (b.shape[:2], np.int32)]
    x, status = host_shim.run("small", [operation, a.dtype.name], numbers, [a, b], outputs)
    return x, unpack_status(status)


def cholesky(a, triangle=0):
    return run("cholesky", [a], [_like(a), (len(a), np.int32)], [triangle])


def lu_and_lengths(a):
    lines = a.shape[:2]
    outputs = [_like(a), (lines, np.int32), ((*lines, 2), np.int16), (len(a), np.int32)]
    return run("lu", [a], [*outputs, (lines, a.real.dtype)])


def lu(a):
    return lu_and_lengths(a)[:-1]


def matrix_and_lu(a):
    return [a, *lu(a)]


def cholesky_and_lengths(a, triangle=0):
    return [*cholesky(a, triangle), np.sqrt(np.abs(np.diagonal(a, axis1=1, axis2=2).real))]


def check(routine, factors_and_lengths, checks=Checks.ALL):
    batch = len(factors_and_lengths[0])
    return run(routine, factors_and_lengths, [(batch, np.int32)], [0, checks])[0]


def is_singular(a, triangle=0):
    return run("cholesky_is_singular", [*cholesky(a, triangle), a], [(len(a), bool)], [triangle])[0]


def substitute(a, b, *, upper, reading, unit_diagonal=False):
    return run("substitute", [a, b], [_like(b)], [upper, reading, unit_diagonal])[0]


def qr(a):
    batch, _, n = a.shape
    return run("qr", [a], [_like(a), ((batch, n, min(n, panel_width(a.dtype))), a.dtype)])


def apply_q(factors, b, *, adjoint):
    return run("apply_q", [*factors, b], [_like(b)], [adjoint])[0]


def rank(a):
    scales = (1 / np.abs(a).max(axis=1).clip(1)).astype(a.real.dtype)
    packed, _ = qr(a * scales[:, None])
    return unpack_status(*run("rank", [a, scales, packed], [(len(a), np.int32)]))


def small_gels(a, b, fit, rows):
    outputs = [
        ((len(a), rows, b.shape[-1]), a.dtype),
        (len(a), np.int32),
        (a.shape[::2], a.real.dtype),
    ]
    x, status, scales = run("small_gels", [a, b], outputs, [fit, b.shape[1], rows])
    return (x, scales) if fit == Fit.AUGMENTED else x, unpack_status(status)


def stored_gels(a, b, fit, rows):
    """As `small_gels`, through `qr` and `rank`."""
    sizes = np.maximum(np.abs(a.real), np.abs(a.imag)).max(axis=1)
    scales = np.ldexp(np.ones_like(sizes), 1 - np.frexp(sizes)[1])
    packed, overlaps = qr(a * scales[:, None])
    [status] = run("rank", [a, scales, packed], [(len(a), np.int32)])
    outputs = [((len(a), rows, b.shape[-1]), a.dtype), (len(a), np.int32)]
    x, status = run(
        "stored_gels", [a, scales, packed, overlaps, status, b], outputs, [fit, b.shape[1], rows]
    )
    return (x, scales) if fit == Fit.AUGMENTED else x, unpack_status(status)


def settle_failures(failed, b, x):
    return run("settle_failures", [b, failed, x], [_like(x)])[0]


def matrix_gradient(x, y, *, hermitian):
    batch, n, _ = x.shape
    return run("matrix_gradient", [x, y], [((batch, n, n), x.dtype)], [hermitian])[0]
