"""Shares host work that releases the interpreter's lock among a few threads."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def map_in_threads(function: Callable[[Any], Any], items: Sequence[Any], most: int) -> list[Any]:
    threads = min(most, len(items), os.cpu_count() or 1)
    if threads < 2 or not threading.main_thread().is_alive():  # no pool starts after its end
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
