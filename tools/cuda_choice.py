"""Which CUDA to build for. Prints 13, 12 or off when run."""

import ctypes
import os
import shutil
import sys
from pathlib import Path


def _driver_cuda_major() -> int:
    """Return the newest CUDA that the NVIDIA driver runs, or 0 if there is no driver."""
    version = ctypes.c_int(0)
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000


def system_toolkit() -> str:
    """Return the toolkit that JAXSOLVE_CUDA_TOOLKIT names, or else that of nvcc on the PATH."""
    nvcc = shutil.which("nvcc")
    on_path = str(Path(nvcc).resolve().parents[1]) if nvcc else ""
    return os.environ.get("JAXSOLVE_CUDA_TOOLKIT") or on_path


def choose_cuda() -> str:
    choice = os.environ.get("JAXSOLVE_CUDA", "")
    if choice not in ("", "12", "13", "off"):
        sys.exit(f"JAXSOLVE_CUDA must be 12, 13 or off, but it is {choice!r}")
    if choice:
        return choice
    major = _driver_cuda_major()
    if major >= 13:
        return "13"
    if major == 12 and system_toolkit():
        return "12"
    if major > 0:
        print(
            f"jaxsolve: building without CUDA. The driver runs CUDA {major}, and a GPU build needs "
            "CUDA 13, or 12 with nvcc on the PATH; see docs/install.md.",
            file=sys.stderr,
        )
    return "off"


if __name__ == "__main__":
    print(choose_cuda())
