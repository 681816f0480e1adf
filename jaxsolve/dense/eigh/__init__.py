"""Hermitian eigenproblems."""

from jaxsolve.dense.eigh._eigh import EighResult, eigh, eigvalsh

__all__ = ["EighResult", "eigh", "eigvalsh"]
