"""A few eigenpairs of sparse matrices and of functions, against dense solvers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from jax.sharding import Mesh, PartitionSpec
from support import matrices
from support.sparse_matrices import (
    assert_close,
    definite,
    every_dtype,
    graph_laplacian,
    normal,
    poisson,
    real_and_complex,
)

import jaxsolve
from jaxsolve import Status, sparse
from jaxsolve.sparse import CSR

N = 60
FULL = CSR.from_dense(np.ones((N, N)))


def full(a):
    """All share one pattern, and so one program."""
    return FULL.with_values(a.ravel())


def spectrum(a, m=None):
    return scipy.linalg.eigvalsh(a.toarray(), None if m is None else m.toarray())


def wanted(w, k, sigma, which):
    keys = w if sigma is None else 1 / (w - sigma)
    order = np.argsort(abs(keys) if which[1] == "M" else keys)
    lows = {"S": k, "L": 0, "B": k // 2}[which[0]]
    return np.sort(w[np.r_[order[:lows], order[len(w) - k + lows :]]])


def assert_pairs(found, expected, a, m=None, scale=None):
    (w, v), info = jax.device_get(found)
    assert info.ok
    rtol, eps = (1e-8 if w.itemsize == 8 else 1e-4), np.finfo(w.dtype).eps
    scale, mv = scale or abs(a).sum(axis=1).max(), v if m is None else m @ v
    assert abs(w - expected).max() <= 100 * eps * scale
    assert abs(v.conj().T @ mv - np.eye(len(w))).max() <= 100 * eps
    assert abs(a @ v - mv * w).max() <= rtol * abs(w).max() + 200 * eps * scale
    assert info.residual <= rtol


def hard_spectra(rng):
    uniform = rng.uniform
    yield uniform(-1, 1, N)
    yield 1e25 * uniform(-1, 1, N)
    yield 1e-25 * uniform(0, 1, N)
    yield np.zeros(N)
    yield np.r_[np.ones(N - 1), -2]  # a random block holds exact vectors that are not wanted
    yield np.r_[np.zeros(N - 3), 5, -1e-3, 1]
    yield 1.0 * rng.integers(-1, 2, N)  # more copies than the block has room for
    yield np.repeat(uniform(-1, 1, N // 3), 3)
    yield np.r_[uniform(1, 1.1, N - 10), -0.99, uniform(-5, -2, 9)]  # a lone one on the other side
    yield np.r_[uniform(-1.001, -0.9, N - 10), 1, uniform(0, 0.5, 9)]
    yield np.r_[np.zeros(6), uniform(1e-3, 1, N - 6)]
    yield 1 + 1e-3 * uniform(0, 1, N)


@pytest.mark.parametrize(
    ("which", "is_shifted", "dtype"),
    [
        ("LM", False, np.complex64),
        ("LM", True, np.float64),
        *(
            pytest.param(which, is_shifted, dtype, marks=pytest.mark.exhaustive)
            for which, is_shifted in [("LM", True), ("SA", False), ("LA", False), ("BE", False)]
            for dtype in (np.float32, np.complex128)
        ),
    ],
)
def test_hard_spectra(rng, which, is_shifted, dtype):
    for w in hard_spectra(rng):
        a, scale = matrices.with_spectrum(rng, w, dtype), max(abs(w).max(), 1e-30)
        for sigma in (0.0, w[20], 0.123 * scale) if is_shifted else (None,):
            found = sparse.eigsh(full(a), 4, None, sigma, which, return_info=True)
            if which == "LM":  # of two at the same distance, either is right
                distances = np.sort(abs(w - (sigma or 0)))
                ours = np.sort(abs(found[0].eigenvalues - (sigma or 0)))
                expected = distances[:4] if is_shifted else distances[-4:]
                assert abs(ours - expected).max() <= 100 * np.finfo(dtype).eps * scale
                assert_pairs(found, found[0].eigenvalues, a, scale=scale)
            else:
                assert_pairs(found, wanted(w, 4, None, which), a, scale=scale)


@pytest.mark.exhaustive
@pytest.mark.parametrize("which", ["LM", "SM", "LA", "SA", "BE"])
@pytest.mark.parametrize("sigma", [None, 1.1])
def test_which_means_what_it_does_in_scipy(rng, which, sigma):
    a, m = definite(rng, 80) - 4 * scipy.sparse.eye_array(80), definite(rng, 80) / 4
    expected = wanted(spectrum(a, m), 5, sigma, which)
    theirs = scipy.sparse.linalg.eigsh(a, 5, m, sigma, which, v0=np.ones(80), ncv=79)[0]
    assert_close(np.sort(theirs), expected, 1e-9)
    found = sparse.eigsh(CSR.from_scipy(a), 5, CSR.from_scipy(m), sigma, which, return_info=True)
    assert_pairs(found, expected, a, m)


@pytest.mark.exhaustive
@every_dtype
def test_a_membrane_has_all_its_pairs_in_few_steps(dtype):
    a = poisson(24).astype(dtype)
    sparse.clear_cache()
    found = sparse.eigsh(CSR.from_scipy(a), 10, sigma=0, return_info=True)
    assert_pairs(found, spectrum(poisson(24))[:10], a)
    assert found[0].eigenvectors.dtype == dtype
    assert found[1].iterations <= 12
    assert sparse.cache_info().factorizations == 1


@pytest.mark.exhaustive
def test_the_null_space_of_a_graph(rng):
    parts = [graph_laplacian(rng, n, 2) for n in (40, 50, 60)]
    a = scipy.sparse.block_diag([*parts, np.zeros((1, 1))], "csr")
    for which in "SM", "SA":
        found = sparse.eigsh(CSR.from_scipy(a), which=which, return_info=True)
        assert_pairs(found, spectrum(a)[:6], a)


@pytest.mark.exhaustive
@pytest.mark.parametrize("sigma", [0.0, -1e-6])
def test_a_graph_with_more_parts_than_the_block_has_vectors(rng, sigma):
    parts = [graph_laplacian(rng, n, 2) for n in rng.integers(8, 30, 20)]
    a = scipy.sparse.block_diag(parts, "csr")
    found = sparse.eigsh(CSR.from_scipy(a), sigma=sigma, return_info=True)
    assert_pairs(found, np.zeros(6), a)
    assert found[1].iterations < 100


@pytest.mark.exhaustive
def test_a_far_shift_is_not_spoiled_by_the_other_members():
    path = np.diag([1, *[2] * 8, 1]) - np.eye(10, k=1) - np.eye(10, k=-1)
    a = CSR.from_scipy(scipy.sparse.csr_array(np.kron(np.eye(20), path), dtype=np.float32))
    lowest = jax.jit(jax.vmap(lambda sigma: sparse.eigsh(a, 3, sigma=sigma)[0]))
    for other in -0.01, 1:
        np.testing.assert_allclose(lowest(np.float32([other, -1e4]))[1], 0, atol=1e-5)


@pytest.mark.exhaustive
def test_penalties_and_units_cost_no_digits(rng):
    a, is_fixed = poisson(12), rng.random(144) < 0.2
    expected = spectrum(a[~is_fixed][:, ~is_fixed])
    units = scipy.sparse.diags_array(10.0 ** rng.uniform(-8, 8, 144))
    a, m = units @ (a + scipy.sparse.diags_array(1e20 * is_fixed)) @ units, units @ units
    for sigma in 0.0, 2.1:
        w, _ = sparse.eigsh(CSR.from_scipy(a), 4, CSR.from_scipy(m), sigma)
        assert_close(w, wanted(expected, 4, sigma, "LM"), 1e-12)


def diagonal(w, dtype):
    return CSR.from_scipy(scipy.sparse.diags_array(np.asarray(w, dtype)))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("which", "sigma"), [("SM", -1.0), ("SM", 1.0), ("SA", -1.0)])
def test_a_shift_that_dwarfs_the_values_still_tells_their_ends_apart(which, sigma):
    a = (1e-9 * poisson(8)).astype(np.float32)
    found = sparse.eigsh(CSR.from_scipy(a), 3, None, sigma, which, return_info=True)
    assert_pairs(found, wanted(spectrum(a.astype(float)), 3, sigma, which), a)


@pytest.mark.exhaustive
@pytest.mark.parametrize("which", ["SA", "BE"])
def test_the_end_of_a_near_cluster_does_not_pass_for_the_far_end(rng, which):
    for n in 30, 150:
        w = np.r_[rng.uniform(0, 1, n - 5), rng.uniform(1e4, 2e4, 5)].astype(np.float32)
        (found, _), info = sparse.eigsh(diagonal(w, w.dtype), 4, None, -1, which, return_info=True)
        if info.ok:
            assert_close(found, wanted(w, 4, -1, which), 1e-5)
        assert info.code in (Status.OK, Status.NOT_CONVERGED)


@pytest.mark.exhaustive
@pytest.mark.parametrize("n", [30, 4])
def test_a_small_problem_reaches_its_far_end(n):
    w, _ = sparse.eigsh(diagonal(np.arange(n), float), 3, None, 1.5, "SA")
    assert_close(w, [0, 1, n - 1], 1e-13)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("which", "expected"), [("LA", [0, 0, 0, 1]), ("SA", [-4, -3, -2, -1])])
def test_every_copy_of_the_shift_counts_as_above_it(rng, which, expected):
    for _ in range(5):
        a = matrices.with_spectrum(rng, np.r_[0, 0, -20:38], np.float64)
        assert_close(sparse.eigsh(full(a), 4, None, 0.0, which)[0], expected, 1e-12)


@pytest.mark.exhaustive
@pytest.mark.parametrize("crowds", [[1.0, -1.0], [1.0, -1.0, 0.3]])
def test_a_lone_value_is_found_beside_a_crowd(crowds):
    w = np.resize(crowds, 100_000)
    w[777] = 1.003
    assert_close(sparse.eigsh(diagonal(w, np.float32), 2)[0][-1], 1.003, 1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("beside", ["nothing", "outlier", "huge outlier", "other end"])
def test_a_slight_lead_over_a_crowd_is_found(rng, beside, dtype):
    """The lone value is so small a part of a random vector that the copies pass without it."""
    n, rtol = 4000, 1e-4 if dtype == np.float32 else 1e-8
    others = {
        "nothing": [],
        "outlier": [1e3],
        "huge outlier": [1e5],
        "other end": -1 - rtol * np.array([2, 2.5, 3]),
    }[beside]
    identity = diagonal(np.ones(n), dtype)
    for lead in 6, 12, 20:
        w = np.r_[np.ones(n // 2), rng.uniform(-0.5, 0.9, n // 2)].astype(dtype)
        w[rng.choice(n, 1 + len(others), replace=False)] = [1 + lead * rtol, *others]
        found = sparse.eigsh(identity.with_values(w), 3)[0]
        np.testing.assert_allclose(np.sort(np.abs(found)), np.sort(np.abs(w))[-3:], rtol=rtol)


@pytest.mark.exhaustive
def test_copies_that_never_settle_seldom_fail_it(rng):
    """Rounding decides whether they settle, and in one case of twelve they do not."""
    identity, failures = diagonal(np.ones(20_000), np.float32), 0
    for _ in range(100):
        w = np.resize(np.float32([1, -1]), 20_000)
        w[rng.integers(w.size)] = 1.0013
        (found, _), info = sparse.eigsh(identity.with_values(w), 2, return_info=True)
        failures += not info.ok
        if info.ok:
            assert_close(np.sort(np.abs(found)), [1, 1.0013], 1e-4)
    assert failures <= 2


@pytest.mark.exhaustive
def test_a_huge_value_beside_small_ones(rng):
    """Its tiny residual is not taken for an indefinite M, nor does its rounding drown the rest."""
    w = np.r_[rng.uniform(0, 1, 149), 1e9]
    a = scipy.sparse.diags_array([w, *np.full((2, 149), 0.01)], offsets=[0, 1, -1], dtype="f")
    small = np.linalg.eigvalsh(a.toarray()[:-1, :-1].astype(np.float64))
    for sigma in 0.0, 0.5, -1.0:
        (found, _), info = sparse.eigsh(CSR.from_scipy(a), 4, None, sigma, "SM", return_info=True)
        assert info.ok
        assert_close(found[-1], 1e9, 1e-5)
        assert_close(found[:-1], np.sort(small[np.argsort(np.abs(small - sigma))[-3:]]), 1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("rtol", [1e-4, 1e-6])
def test_values_of_three_magnitudes(rng, rtol):
    for largest in 1e5, 1e6, 1e7:
        w = np.r_[np.ones(158), largest**0.5, largest].astype(np.float32)
        found = sparse.eigsh(diagonal(rng.permutation(w), w.dtype), 3, rtol=rtol)[0]
        np.testing.assert_allclose(found, w[-3:], rtol=max(rtol, 256 * np.finfo(w.dtype).eps))


@pytest.mark.exhaustive
def test_slow_progress_is_not_taken_for_none():
    a = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(1000, 1000))
    found = sparse.eigsh(CSR.from_scipy(a), which="SA", return_info=True)
    assert_pairs(found, 2 - 2 * np.cos(np.arange(1, 7) * np.pi / 1001), a)


@pytest.mark.sample(1)
@pytest.mark.parametrize("sigma", [None, 0.0, 1.1])
@pytest.mark.parametrize("build", [lambda _: None, sparse.amg], ids=["plain", "amg"])
def test_functions_and_preconditioners_factor_nothing(sigma, build):
    a, m = poisson(15), poisson(15) / 8 + scipy.sparse.eye_array(225)
    stored, mass, which = CSR.from_scipy(a), CSR.from_scipy(m), "SA" if sigma is None else "LM"
    preconditioner = build(stored)
    sparse.clear_cache()
    found = sparse.eigsh(
        lambda x: stored @ x,
        3,
        lambda x: mass @ x,
        sigma,
        which,
        preconditioner=preconditioner,
        like=jax.ShapeDtypeStruct((225,), np.float64),
        return_info=True,
    )
    assert_pairs(found, wanted(spectrum(a, m), 3, sigma, which), a, m)
    assert sparse.cache_info().factorizations == 0
    assert preconditioner is None or found[1].iterations < 25


@pytest.mark.exhaustive
@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 1), (7, 7), (20, 3)])
@pytest.mark.parametrize("sigma", [None, 2.5])
def test_orders_below_the_size_of_the_basis(rng, n, k, sigma):
    a = definite(rng, n)
    found = sparse.eigsh(CSR.from_scipy(a), k, sigma=sigma, return_info=True)
    assert_pairs(found, wanted(spectrum(a), k, sigma, "LM"), a)


def test_a_failure_stays_with_its_member_and_spoils_no_gradient(rng):
    a, m = (matrices.with_spectrum(rng, np.linspace(1, 2, N), np.float64) for _ in "am")
    indefinite = matrices.with_spectrum(rng, np.r_[-0.01, np.ones(N - 1)], np.float64)
    cases = [
        (a, m, Status.OK),
        (a * np.nan, m, Status.NOT_FINITE),
        (np.tril(a), m, Status.NOT_HERMITIAN),
        (a, np.tril(m), Status.NOT_HERMITIAN),
        (a, -m, Status.NOT_POSITIVE_DEFINITE),
        (a, indefinite, Status.NOT_POSITIVE_DEFINITE),
    ]
    stacks, masses, codes = map(np.array, zip(*cases, strict=True))

    @jax.jit
    @functools.partial(jax.grad, has_aux=True)
    def gradient(shift, used):
        def lowest(a, m):
            (w, _), info = sparse.eigsh(
                full(a + shift * m), 1, full(m), which="SA", return_info=True
            )
            return w[0], info.code

        w, found = jax.vmap(lowest)(stacks, masses)
        return jnp.where(used, w, 0).sum(), (w, found)

    slope, (w, found) = gradient(0.0, codes == 0)
    assert found.tolist() == codes.tolist()
    assert_close(np.array([slope, w[0]]), [1, scipy.linalg.eigvalsh(a, m)[0]], 1e-12)
    assert np.isnan(w[1:]).all()
    assert np.isnan(gradient(0.0, codes >= 0)[0])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"max_steps": 3}, Status.NOT_CONVERGED),
        ({"sigma": np.nan}, Status.NOT_FINITE),
        ({"M": lambda x: x.at[:50].mul(-1)}, Status.NOT_POSITIVE_DEFINITE),
        ({"M": jnp.cumsum}, Status.NOT_HERMITIAN),
        ({"preconditioner": lambda r: r * np.nan}, Status.NOT_CONVERGED),
    ],
)
def test_other_failures(options, code):
    (w, v), info = sparse.eigsh(CSR.from_scipy(poisson(10)), 2, return_info=True, **options)
    assert info.code == code
    assert np.isnan(w).all()
    assert np.isnan(v).all()


def losses(rng, dtype, places, as_function=False, **options):
    """Of a step along a pencil whose two least eigenvalues are equal: ours, and dense `eigh`'s."""
    root = np.eye(N) + 0.05 * matrices.hermitian(rng, (), N, dtype)
    a = root @ matrices.with_spectrum(rng, np.r_[1, 1:N] / 4, dtype) @ root
    m, (da, dm, weights) = root @ root, matrices.hermitian(rng, (3,), N, dtype)

    def by_eigsh(a, m):
        if as_function:
            return sparse.eigsh(lambda x: a @ x, 3, lambda x: m @ x, like=a[0], **options)
        return sparse.eigsh(full(a), 3, full(m), **options)

    def loss(decompose, t):
        w, v = decompose(a + t * da, m + t * dm)
        return w[-1] + (v[:, -1].conj() @ weights @ v[:, -1]).real

    by_eigh = functools.partial(jaxsolve.eigh, subset_by_index=places)
    return functools.partial(loss, by_eigsh), functools.partial(loss, by_eigh)


