"""The public names stay as they were released, and imports point one way."""

import ast
import dataclasses
import enum
import graphlib
import inspect
import re
from pathlib import Path

import jaxsolve

ROOT = Path(__file__).parents[2]
OPERATORS = {
    f"__{name}__"
    for name in (
        "add",
        "sub",
        "mul",
        "rmul",
        "truediv",
        "neg",
        "matmul",
        "rmatmul",
        "getitem",
        "len",
        "iter",
    )
}
# Users get these from a function, so their constructors may change.
MADE_BY_US = {
    "Explanation",
    "Factorization",
    "IncompleteLU",
    "Multigrid",
    "Preconditioner",
    "RationalArray",
}


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    )


def members_of(kind):
    if issubclass(kind, enum.Enum):
        return [f".{member.name} = {member.value}" for member in kind]
    ours = [base for base in kind.__mro__ if base.__module__.startswith("jaxsolve")]
    fields = (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    lines = set()
    for name in {*fields, *(name for base in ours for name in vars(base))}:
        if not name.startswith("_") or name in OPERATORS:
            member = getattr(kind, name, None)
            is_method = callable(member)
            lines.add(f".{name}{parameters_of(member) if is_method else ''}")
    return sorted(lines)


def public_lines():
    for module in jaxsolve, jaxsolve.sparse, jaxsolve.ode, jaxsolve.lineax:
        for name in module.__all__:
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(value)
            is_constant = not callable(value) or (
                is_class and issubclass(value, enum.Enum | Warning)
            )
            yield (
                full_name
                if is_constant or name in MADE_BY_US
                else f"{full_name}{parameters_of(value)}"
            )
            # The members of the adapters are lineax's and diffrax's to define.
            if is_class and module in (jaxsolve, jaxsolve.sparse):
                yield from (full_name + line for line in members_of(value))


def test_public_names_and_signatures():
    """A line may gain a parameter that has a default. None may go."""
    assert (
        list(public_lines()) == (ROOT / "tests/integration/public_api.txt").read_text().splitlines()
    )


def layers_of(tree):
    """Read the order from the architecture's page, so that it cannot go out of date."""
    page = (ROOT / "docs/architecture.md").read_text()
    [listing] = re.findall(rf"(?m)^{tree}/\n((?:  .*\n)+)", page)
    return re.findall(r"(?m)^  (\w+(?:/\w+)?)", listing)


def python_imports():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("jaxsolve/**/*.py")
    }
    del files["jaxsolve"], files["jaxsolve.dense"]

    def imported_by(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in files else node.module for name in names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)

    return {name: set(imported_by(path)) for name, path in files.items()}


def test_python_imports_point_one_way():
    layers, imports = layers_of("jaxsolve"), python_imports()

    def depth(module):
        path = module.removeprefix("jaxsolve.").replace(".", "/") + "/"
        [place] = [i for i, layer in enumerate(layers) if path.startswith(layer + "/")]
        return place

    for name, used in imports.items():
        assert "jaxsolve" not in used, name
        if any(other.startswith("jax.extend") for other in used):
            assert name.startswith(("jaxsolve._jax.", "jaxsolve.dropin._jax_internals")), name
        for other in used & imports.keys():
            assert depth(other) <= depth(name), (name, other)
    graphlib.TopologicalSorter(imports).prepare()  # raises for a cycle


def test_one_file_reaches_into_jax():
    files = [path.name for path in ROOT.glob("jaxsolve/**/*.py") if "jax._src" in path.read_text()]
    assert files == ["_jax_internals.py"]


def test_includes_point_one_way():
    layers = layers_of("csrc")
    for path in ROOT.glob("csrc/**/*.*"):
        layer = path.relative_to(ROOT / "csrc").parts[0].removesuffix(".cc")
        for folder in re.findall(r'#include [<"](\w+)/', path.read_text()):
            if folder in ("xla", "nanobind"):
                assert layer == {"xla": "ffi", "nanobind": "module"}[folder], path
            else:
                assert layers.index(folder) <= layers.index(layer), path
            if folder == "ffi" and layer != "ffi":
                assert path.stem in ("handlers", "operands", "module"), path


def test_the_files_that_comments_and_docs_name_exist():
    for tree in "jaxsolve", "csrc", "tests", "docs", "benchmarks":
        for path in (ROOT / tree).rglob("*.*"):
            if path.suffix in (".py", ".h", ".cc", ".cu", ".md"):
                pattern = r"(?<![\w/])(?:jaxsolve|csrc|tests)/[\w/]*\w(?:\.\w+)?"
                for name in re.findall(pattern, path.read_text()):
                    assert (ROOT / name).exists(), (path, name)
