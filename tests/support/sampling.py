"""Which cases the quick suite runs. `--exhaustive` runs them all."""

import collections
import zlib


def _values(item):
    callspec = getattr(item, "callspec", None)
    return set(callspec.id.split("-")) if callspec else set()


def _sample(cases, count):
    """Take cases that share few parameters. Their names decide the rest, so that tests differ."""
    left = sorted(cases, key=lambda item: zlib.crc32(item.name.encode()))
    seen, taken = set(), []
    while left and len(taken) < count:
        taken.append(max(left, key=lambda item: len(_values(item) - seen)))
        left.remove(taken[-1])
        seen |= _values(taken[-1])
    return taken


def _runs_kernels_on_host(item):
    if item.path.parent.name == "kernels":
        return not item.get_closest_marker("real_kernels")
    return item.originalname.endswith("_on_host") or "host" in _values(item)


def quick_selection(items, on_gpu):
    """A GPU spends its samples on the real kernels, and leaves the shim to machines without one."""
    tests = collections.defaultdict(list)
    for item in items:
        if not (item.get_closest_marker("exhaustive") or (on_gpu and _runs_kernels_on_host(item))):
            tests[item.path, item.originalname].append(item)
    kept = set()
    for cases in tests.values():
        mark = cases[0].get_closest_marker("sample")
        kept.update(_sample(cases, *mark.args) if mark else cases)
    return kept
