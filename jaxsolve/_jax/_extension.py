"""Finds and loads the CUDA extension, and registers its targets with XLA."""

import contextlib
import ctypes
import dataclasses
import functools
import importlib
import importlib.util
import re
import threading
import warnings
from pathlib import Path
from types import ModuleType

import jax

from jaxsolve._version import __version__

_MODULE = "jaxsolve._cuda"
# Each library comes after those it needs. CUDA 12's wheels have a folder each; 13's share one.
_WHEEL_LIBRARIES = ("nvJitLink", "cublasLt", "cublas", "cusparse", "cusolver")
_CUDSS = "libcudss.so.0"
# JAX's own calls for a product with Q, which it has not declared stable.
_JAX_TARGETS = (
    "cusolver_ormqr_ffi",
    *(f"lapack_{name}_ffi" for name in ("sormqr", "dormqr", "cunmqr", "zunmqr")),
)
_lock = threading.Lock()


class ExtensionWarning(RuntimeWarning):
    """JAX has a GPU, but jaxsolve's CUDA kernels cannot be used on it."""


@dataclasses.dataclass(frozen=True)
class _Extension:
    module: ModuleType | None
    problem: str = ""


def _cuda_devices() -> list[jax.Device]:
    try:
        return list(jax.local_devices(backend="cuda"))
    except RuntimeError:
        return []


def has_gpu() -> bool:
    return bool(_cuda_devices())


def shared_memory_kb() -> int:
    """Return what a thread block can have on each of this process's GPUs."""
    by_capability = {"8.0": 163, "8.7": 163, "9.0": 227, "10.0": 227, "10.3": 227}
    return min((by_capability.get(d.compute_capability, 99) for d in _cuda_devices()), default=99)


def multiprocessors() -> int:
    """Return the fewest that one of this process's GPUs has."""
    return min((int(d.core_count) for d in _cuda_devices()), default=32)


def _jax_cuda_major() -> int | None:
    for device in _cuda_devices():
        if match := re.search(r"cuda (\d+)", device.client.platform_version):
            return int(match[1]) // 1000
    return None


def _wheel_roots() -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    return [Path(root) for root in (spec and spec.submodule_search_locations) or []]


def _preload_wheel_libraries(cuda_major: int | None) -> None:
    """Load NVIDIA's wheels, which the binary's RPATH misses if it is installed apart from them."""
    roots = _wheel_roots()
    for name in _WHEEL_LIBRARIES:
        folders = {13: "cu13", 12: name.lower().removesuffix("lt")}
        wanted = [folder for major, folder in folders.items() if cuda_major in (None, major)]
        for path in (p for r in roots for f in wanted for p in r.glob(f"{f}/lib/lib{name}.so.*")):
            with contextlib.suppress(OSError):  # the import then names what is missing
                ctypes.CDLL(str(path))


def _has_code_for(architectures: str, compute_capability: str) -> bool:
    """Tell whether a build for these CMake architectures, such as "80-real 90", runs on a GPU."""
    device = int(compute_capability.replace(".", ""))
    return any(
        int(number) <= device and (kind != "-real" or int(number) // 10 == device // 10)
        for number, kind in re.findall(r"(\d+)[a-z]?(-\w+)?", architectures)
    )


def _import_extension() -> _Extension:
    if importlib.util.find_spec(_MODULE) is None:
        return _Extension(None, "it was not built")
    wanted = _jax_cuda_major()
    _preload_wheel_libraries(wanted)
    try:
        module = importlib.import_module(_MODULE)
    except ImportError as error:
        return _Extension(None, f"it does not load ({error})")
    built = module.cuda_version[0]
    if wanted not in (None, built):
        return _Extension(None, f"it was built for CUDA {built}, but JAX uses CUDA {wanted}")
    for device in _cuda_devices():
        if not _has_code_for(module.architectures, device.compute_capability):
            return _Extension(
                None,
                f"it was built for architectures {module.architectures}, but this GPU has compute "
                f"capability {device.compute_capability} (the least that can be built for is 8.0)",
            )
    return _Extension(module)


def _remedy() -> str:
    major = _jax_cuda_major() or 13
    # Python started in a checkout imports the source folder, whatever else is installed.
    in_checkout = (Path(__file__).parents[2] / "pyproject.toml").exists()
    install = "pip install --editable" if in_checkout else "pip install"
    return f'run `JAXSOLVE_CUDA={major} {install} ".[cuda{major}]"` in the jaxsolve checkout'


@functools.cache
def _load() -> _Extension:
    extension = _import_extension()
    if extension.module is not None:
        for name, handler in extension.module.targets().items():
            jax.ffi.register_ffi_target(name, handler, platform="CUDA")
            jax.ffi.register_ffi_target_as_batch_partitionable(name)
    elif _cuda_devices():
        warnings.warn(
            f"jaxsolve is using XLA's slower routines in place of its CUDA extension, because "
            f"{extension.problem}. To mend this, {_remedy()}.",
            ExtensionWarning,
            stacklevel=1,
        )
    return extension


def load_extension() -> bool:
    """Register the CUDA kernels with XLA, and tell whether they are available.

    This happens by itself when a jaxsolve function is first compiled for a GPU. Call it to fail
    early, or before running a program that `jax.export` serialised.
    """
    return loaded_module() is not None


def disabled_export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """Return the `disabled_checks` with which `jax.export.export` accepts jaxsolve's custom calls.

    Those calls may change in any release, so run the result with the jaxsolve and jaxlib that
    exported it.
    """
    module = loaded_module()
    names = [*_JAX_TARGETS, *(module.targets() if module else ())]
    return [jax.export.DisabledSafetyCheck.custom_call(name) for name in names]


def loaded_module() -> ModuleType | None:
    with _lock:
        return _load().module


@functools.cache
def cudss_problem() -> str:
    """Load cuDSS, from its wheel or else from the system. Return why that failed, or nothing."""
    if (module := loaded_module()) is None:
        return "the CUDA extension is not loaded"
    in_wheels = [root / f"cu{module.cuda_version[0]}/lib/{_CUDSS}" for root in _wheel_roots()]
    try:
        module.load_cudss(str(next(filter(Path.exists, in_wheels), _CUDSS)))
    except RuntimeError as error:
        return f"it does not load ({error})"
    return ""


def show_config() -> None:
    """Print the versions and devices in use, and whether the CUDA extension is loaded."""
    load_extension()
    extension = _load()
    devices = jax.devices()
    rows = {
        "jaxsolve": __version__,
        "jax": jax.__version__,
        "devices": f"{len(devices)} x {devices[0].device_kind}",
    }
    if (module := extension.module) is None:
        rows["CUDA extension"] = f"not loaded: {extension.problem}"
        if _cuda_devices():
            rows["to mend"] = _remedy()
    else:
        rows["CUDA extension"] = f"loaded from {module.__file__}"
        rows["built with CUDA"] = ".".join(map(str, module.cuda_version))
        rows["architectures"] = module.architectures
        rows["cuSOLVER"] = ".".join(map(str, module.cusolver_version()))
        rows["cuDSS"] = cudss_problem() or "loaded"
    for name, value in rows.items():
        print(f"{name + ':':<17}{value}")
