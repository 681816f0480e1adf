"""Direct solves on a GPU that something outside JAX's pool has filled."""

import contextlib
import ctypes

import jax
import jax.numpy as jnp
import pytest
from support.sparse_matrices import needs_cudss, poisson

from jaxsolve import sparse

pytestmark = [needs_cudss, pytest.mark.usefixtures("whole_gpu")]
MEGABYTE = 2**20


def call_driver(name, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name


def free_bytes():
    context, free, total = (ctypes.c_size_t() for _ in range(3))
    call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call_driver("cuCtxSetCurrent", context)
    call_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


@contextlib.contextmanager
def filled_gpu(spare_megabytes):
    block, size = ctypes.c_size_t(), ctypes.c_size_t(free_bytes() - spare_megabytes * MEGABYTE)
    call_driver("cuMemAlloc_v2", ctypes.byref(block), size)
    try:
        yield
    finally:
        call_driver("cuMemFree_v2", block)


def solver(n, sides=1):
    a, b = sparse.CSR.from_scipy(poisson(n)), jnp.ones((n * n, sides))

    def solves():
        return bool(sparse.solve(a, b, return_info=True)[1].ok.all())

    assert solves()  # compiles, and grows JAX's pool
    sparse.clear_cache()
    return solves


def refusal_of(solves, spare_megabytes):
    """Return the error's text, or None if the solve was right."""
    with filled_gpu(spare_megabytes):
        try:
            assert solves()
        except jax.errors.JaxRuntimeError as error:
            text = str(error)
        else:
            return None
    assert "RESOURCE_EXHAUSTED" in text
    assert "MEM_FRACTION" in text
    return text


def test_other_factors_are_dropped_to_make_room():
    smaller, larger = solver(300), solver(500)
    assert larger()
    assert refusal_of(smaller, 32) is None
    assert sparse.cache_info().factors == 1


def test_a_factor_that_does_not_fit_is_an_exception_at_any_stage():
    solves, refusals = solver(500), []
    free_before = free_bytes()
    while text := refusal_of(solves, 32 * (len(refusals) + 1)):
        refusals.append(text)
        assert len(refusals) < 64
    for stage in "handle", "analysis", "factorisation":
        assert any(stage in text for text in refusals), refusals
    sparse.clear_cache()
    assert free_bytes() >= free_before - len(refusals) * MEGABYTE


def test_a_stored_factor_solves_for_many_sides_on_a_full_gpu():
    narrow, wide = solver(200), solver(200, sides=256)
    assert narrow()
    assert refusal_of(wide, 16) is None
