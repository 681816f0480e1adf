"""Run every kernel under compute-sanitizer's memcheck, racecheck and initcheck: `make sanitize`.

It fails on any finding, on a run that does not end, if the calls leave a kernel out, or if a fault
that was planted goes unseen.
"""

import argparse
import concurrent.futures
import faulthandler
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from support.sanitized_calls import GROUPS, PLANTED_FAULTS

import jaxsolve

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {
    # The others take whole pages or more, in which an overrun hits valid memory.
    "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_FLAGS": "--xla_gpu_enable_command_buffer= --xla_gpu_autotune_level=0 "
    "--xla_gpu_enable_triton_gemm=false",
}
OURS_ALONE = ["--kernel-name", "kns=jaxsolve"]
# initcheck must see what other kernels write, and whether they read what ours left unwritten.
SANITIZERS = {
    "memcheck": ["--padding", "256", *OURS_ALONE],
    "racecheck": OURS_ALONE,
    "initcheck": [],
}
COMMON_OPTIONS = [
    *("--target-processes", "application-only"),  # following XLA's compilers crashes the tool
    *("--max-connections", "64"),  # a port for each run
    *("--launch-timeout", "120"),  # on a busy host, JAX takes long to reach CUDA
    *("--print-limit", "0"),
    *("--show-backtrace", "no"),
]
PLANTED = "planted"
TOOLS = ["profiler", *SANITIZERS]
CUT_OFF = 124, -signal.SIGKILL  # what `timeout` returns after its first signal, and its second


def launched_kernels(run):
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            run()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.pb"))))
    devices = [plane for plane in profile.planes if "GPU" in plane.name]
    return {event.name for plane in devices for line in plane.lines for event in line.events}


def work(tool, group):
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # shows where a run that never ends stood
    jax.config.update("jax_enable_x64", True)
    assert jax.default_backend() == "gpu"
    assert jaxsolve.load_extension()
    # Within one program, XLA packs the intermediate arrays into one allocation and reuses it.
    jax.config.update("jax_disable_jit", True)
    rng = np.random.default_rng(0)
    if group == PLANTED:
        PLANTED_FAULTS[tool].commit()
    elif tool in SANITIZERS:
        GROUPS[group](rng)
    else:
        print("\n".join(launched_kernels(lambda: GROUPS[group](rng))))


def run_logged(command, log, seconds):
    """Return the exit status and the output, which is also in `log` while it runs."""
    with log.open("w") as output:
        done = subprocess.run(
            ["timeout", "--kill-after=5", str(seconds), *command],
            env=os.environ | ENVIRONMENT,
            stdout=output,
            stderr=subprocess.STDOUT,
            check=False,
        )
    return done.returncode, log.read_text(errors="replace")


def command_for(tool, group):
    command = [sys.executable, __file__, "--work", tool, group]
    if tool not in SANITIZERS:
        return command
    return ["compute-sanitizer", "--tool", tool, *COMMON_OPTIONS, *SANITIZERS[tool], *command]


def fault(tool, status, output):
    """Return what is wrong with a run, or None."""
    summaries = re.findall(r"SUMMARY: (.*)", output)
    # `jnp.diagonal` branches on a constant, which initcheck takes for unwritten memory.
    constants = len(re.findall(r"Host API memory access error .* of size 4 bytes", output))
    harmless = {f"{constants} error", f"{constants} errors"} if tool == "initcheck" else set()
    if findings := [
        line for line in summaries if re.search("[1-9]", line) and line not in harmless
    ]:
        return "; ".join(findings)
    if warning := re.search(r"========= (Warning|Error|Internal).*", output):
        return warning[0].lstrip("= ")
    if status:
        return "it did not end" if status in CUT_OFF else f"exit status {status}"
    return "no summary" if tool in SANITIZERS and not summaries else None


def oversight(tool, output):
    """Return what is wrong with a run on a planted fault, or None."""
    is_seen = re.search(rf"{PLANTED_FAULTS[tool].report}.*\n.* at .*jaxsolve::", output)
    return None if is_seen else "the fault went unseen"


def kernel_names(pattern, text):
    return set(re.findall(r"\b\w+_kernel\b", " ".join(re.findall(pattern, text))))


def never_launched(profiles):
    sources = "".join(path.read_text() for path in (ROOT / "csrc").rglob("*.*"))
    return kernel_names(r"__global__[^{]*", sources) - kernel_names(r"jaxsolve::.*", profiles)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--seconds", type=int, default=1200, help="the longest that a run may take")
    parser.add_argument("--processes", type=int, default=4, help="they take turns on the GPU")
    parser.add_argument("--logs", type=Path, default=ROOT / "build/sanitize")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(*options.work)
    options.logs.mkdir(parents=True, exist_ok=True)

    def run(tool, group):
        log, start = options.logs / f"{tool}-{group}.log", time.monotonic()
        status, output = run_logged(command_for(tool, group), log, options.seconds)
        problem = oversight(tool, output) if group == PLANTED else fault(tool, status, output)
        verdict = f"{problem}; see {log}" if problem else "passed"
        print(f"{tool} {group}, {time.monotonic() - start:.0f} s: {verdict}", flush=True)
        return problem, output if tool == "profiler" else ""

    jobs = [(tool, PLANTED) for tool in options.tools if tool in PLANTED_FAULTS]
    jobs += [(tool, group) for group in options.groups for tool in options.tools]
    with concurrent.futures.ThreadPoolExecutor(options.processes) as pool:
        # Unlike `submit`, this drops the waiting runs after an interrupt.
        problems, profiles = zip(*pool.map(lambda job: run(*job), jobs), strict=True)
    is_whole = "profiler" in options.tools and set(options.groups) == set(GROUPS)
    missed = never_launched("\n".join(profiles)) if is_whole else set()
    if missed:
        print(f"never launched: {sorted(missed)}")
    return int(any(problems) or bool(missed))


if __name__ == "__main__":
    sys.exit(main())
