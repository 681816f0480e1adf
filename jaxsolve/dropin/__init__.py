"""Our kernels behind JAX's own linear algebra."""

from jaxsolve.dropin._explain import Explanation, explain
from jaxsolve.dropin._install import install, installed, uninstall

__all__ = ["Explanation", "explain", "install", "installed", "uninstall"]
