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
