"""The loops of `_dixon.py` as a JAX program, which calls the host only to reconstruct and prove."""

import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._core._status import Status, status_if
from jaxsolve._jax._sharding import vary_together
from jaxsolve.exact import _bounds, _dixon, _integers, _primes, _proof
from jaxsolve.exact._device import uses_gpu
from jaxsolve.exact._elimination import NO_PIVOT, invert_routine
from jaxsolve.exact._integers import WORD_BYTES
from jaxsolve.exact._lifting import lift_routine, steps_per_call, to_planes
from jaxsolve.exact._product import multiply_on_host
from jaxsolve.exact._progress import Progress
from jaxsolve.exact._reconstruction import steps_needed

# Fixed, so that tracing twice gives one program. Any later prime is random.
FIRST_PRIME = 2_147_481_359


class _Request(enum.IntEnum):
    NOTHING = 0
    MORE_DIGITS = 1
    ANOTHER_PRIME = 2


class _Verdict(NamedTuple):
    """The host's reply. A null vector comes as the first column of `numerators`."""

    request: Any
    prime: Any
    steps: Any
    numerators: Any
    denominator: Any


class _Plan(NamedTuple):
    order: int
    sides: int
    words: int
    per_call: int
    most_steps: int

    def verdict(self, request: _Request, prime: int, steps: int) -> _Verdict:
        return _Verdict(
            np.int32(request),
            np.uint32(prime),
            np.int32(steps),
            np.zeros((self.order, max(self.sides, 1), self.words), np.uint32),
            np.zeros(self.words, np.uint32),
        )


def _judge(plan: _Plan, *arrays: Array) -> _Verdict:
    a, b, digits, *scalars = map(np.asarray, arrays)
    prime, steps, dependent = map(int, scalars)
    solution = _dixon.proved_solution(a, b, digits[:steps], prime, multiply_on_host, Progress())
    proved = plan.verdict(_Request.NOTHING, prime, steps)
    rows, columns, words = proved.numerators.shape
    width = words * WORD_BYTES
    if solution is None:
        bits = _bounds.solution_bits(a, b)
        most = min(_dixon.most_steps(bits, prime, plan.per_call), plan.most_steps)
        if steps < most:
            return plan.verdict(_Request.MORE_DIGITS, prime, _dixon.next_checkpoint(steps, most))
    elif dependent == plan.order:
        numerators, denominator = _proof.with_least_denominator(solution)
        proved.numerators.view(np.uint8)[:] = _integers.resize(
            numerators[:rows, :columns], rows, columns, width
        )
        proved.denominator.view(np.uint8)[:] = _integers.from_ints(denominator, width)
        return proved
    elif (vector := _proof.null_vector(solution, dependent)) is not None:
        proved.numerators[:, 0] = _integers.from_ints(vector[:rows], width).view("<u4")
        return proved
    return plan.verdict(_Request.ANOTHER_PRIME, next(_primes.random_primes()), plan.per_call)


def _like(a: Array, values: Any) -> Any:
    """Make the arrays in `values` vary over the mesh axes that `a` does, as a loop's carry must."""
    return jax.tree.map(lambda x: vary_together(a, jnp.asarray(x))[1], values)


def _try_prime(plan: _Plan, a: Array, b: Array, start: _Verdict) -> tuple[_Verdict, Array]:
    """Return the last verdict, and the first dependent column, or the order if there is none."""
    inverse, pivot_rows, _ = invert_routine(start.prime, a)
    columns = jnp.arange(len(a), dtype=jnp.int32)
    dependent = jnp.where(pivot_rows == NO_PIVOT, columns, plan.order).min(initial=plan.order)
    column = _integers.resize(lax.dynamic_slice_in_dim(a, dependent, 1, axis=1), *b.shape)
    target = jnp.where(dependent < plan.order, column, b)
    types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), start)

    def lift(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        done, digits, residual = state
        new, residual = lift_routine(start.prime, a, inverse, residual, steps=plan.per_call)
        return done + plan.per_call, lax.dynamic_update_slice_in_dim(digits, new, done, 0), residual

    def lift_and_judge(carry: tuple[Any, _Verdict]) -> tuple[Any, _Verdict]:
        state, verdict = carry
        done, digits, _ = state = lax.while_loop(lambda s: s[0] < verdict.steps, lift, state)
        operands = a, target, digits, start.prime, done, dependent
        return state, _like(a, jax.pure_callback(functools.partial(_judge, plan), types, *operands))

    no_digits = jnp.zeros((plan.most_steps, *b.shape[:2], WORD_BYTES), jnp.uint8)
    state = np.int32(0), no_digits, to_planes(target)
    _, verdict = lax.while_loop(
        lambda carry: carry[1].request == _Request.MORE_DIGITS.value,
        lift_and_judge,
        _like(a, (state, start._replace(request=np.int32(_Request.MORE_DIGITS)))),
    )
    return verdict, dependent


def _solve_member(a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    order, sides, _ = b.shape
    bits = _bounds.solution_bits_for_widths(order, a.shape[-1], b.shape[-1])
    a = _integers.pad_matrix(a)
    a, b = vary_together(a, _integers.pad_sides(b, a))
    per_call = steps_per_call(a, b, uses_gpu())
    most_steps = _integers.round_up(steps_needed(bits, _primes.LEAST_PRIME_BITS), per_call)
    plan = _Plan(order, sides, bits // 32 + 1, per_call, most_steps)

    def is_unsettled(carry: tuple[Array, _Verdict, Array]) -> Any:
        attempts, verdict, _ = carry
        return (verdict.request != _Request.NOTHING.value) & (attempts < _primes.MAX_ATTEMPTS)

    start = plan.verdict(_Request.ANOTHER_PRIME, FIRST_PRIME, per_call)
    start = start._replace(numerators=jnp.zeros(start.numerators.shape, jnp.uint32))
    _, verdict, dependent = lax.while_loop(
        is_unsettled,
        lambda carry: (carry[0] + 1, *_try_prime(plan, a, b, carry[1])),
        _like(a, (np.int32(0), start, np.int32(0))),
    )
    status = jnp.where(
        verdict.request == _Request.NOTHING.value,
        status_if(dependent < order, Status.SINGULAR, dependent + 1),
        Status.NOT_CONVERGED.value,
    )
    numerators = jnp.where(status == 0, verdict.numerators[:, :sides], 0)
    null_vector = jnp.where(status == 0, 0, verdict.numerators[:, 0])
    return numerators, verdict.denominator, status, null_vector


@jax.jit
def solve_traced(a: Array, b: Array) -> Any:
    """Return the limbs of the numerators and denominator, a status, and a null vector's limbs."""
    # Each member takes its own number of steps and primes.
    return jax.custom_batching.sequential_vmap(_solve_member)(a, b)
