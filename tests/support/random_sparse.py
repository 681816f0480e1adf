"""Sparse products and solves, drawn from a seed."""

import jax
import numpy as np
import scipy.sparse
from support import matrices
from support.accuracy import assert_at_most, widen
from support.operations import ON_GPU
from support.poison import compiled_call
from support.random_patterns import (
    FAMILIES,
    draw_pattern,
    with_dominant_diagonal,
    with_gaussian_values,
)
from support.sparse_matrices import incomplete_lu
from support.trials import Trial, describe, pick

from jaxsolve import sparse

BATCHES = [1, 1, 2, 3]
SIDES = [(), (), (1,), (2,), (5,)]


def _widened(a):
    return a.astype(widen(a.data).dtype)


def _row_lengths(a):
    return np.diff(a.tocsr().indptr)[:, None]


def _columns(x):
    return widen(x).reshape(len(x), -1)


def _trial(function, members, sides, check_member, repeats=True):
    """Apply `function(a, b)` to matrices of one pattern, under `vmap` if there are several."""
    stored = list(map(sparse.CSR.from_scipy, members))
    assert all(a.pattern == stored[0].pattern for a in stored)
    if len(members) == 1:
        compiled = compiled_call(function, stored[0], sides[0])
    else:
        stack = stored[0].with_values(np.stack([a.values for a in stored]))
        compiled = compiled_call(jax.vmap(function), stack, sides)

    def run():
        sparse.clear_cache()  # or the second run would reuse the first one's factors
        return compiled.run()

    def check(result):
        for i, (a, b) in enumerate(zip(members, sides, strict=True)):
            own = result if len(members) == 1 else jax.tree.map(lambda x, i=i: x[i], result)
            check_member(_widened(a), b, own)

    return Trial(compiled._replace(run=run), check, repeats)


def _rounding_of_product(a, x, dtype):
    """Bound each entry's error, whatever the order of its sum."""
    return (_row_lengths(a) + 2) * np.finfo(dtype).eps * (abs(a) @ np.abs(x))


def draw_product(rng):
    pattern = draw_pattern(rng, square=rng.random() < 0.5)
    dtype, batch, sides = (pick(rng, x) for x in (matrices.DTYPES, BATCHES, [*SIDES, (33,)]))
    form = pick(rng, ["a @ x", "a @ x", "a.T @ x", "x @ a"])
    describe(form=form, dtype=dtype, batch=batch, sides=sides)
    members = [with_gaussian_values(rng, pattern, dtype) for _ in range(batch)]
    vectors = matrices.gaussian(rng, (batch, pattern.shape[form == "a @ x"], *sides), dtype)

    def multiply(a, x):
        return a @ x if form == "a @ x" else a.T @ x if form == "a.T @ x" else (x.T @ a).T

    def check(a, x, product):
        a = a if form == "a @ x" else a.T
        assert (product.shape, product.dtype) == ((a.shape[0], *sides), dtype)
        error = np.abs(_columns(product) - a @ _columns(x))
        assert_at_most(error, _rounding_of_product(a, _columns(x), dtype))

    return _trial(multiply, members, vectors, check)


def _assert_rows_pass(a, b, x):
    """The test of docs/sparse.md."""
    assert (x.shape, x.dtype) == (b.shape, b.dtype)
    bound = 256 * np.finfo(b.dtype).eps * max(1, (_row_lengths(a).max() / 1024) ** 0.5)
    b, x = _columns(b), _columns(x)
    size = abs(a).sum(axis=1)[:, None] * np.abs(x).max(axis=0) + np.abs(b)
    assert_at_most(np.abs(b - a @ x), bound * size)


