"""Fast, checked linear algebra for JAX."""

from jaxsolve._extension import ExtensionWarning, load_extension, show_config
from jaxsolve._info import Info, Status
from jaxsolve._version import __version__
from jaxsolve.dense import EighResult, eigh, eigvalsh, gels, gesv, posv, solve

__all__ = [
    "EighResult",
    "ExtensionWarning",
    "Info",
    "Status",
    "__version__",
    "eigh",
    "eigvalsh",
    "gels",
    "gesv",
    "load_extension",
    "posv",
    "show_config",
    "solve",
]
