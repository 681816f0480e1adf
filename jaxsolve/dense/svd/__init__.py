"""Singular values, what is built from them, and least squares at any rank."""

from jaxsolve.dense.svd._low_rank import low_rank
from jaxsolve.dense.svd._polar import PolarResult, polar
from jaxsolve.dense.svd._svd import SVDResult, svd, svdvals

__all__ = ["PolarResult", "SVDResult", "low_rank", "polar", "svd", "svdvals"]