def draw_direct(rng):
    pattern = draw_pattern(rng)
    dtype, batch, sides = (pick(rng, x) for x in (matrices.DTYPES, BATCHES, SIDES))
    assume_a, is_stored, n = pick(rng, ["gen", "pos"]), rng.random() < 0.3, pattern.shape[0]
    change = pick(rng, ["none", "scaled", "shuffled"][: 3 if assume_a == "gen" else 2])
    describe(assume_a=assume_a, dtype=dtype)
    describe(batch=batch, sides=sides, change=change, stored=is_stored)
    units = scipy.sparse.diags_array(2.0 ** (rng.integers(-12, 12, n) * (change == "scaled")))
    order = rng.permutation(n) if change == "shuffled" else np.arange(n)
    members = [with_dominant_diagonal(rng, pattern, dtype, assume_a == "pos") for _ in range(batch)]
    members = [(units @ a @ units).tocsr()[order].astype(dtype) for a in members]
    b = np.stack([units @ matrices.gaussian(rng, (n, *sides), dtype) for _ in members])

    def solve(a, b):
        if is_stored:
            return sparse.factorize(a, assume_a=assume_a).solve(b)
        return sparse.solve(a, b, assume_a=assume_a)

    def check(a, b, x):
        _assert_rows_pass(a, b, x)
        # Large entries of x hide the rest. Refinement is componentwise, so any units must pass.
        undo = units.power(-1)
        _assert_rows_pass(undo @ a @ undo, (undo @ b).astype(dtype), (units @ x).astype(dtype))

    # Shuffled rows need row exchanges, for which cuDSS has no deterministic mode.
    repeats = not (ON_GPU and change == "shuffled")
    return _trial(solve, members, b.astype(dtype), check, repeats)


def _assert_converged(a, b, x, rtol):
    """The solver confirms `rtol` on a residual in its own precision, which rounding has moved."""
    assert (x.shape, x.dtype) == (b.shape, b.dtype)
    dtype, b, x = b.dtype, _columns(b), _columns(x)
    residual, size, rounding = (
        np.linalg.norm(y, axis=0) for y in (b - a @ x, b, _rounding_of_product(a, x, dtype))
    )
    assert_at_most(residual, rtol * size + rounding)


def _assert_inverts_ilu(a, r, z):
    """Check the normwise backward error against the textbook's factors."""
    bound = max(_row_lengths(a).max(), 16) * np.finfo(r.dtype).eps
    lower, upper = map(scipy.sparse.csr_array, incomplete_lu(a))
    r, z = _columns(r), _columns(z)
    size = abs(lower) @ (abs(upper) @ np.abs(z))
    assert_at_most(np.abs(r - lower @ (upper @ z)).max(axis=0), bound * size.max(axis=0))


def _assert_lowers_energy(a, r, z):
    """For a definite matrix a V-cycle is nearer the solution than zero is, in its energy norm."""
    r, z = _columns(r), _columns(z)
    assert np.all((z.conj() * (a @ z - 2 * r)).real.sum(axis=0) < 0)


def draw_iterative(rng, solver):
    kind = pick(rng, [None, "ilu0", "amg"])
    pattern = draw_pattern(rng, [*FAMILIES, "two levels"] if kind == "ilu0" else FAMILIES)
    dtype, batch, sides = (pick(rng, x) for x in (matrices.DTYPES, BATCHES, SIDES))
    if kind == "ilu0" and pattern.shape[0] > 700:
        batch = 1  # the textbook's factors are dense
    default_rtol, other_rtol = (1e-4, 1e-2) if np.finfo(dtype).bits == 32 else (1e-8, 1e-12)
    options = {"rtol": pick(rng, [None, other_rtol])}
    if solver == "gmres":
        options["restart"] = pick(rng, [10, 30, 33])
    has_guess = rng.random() < 0.25
    describe(preconditioner=kind, dtype=dtype)
    describe(batch=batch, sides=sides, guess=has_guess, **options)
    members = [
        with_dominant_diagonal(rng, pattern, dtype, solver == "cg", diffusive=kind == "amg")
        for _ in range(batch)
    ]
    b = matrices.gaussian(rng, (batch, pattern.shape[0], *sides), dtype)
    build = sparse.amg(sparse.CSR.from_scipy(members[0])).update if kind == "amg" else sparse.ilu0

    # A solver converges with a wrong preconditioner too, so that is checked on its own.
    def solve(a, b):
        m, guess = build(a) if kind else None, b / 8 if has_guess else None
        x = getattr(sparse, solver)(a, b, preconditioner=m, x0=guess, **options)
        return x, None if m is None else m @ b

    def check(a, b, result):
        x, preconditioned = result
        _assert_converged(a, b, x, options["rtol"] or default_rtol)
        if kind == "ilu0":
            _assert_inverts_ilu(a, b, preconditioned)
        elif kind == "amg" and solver == "cg":
            _assert_lowers_energy(a, b, preconditioned)

    return _trial(solve, members, b, check)
