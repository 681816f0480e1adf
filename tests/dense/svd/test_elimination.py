import jax
import numpy as np
import pytest
from support import matrices
from support.operations import ON_KERNELS, assert_close

from jaxsolve.dense.svd._elimination import _twin, echelon_form


@pytest.mark.sample(2)
@pytest.mark.skipif(not ON_KERNELS, reason="needs our kernels")
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("n", [1, 5, 70])
def test_the_kernel_eliminates_as_its_twin_does(rng, n, dtype):
    a = matrices.gaussian(rng, (4, n, n), dtype)
    a[0], a[1, :, n // 2 :], a[2, ::2] = 0, 0, a[2, ::2] * 1e-12
    shifts, noise = rng.integers(-9, 9, (4, n), np.int32), np.full((4, n), 1e-9)
    basis, order = jax.vmap(echelon_form)(a, shifts, noise)
    expected_basis, expected_order = jax.vmap(_twin)(shifts, noise, a)
    np.testing.assert_array_equal(order, expected_order)
    assert_close(basis, expected_basis)