def test_the_gradient_of_an_isolated_pair(rng):
    ours, dense = losses(rng, np.complex128, (0, 2), which="SA")
    assert_close(jax.jit(jax.grad(ours))(0.0), jax.jit(jax.grad(dense))(0.0), 1e-6)


@pytest.mark.exhaustive
@real_and_complex
@pytest.mark.parametrize(
    ("places", "options"),
    [
        ((0, 2), {"sigma": 0.25}),
        ((8, 10), {"sigma": 2.3}),
        ((8, 10), {"sigma": 2.3, "as_function": True}),
        ((N - 3, N - 1), {"as_function": True}),
    ],
)
def test_second_derivatives(rng, dtype, places, options):
    def derivatives(loss):
        both = jax.jvp(jax.grad(loss), (0.0,), (1.0,))
        return jnp.array([*both, jax.grad(jax.jacfwd(loss))(0.0)])

    pair = losses(rng, dtype, places, rtol=1e-11, **options)
    np.testing.assert_allclose(*(jax.jit(derivatives, static_argnums=0)(f) for f in pair), 1e-8)


@pytest.mark.parametrize("k", [2, pytest.param(4, marks=pytest.mark.exhaustive)])
def test_a_tied_vector_has_no_derivative_even_if_its_twin_is_not_wanted(rng, k):
    a, shifts = CSR.from_scipy(poisson(8)), normal(rng, 64)

    def pairs(t):
        return sparse.eigsh(a.add_diagonal(t * shifts), k, which="SA")

    (_, v), (dw, dv) = jax.jvp(pairs, (0.0,), (1.0,))
    assert_close(dw, shifts @ v**2, 1e-12)
    assert np.isnan(dv).all(axis=0).tolist() == [False, True, True, False][:k]
    assert np.isfinite(dv[:, 0]).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("sigma", [None, 0.0])
