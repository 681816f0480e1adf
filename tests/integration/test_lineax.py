"""The lineax solvers, alone and inside optimistix and diffrax."""

import subprocess
import sys

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
import pytest
import scipy.integrate
from support.accuracy import assert_solves
from support.matrices import adjoint, gaussian, positive_definite, with_singular_values

from jaxsolve.lineax import LU, QR, SVD, Cholesky

POSITIVE, NEGATIVE = lx.positive_semidefinite_tag, lx.negative_semidefinite_tag
CASES = {
    "lu": (LU(), (4, 4), ()),
    "positive": (Cholesky(), (4, 4), POSITIVE),
    "negative": (Cholesky(), (4, 4), NEGATIVE),
    "tall qr": (QR(), (6, 4), ()),
    "wide qr": (QR(), (4, 6), ()),
    "tall svd": (SVD(), (6, 4), ()),
}


def draw(rng, case, dtype):
    _, shape, tags = CASES[case]
    if tags == ():
        a = with_singular_values(rng, max(shape), np.linspace(1, 3, min(shape)), dtype)
        a = a if a.shape == shape else a.T
    else:
        a = positive_definite(rng, (), shape[0], dtype) * (1 if tags is POSITIVE else -1)
    return a, gaussian(rng, shape[:1], dtype)


def solve(solver, a, b, tags=(), **options):
    return lx.linear_solve(lx.MatrixLinearOperator(a, tags), b, solver, **options)


