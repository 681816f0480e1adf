"""QR factorisation, and least squares at full rank."""

from jaxsolve.dense.qr._qr import QRResult, qr

__all__ = ["QRResult", "qr"]