def test_inside_shard_map_and_under_strict_promotion(sigma):
    a, mesh = CSR.from_scipy(poisson(6).astype(np.complex128)), Mesh(jax.devices(), "i")

    def value(scale):
        return sparse.eigsh(a * scale.astype(a.dtype), 1, sigma=sigma)[0][0]

    rows = PartitionSpec("i")
    slopes = jax.shard_map(jax.vmap(jax.grad(value)), mesh=mesh, in_specs=rows, out_specs=rows)
    with jax.numpy_dtype_promotion("strict"):
        found = jax.jit(slopes)(1.0 + np.arange(mesh.size))
    assert_close(found, np.full(mesh.size, spectrum(poisson(6))[-1 if sigma is None else 0]), 1e-12)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"a": np.eye(3)}, TypeError, "CSR.from_dense"),
        ({"a": lambda x: x}, TypeError, "pass `like`"),
        ({"a": lambda x: x[:2], "like": np.ones(3)}, ValueError, "must return the shape"),
        ({"a": lambda x: 1j * x, "like": np.ones(3)}, TypeError, "so `like` must be"),
        ({"like": np.eye(3)}, ValueError, "must be a vector"),
        ({"M": CSR.from_dense(np.ones((3, 2)))}, ValueError, "`M` must be square"),
        ({"M": CSR.from_dense(np.eye(2))}, ValueError, "`a` has 3, `M` has 2"),
        ({"k": 4}, ValueError, "only 3 eigenvalues"),
        ({"k": 0}, ValueError, "at least 1"),
        ({"which": "LR"}, ValueError, "'LM', 'SM'"),
        ({"sigma": 1j}, TypeError, "real number"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"preconditioner": "amg"}, TypeError, "`preconditioner` must be"),
    ],
)
def test_misuse(options, error, message):
    with pytest.raises(error, match=message):
        sparse.eigsh(**{"a": CSR.from_dense(np.eye(3)), "k": 1, **options})
