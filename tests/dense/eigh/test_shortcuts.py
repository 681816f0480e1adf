"""eigh with `rtol`: the shortcuts, their check, and the way back to the full solver."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from support import matrices
from support.accuracy import assert_at_most, assert_diagonalizes, norm, unit, widen
from support.matrices import adjoint, with_spectrum
from support.meshes import make_mesh

import jaxsolve
from jaxsolve import Status
from jaxsolve.dense.common._hermitian import TRIANGLES
from jaxsolve.dense.eigh import _probes, _shortcuts

N, RTOL = 48, 1e-3
STEPS = np.arange(N)
METHODS = pytest.mark.parametrize("method", ["lowrank", "involution"])


def suited(rng, method, dtype, noise=1e-6):
    if method == "involution":
        signs = [np.where(count > STEPS, -1.0, 1.0) for count in (0, 5, N // 2, N)]
        stack = [with_spectrum(rng, s + noise * rng.standard_normal(N), dtype) for s in signs]
        return np.stack([*stack, np.eye(N)[::-1] * 1e20, np.zeros((N, N))]).astype(dtype)
    grading = np.geomspace(1, noise**6, N).clip(noise**2)
    return np.stack(
        [
            with_spectrum(rng, np.where(STEPS < 3, [2, -1, 1] * (N // 3), 0), dtype),
            with_spectrum(rng, grading, dtype),
            grading[::-1, None] * matrices.hermitian(rng, (), N, dtype) * grading[::-1],
            np.diag(grading),
            np.full((N, N), 1e20),
            np.zeros((N, N)),
        ]
    ).astype(dtype)


def assert_within(rtol, a, w, v):
    assert (w.dtype, v.dtype) == (a.real.dtype, a.dtype)
    bound, (a, w, v) = 8 * unit(a), map(widen, (a, w, v))
    assert np.all(np.diff(w) >= 0)
    assert_at_most(norm(a @ v - v * w[..., None, :]), rtol * norm(a))
    assert_at_most(norm(adjoint(v) @ v - np.eye(N)), bound)


@pytest.fixture
def no_full_solver(monkeypatch):
    """Make the full solver return NaN, and let "auto" take shortcuts at any order."""

    solve, again = _shortcuts.decompose_with_status, _shortcuts.decompose_unless
    monkeypatch.setattr(_shortcuts, "decompose_with_status", lambda a, t: solve(a * np.nan, t))
    monkeypatch.setattr(_shortcuts, "decompose_unless", lambda x, a, t: again(x, a * np.nan, t))
    monkeypatch.setattr(_shortcuts, "shortcuts_pay", lambda *_: True)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.sample(1)
@pytest.mark.usefixtures("no_full_solver")
@METHODS
@pytest.mark.parametrize(
    ("dtype", "rtol", "noise"), [(np.float32, RTOL, 1e-6), (np.complex128, 1e-10, 1e-13)]
)
def test_a_shortcut_suffices_where_it_suits(rng, method, dtype, rtol, noise):
    a = suited(rng, method, dtype, noise)
    with jax.enable_x64(dtype != np.float32):
        assert_within(rtol, a, *jax.vmap(lambda a: jaxsolve.eigh(a, method=method, rtol=rtol))(a))


@pytest.mark.usefixtures("no_full_solver")
@jax.enable_x64(False)
@pytest.mark.sample(1)
@pytest.mark.parametrize("uplo", ["U", "L", None])
def test_auto_takes_a_shortcut_if_most_members_look_suited(rng, uplo):
    for method in "lowrank", "involution":
        a = suited(rng, method, np.float32)
        for unsuited, failed in (0, 0), (1, 1), (2, 6):
            a[:unsuited] = matrices.hermitian(rng, (unsuited,), N, np.float32)
            given = matrices.spoil_other_triangle(a, uplo) if uplo else a
            w, v = jaxsolve.eigh(given, uplo=uplo, rtol=RTOL)
            assert np.isnan(w[:failed]).all()
            assert_within(RTOL, a[failed:], w[failed:], v[failed:])


@pytest.mark.sample(1)
@METHODS
def test_members_that_fail_the_check_are_solved_in_full(rng, method):
    a = suited(rng, method, np.float32)
    alone, _ = jaxsolve.eigh(a, uplo="L", method=method, rtol=RTOL, return_info=True)
    a[0], a[1, 7, 2] = matrices.hermitian(rng, (), N, np.float32), np.nan
    given = matrices.spoil_other_triangle(a, "L")
    (w, v), info = jaxsolve.eigh(given, uplo="L", method=method, rtol=RTOL, return_info=True)
    assert info.code.tolist() == [Status.OK, Status.NOT_FINITE, *[Status.OK] * 4]
    assert_diagonalizes(a[0], w[0], v[0])
    assert np.isnan(w[1]).all()
    assert np.isnan(v[1]).all()
    np.testing.assert_array_equal(v[2:], alone.eigenvectors[2:])


@pytest.mark.parametrize("unsuited", [[0, 31, 32, 69], range(70)])
def test_many_members_of_which_some_fail(rng, unsuited):
    a = np.tile(suited(rng, "involution", np.float32)[:5], (14, 1, 1))
    a[unsuited] = matrices.hermitian(rng, (len(unsuited),), N, np.float32)
    w, v = jaxsolve.eigh(a, method="involution", rtol=RTOL)
    assert_within(RTOL, a, w, v)
    assert_diagonalizes(*(np.asarray(x)[unsuited] for x in (a, w, v)))


def test_a_proposal_that_is_nan_fails_the_check(rng, monkeypatch):
    monkeypatch.setattr(_shortcuts, "conditioned_rows", lambda rows: rows * np.nan)
    a = matrices.hermitian(rng, (90,), N, np.float32)  # enough for XLA's maximum to drop a NaN
    assert_diagonalizes(a, *jaxsolve.eigh(a, method="involution", rtol=RTOL))


@pytest.mark.usefixtures("no_full_solver")
@jax.enable_x64(False)
def test_rank_one_needs_no_full_solver_at_an_order_that_auto_takes():
    w = jaxsolve.eigh(np.ones((512, 512), np.float32), method="lowrank", rtol=RTOL).eigenvalues
    np.testing.assert_allclose(w, [0] * 511 + [512], rtol=0, atol=512 * RTOL)


def test_probes_refuse_a_lattice_and_a_spike_over_noise(rng):
    hopping = np.roll(np.eye(256, dtype=np.float32), 1, axis=0)
    assert not _probes.looks_involutory(hopping + hopping.T, TRIANGLES[None], RTOL)
    spiked = matrices.hermitian(rng, (), 256, np.float32)
    spiked[0, 0] = 5000 * np.abs(spiked).max()
    assert not _probes.looks_lowrank(spiked, TRIANGLES[None], RTOL)


def test_the_full_solver_is_skipped_under_vmap(rng, monkeypatch):
    calls, solve = [], _shortcuts.decompose_unless

    def counted(*arguments):
        jax.debug.callback(lambda: calls.append(None))
        return solve(*arguments)

    monkeypatch.setattr(_shortcuts, "decompose_unless", counted)
    a = np.stack([suited(rng, "involution", np.float32)] * 2)
    shortcut = jax.jit(jax.vmap(lambda a: jaxsolve.eigh(a, method="involution", rtol=RTOL / 2)))
    for expected in 0, 1:
        jax.block_until_ready(shortcut(a))
        jax.effects_barrier()
        assert len(calls) == expected
        a[1, 2] = matrices.hermitian(rng, (), N, np.float32)


def test_no_shortcut_runs_without_rtol():
    a = jax.ShapeDtypeStruct((4096, 4096), np.float32)
    assert "bounded_product" not in str(jax.make_jaxpr(jaxsolve.eigh)(a))
    assert "bounded_product" in str(jax.make_jaxpr(lambda a: jaxsolve.eigh(a, rtol=RTOL))(a))


def test_auto_leaves_a_subset_to_the_full_solver():
    program = jax.make_jaxpr(lambda a: jaxsolve.eigh(a, rtol=RTOL, subset_by_index=(0, 3)))
    assert "bounded_product" not in str(program(jax.ShapeDtypeStruct((4096, 4096), np.float32)))


def test_a_vector_that_the_shortcut_did_not_resolve_has_no_derivative(rng):
    a = with_spectrum(rng, np.where(STEPS < 3, 1 + STEPS, 1e-6 * STEPS / N), np.float64)

    def gradient(column, **options):
        return jax.grad(lambda a: jaxsolve.eigh(a, **options)[1][0, column] ** 2)(a)

    assert np.isnan(gradient(N // 2, method="lowrank", rtol=RTOL)).all()
    np.testing.assert_allclose(gradient(-1, method="lowrank", rtol=RTOL), gradient(-1), atol=1e-6)


def test_gradient_of_the_largest_eigenvalue(rng):
    a = suited(rng, "lowrank", np.float64)[0]
    gradient = jax.grad(lambda a: jaxsolve.eigh(a, method="lowrank", rtol=1e-9)[0][-1])(a)
    top = np.linalg.eigh(a)[1][:, -1]
    np.testing.assert_allclose(gradient, np.outer(top, top), atol=1e-9)


@pytest.mark.sample(1)
@METHODS
@pytest.mark.parametrize("mode", ["Auto", "Explicit", "shard_map"])
def test_sharded_batch(rng, method, mode):
    def solve(a):
        return jaxsolve.eigh(a, method=method, rtol=RTOL)

    a, spec = suited(rng, method, np.float32)[:4], PartitionSpec("members")
    a[1] = matrices.hermitian(rng, (), N, np.float32)
    kind = AxisType.Auto if mode == "Auto" else AxisType.Explicit
    mesh = make_mesh(kind)
    with jax.set_mesh(mesh):
        placed = jax.device_put(a, NamedSharding(mesh, spec))
        function = jax.shard_map(solve, out_specs=spec) if mode == "shard_map" else solve
        compiled = jax.jit(function).lower(placed).compile()
        assert "all-gather" not in compiled.as_text()
        assert_within(RTOL, a, *compiled(placed))


@pytest.mark.sample(2)
@METHODS
@pytest.mark.parametrize("n", [0, 1, 2])
def test_tiny_orders(method, n):
    w, _ = jaxsolve.eigh(-np.eye(n), method=method, rtol=RTOL)
    np.testing.assert_allclose(w, -np.ones(n))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "lowrank"}, ValueError, "needs `rtol`"),
        ({"rtol": -1e-3}, ValueError, "at least 0"),
        ({"rtol": np.nan}, ValueError, "at least 0"),
        ({"rtol": "1e-3"}, TypeError, "real number"),
    ],
)
def test_misuse(options, error, message):
    with pytest.raises(error, match=message):
        jaxsolve.eigh(np.eye(2), **options)


def test_rtol_cannot_be_traced_and_eigvalsh_has_no_shortcut():
    with pytest.raises(TypeError, match="known at trace time"):
        jax.jit(lambda rtol: jaxsolve.eigh(np.eye(2), rtol=rtol))(0.1)
    with pytest.raises(ValueError, match="must be one of 'auto', 'cusolver', but"):
        jaxsolve.eigvalsh(np.eye(2), method="lowrank")
