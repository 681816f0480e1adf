"""QR factorisation, and least squares at full rank."""
