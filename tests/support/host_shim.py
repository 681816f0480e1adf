"""Builds and runs the shim's programs: our kernels' own source under ASan and UBSan."""

import fcntl
import functools
import os
import subprocess
from pathlib import Path

import numpy as np

SHIM = Path(__file__).parents[1] / "kernels/shim"


@functools.cache
def build(*goals):
    with (SHIM / "Makefile").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test workers share the build
        subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "-C", SHIM, *goals], check=True)
    return SHIM / "../../../build/shim"


def run(program, words, numbers, inputs, outputs):
    """Run with the threads in both orders, which must give the same bits."""
    replies = []
    for reverse in (0, 1):
        done = subprocess.run(
            [
                build() / f"run_{program}",
                *words,
                *(str(int(number)) for number in (reverse, *numbers)),
            ],
            input=b"".join(array.tobytes() for array in inputs),
            capture_output=True,
            check=False,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr.decode()
        replies.append(done.stdout)
    assert replies[0] == replies[1]
    arrays, offset = [], 0
    for shape, dtype in outputs:
        array = np.frombuffer(replies[0], dtype, int(np.prod(shape)), offset)
        arrays.append(array.reshape(shape))
        offset += array.nbytes
    return arrays
