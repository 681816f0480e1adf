"""A GPU with a missing or mismatched extension: one warning, and XLA's routines."""

import ctypes.util
import functools
import importlib.machinery
import sys
import types
import warnings

import jax
import numpy as np
import pytest
from support.operations import assert_close, every_route

import jaxsolve
from jaxsolve._jax import _cudss_library, _extension


@pytest.fixture
def cuda_device(monkeypatch):
    device = types.SimpleNamespace(
        client=types.SimpleNamespace(platform_version="PJRT C API\ncuda 13000"),
        compute_capability="8.6",
        core_count=84,
    )
    monkeypatch.setattr(_extension, "_cuda_devices", lambda: [device])
    monkeypatch.setattr(_extension, "_load", functools.cache(_extension._load.__wrapped__))
    monkeypatch.setattr(_cudss_library, "problem", _cudss_library.problem.__wrapped__)
    jax.clear_caches()
    yield device
    jax.clear_caches()


@pytest.fixture
def no_extension(monkeypatch, cuda_device):
    monkeypatch.setattr(_extension, "_MODULE", "jaxsolve._absent")


def lower_for_cuda(n):
    traced = jax.jit(jaxsolve.eigh).trace(np.eye(n))
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.usefixtures("no_extension")
def test_missing_extension_warns_once_with_the_remedy(capsys):
    remedy = r"not built.*JAXSOLVE_CUDA=13 pip install (--editable )?\..*wheel"
    with pytest.warns(jaxsolve.ExtensionWarning, match=remedy) as caught:
        texts = [lower_for_cuda(n) for n in (3, 40)]
    assert len(caught) == 1
    assert all("custom_call @cusolver" in text for text in texts)
    assert not any("custom_call @jaxsolve" in text for text in texts)
    jaxsolve.show_config()
    assert "not loaded: it was not built" in capsys.readouterr().out


@pytest.fixture
def built_extension(monkeypatch, cuda_device):
    module = types.ModuleType("jaxsolve._cuda")
    module.__spec__ = importlib.machinery.ModuleSpec(module.__name__, None)
    module.__file__, module.architectures, module.targets = "_cuda.abi3.so", "80", dict
    module.cuda_version, module.least_driver_version = (12, 9), (12, 4)
    module.driver_version = lambda: (13, 0)
    module.load_vendor_libraries = "those of CUDA {}".format
    module.load_cudss = refusal("libcudss.so.0: cannot open shared object file")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def refusal(message, kind=RuntimeError):
    def refuse(*_, **__):
        raise kind(message)

    return refuse


def assert_refused(match):
    with pytest.warns(jaxsolve.ExtensionWarning, match=match):
        assert not jaxsolve.load_extension()


@pytest.mark.usefixtures("built_extension")
@pytest.mark.parametrize("major", [12, 13])
def test_one_binary_takes_the_libraries_of_jaxs_cuda(cuda_device, capsys, monkeypatch, major):
    cuda_device.client.platform_version = f"PJRT C API\ncuda {major}090"
    monkeypatch.setattr(_cudss_library, "_in_wheels", list)
    monkeypatch.setattr(ctypes.util, "find_library", lambda _: None)
    jaxsolve.show_config()
    output = capsys.readouterr().out
    assert f"those of CUDA {major}" in output
    assert "it is not installed" in output
    assert f"pip install nvidia-cudss-cu{major}==0.7.1.6" in output


def test_another_version_of_cudss_is_named(built_extension, monkeypatch):
    absent, other = built_extension.load_cudss, refusal("its version is 1.0.0")
    built_extension.load_cudss = lambda path: other() if path.endswith(".1") else absent()
    monkeypatch.setattr(_cudss_library, "_in_wheels", list)
    monkeypatch.setattr(ctypes.util, "find_library", lambda _: "libcudss.so.1")
    assert _cudss_library.problem() == "libcudss.so.1 cannot be used (its version is 1.0.0)"


def test_an_old_driver_is_named(built_extension):
    built_extension.driver_version = lambda: (12, 2)
    assert_refused(r"driver for CUDA 12\.4, but this one is for 12\.2.*update")


def test_ptx_needs_a_driver_as_new_as_its_compiler(built_extension):
    built_extension.architectures, built_extension.cuda_version = "90a-real 80-virtual", (13, 4)
    assert_refused(r"driver for CUDA 13\.4, but this one is for 13\.0")


def test_a_missing_library_is_named(built_extension):
    built_extension.load_vendor_libraries = refusal("libcusolver.so.12: cannot open")
    assert_refused(r"libcusolver\.so\.12.*jax\[cuda13\]")


def test_a_handler_that_xla_refuses_leaves_jax_working(built_extension, monkeypatch):
    built_extension.targets = lambda: {"jaxsolve_old": None}
    monkeypatch.setattr(jax.ffi, "register_ffi_target", refusal("not translated", SystemError))
    assert_refused(r"refuses its handlers.*not translated.*JAXSOLVE_XLA_INCLUDE=/")
    assert "custom_call @cusolver" in lower_for_cuda(3)


@pytest.mark.parametrize("architectures", ["90", "89-real", "75-real 120"])
def test_extension_for_another_gpu_is_not_used(built_extension, architectures):
    built_extension.architectures = architectures
    assert_refused(r"compute capability 8\.6")


@pytest.mark.parametrize("architectures", ["86", "80-real 90-real", "75-virtual"])
def test_extension_with_code_for_the_gpu_is_used(built_extension, architectures):
    built_extension.architectures = architectures
    assert jaxsolve.load_extension()


@pytest.mark.sample(4)
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.usefixtures("no_extension")
@every_route
def test_xlas_routines_give_the_answer(rng, operation, n):
    operands = operation.operands(rng, (3,), n)
    with pytest.warns(jaxsolve.ExtensionWarning):
        x = operation.ours(*operands)
    assert_close(x, operation.reference(*operands))


def test_show_config_agrees_with_load_extension(capsys):
    with warnings.catch_warnings(action="error"):
        jaxsolve.show_config()
    output = capsys.readouterr().out
    assert jax.__version__ in output
    assert ("loaded from" in output) == jaxsolve.load_extension()


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
def test_jaxs_cuda_version_is_found():
    assert _extension.jax_cuda_major() in (12, 13)
