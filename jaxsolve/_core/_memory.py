"""The limit on the memory of work whose size can far exceed that of its input."""

import numbers

_limit: float = 64e9


def set_memory_limit(limit: float) -> float:
    """Set the most memory that exact arithmetic, or a step of a sparse set-up, may plan to use.

    Work whose estimate is larger raises `MemoryError` before it starts. The limit holds for all
    threads. Traced code is checked as it is traced, and not again once it is compiled.

    Args:
        limit: In bytes, on the host and the device together, or `math.inf`. It starts as 64e9.

    Returns:
        The limit that held until now.
    """
    global _limit
    if not isinstance(limit, numbers.Real) or isinstance(limit, bool):
        raise TypeError(f"`limit` must be a number of bytes, but got {limit!r}")
    if not float(limit) > 0:
        raise ValueError(f"`limit` must be positive, but got {limit!r}")
    previous, _limit = _limit, float(limit)
    return previous


def fits(estimate: float) -> bool:
    # A size that `jax.export` leaves symbolic cannot be judged.
    return not isinstance(estimate, numbers.Real) or float(estimate) <= _limit


def check_memory(work: str, estimate: float) -> None:
    if not fits(estimate):
        raise MemoryError(
            f"{work} may need about {estimate / 1e9:.4g} GB, but the limit is "
            f"{_limit / 1e9:.4g} GB; to raise it, call `jaxsolve.set_memory_limit` with a number "
            "of bytes"
        )
