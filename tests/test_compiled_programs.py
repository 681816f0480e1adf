import jax
import numpy as np
import pytest
from compiled_programs import MAPPINGS, mapping_count, release_programs
from sparse_matrices import poisson

import jaxsolve
from jaxsolve import sparse


def solve_on_a_new_pattern(side):
    a, b = sparse.CSR.from_scipy(poisson(side)), np.ones(side**2)
    sparse.gmres(a, b, preconditioner=sparse.amg(a))
    sparse.solve(a, b)
    jaxsolve.gesv(a.to_dense(), b)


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
