"""The Cholesky factor and the inverse of a symmetric matrix whose first rows may be sparse.

Those rows are eliminated one entry at a time, and LAPACK takes the trailing block. With the
features of a sparse graph in order of degree, that block is a fraction of the matrix.
"""

import numpy as np

from skadmm._jit import inner_kernel, kernel, uint64
from skadmm._jit.blas import LOWER, dpotrf, dpotri

#: Added before a factorisation. The fill-in of a sparse matrix would otherwise decay into
#: subnormal numbers, on which arithmetic is slow.
FILL_FLOOR = 1e-60
MIN_SPARSE_SIZE = 64
_MAX_DENSITY = 1 / 8  # of a row that is cheaper by its entries


@inner_kernel
def _list_sparse_row(matrix: np.ndarray, i: int, columns: np.ndarray) -> int:
    """List the non-zeros right of the diagonal in row i; return their count, or −1 if dense."""
    row, count = matrix[i], 0
    for j in range(i + 1, len(row)):
        columns[count] = j
        count += row[j] != 0
    length = len(row) - i
    return count if length >= MIN_SPARSE_SIZE and count < _MAX_DENSITY * length else -1


@kernel
def factor_matrix(matrix: np.ndarray, columns: np.ndarray) -> tuple[float, int]:
    """Overwrite the upper triangle by its Cholesky factor. `columns` is scratch space.

    Return the log-determinant, or −inf, and the number of sparse rows.
    """
    size = len(matrix)
    for first in range(size):
        row, count = matrix[first], _list_sparse_row(matrix, first, columns)
        if count < 0:
            break
        if not row[first] > 0:
            return -np.inf, first
        row[first] = np.sqrt(row[first])
        for k in range(count - 1, -1, -1):
            row[columns[k]] /= row[first]
            for j in columns[k:count]:
                matrix[columns[k], j] -= row[columns[k]] * row[j]
    for i in range(first, size):
        for j in range(uint64(i), uint64(size)):
            matrix[i, j] += FILL_FLOOR
    if dpotrf(LOWER, size - first, matrix[first, first:], size, 0):
        return -np.inf, first
    total = 0.0
    for i in range(size):
        total += 2 * np.log(matrix[i, i])
    return total, first


@kernel
def invert_factor(matrix: np.ndarray, first: int, columns: np.ndarray, out: np.ndarray) -> None:
    """Overwrite a factor U, of `first` sparse rows, by the upper triangle of the inverse W.

    ``UW = U⁻ᵀ`` gives each sparse row from the later ones (Takahashi's recurrence). `columns` and
    `out` are scratch space.
    """
    size = len(matrix)
    dpotri(LOWER, size - first, matrix[first, first:], size, 0)
    for i in range(size - 1 if first else -1, -1, -1):
        row, tail = matrix[i], range(uint64(i + 1), uint64(size))
        if i < first:
            count, inverse = _list_sparse_row(matrix, i, columns), 1 / row[i]
            for j in tail:
                out[j] = FILL_FLOOR
            for k in columns[:count]:
                weight, other = inverse * row[k], matrix[k]
                for j in tail:
                    out[j] -= weight * other[j]
            row[i] = inverse * inverse
            for k in columns[:count]:
                row[i] -= inverse * row[k] * out[k]
            for j in tail:
                row[j] = out[j]
        for j in tail:  # the recurrence reads whole rows
            matrix[j, i] = row[j]