def assert_close(actual, expected):
    """For float64 problems whose condition numbers are at most about 100."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12 * np.abs(expected).max())


def assert_derivatives(solver, tags, primals, tangents, inverse):
    """Compare both modes with the derivative of the pseudo-inverse at constant rank."""
    (a, b), (da, db) = primals, tangents
    x, dual = inverse @ b, adjoint(inverse)
    drift = adjoint(da) @ dual @ x
    expected = inverse @ (db - da @ x + dual @ adjoint(da) @ (b - a @ x) - a @ drift) + drift

    @jax.jit
    def both_modes(a, b):
        value, linear = jax.linearize(lambda a, b: solve(solver, a, b, tags).value, a, b)
        return value, linear(da, db), jax.linear_transpose(linear, a, b)(expected.conj())

    value, tangent, (a_cotangent, b_cotangent) = both_modes(a, b)
    assert_close(value, x)
    assert_close(tangent, expected)
    pairing = np.sum(np.asarray(a_cotangent) * da) + np.asarray(b_cotangent) @ db
    assert_close(pairing.real, np.linalg.norm(expected) ** 2)


@pytest.mark.sample(1)
@pytest.mark.parametrize("case", ["lu", "negative", "wide qr", "tall svd"])
def test_transposed_and_conjugated_states(rng, case):
    solver, _, tags = CASES[case]
    a, b = draw(rng, case, np.complex128)
    c = gaussian(rng, a.shape[1:], a.dtype)

    @jax.jit
    def solutions(a, b, c):
        plain = solver.init(lx.MatrixLinearOperator(a, tags), {})
        transposed, _ = solver.transpose(plain, {})
        systems = [
            (plain, b),
            (solver.conj(plain, {})[0], b),
            (transposed, c),
            (solver.conj(transposed, {})[0], c),
        ]
        return [solver.compute(state, side, {})[:2] for state, side in systems]

    systems = [(a, b), (a.conj(), b), (a.T, c), (a.T.conj(), c)]
    for (x, result), (matrix, side) in zip(solutions(a, b, c), systems, strict=True):
        assert result == lx.RESULTS.successful
        assert_close(x, np.linalg.pinv(matrix) @ side)


@pytest.mark.parametrize(("case", "dtype"), [("lu", np.float32), ("positive", np.complex64)])
def test_single_precision(rng, case, dtype):
    solver, _, tags = CASES[case]
    a, b = draw(rng, case, dtype)
    assert_solves(a, b[:, None], solve(solver, a, b, tags).value[:, None])


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        ("lu", np.complex128),
        ("negative", np.complex128),
        ("tall qr", np.complex128),
        ("wide qr", np.float64),
    ],
)
def test_derivatives(rng, case, dtype):
    solver, _, tags = CASES[case]
    (a, b), (da, db) = draw(rng, case, dtype), draw(rng, case, dtype)
    assert_derivatives(solver, tags, (a, b), (da, db), np.linalg.pinv(a))


@pytest.mark.exhaustive
def test_svd_cuts_a_wide_matrix_and_differentiates_at_low_rank(rng):
    a = with_singular_values(rng, 5, np.array([2, 1, 0]), np.float64).T
    da, b, db = (gaussian(rng, shape, a.dtype) for shape in [a.shape, 3, 3])
    assert_derivatives(SVD(), (), (a, b), (da, db), np.linalg.pinv(a, rcond=1e-10))
    assert_close(solve(SVD(rcond=0.6), a, b).value, np.linalg.pinv(a, rcond=0.6) @ b)


@pytest.mark.parametrize(("case", "routine"), [("lu", "getrf"), ("wide qr", "geqrf")])
def test_a_gradient_factorises_once(rng, case, routine):
    a, b = draw(rng, case, np.float64)
    gradient = jax.jit(jax.grad(lambda a, b: solve(CASES[case][0], a, b).value.sum()))
    compiled = gradient.lower(*jax.device_put((a, b), jax.devices("cpu")[0])).compile()
    assert compiled.as_text().count(f'custom_call_target="lapack_d{routine}') == 1


@pytest.mark.sample(1)
@pytest.mark.parametrize("kind", ["pytree", "function", "jacobian"])
def test_structured_operators(rng, kind):
    a, b = draw(rng, "lu", np.float64)
    unknowns = {"p": jnp.zeros(()), "q": jnp.zeros((3, 1))}

    def apply(x, _=None):
        y = a @ jnp.append(x["p"], x["q"])
        return y[:2], [y[2:]]

    operator = {
        "pytree": lambda: lx.PyTreeLinearOperator(
            jax.jacfwd(apply)(unknowns), jax.eval_shape(apply, unknowns)
        ),
        "function": lambda: lx.FunctionLinearOperator(apply, jax.eval_shape(lambda: unknowns)),
        "jacobian": lambda: lx.JacobianLinearOperator(apply, unknowns),
    }[kind]()

    def first_unknown(b):
        x = lx.linear_solve(operator, (b[:2], [b[2:]]), LU()).value
        return x["p"], x

    gradient, x = jax.jit(jax.grad(first_unknown, has_aux=True))(b)
    assert jax.tree.map(jnp.shape, x) == {"p": (), "q": (3, 1)}
    assert_close(np.append(x["p"], x["q"]), np.linalg.solve(a, b))
    assert_close(gradient, np.linalg.inv(a)[0])


def test_each_leaf_keeps_its_dtype():
    vector = (jnp.float32(2), jnp.float64(1), jnp.complex128(8j))
    operator = lx.DiagonalLinearOperator((jnp.float32(2), jnp.float64(4), jnp.complex128(8)))
    x = lx.linear_solve(operator, vector, LU()).value
    assert [leaf.dtype for leaf in x] == [leaf.dtype for leaf in vector]
    assert x == (1, 0.25, 1j)


@pytest.mark.parametrize("case", ["positive", "tall qr"])
def test_each_mapped_member_has_its_own_result(rng, case):
    solver, _, tags = CASES[case]
    a, b = (np.stack([x] * 5) for x in draw(rng, case, np.float64))
    a[1, 1, :] = a[1, :, 1] = 0
    a[2, 0, 0] = np.nan
    b[3, 0] = np.inf
    a[4], b[4] = a[4] * 1e-200, b[4] * 1e200
    solution = eqx.filter_jit(jax.vmap(lambda a, b: solve(solver, a, b, tags, throw=False)))(a, b)

    results = lx.RESULTS
    expected = [
        results.successful,
        results.singular,
        *[results.nonfinite_input] * 2,
        results.singular,
    ]
    for member, result in enumerate(expected):
        assert (solution.result == result)[member]
        if result == results.successful:
            assert_close(solution.value[member], np.linalg.pinv(a[member]) @ b[member])
        else:
            assert np.isnan(solution.value[member]).all()


def test_a_transposed_solve_reports_failure():
    solver = LU()
    state = solver.init(lx.MatrixLinearOperator(jnp.ones((2, 2))), {})
    x, result, _ = solver.compute(solver.transpose(state, {})[0], jnp.ones(2), {})
    assert result == lx.RESULTS.singular
    assert np.isnan(x).all()


def test_a_false_tag_throws():
    with pytest.raises(eqx.EquinoxRuntimeError, match="non-finite"):
        solve(Cholesky(), jnp.eye(2), jnp.ones(2), NEGATIVE)


@pytest.mark.parametrize(
    ("solver", "shape", "advice"),
    [
        (LU(), (3, 2), r"3 x 2: use `jaxsolve.lineax.QR\(\)`"),
        (Cholesky(), (2, 3), "square"),
        (Cholesky(), (2, 2), "positive_semidefinite_tag"),
    ],
)
def test_misuse(solver, shape, advice):
    with pytest.raises(ValueError, match=advice):
        solve(solver, jnp.ones(shape), jnp.ones(shape[0]))


def test_optimistix_fits_a_curve():
    times = np.linspace(0, 2, 9)

    def residuals(fit, data):
        return fit["size"] * jnp.exp(-fit["rate"] * times) - data

    solver = optx.LevenbergMarquardt(1e-12, 1e-12, linear_solver=QR())
    start = {"size": jnp.array(1.0), "rate": jnp.array(0.1)}
    fit = optx.least_squares(residuals, solver, start, 3 * np.exp(-1.5 * times)).value
    assert_close([fit["size"], fit["rate"]], [3, 1.5])


def test_optimistix_differentiates_a_root():
    def cube_root(c):
        return optx.root_find(
            lambda y, c: y**3 - c,
            optx.Chord(1e-14, 1e-14, linear_solver=LU()),
            jnp.array(2.1),
            c,
            adjoint=optx.ImplicitAdjoint(linear_solver=LU()),
        ).value

    assert_close(jax.jit(jax.value_and_grad(cube_root))(8.0), [2, 1 / 12])


def test_diffrax_solves_robertsons_problem():
    def rates(t, y, _):
        decay, exchange, pairing = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return jnp.stack([exchange - decay, decay - exchange - pairing, pairing])

    root_finder = diffrax.VeryChord(1e-8, 1e-12, linear_solver=LU())
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rates),
        diffrax.Kvaerno5(root_finder=root_finder),
        0.0,
        40.0,
        1e-4,
        jnp.array([1.0, 0.0, 0.0]),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-12),
    )
    compiled = jax.jit(rates)
    expected = scipy.integrate.solve_ivp(
        lambda t, y: compiled(t, y, None), (0, 40), [1, 0, 0], "LSODA", rtol=1e-11, atol=1e-15
    ).y[:, -1]
    np.testing.assert_allclose(solution.ys[0], expected, rtol=1e-7)


def test_diffrax_rejects_a_singular_step():
    """For y' = y, implicit Euler's matrix 1 - dt is zero at dt = 1."""
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: y),
        diffrax.ImplicitEuler(root_finder=diffrax.VeryChord(1e-8, 1e-8, linear_solver=LU())),
        0.0,
        1.0,
        1.0,
        jnp.array(1.0),
        saveat=diffrax.SaveAt(steps=True),
        # No error is too large, so only the linear solver can reject a step.
        stepsize_controller=diffrax.PIDController(rtol=0.0, atol=1e30),
        max_steps=8,
    )
    assert solution.stats["num_rejected_steps"] == 1
    steps = np.diff(solution.ts[: solution.stats["num_accepted_steps"]], prepend=0)
    assert_close(solution.ys[len(steps) - 1], 1 / np.prod(1 - steps))


def test_lineax_is_optional_and_loads_on_first_use():
    code = (
        "import sys, jaxsolve\n"
        "print('lineax' in sys.modules, 'equinox' in sys.modules, hasattr(jaxsolve, 'linax'))\n"
        "sys.modules['lineax'] = None\n"
        "try: jaxsolve.lineax\n"
        "except ImportError as error: print(error)\n"
        "del sys.modules['lineax']\n"
        "print(jaxsolve.lineax.LU())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    loaded, advice, solver = done.stdout.splitlines()
    assert loaded == "False False False"
    assert "jaxsolve[lineax]" in advice
    assert solver == "LU()"
