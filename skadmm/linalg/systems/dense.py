"""``H + DᵀWD`` by a dense Cholesky factor, or by a QR factor where that is too inaccurate."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from skadmm._jit import kernel, uint64
from skadmm._jit.blas import LOWER, NO_TRANSPOSE, dsyrk
from skadmm.linalg.factor import factor_submatrix, solve_factored
from skadmm.linalg.rows import RowMatrix
from skadmm.linalg.systems.gram import combine_rows
from skadmm.solver.vectors import ROUNDING

_CHUNK_HEIGHT = 256  # dense rows in one rank update
# The solvers compute corrections, so a ridge slows the flattest directions but biases nothing.
_RIDGE = 1e-11
QR_RANK_CUTOFF, _QR_RIDGE = 3e-14, 1e-15


class DenseSystem(NamedTuple):
    """A system that kernels accept."""

    hessian: np.ndarray  # with no rows if it is zero
    rows: RowMatrix
    matrix: np.ndarray
    factor: np.ndarray
    order: np.ndarray  # 0, 1, 2, ...
    chunk: np.ndarray  # the ridge, then space for weighted dense rows

    def multiply_hessian(self, vector: np.ndarray, out: np.ndarray) -> None:
        combine_rows(self.hessian, 1, vector[: len(self.hessian)], out)

    def factor_system(self, weights: np.ndarray) -> None:
        _assemble(self, weights)
        factor_submatrix(self.matrix, self.order, len(self.order), self.chunk[0], None, self.factor)

    def solve_system(self, vector: np.ndarray) -> None:
        solve_factored(self.factor, len(vector), vector, 0.0)

    def precondition_system(self, vector: np.ndarray) -> None:
        solve_factored(self.factor, len(vector), vector, 0.0)


def create_dense_system(hessian: np.ndarray, rows: RowMatrix) -> DenseSystem:
    """Allocate the factor."""
    size = rows.sparse.width
    matrix, factor = np.empty((2, size, size | 1))
    chunk = np.zeros((1 + min(len(rows.dense), _CHUNK_HEIGHT), size))
    chunk[0] = _RIDGE
    return DenseSystem(hessian, rows, matrix, factor, np.arange(size, dtype=uint64), chunk)


@kernel
def _assemble(system: DenseSystem, weights: np.ndarray) -> None:
    """Compute the upper triangle of the matrix."""
    hessian, ((data, indices, indptr, size), dense), matrix, _, _, chunk = system
    for i in range(uint64(size)):
        for j in range(i, uint64(size)):
            matrix[i, j] = hessian[i, j] if len(hessian) else 0.0
    for row in range(len(indptr) - 1):
        for a in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            i, value = uint64(indices[a]), weights[row] * data[a]
            for b in range(uint64(indptr[row]), uint64(indptr[row + 1])):
                matrix[i, uint64(indices[b])] += value * data[b]
    count = 0
    for row in range(len(dense)):
        root = np.sqrt(weights[len(indptr) - 1 + row])
        count += 1
        for j in range(size):
            chunk[count, j] = root * dense[row, j]
        if count == len(chunk) - 1 or row == len(dense) - 1:
            dsyrk(
                LOWER, NO_TRANSPOSE, size, count, 1.0, chunk[1], size, 1.0, matrix, matrix.shape[1]
            )
            count = 0


class QRSystem:
    """``H = RᵀR``. Its rounding grows with the data's condition number, not with its square.

    Attributes
    ----------
    target_norm : float
        The size of the data behind a right side, which sets its rounding.
    """

    target_norm = 0.0

    def __init__(self, root: np.ndarray, rows: RowMatrix):
        self._root, self._rows = root, rows.densify()
        # Along the null space of both, a step would be amplified rounding.
        basis, factor, _ = scipy.linalg.qr(
            np.vstack([self._rows, root]).T, pivoting=True, check_finite=False
        )
        null_space = basis.T[np.count_nonzero(np.abs(factor.diagonal()) > QR_RANK_CUTOFF) :]
        self._fixed_rows = np.vstack([root, null_space, _QR_RIDGE * np.eye(len(basis))])

    def multiply_hessian(self, vector: np.ndarray, out: np.ndarray) -> None:
        out[:] = (self._root @ vector) @ self._root

    def factor_system(self, weights: np.ndarray) -> None:
        stacked = np.vstack([self._rows * np.sqrt(weights)[:, None], self._fixed_rows])
        # Householder reflections are stable row by row with pivoting and the heaviest rows first.
        stacked = stacked[np.argsort(-np.abs(stacked).max(axis=1))]
        factor, self._order = scipy.linalg.qr(stacked, mode="r", pivoting=True, check_finite=False)
        self._factor = np.ascontiguousarray(factor[: len(self._order)])

    def solve_system(self, vector: np.ndarray) -> None:
        error = ROUNDING / 16 * (self.target_norm + 4 * np.abs(vector).max())
        solve_factored(self._factor, len(vector), permuted := vector[self._order], error)
        vector[self._order] = permuted

    precondition_system = solve_system
