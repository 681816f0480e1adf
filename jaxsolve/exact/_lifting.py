"""Dixon's iteration, which gives the digits of a solution in base `prime`, many at each call.

    digit = inverse @ residual mod prime;    residual = (residual - a @ digit) / prime

The residual is an array of planes: its value is the sum of plane i times 256^i. Long division from
the top plane keeps each of them below 2^26, so entries of any size need no carries.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsolve._jax._primitive import Result
from jaxsolve._jax._routine import Routine
from jaxsolve.exact._integers import WORD_BYTES

MAX_ORDER = 1 << 16  # where the kernels' 32-bit sums would overflow
_RESIDUE_BITS = 31
# Products of bytes in one call: a fraction of a second, so that Ctrl-C is soon seen.
_GPU_WORK, _CPU_WORK = 1 << 38, 1 << 31
_STEPS_WORTH_A_GPU_CALL = 64


def affordable_steps(a: Any, b: Any, on_gpu: bool) -> int:
    order, sides, width = b.shape
    work_per_step = order * sides * (order * (4 + a.shape[-1]) + width)
    return int((_GPU_WORK if on_gpu else _CPU_WORK) // work_per_step)


def steps_per_call(a: Any, b: Any, on_gpu: bool) -> int:
    """Return about a tenth of the steps that entries of full width need. Only shapes matter."""
    order, _, width = b.shape
    affordable = affordable_steps(a, b, on_gpu)
    solution_bytes = order * a.shape[-1] + width
    worth_a_call = min(solution_bytes, _STEPS_WORTH_A_GPU_CALL) if on_gpu else 8
    wanted = min(max(solution_bytes // 16, worth_a_call), 256, max(affordable, 1))
    return 1 << int(wanted).bit_length() - 1


def to_planes(integers: Any) -> Any:
    """Return a NumPy or JAX matrix's bytes as int32 planes, of which the top one is signed."""
    xp = integers.__array_namespace__()
    planes = xp.moveaxis(integers, -1, 0)
    return xp.concatenate([planes[:-1], planes[-1:].view(np.int8)], dtype=np.int32)


def _piecewise_product(left: Array, left_bits: int, right: Array) -> tuple[list[Array], int]:
    """Multiply by pieces of the residues `right`, the highest first, that float64 sums exactly."""
    bits = min(53 - left_bits - (len(right) - 1).bit_length(), _RESIDUE_BITS)
    pieces = [(right >> shift) & ((1 << bits) - 1) for shift in range(0, _RESIDUE_BITS, bits)[::-1]]
    product = jnp.matmul(left, jnp.hstack(pieces).astype(jnp.float64), precision="highest")
    return jnp.hsplit(product.astype(jnp.int64), len(pieces)), bits


def _twin(prime: Array, a: Array, inverse: Array, residual: Array, steps: int) -> Sequence[Array]:
    prime, inverse = prime.astype(jnp.int64), inverse.astype(jnp.float64)
    order, _, width = a.shape
    a_planes = to_planes(a).astype(jnp.float64).reshape(width * order, order)
    zero = jnp.zeros_like(residual[0], jnp.int64)

    def append_plane(residue: Array, plane: Array) -> tuple[Array, None]:
        return (residue * 256 + plane) % prime, None

    def divide_plane(remainder: Array, plane: Array) -> tuple[Array, Array]:
        quotient, remainder = jnp.divmod(remainder * 256 + plane, prime)
        return remainder, quotient

    def step(residual: Array, _: None) -> tuple[Array, Array]:
        residue, _ = lax.scan(append_plane, zero, residual, reverse=True)
        pieces, bits = _piecewise_product(inverse, _RESIDUE_BITS, residue)
        digit = zero
        for piece in pieces:
            digit = ((digit << bits) + piece) % prime
        pieces, bits = _piecewise_product(a_planes, 8, digit)
        sums = sum(piece << bits * place for place, piece in enumerate(reversed(pieces)))
        dividend = residual.at[:width].subtract(jnp.reshape(sums, (width, *zero.shape)))
        return lax.scan(divide_plane, zero, dividend, reverse=True)[1], digit.astype(jnp.uint32)

    residual, digits = lax.scan(step, residual.astype(jnp.int64), length=steps)
    return lax.bitcast_convert_type(digits, jnp.uint8), residual.astype(jnp.int32)


def _results(shape: tuple[int, ...], _: Any, steps: int) -> Sequence[Result]:
    return [((steps, *shape[1:], WORD_BYTES), np.uint8), (shape, np.int32)]


# (prime, a, inverse, residual, steps=) -> (digits, residual)
lift_routine = Routine("lift", (0, 3, 2, 3), _results, _twin, twin_needs_x64=True)
