import jax
import numpy as np
import pytest

from jaxsolve._core._scaling import times_power_of_two


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_power_of_two_is_exact(dtype):
    limits = np.finfo(dtype)
    x = np.array([limits.max, -1.5, limits.tiny, 0], dtype)[:, None]
    reach = 4 * limits.maxexp
    exponents = np.int32([[-(2**31), -(2**21), *range(-reach, reach), 2**21, 2**31 - 1]])
    with np.errstate(over="ignore"):
        expected = np.ldexp(x, exponents)
    found = np.asarray(jax.jit(times_power_of_two)(x, exponents))
    is_normal = abs(expected) > limits.tiny
    np.testing.assert_array_equal(found[is_normal], expected[is_normal])
    assert (abs(found[~is_normal]) <= limits.tiny).all()


def test_scaling_has_no_division_whose_compilation_grows_with_the_array():
    x = np.ones(8)
    assert "divide" not in jax.jit(times_power_of_two).lower(x, x.astype(int)).as_text()
