"""Runs a script or a module, and installs the drop-in as soon as that has imported JAX.

This file is run by its path, in a process that has not imported JAX: a program may set variables
such as JAX_ENABLE_X64, which are read on import.
"""

import importlib
import importlib.util
import os
import runpy
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType


class _InstallingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        importlib.import_module("jaxsolve").install()


class _FirstImport:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in ("jax", "jaxsolve"):
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.origin is not None:
            spec.loader = _InstallingLoader(name, spec.origin)
        return spec


def _run(arguments: list[str]) -> None:
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(arguments[0]))
    sys.meta_path.insert(0, _FirstImport())
    if is_module:
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _run(sys.argv[1:])
