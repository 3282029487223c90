"""Kernels for an upper Cholesky factor ``R``, stored in ``factor[:size, :size]``."""

import numpy as np

from skadmm._jit import inner_kernel, kernel, uint64
from skadmm._jit.blas import LOWER, dpotrf

#: The multiple of the diagonal that is added to every factored matrix, to exceed its rounding.
PIVOT_RIDGE = 2e-15
_TINY_PIVOT = 1e-4


@kernel
def factor_submatrix(
    matrix: np.ndarray,
    order: np.ndarray,
    size: int,
    shifts: np.ndarray,
    blocks: tuple[np.ndarray, np.ndarray] | None,
    factor: np.ndarray,
) -> None:
    """Factor the rows and columns ``order[:size]`` of ``matrix + diag(shifts)``.

    `matrix` is positive semi-definite, and only its upper triangle is read if `order` ascends.
    Where rounding makes it indefinite, the ridge is raised until the factorisation succeeds.
    `blocks` holds labels and a vector, whose outer product is subtracted within each run of labels.
    """
    ridge = PIVOT_RIDGE
    while size > 0:
        for i in range(uint64(size)):
            row = order[i]
            for j in range(i, uint64(size)):
                factor[i, j] = matrix[row, order[j]]
            diagonal = factor[i, i] + shifts[row]
            factor[i, i] = diagonal + ridge * (diagonal if diagonal > 1 else 1.0)
            if blocks is not None:
                for j in range(i, uint64(size)):
                    if blocks[0][order[j]] != blocks[0][row]:
                        break
                    factor[i, j] -= blocks[1][row] * blocks[1][order[j]]
        if dpotrf(LOWER, size, factor, factor.shape[1], 0) == 0 or ridge > size:
            return  # the second case needs non-finite entries, which then propagate
        ridge *= 30


@inner_kernel
def substitute_forward(factor: np.ndarray, size: int, vector: np.ndarray, error: float) -> None:
    """Solve ``Rᵀx = vector`` in place. A tiny pivot must not amplify values within `error`."""
    one = uint64(1)
    for i in range(uint64(size)):
        is_noise = abs(vector[i]) <= error and abs(factor[i, i]) < _TINY_PIVOT
        value = vector[i] = 0.0 if is_noise else vector[i] / factor[i, i]
        for j in range(i + one, uint64(size)):
            vector[j] -= value * factor[i, j]


@inner_kernel
def substitute_backward(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Solve ``Rx = vector`` in place."""
    for count in range(size):
        i, total = uint64(size - 1 - count), 0.0
        for j in range(i + uint64(1), uint64(size)):
            total += factor[i, j] * vector[j]
        vector[i] = (vector[i] - total) / factor[i, i]


@inner_kernel
def append_column(factor: np.ndarray, size: int, column: np.ndarray, diagonal: float) -> None:
    """Extend the factor by a matrix `column`, which is overwritten, and its `diagonal` entry."""
    substitute_forward(factor, size, column, 0.0)
    for i in range(uint64(size)):
        factor[i, size] = column[i]
        diagonal -= column[i] * column[i]
    factor[size, size] = np.sqrt(PIVOT_RIDGE + (diagonal if diagonal > 0 else 0.0))


@inner_kernel
def remove_column(factor: np.ndarray, size: int, index: int, scratch: np.ndarray) -> None:
    """Delete the column at `index`, and restore the triangle by Givens rotations."""
    first, last, one = uint64(index), uint64(size - 1), uint64(1)
    for i in range(first + one):
        for j in range(first, last):
            scratch[j] = factor[i, j + one]
        for j in range(first, last):
            factor[i, j] = scratch[j]
    for i in range(first, last):
        pivot = factor[i + one, i + one]
        radius = np.sqrt(pivot * pivot + scratch[i] * scratch[i])
        cosine, sine = pivot / radius, scratch[i] / radius
        for j in range(i, last):
            below, value = factor[i + one, j + one], scratch[j]
            factor[i, j], scratch[j] = cosine * below + sine * value, cosine * value - sine * below


@kernel
def solve_factored(factor: np.ndarray, size: int, vector: np.ndarray, error: float) -> None:
    """Solve ``RᵀRx = vector`` in place, dropping the components that are within `error`."""
    substitute_forward(factor, size, vector, error)
    substitute_backward(factor, size, vector)
