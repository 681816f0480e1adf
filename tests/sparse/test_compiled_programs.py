import gc
import resource
import weakref

import jax
import jax.extend
import numpy as np
import pytest
import scipy.sparse
from jax._src.interpreters import partial_eval
from jax.experimental.sparse import BCOO
from support.compiled_programs import MAPPINGS, mapping_count, release_programs
from support.sparse_matrices import assert_close, poisson

import jaxsolve
from jaxsolve import sparse
from jaxsolve.sparse import CSR
from jaxsolve.sparse._programs import LARGE_PROGRAMS, SMALL_PROGRAMS, Programs


def solve_on_a_new_pattern(side):
    a, b = CSR.from_scipy(poisson(side)), np.ones(side**2)
    sparse.gmres(a, b, preconditioner=sparse.amg(a))
    sparse.solve(a, b)
    jaxsolve.gesv(a.to_dense(), b)


@pytest.mark.exhaustive
@pytest.mark.skipif(not MAPPINGS.exists(), reason="needs Linux")
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only CPU programs are mapped")
def test_clearing_the_caches_releases_our_programs():
    solve_on_a_new_pattern(16)
    release_programs(above=0)
    before = mapping_count()
    solve_on_a_new_pattern(17)
    taken = mapping_count() - before
    release_programs(above=before + 2 * taken)
    assert mapping_count() - before > taken / 2
    release_programs(above=before)
    assert mapping_count() - before < taken / 10


def band(n):
    return scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(n, n)).tocoo()


def arithmetic(a, b):
    m = a.to_scipy().tocoo()
    stored = BCOO(jax.device_put((m.data, np.stack(m.coords, axis=1))), shape=m.shape)
    total = (2 * CSR.from_jax(stored) + a.T - a / 2).add_diagonal(1).astype(complex).conj()
    return total.diagonal(), total.to_dense(), a @ b, b @ a


OPERATIONS = {
    "arithmetic": arithmetic,
    "submatrix": lambda a, _: a.submatrix([0, 1, 1], [1, 0]),
    "solve": sparse.solve,
    "factorize": lambda a, _: sparse.factorize(a, assume_a="pos").info,
    "ilu0": lambda a, _: sparse.ilu0(a).update(a).T,
    "amg": lambda a, _: sparse.amg(a).update(a).T,
    "gmres": lambda a, b: sparse.gmres(a, b, x0=b, return_info=True),
    "cg": lambda a, b: sparse.cg(a.__matmul__, b),
    "preconditioner": lambda a, b: sparse.ilu0(a) @ b,
    "jacobian": lambda a, b: sparse.jacobian(a.__matmul__, b, a),
}


def live_programs():
    gc.collect()
    return len(jax.extend.backend.get_backend().live_executables())


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", OPERATIONS)
def test_new_patterns_displace_the_programs_of_old_ones(monkeypatch, name):
    for programs in SMALL_PROGRAMS, LARGE_PROGRAMS:
        monkeypatch.setattr(programs, "find", Programs(1).find)
    counts = []
    for n in 210, 212, 214:
        jax.block_until_ready(OPERATIONS[name](CSR.from_scipy(band(n)), np.ones(n)))
        counts.append(live_programs())
    assert counts[2] <= counts[1] <= counts[0]


def test_a_displaced_program_lets_go_of_its_pattern(monkeypatch):
    monkeypatch.setattr(SMALL_PROGRAMS, "find", Programs(1).find)
    first = weakref.ref(CSR.from_scipy(band(205)).T.pattern)
    CSR.from_scipy(band(206)).to_dense()
    gc.collect()
    assert first() is None


@pytest.mark.sample(3)
@pytest.mark.parametrize("name", OPERATIONS)
def test_no_cache_of_jaxs_keeps_an_old_pattern(monkeypatch, request, name):
    if jax.__version_info__ >= (0, 12):
        request.applymarker(pytest.mark.xfail(reason="some caches of JAX keep traced programs"))
    for programs in SMALL_PROGRAMS, LARGE_PROGRAMS:
        monkeypatch.setattr(programs, "find", Programs(1).find)
    patterns = []
    for n in np.array([400, 401]) + 2 * list(OPERATIONS).index(name):
        a = CSR.from_scipy(band(n))
        patterns.append(weakref.ref(a.pattern))
        jax.block_until_ready(OPERATIONS[name](a, np.ones(n)))
    sparse.clear_cache()
    for _ in range(3):  # an entry of a weak cache goes only after its key, and may hold another's
        gc.collect()
    assert patterns[0]() is None


def test_a_pattern_does_not_keep_all_that_it_has_met():
    lasting, n = CSR.from_scipy(band(300)).pattern, 300
    others = [sparse.Pattern(np.append(0, np.ones(n, int)), [i], (n, n)) for i in range(n)]
    for i in range(n):
        sparse._pattern.union(lasting, others[i])
    first = weakref.ref(others[0])
    del others
    assert first() is None


def test_two_thousand_patterns(request):
    if not request.config.getoption("--stress"):
        pytest.skip("needs --stress")
    operations, usage = list(OPERATIONS.values()), []
    for n in range(201, 2201):
        m = band(n)
        a, b = CSR.from_scipy(m), m @ np.ones(n)
        assert_close(a @ np.ones(n), b, 1e-15)
        jax.block_until_ready(operations[n % len(operations)](a, b))
        if n % 100 == 0:  # JAX never drops the traces of jnp's functions, one for each shape
            partial_eval.trace_to_jaxpr.cache_clear()
        if n % 1000 == 200:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            usage.append(np.array([live_programs(), mapping_count(), peak]))
    assert (usage[1] < 1.25 * usage[0]).all(), usage
