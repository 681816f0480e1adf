"""`make sanitize` must not pass a run that found something, or that was cut short."""

import sys

import pytest
from sanitize import fault, never_launched, run_logged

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
        ("memcheck", 1, CLEAN, "exit status 1"),
        ("memcheck", -9, "", "it did not end"),
        ("memcheck", 0, "", "no summary"),
    ],
)
def test_the_verdict_on_a_run(tool, status, output, expected):
    assert fault(tool, status, output) == expected


def test_a_run_that_never_ends(tmp_path):
    command = [sys.executable, "-c", "import signal; signal.pause()"]
    assert fault("memcheck", *run_logged(command, tmp_path / "log", 0.1)) == "it did not end"


def test_only_a_kernel_of_ours_counts_as_launched():
    profile = "void jaxsolve::(anonymous namespace)::lu_kernel<float>()\ncub::scale_kernel()"
    assert never_launched("") - never_launched(profile) == {"lu_kernel"}
    assert "scale_kernel" in never_launched(profile)
