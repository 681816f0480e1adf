"""A GPU with a missing or mismatched extension: one warning, and XLA's routines."""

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
from jaxsolve._jax import _extension


@pytest.fixture
def cuda_13_device(monkeypatch):
    device = types.SimpleNamespace(
        client=types.SimpleNamespace(platform_version="PJRT C API\ncuda 13000"),
        compute_capability="8.6",
    )
    monkeypatch.setattr(_extension, "_cuda_devices", lambda: [device])
    monkeypatch.setattr(_extension, "_load", functools.cache(_extension._load.__wrapped__))
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def no_extension(monkeypatch, cuda_13_device):
    monkeypatch.setattr(_extension, "_MODULE", "jaxsolve._absent")


def lower_for_cuda(n):
    traced = jax.jit(jaxsolve.eigh).trace(np.eye(n))
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.usefixtures("no_extension")
def test_missing_extension_warns_once_with_the_remedy(capsys):
    remedy = r'not built.*JAXSOLVE_CUDA=13 pip install (--editable )?".\[cuda13\]"'
    with pytest.warns(jaxsolve.ExtensionWarning, match=remedy) as caught:
        texts = [lower_for_cuda(n) for n in (3, 40)]
    assert len(caught) == 1
    assert all("custom_call @cusolver" in text for text in texts)
    assert not any("custom_call @jaxsolve" in text for text in texts)
    jaxsolve.show_config()
    assert "not loaded: it was not built" in capsys.readouterr().out


@pytest.fixture
def built_extension(monkeypatch, cuda_13_device):
    module = types.ModuleType("jaxsolve._cuda")
    module.__spec__ = importlib.machinery.ModuleSpec(module.__name__, None)
    module.cuda_version, module.architectures, module.targets = (13, 0), "80", dict
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def test_extension_for_another_cuda_is_not_used(built_extension):
    built_extension.cuda_version = (12, 9)
    with pytest.warns(jaxsolve.ExtensionWarning, match="built for CUDA 12, but JAX uses CUDA 13"):
        assert not jaxsolve.load_extension()


@pytest.mark.parametrize("architectures", ["90", "89-real", "75-real 120"])
def test_extension_for_another_gpu_is_not_used(built_extension, architectures):
    built_extension.architectures = architectures
    with pytest.warns(jaxsolve.ExtensionWarning, match=r"compute capability 8\.6"):
        assert not jaxsolve.load_extension()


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
    assert _extension._jax_cuda_major() in (12, 13)
