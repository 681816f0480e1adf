"""Puts our kernels in place of JAX's CUDA lowerings, and takes them out again."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.interpreters import mlir

from jaxsolve._jax import _sharding
from jaxsolve.dropin import _jax_internals
from jaxsolve.dropin._operations import OPERATIONS
from jaxsolve.dropin._routes import reason_to_leave

_PLATFORM = "cuda"
_undo: Callable[[], None] | None = None


def _lower(name: str, stock: Any, ctx: Any, *values: Any, **parameters: Any) -> Any:
    if reason_to_leave(name, ctx.avals_in, parameters):
        return stock(ctx, *values, **parameters)

    def call(*operands: Array) -> Any:
        function = functools.partial(OPERATIONS[name], **parameters)
        for _ in operands[0].shape[:-2]:
            function = jax.vmap(function)
        with _sharding.mesh_context(*operands):
            return function(*operands)

    # The program may have enabled 64-bit types around the call alone.
    is_wide = np.finfo(ctx.avals_in[0].dtype).bits == 64
    with jax.enable_x64(True) if is_wide else contextlib.nullcontext():
        return mlir.lower_fun(call)(ctx, *values)


def check_fit() -> None:
    keywords = {name: set(inspect.getfullargspec(f).kwonlyargs) for name, f in OPERATIONS.items()}
    _jax_internals.check_fit(_PLATFORM, keywords)


def install() -> None:
    """Run JAX's Cholesky, LU, QR, triangular solves, `eigh` and SVD on our kernels, on a GPU.

    This reaches every library in the process, and functions that were compiled before. It starts no
    back end, so JAX can still be configured afterwards.

    Raises:
        RuntimeError: If this version of JAX does not fit. Nothing is changed then.
    """
    global _undo
    if _undo is None:
        check_fit()
        overrides = {name: functools.partial(_lower, name) for name in OPERATIONS}
        _undo = _jax_internals.override_rules(_PLATFORM, overrides)
        jax.clear_caches()


def uninstall() -> None:
    """Give JAX its own routines back, also in functions that were compiled before."""
    global _undo
    if _undo is not None:
        _undo()
        _undo = None
        jax.clear_caches()


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """`install` for the whole process, and afterwards leave it as it was."""
    was_installed = _undo is not None
    install()
    try:
        yield
    finally:
        (install if was_installed else uninstall)()
