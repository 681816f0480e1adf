"""Functions of Hermitian matrices."""

from jaxsolve.dense.functions._functions import (
    hermitian_function,
    hermitian_power,
    spectral_projector,
)

__all__ = ["hermitian_function", "hermitian_power", "spectral_projector"]
