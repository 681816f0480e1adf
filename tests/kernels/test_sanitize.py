"""`make sanitize` must not pass a run that found something, or that was cut short."""

import sys

import pytest
from sanitize import fault, never_launched, oversight, run_logged

CLEAN = "========= ERROR SUMMARY: 0 errors"
RACES = "========= RACECHECK SUMMARY: {} hazards displayed (0 errors, {} warnings)"


@pytest.mark.parametrize(
    ("tool", "status", "output", "expected"),
    [
        ("memcheck", 0, CLEAN, None),
        ("racecheck", 0, RACES.format(0, 0), None),
        ("profiler", 0, "", None),
        ("initcheck", 0, "========= ERROR SUMMARY: 10 errors", "10 errors"),
        ("racecheck", 0, RACES.format(2, 2), "2 hazards displayed (0 errors, 2 warnings)"),
        ("memcheck", 0, f"========= Warning: no room\n{CLEAN}", "Warning: no room"),
        ("memcheck", 1, CLEAN, "exit status 1"),
        ("memcheck", -9, "", "it did not end"),
        ("memcheck", 0, "", "no summary"),
    ],
)
def test_the_verdict_on_a_run(tool, status, output, expected):
    assert fault(tool, status, output) == expected


def unwritten_read(kernel):
    lines = "Uninitialized __global__ memory read of size 4 bytes", f"    at {kernel}+0x50"
    return "".join(f"========= {line}\n" for line in (*lines, "ERROR SUMMARY: 1 error"))


def test_a_planted_fault_must_be_seen_in_our_kernel():
    assert oversight("initcheck", unwritten_read("void jaxsolve::lu_kernel()")) is None
    assert oversight("initcheck", unwritten_read("loop_fusion"))
    assert oversight("memcheck", CLEAN)


def test_a_run_that_never_ends(tmp_path):
    command = [sys.executable, "-c", "import signal; signal.pause()"]
    assert fault("memcheck", *run_logged(command, tmp_path / "log", 0.1)) == "it did not end"


def test_only_a_kernel_of_ours_counts_as_launched():
    profile = "void jaxsolve::(anonymous namespace)::lu_kernel<float>()\ncub::scale_kernel()"
    assert never_launched("") - never_launched(profile) == {"lu_kernel"}
    assert "scale_kernel" in never_launched(profile)
