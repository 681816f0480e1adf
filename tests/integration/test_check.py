"""`python -m jaxsolve --check` passes what is right, and nothing else."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxsolve import __main__ as launcher
from jaxsolve._check import _report, _timings, _trials

DENSE = ["posv", "gesv", "gels", "cholesky", "qr", "eigh", "svd", "hermitian_power"]


def exit_status(monkeypatch, *names):
    trials = [trial._replace(errors=trial.errors[:1]) for trial in _trials.TRIALS]
    monkeypatch.setattr(_report, "TRIALS", [trial for trial in trials if trial.name in names])
    monkeypatch.setattr(_timings, "_CASES", _timings._CASES[:1])
    with pytest.raises(SystemExit) as stop:
        launcher._main(["--check"])
    return stop.value.code


def test_a_sound_installation_passes(monkeypatch, capsys):
    assert exit_status(monkeypatch, "posv", "exact_solve") == 0
    output = capsys.readouterr().out
    assert jax.__version__ in output
    assert "JAX, ms" in output


@pytest.mark.sample(3)
@pytest.mark.parametrize("factor", [1.001, np.nan])
@pytest.mark.parametrize("name", DENSE)
def test_one_wrong_member_fails_it(monkeypatch, capsys, name, factor):
    right = getattr(_trials, name)

    def spoilt(*operands):
        return jax.tree.map(lambda x: x.at[-1].multiply(factor), right(*operands))

    monkeypatch.setattr(_trials, name, spoilt)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert exit_status(monkeypatch, name) == 1
    output = capsys.readouterr().out
    assert "WRONG" in output
    assert f"Do not rely on {name}" in output
    assert "NVIDIA_TF32_OVERRIDE" in output


def test_an_error_fails_it_and_the_rest_still_run(monkeypatch, capsys):
    monkeypatch.setattr(_trials, "posv", None)
    assert exit_status(monkeypatch, "posv", "exact_solve") == 1
    output = capsys.readouterr().out
    assert "FAILED: TypeError" in output
    assert "exact_solve         0.00" in output


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "diffrax", None)
    assert exit_status(monkeypatch, "ode.Rodas5P") == 0
    assert "jaxsolve[ode]" in capsys.readouterr().out


def test_sparse_solves_are_checked_without_an_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyamg", None)
    assert exit_status(monkeypatch, "sparse.solve") == 0
    assert "not run" not in capsys.readouterr().out


def test_a_broken_extra_fails_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jaxsolve.ode", None)
    assert exit_status(monkeypatch, "ode.Rodas5P") == 1
    assert "FAILED: ModuleNotFoundError" in capsys.readouterr().out


@pytest.mark.exhaustive
def test_the_whole_check():
    command = [sys.executable, "-m", "jaxsolve", "--check"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "not run" not in done.stdout
