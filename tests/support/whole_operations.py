"""The public factorisations under `jit`, and their kernels on the host, behind the same calls.

Each returns its arrays and then the members' codes.
"""

import functools

import jax
import numpy as np
from support import dense_shim

import jaxsolve
from jaxsolve._core._status import unpack_status


class Public:
    def __getattr__(self, name):
        def call(*operands, **options):
            function = functools.partial(getattr(jaxsolve, name), return_info=True, **options)
            results, info = jax.device_get(function(*operands))
            return *jax.tree.leaves(results), info.code

        return call


def _run(routine, inputs, outputs, *options):
    *results, status = dense_shim.run(
        routine, inputs, [*outputs, (len(inputs[0]), np.int32)], options
    )
    return *results, np.asarray(unpack_status(status).code)


class OnHost:
    def cholesky(self, a, upper):
        return _run("cholesky_factor", [a], [(a.shape, a.dtype)], upper)

    def lu_factor(self, a):
        rows = a.shape[:2], np.int32
        outputs = [(a.shape, a.dtype), rows, rows, (len(a), np.int32), rows]
        packed, pivots, _, status, pivots_of_order = dense_shim.run("lu_factor", [a], outputs)
        np.testing.assert_array_equal(pivots, pivots_of_order)
        return packed, pivots, np.asarray(unpack_status(status).code)

    def det(self, a):
        return _run("determinant", [a], [(len(a), a.dtype)], False)

    def slogdet(self, a):
        return _run("determinant", [a], [(len(a), a.dtype), (len(a), a.real.dtype)], True)

    def inv(self, a):
        return _run("inverse", [a], [(a.shape, a.dtype)])

    def solve_triangular(self, a, b, lower, trans, unit_diagonal):
        return _run("solve_triangle", [a, b], [(b.shape, b.dtype)], not lower, trans, unit_diagonal)

    def qr(self, a, mode):
        batch, m, n = a.shape
        k = m if mode == "complete" else min(m, n)
        return _run("qr_factors", [a], [((batch, m, k), a.dtype), ((batch, k, n), a.dtype)], k)
