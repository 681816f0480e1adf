"""The ways in which an exact computation ends without an answer."""

from typing import Any

import numpy as np


class SingularMatrixError(np.linalg.LinAlgError):
    """The matrix is singular.

    Attributes:
        null_vector: Coprime Python ints `v`, in an object array, for which `a @ v` was checked to
            be zero. The last nonzero one is positive, and marks the first column that depends on
            those before it.
    """

    def __init__(self, message: str, null_vector: np.ndarray) -> None:
        super().__init__(message)
        self.null_vector = null_vector

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.null_vector)


class InconsistentSystemError(np.linalg.LinAlgError):
    """The system has no solution.

    Attributes:
        certificate: Coprime Python ints `y`, in an object array, for which `y @ a` was checked to
            be zero and `y @ b` not to be; for a matrix `b`, in at least one column. The last
            nonzero one is positive, and marks the first equation that the system cannot meet
            together with those before it.
    """

    def __init__(self, message: str, certificate: np.ndarray) -> None:
        super().__init__(message)
        self.certificate = certificate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.certificate)


def inconsistent_system(certificate: np.ndarray, side: int | None) -> InconsistentSystemError:
    *earlier, row = np.flatnonzero(certificate)
    subject = "the system" if side is None else f"the system for column {side} of `b`"
    cause = "contradicts those before it" if earlier else "is zero in `a` but not in `b`"
    return InconsistentSystemError(
        f"{subject} has no solution: row {row} {cause}, as this error's `certificate` proves",
        certificate,
    )


def singular_matrix(null_vector: np.ndarray, subject: str = "the matrix") -> SingularMatrixError:
    column = np.flatnonzero(null_vector)[-1]
    cause = "is a combination of those before it" if column > 0 else "is zero"
    return SingularMatrixError(
        f"{subject} is singular: column {column} {cause}, as this error's `null_vector` proves",
        null_vector,
    )


def unproved(what: str) -> RuntimeError:
    return RuntimeError(
        f"{what} could not be proved, which points to a fault in jaxsolve or in the hardware"
    )
