"""The test for a matrix that is singular to working precision.

The spectral radius of |A| |A^-1| is the least condition number that any scaling of rows and columns
can give. The test is the power method on that matrix, with a few right-hand sides, the probes, in
place of the absolute values. It needs no transposed solve, which cuDSS lacks. Its first round goes
along with the caller's right-hand sides, and for most matrices is the last.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve import _sharding
from jaxsolve._info import Status, first_failure, status_if
from jaxsolve._members import scattered_values
from jaxsolve.sparse._csr import CSR, row_sums
from jaxsolve.sparse._products import multiply_vectors
from jaxsolve.sparse._refinement import Outcome, Solve, refine

_MOST_ROUNDS = 4
# One probe has the signs of the last solution, and so finds the whole condition number of a
# Hermitian matrix or a diffusion. The others, with scattered signs, find a part of any matrix's.
_SCATTERED_PROBES = 3
# The growth, in units of 1 / eps, at which each kind fails a matrix.
_ALIGNED_LIMIT, _SCATTERED_LIMIT = 1 / 2, 1 / 32


class _Search(NamedTuple):
    outcome: Outcome
    sizes: Array  # of the probes' entries
    signs: Array  # of the aligned probe
    verdict: Array
    is_open: Array
    rounds: Array


def _signs(x: Array) -> Array:
    return jnp.where(x == 0, 1, jnp.sign(x))


def refine_and_test(solve: Solve, a: CSR, b: Array, wanted: Array) -> Outcome:
    """Do as `refine` does, but fail every row if `a` is singular or its factors are useless."""
    count, n = b.shape
    limits = np.finfo(b.dtype)
    scattered = scattered_values(_SCATTERED_PROBES * n, b.dtype).reshape(-1, n)
    row_signs = _signs(a.diagonal())

    def one_round(old: _Search) -> _Search:
        is_first = old.rounds == 0
        probes = jnp.concatenate([(row_signs * old.signs)[None], scattered]) * old.sizes[None]
        flags = jnp.append(wanted & is_first, jnp.ones(len(probes), bool))
        both = refine(solve, a, jnp.concatenate([b, probes]), flags)
        outcome = jax.tree.map(lambda x, y: jnp.where(is_first, x[:count], y), both, old.outcome)
        images, status = both.x[count:], both.status[count:].max()

        sizes = multiply_vectors(a.pattern, jnp.abs(a.values), jnp.abs(images))
        growths = (sizes / old.sizes[None]).max(axis=1) * limits.eps
        # At first no signs are known, and scattered ones lose the root of n.
        aligned = jnp.maximum(growths[0], is_first * 4 * math.sqrt(n) * growths[1:].max())
        is_regular = (aligned < _ALIGNED_LIMIT) & (growths[1:].max() < _SCATTERED_LIMIT)
        verdict = first_failure(
            jnp.where(status == Status.NOT_FINITE, Status.SINGULAR.value, status),
            status_if(~is_regular, Status.SINGULAR),
        )

        sizes = jnp.maximum(old.sizes, sizes.max(axis=0))
        sizes = jnp.maximum(sizes / sizes.max(), limits.tiny / limits.eps)
        signs = _signs(images[growths.argmax()])
        is_open = (status == 0) & ~is_regular
        return _Search(outcome, sizes, signs, verdict, is_open, old.rounds + 1)

    unsolved = Outcome(b, jnp.zeros(count, np.int32), wanted)
    zero = jnp.int32(0)
    start = _Search(unsolved, row_sums(a), jnp.ones(n, b.dtype), zero, wanted.any(), zero)
    end: _Search = lax.while_loop(
        lambda search: search.is_open & (search.rounds < _MOST_ROUNDS),
        one_round,
        *_sharding.vary_together(start),
    )
    return end.outcome._replace(status=first_failure(end.verdict, end.outcome.status))
