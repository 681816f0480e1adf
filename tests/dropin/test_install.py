"""Installing, explaining and launching, which need no GPU."""

import os
import subprocess
import sys
import types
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


def test_explain_takes_what_jit_would_not():
    def program(a, names):
        factor = jax.lax.platform_dependent(a, tpu=jnp.linalg.inv, default=jnp.linalg.cholesky)
        return types.SimpleNamespace(**{str(names[0]): factor})

    assert [row.operation for row in jaxsolve.explain(program, A, np.array(["x"]))] == ["cholesky"]


SCRIPT = """
import atexit, importlib.util, os, pickle, sys
os.environ["JAX_ENABLE_X64"] = "1"
assert importlib.util.find_spec("jax") and os.path.isabs(__file__)
import {first}, jax, neighbour
jax.config.update("jax_num_cpu_devices", 2)  # refused once a back end has started
is_installed = sys.modules["jaxsolve.dropin._install"]._undo is not None
print(sys.argv[1:], jax.numpy.ones(1).dtype, is_installed, sys.flags.dont_write_bytecode)
print(sys.is_customised, "_startup" in os.environ["PYTHONPATH"] + str(sys.path))
class State: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(State())))))
sys.exit(3)
"""


def launch(folder, *arguments):
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = [Path(jaxsolve.__file__).parents[1], folder / "site", *filter(None, inherited)]
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize(
    ("first", "how"),
    [("jax.numpy", "-B -m jaxsolve train.py"), ("jaxsolve", "-Bm jaxsolve -m train")],
)
def test_a_launched_program_runs_as_it_would_alone(tmp_path, first, how):
    (tmp_path / "train.py").write_text(SCRIPT.format(first=first))
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.is_customised = True")
    done = launch(tmp_path, *how.split(), "-m", "x")
    expected = ["['-m', 'x'] float64 True 1", "True False", "<class '__main__.State'>"]
    assert (done.stdout.splitlines(), done.returncode) == (expected, 3), done.stderr


@pytest.mark.sample(1)
@pytest.mark.parametrize(("arguments", "message"), [([], "usage"), (["a.py"], "a.py")])
def test_the_launcher_refuses_what_it_cannot_run(tmp_path, arguments, message):
    done = launch(tmp_path, "-m", "jaxsolve", *arguments)
    assert done.returncode > 0
    assert message in done.stderr
