"""With `uplo=None` a matrix must be Hermitian, but for rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import matrices
from support.accuracy import assert_solves
from support.eigh_shim import large_eigh, small_eigh
from support.matrices import adjoint, hermitian_part
from support.square_routes import for_each_route

import jaxsolve
from jaxsolve import Status


def in_bfloat16(x):
    if np.iscomplexobj(x):
        return in_bfloat16(x.real) + 1j * in_bfloat16(x.imag)
    return x.astype(jnp.bfloat16).astype(float)


def rounded_products(rng, count, n, dtype):
    """Return F P F^H for a unitary F, with every operand and result rounded to bfloat16."""
    f = in_bfloat16(np.linalg.qr(matrices.general(rng, (count,), n, dtype))[0])
    p = matrices.positive_definite(rng, (count,), n, dtype) + np.eye(n) / 2
    p[0] = np.diag(np.linspace(1, 1.01, n))  # so that what lies off the diagonal is all noise
    return in_bfloat16(in_bfloat16(f @ in_bfloat16(p)) @ adjoint(f)).astype(dtype)


def not_hermitian(rng, n, dtype):
    a = matrices.positive_definite(rng, (), n, dtype)
    one_entry = a.copy()
    one_entry[-1, 0] += np.abs(a).max()
    kinds = [
        np.triu(a),
        np.eye(n) + 1e-3 * np.tri(n, k=-1),
        one_entry,
        np.eye(n) + 0.3 * (np.tri(n).T - np.tri(n)) / n**0.5,
    ]
    return np.stack(kinds + [a + 1j * np.eye(n)] * np.iscomplexobj(a)).astype(dtype)


@pytest.mark.sample(6)
@for_each_route()
def test_posv_fails_what_is_not_hermitian_in_any_units(rng, route):
    kinds = not_hermitian(rng, route.n, route.dtype)
    units = 2.0 ** rng.integers(-20, 21, (len(kinds), route.n, 1))
    for a in kinds, units * kinds * units.mT:
        x, codes = route.solve("posv", a, np.ones_like(units))
        assert codes.tolist() == [Status.NOT_HERMITIAN] * len(a)
        assert np.isnan(x).all()


@pytest.mark.sample(8)
@for_each_route()
def test_posv_takes_the_hermitian_part_of_rounded_products(rng, route):
    a = rounded_products(rng, route.batch, route.n, route.dtype)
    b = matrices.gaussian(rng, (route.batch, route.n, 1), route.dtype)
    units = 2.0 ** rng.integers(-20, 21, b.shape) ** (np.arange(route.batch) % 2)[:, None, None]
    x, codes = route.solve("posv", units * a * units.mT, units * b)
    assert not codes.any()
    assert_solves(hermitian_part(a), b, (x * units).astype(route.dtype))


def eigenvalues(way, a):
    if way == "small_on_host":
        w, _, info = small_eigh(a, vectors=False)
        return w, info.code
    if way == "large_on_host":
        return large_eigh(a, vectors=False)[::2]
    w, info = jaxsolve.eigvalsh(a, method=way, return_info=True)
    return w, info.code


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("way", "n", "dtype"),
    [
        ("auto", 3, "f4"),
        ("auto", 20, "c16"),
        ("auto", 100, "f4"),
        ("auto", 70, "f8"),
        ("cusolver", 40, "c8"),
        ("small_on_host", 3, "f4"),
        ("small_on_host", 11, "c16"),
        ("large_on_host", 35, "f4"),
    ],
)
def test_eigh_at_any_scale(rng, way, n, dtype):
    bad, good = not_hermitian(rng, n, dtype), rounded_products(rng, 3, n, dtype)
    bad = np.concatenate([bad, bad[:1] - adjoint(bad[:1])])
    good[1] -= np.eye(n)
    for scale in 1, np.finfo(dtype).max ** 0.8, np.finfo(dtype).tiny ** 0.7:
        w, codes = eigenvalues(way, np.concatenate([bad, good]) * scale)
        assert codes.tolist() == [Status.NOT_HERMITIAN] * len(bad) + [0] * 3
        assert np.isnan(w[:-3]).all()
        exact = np.linalg.eigvalsh(hermitian_part(good))
        np.testing.assert_allclose(w[-3:] / scale, exact, atol=8 * n * np.finfo(dtype).eps)


CALLS = {
    "posv": lambda a, **options: jaxsolve.posv(a, np.ones(2), **options),
    "refined": lambda a, **options: jaxsolve.posv(a, np.ones(2), refine=True, **options),
    "eigh": lambda a, **options: jaxsolve.eigh(a, **options),
    "pencil a": lambda a, **options: jaxsolve.eigvalsh(a, np.eye(2), **options),
    "pencil b": lambda a, **options: jaxsolve.eigvalsh(np.eye(2), a, **options),
    "power": lambda a, **options: jaxsolve.hermitian_power(a, 0.5, **options),
    "function": lambda a, **options: jaxsolve.hermitian_function(a, jnp.exp, **options),
    "projector": lambda a, **options: jaxsolve.spectral_projector(a, (0, 1), **options),
}


@pytest.mark.sample(4)
@pytest.mark.parametrize("name", CALLS)
def test_one_triangle_needs_uplo(name):
    call, a = CALLS[name], np.array([[2.0, 1], [0, 2]])
    result, info = call(a, return_info=True)
    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(result))
    with pytest.raises(np.linalg.LinAlgError, match=r"NOT_HERMITIAN.*uplo"):
        info.check()
    whole = call(a + np.triu(a, 1).T)
    jax.tree.map(np.testing.assert_allclose, call(a, uplo="U"), whole)


def test_units_do_not_hide_an_empty_triangle():
    a, units = np.float32([[1, 0, 0], [0, 2, 0], [0, 1.5, 2]]), np.diag(np.float32([1e3, 1, 1]))
    for operands in [units @ a @ units], [units**2 @ a @ units**2, units**4]:
        assert jaxsolve.eigvalsh(*operands, return_info=True)[1].code == Status.NOT_HERMITIAN


def test_a_tangent_need_not_be_hermitian(rng):
    a, step = matrices.positive_definite(rng, (), 2, "f8"), np.array([[0.0, 1], [0, 0]])
    for name in "posv", "eigh", "power":
        found, expected = (
            jax.jvp(CALLS[name], (a,), (d,))[1] for d in (step, hermitian_part(step))
        )
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))
        jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-12), found, expected)


def test_a_pencil_with_a_poor_b_is_still_hermitian(rng):
    b = matrices.with_spectrum(rng, np.geomspace(2e-5, 1, 12), "f4")
    w, info = jaxsolve.eigvalsh(b, b, return_info=True)
    assert info.ok
    np.testing.assert_allclose(w, 1, atol=0.05)
