"""examples/sharded.py, on CPU devices."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
import sharded
from jax.sharding import Mesh, NamedSharding


def run_example():
    """Run it in a process group of its own, so that its children cannot outlive the test."""
    with subprocess.Popen(
        [sys.executable, sharded.__file__],
        env={**os.environ, "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as example:
        try:
            output, errors = example.communicate(timeout=3 * sharded.PATIENCE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(example.pid, signal.SIGKILL)
    assert example.returncode == 0, errors
    return output


@pytest.mark.exhaustive
def test_one_process_and_two_agree_with_one_device_and_exchange_nothing():
    output = run_example()
    assert re.findall(r"(.+), on (\d) of 4 cpu devices\n  members: (.+)", output) == [
        ("One process", "4", "0-7, 8-15, 16-23, 24-31"),
        ("Process 1 of 2", "2", "0-7, 8-15"),
        ("Process 2 of 2", "2", "16-23, 24-31"),
    ]
    assert [float(x) < 1e-13 for x in re.findall(r"from one device: (\S+)", output)] == [True] * 3
    assert re.findall(r"compiled program: (.+)", output) == ["none"] * 3


def test_a_gathered_batch_would_be_reported():
    mesh = Mesh(jax.devices("cpu"), ("members",))
    x = jax.device_put(np.ones(8), NamedSharding(mesh, jax.P("members")))
    gather = jax.jit(lambda x: 2 * x, out_shardings=NamedSharding(mesh, jax.P()))
    assert sharded.transfers(gather.lower(x).compile().as_text()) == "all-gather of f64[8]"


def test_one_gpu_gives_way_to_cpu_devices(monkeypatch, capsys):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    assert sharded.choose_devices() == jax.devices("cpu")
    assert "only one GPU" in capsys.readouterr().out


def test_a_failed_process_ends_its_peer(monkeypatch, tmp_path):
    script, pid = tmp_path / "process.py", tmp_path / "pid"
    script.write_text(
        "import os, pathlib, sys, time\n"
        f"pid = pathlib.Path({str(pid)!r})\n"
        "if '--process=1' in sys.argv:\n"
        "    pid.symlink_to(str(os.getpid()))\n"
        "    time.sleep(60)\n"
        "while not pid.is_symlink():\n"
        "    time.sleep(0.01)\n"
        "sys.exit(3)\n"
    )
    monkeypatch.setattr(sharded, "__file__", str(script))
    with pytest.raises(SystemExit, match="status 3"):
        sharded.run_processes("cpu")
    with pytest.raises(ProcessLookupError):
        os.kill(int(os.readlink(pid)), 0)
