"""Run every kernel under compute-sanitizer's memcheck, racecheck and initcheck: `make sanitize`.

It fails on a finding in one of our kernels, or if the calls below leave one of them out.
"""

import concurrent.futures
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import scipy.sparse
from random_cases import Case

import jaxsolve
from jaxsolve import sparse

ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_ALLOCATOR": "platform",  # in a pool, an overrun would hit valid memory
    "XLA_FLAGS": "--xla_gpu_enable_command_buffer= --xla_gpu_autotune_level=0 "
    "--xla_gpu_enable_triton_gemm=false",
}
PATIENCE_SECONDS = 1200
OURS_ALONE = ["--kernel-name", "kns=jaxsolve"]
# initcheck must see what other kernels write.
TOOLS = {"memcheck": OURS_ALONE, "racecheck": OURS_ALONE, "initcheck": []}
F32, F64, C64, C128 = np.float32, np.float64, np.complex64, np.complex128


def run_cases(rng, *cases):
    for case in cases:
        print(case, file=sys.stderr, flush=True)  # shown if this one never ends
        operands = case.operands(rng)
        case.check(operands, jax.device_get(case.function()(*operands)))


def square_solves(rng, name):
    run_cases(
        rng,
        Case(name, F32, 41, 5),
        Case(name, F32, 2, 3, columns=17),
        Case(name, C128, 2, 31, columns=300),
        Case(name, F64, 3, 70, columns=2),
        Case(name, C64, 2, 50, columns=40),
        Case(name, F32, 41, 7, stored=True),
        Case(name, F32, 3, 70, stored=True),
        Case(name, F64, 2, 200, stored=True),
        Case(name, C128, 2, 230, columns=40),
        Case(name, F64, 1, 530, columns=2),
    )
    a, b = Case(name, F32, 3, 32, columns=4).operands(rng)
    a[1] = np.nan
    jax.block_until_ready(jax.grad(lambda a: getattr(jaxsolve, name)(a, b).sum())(a))


def least_squares(rng):
    run_cases(
        rng,
        Case("gels", F32, 41, 8, rows=30),
        Case("gels", C128, 3, 40, rows=100, columns=3),
        Case("gels", F64, 2, 170, rows=600, columns=40),
        Case("gels", F32, 1, 20, rows=3000),
        Case("gels", C64, 2, 50, rows=20, stored=True),
    )


def eigenproblems(rng):
    run_cases(
        rng,
        Case("eigh", F32, 41, 3),
        Case("eigh", C128, 5, 20),
        Case("eigh", F32, 3, 70),
        Case("eigh", F64, 1, 300),
        Case("eigh", F32, 2, 130, options=(("subset_by_index", (0, 2)),)),
        Case("eigvalsh", F64, 3, 70),
        Case("eigh", C64, 2, 40),
    )


def exact_arithmetic(rng):
    a = rng.integers(-(2**20), 2**20, (40, 40))
    for sides in 1, 9:
        jaxsolve.exact_solve(a, a[:, :sides] + 1)
    jaxsolve.exact_matmul(a, a)


def sparse_systems(rng):
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(400, 400))
    m, b = sparse.CSR.from_scipy(line), rng.normal(size=400)
    jax.block_until_ready([sparse.ilu0(m) @ b, sparse.amg(m) @ b])


def direct_solve(rng):
    """Apart, since cuDSS's own kernels run under the tools too."""
    sparse.solve(sparse.CSR.from_dense(rng.normal(size=(5, 5))), np.ones(5)).block_until_ready()


GROUPS = {
    "posv": lambda rng: square_solves(rng, "posv"),
    "gesv": lambda rng: square_solves(rng, "gesv"),
    "gels": least_squares,
    "eigh": eigenproblems,
    "exact": exact_arithmetic,
    "sparse": sparse_systems,
    "direct": direct_solve,
}


def launched_kernels(run):
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            run()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.pb"))))
    devices = [plane for plane in profile.planes if "GPU" in plane.name]
    return {event.name for plane in devices for line in plane.lines for event in line.events}


def work(group, tool):
    jax.config.update("jax_enable_x64", True)
    assert jax.default_backend() == "gpu"
    assert jaxsolve.load_extension()
    rng = np.random.default_rng(0)
    if tool in TOOLS:
        GROUPS[group](rng)
    else:
        print("\n".join(launched_kernels(lambda: GROUPS[group](rng))))


def start(group, tool):
    command = [sys.executable, __file__, group, tool]
    if tool in TOOLS:
        options = ["--tool", tool, "--print-limit", "0", "--show-backtrace", "no", *TOOLS[tool]]
        command = ["compute-sanitizer", *options, *command]
    command = ["timeout", "--kill-after=5", str(PATIENCE_SECONDS), *command]
    return subprocess.run(
        command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, check=False
    )


def kernel_names(text):
    return set(re.findall(r"\b\w+_kernel\b", text))


def main():
    sources = "".join(
        path.read_text() for path in (Path(__file__).parents[1] / "csrc/kernels").rglob("*.*")
    )
    missed = kernel_names(" ".join(re.findall(r"__global__[^{]*", sources)))
    is_clean = True
    with concurrent.futures.ThreadPoolExecutor(2 * os.cpu_count()) as pool:
        jobs = {pool.submit(start, g, t): (g, t) for t in ("profiler", *TOOLS) for g in GROUPS}
        for job in concurrent.futures.as_completed(jobs):
            (group, tool), done = jobs[job], job.result()
            findings = [
                x for x in re.split(r"(?m)^=========\s*$", done.stdout) if "jaxsolve::" in x
            ]
            if tool not in TOOLS:
                missed -= kernel_names(
                    " ".join(x for x in done.stdout.splitlines() if "jaxsolve::" in x)
                )
                findings = []
            summary = re.findall(r"SUMMARY: (.*)", done.stdout)
            print(
                f"{tool} {group}: exit {done.returncode}, {len(findings)} ours of {summary}",
                flush=True,
            )
            if findings or done.returncode or (tool in TOOLS and not summary):
                is_clean = False
                places = {re.sub(r"(?m)^.*(by thread|Address).*\n", "", x)[:600] for x in findings}
                print(*sorted(places)[:8], done.stderr[-1500:], sep="\n", flush=True)
    print(f"never launched: {sorted(missed)}")
    sys.exit(0 if is_clean and not missed else 1)


if __name__ == "__main__":
    work(*sys.argv[1:]) if sys.argv[1:] else main()
