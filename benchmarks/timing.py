"""How the benchmarks time a call."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
from cases import Case
from contenders import Library

ROUNDS = 5


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Return the milliseconds that one call takes to finish, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return 1000 * (time.perf_counter() - start), result


def milliseconds(
    library: Library,
    function: Callable[..., Any],
    operands: Sequence[Any],
    round_seconds: float = 0.02,
) -> float:
    """Return the median time a call over rounds of calls, queued together and awaited once."""

    def run(calls: int, operands: Sequence[Any] = operands) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = function(*operands)
        library.wait(result)
        return (time.perf_counter() - start) / calls

    # Some peers take seconds to loop over a batch, and need only load their code.
    run(1, operands if library.compiles else jax.tree.map(lambda x: x[:2], operands))
    seconds = run(1)
    if seconds < 25 * round_seconds:
        calls = math.ceil(round_seconds / run(1))
        seconds = statistics.median(run(calls) for _ in range(ROUNDS))
    return 1000 * seconds


def peer_milliseconds(peer: Library, case: Case, operands: Sequence[jax.Array]) -> float | None:
    times = []
    for way in peer.ways.get(case.operation, []):
        try:
            times.append(milliseconds(peer, way, peer.arguments(case.operation, operands)))
        except Exception as error:  # each library has its own way to refuse a size
            print(f"{peer.name} refused {case.label}: {str(error)[:100]!r}", file=sys.stderr)
        peer.release_memory()
    return min(times, default=None)


def fastest_peer(
    peers: Sequence[Library], case: Case, operands: Sequence[jax.Array]
) -> tuple[float, str]:
    """A peer that needs longer for a part of the batch than another for all of it drops out."""
    best, batch = (math.inf, ""), len(operands[0])
    for peer in peers:
        if best[1] and batch >= 32:
            part = [x[: batch // 16] for x in operands]
            if (peer_milliseconds(peer, case, part) or math.inf) > best[0]:
                continue
        best = min(best, (peer_milliseconds(peer, case, operands) or math.inf, peer.name))
    return best
