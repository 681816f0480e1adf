"""Installing, explaining and launching, which need no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax._src.interpreters import mlir
from support.operations import ON_KERNELS

import jaxsolve
from jaxsolve.dropin import _jax_internals

A = jax.ShapeDtypeStruct((100, 8, 8), np.float32)
B = jax.ShapeDtypeStruct((100, 8, 1), np.float32)


def rules():
    return {name: dict(table) for name, table in mlir._platform_specific_lowerings.items() if table}


def test_installed_leaves_things_as_they_were():
    stock = rules()
    with jaxsolve.installed():
        ours = rules()
        with jaxsolve.installed():
            assert rules() == ours
        assert rules() == ours != stock
    with pytest.raises(KeyError), jaxsolve.installed():
        raise KeyError
    assert rules() == stock


@pytest.mark.parametrize("fault", ["tables", "parameters"])
def test_a_jax_that_does_not_fit_is_left_alone(monkeypatch, fault):
    stock = rules()
    with monkeypatch.context() as patch:
        if fault == "tables":
            patch.delattr(mlir, "_lowerings")
        else:
            patch.setattr(_jax_internals, "_parameters", lambda name: {"novelty"})
        with pytest.raises(RuntimeError, match=f"does not fit jax {jax.__version__}"):
            jaxsolve.install()
    assert rules() == stock


@pytest.mark.skipif(ON_KERNELS, reason="there is a GPU")
def test_without_a_gpu_nothing_changes():
    stock = jax.jit(jnp.linalg.inv).lower(A).as_text()
    with jaxsolve.installed():
        assert jax.jit(jnp.linalg.inv).lower(A).as_text() == stock
    explanation = jaxsolve.explain(jnp.linalg.inv, A)
    assert {(row.kernel, row.why) for row in explanation} == {("JAX", "there is no GPU")}


@pytest.mark.parametrize(
    ("function", "first", "solves", "advice"),
    [
        (lambda a, b: jsl.cho_solve(jsl.cho_factor(a), b), "cholesky", 2, "posv"),
        (jnp.linalg.solve, "lu", 2, "gesv"),
        (lambda a, b: jsl.solve_triangular(jnp.linalg.qr(a)[1], b), "qr", 1, "gels"),
        (
            lambda a, b: jsl.solve_triangular(jnp.linalg.cholesky(a), b, lower=True),
            "cholesky",
            1,
            "",
        ),
        (lambda a, b: (jnp.linalg.cholesky(a), jsl.cho_solve((a, True), b)), "cholesky", 2, ""),
    ],
)
def test_explain_follows_a_factor_to_its_solves(function, first, solves, advice):
    rows = list(jaxsolve.explain(function, A, B))
    assert [row.operation for row in rows] == [first, *["triangular_solve"] * solves]
    assert (rows[0].shape, rows[0].dtype) == (A.shape, A.dtype)
    assert rows[0].advice.partition(" ")[0] == (advice and f"jaxsolve.{advice}")


def test_explain_looks_into_loops_and_past_dead_code():
    def program(a, steps, *, mode):
        jnp.linalg.eigh(a)
        a = jax.lax.scan(lambda a, _: (jnp.linalg.qr(a, mode), None), a, length=steps)[0]
        return jax.lax.cond(a.sum() > 0, jnp.linalg.cholesky, lambda a: a, a), "done"

    explanation = jaxsolve.explain(program, A, 3, mode="r")
    lines = [line.split()[0] for line in str(explanation).splitlines()]
    assert lines == ["operation", "qr", "cholesky"]
    assert "no call" in str(jaxsolve.explain(jnp.sin, A))


SCRIPT = """
import os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import {first}, jax, neighbour
jax.config.update("jax_num_cpu_devices", 2)  # refused once a back end has started
is_installed = sys.modules["jaxsolve.dropin._install"]._undo is not None
print(__name__, sys.argv[1:], jax.numpy.ones(1).dtype, is_installed, sys.flags.optimize)
sys.exit(3)
"""


def launch(folder, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path(jaxsolve.__file__).parents[1])}
    command = [sys.executable, "-O", "-m", "jaxsolve", *arguments]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(("first", "how"), [("jax.numpy", "train.py"), ("jaxsolve", "-m train")])
def test_a_launched_program_can_still_configure_jax(tmp_path, first, how):
    (tmp_path / "train.py").write_text(SCRIPT.format(first=first))
    (tmp_path / "neighbour.py").touch()
    done = launch(tmp_path, *how.split(), "-m", "x")
    assert (done.stdout, done.returncode) == ("__main__ ['-m', 'x'] float64 True 1\n", 3), (
        done.stderr
    )


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("arguments", "message"), [([], "script.py"), (["a.py"], "no file 'a.py'")]
)
def test_the_launcher_refuses_what_it_cannot_run(tmp_path, arguments, message):
    done = launch(tmp_path, *arguments)
    assert done.returncode == 1
    assert message in done.stderr
