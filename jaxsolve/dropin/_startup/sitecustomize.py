"""Installs the drop-in as soon as a program has imported JAX. Python runs this as it starts.

It cannot import JAX itself: the program may set variables such as JAX_ENABLE_X64, which are read on
import.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _InstallingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        is_outermost = _Finder in sys.meta_path
        if is_outermost:
            sys.meta_path.remove(_Finder)
        self._loader.exec_module(module)
        if is_outermost:
            importlib.import_module("jaxsolve").install()


class _Finder:
    @staticmethod
    def find_spec(name: str, *arguments: Any) -> ModuleSpec | None:
        if name not in ("jax", "jaxsolve"):
            return None
        others = (finder for finder in sys.meta_path if finder is not _Finder)
        spec = next(filter(None, (finder.find_spec(name, *arguments) for finder in others)), None)
        if spec is not None:
            spec.loader = _InstallingLoader(spec.loader)  # type: ignore[assignment]
        return spec


def _step_aside() -> None:
    """Leave the paths as the program would have found them, and run the file that this one hid."""
    folder, _, rest = os.environ.pop("PYTHONPATH").partition(os.pathsep)
    if rest:
        os.environ["PYTHONPATH"] = rest
    sys.path.remove(folder)
    hidden = PathFinder.find_spec("sitecustomize")
    if hidden is not None and hidden.loader is not None:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
    if importlib.util.find_spec("jaxsolve") is None:  # it was started in a checkout
        sys.path.append(os.path.normpath(os.path.join(folder, "../../..")))


_step_aside()
sys.meta_path.insert(0, _Finder)
