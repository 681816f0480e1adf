"""Solves a batch of systems in groups, each of which is one block-diagonal system.

A group's factors fail as a whole, and it makes only the quickest attempt. So a member that it
leaves `UNSETTLED` is solved again alone, and no verdict rests on another member.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._status import Status
from jaxsolve._core._threads import map_in_threads
from jaxsolve.sparse import _cudss
from jaxsolve.sparse._host import call_on_host
from jaxsolve.sparse._pattern import Pattern
from jaxsolve.sparse._portable import AnyArray, Matrix, namespace, while_loop

UNSETTLED = Status.NOT_CONVERGED

# A group's entries: on the host, few enough to stay in its cache.
_MOST_ON_HOST, _MOST_ON_GPU = 2**16, 2**21
_MOST_THREADS = 4
_MOST_FILL = 2**30  # the entries of its factors, were they dense

# Takes a matrix or a group, and b of shape (sides, n) or (sides, members, n).
# Returns x and the status of each of its vectors.
Solve = Callable[[Matrix, AnyArray], tuple[AnyArray, AnyArray]]


def _replaced(x: AnyArray, member: AnyArray, new: AnyArray) -> AnyArray:
    if namespace(x) is jnp:
        return x.at[member].set(new)
    x[member] = new
    return x


def _solve_group(solve: Solve, pattern: Pattern, values: AnyArray, b: AnyArray) -> list[AnyArray]:
    def alone(member: AnyArray) -> tuple[AnyArray, AnyArray]:
        return solve(Matrix(pattern, values[member]), b[member])

    def settle(state: list[AnyArray]) -> list[AnyArray]:
        member = state[-1].argmax()
        pairs = zip(state, (*alone(member), False), strict=True)
        return [_replaced(old, member, new) for old, new in pairs]

    if len(values) == 1:
        return [result[None] for result in alone(0)]
    x, status = (y.swapaxes(0, 1) for y in solve(Matrix(pattern, values), b.swapaxes(0, 1).copy()))
    is_unsettled = (status == UNSETTLED).any(axis=1)
    return while_loop(lambda state: state[-1].any(), settle, [x, status, is_unsettled])[:2]


def _group_size(pattern: Pattern, members: int, most_entries: int) -> int:
    most = max(1, min(most_entries // pattern.nnz, _MOST_FILL // pattern.shape[0] ** 2))
    return math.ceil(members / math.ceil(members / most))


def solve_batch(
    solve: Solve, pattern: Pattern, values: Array, b: Array, on_cuda: bool
) -> list[Array]:
    """Take and return arrays whose first axis is the batch's."""
    members, on_gpu = len(values), _cudss.serves(on_cuda)
    size = _group_size(pattern, members, _MOST_ON_GPU if on_gpu else _MOST_ON_HOST)
    solve_group = functools.partial(_solve_group, solve, pattern)

    def on_host(values: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
        @np.errstate(all="ignore")  # which each thread has for itself
        def from_member(start: int) -> list[np.ndarray]:
            return solve_group(values[start : start + size], b[start : start + size])

        # Large members go in turn, since their factors take much memory.
        threads = _MOST_THREADS if size > 1 else 1
        groups = map_in_threads(from_member, range(0, members, size), threads)
        return [np.concatenate(results) for results in zip(*groups, strict=True)]

    def in_groups(x: Array) -> Array:
        """All have one size, and so one analysis. The last member fills the gap."""
        padding = [(0, -members % size)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding, "edge").reshape(-1, size, *x.shape[1:])

    if not on_gpu:
        return call_on_host(on_host, [(b.shape, b.dtype), (b.shape[:2], np.int32)], values, b)
    with jax.numpy_rank_promotion("allow"):
        results = lax.map(lambda group: solve_group(*group), (in_groups(values), in_groups(b)))
    return [x.reshape(-1, *x.shape[2:])[:members] for x in results]
