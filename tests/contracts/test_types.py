"""Every operation takes each dtype and an empty batch, and a member of it fails alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.operations import OPERATIONS, SMALL, assert_close

import jaxsolve

every_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def test_every_dense_function_has_a_specification():
    public = {name: getattr(jaxsolve, name) for name in jaxsolve.__all__}
    dense = {
        name
        for name, value in public.items()
        if name.islower() and getattr(value, "__module__", "").startswith("jaxsolve.dense")
    }
    assert dense == {name for operation in OPERATIONS.values() for name in operation.covers.split()}


@pytest.mark.sample(4)
@every_operation
@pytest.mark.parametrize("dtype", matrices.DTYPES)
def test_each_dtype(rng, operation, dtype):
    a, b = operation.operands(rng, (2,), SMALL, dtype)
    with jax.default_matmul_precision("highest"):  # for the products around our calls
        x = jax.jit(operation.ours)(a, b)
    wide = np.result_type(dtype, np.float64)
    expected = jax.jit(operation.reference)(a.astype(wide), b.astype(wide))
    assert_close(x, expected, 1000 * np.finfo(dtype).eps)


@pytest.mark.sample(5)
@every_operation
def test_precision_and_leading_axes_carry_over(operation):
    for dtype, batch in (jnp.bfloat16, (2, 3)), (np.complex64, (0,)):
        a, b = (jax.ShapeDtypeStruct((*batch, SMALL, k), dtype) for k in (SMALL, 2))
        outputs, info = jax.eval_shape(operation.reporting, a, b)
        assert info.code.shape == batch
        for x in jax.tree.leaves(outputs):
            assert x.shape[: len(batch)] == batch
            assert jnp.finfo(x.dtype).dtype == jnp.finfo(dtype).dtype


@pytest.mark.sample(4)
@every_operation
def test_a_member_that_is_not_finite_fails_alone(rng, operation):
    a = matrices.positive_definite(rng, (3,), SMALL, np.float32)
    b = matrices.gaussian(rng, (3, SMALL, 2), np.float32)
    run = jax.jit(operation.reporting)
    healthy, _ = run(a, b)
    a = np.where(np.arange(3)[:, None, None] == 1, a + np.diag([0, 0, np.inf, 0, 0]), a)
    outputs, info = run(a.astype(np.float32), b)
    assert info.code.tolist() == [0, jaxsolve.Status.NOT_FINITE, 0]
    for x, expected in zip(*map(jax.tree.leaves, (outputs, healthy)), strict=True):
        assert np.isnan(x[1]).all()
        np.testing.assert_array_equal(x[::2], expected[::2])


@pytest.mark.sample(4)
@every_operation
def test_complex_gradients_under_strict_promotion_drop_no_imaginary_part(operation, monkeypatch):
    """JAX's `any` and `all` look only at the real part."""

    def refusing_complex(method):
        def call(x, *args, **kwargs):
            assert not jnp.iscomplexobj(x)
            return method(x, *args, **kwargs)

        return call

    for name in "any", "all":
        method = getattr(jax.core.ShapedArray, name)
        monkeypatch.setattr(jax.core.ShapedArray, name, type(method)(refusing_complex(method.fun)))
    a, b = (jax.ShapeDtypeStruct((11, SMALL, k), np.complex64) for k in (SMALL, 2))
    gradient = jax.grad(lambda a, b: jax.tree.leaves(operation.reporting(a, b))[0].real.sum())
    with jax.numpy_dtype_promotion("strict"):
        assert jax.jit(gradient).lower(a, b).out_info.dtype == np.complex64
