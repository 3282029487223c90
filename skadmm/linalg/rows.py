"""The matrix ``D`` of general terms: short rows in CSR form, followed by dense rows.

One dense row, such as a sum to zero, would fill a sparse ``DᵀD``, so it is stored apart.
"""

from typing import NamedTuple

import numpy as np

from skadmm._jit import int64, kernel, uint64
from skadmm._jit.blas import NO_TRANSPOSE, TRANSPOSE, dgemv
from skadmm.linalg.csr import Csr, add_csr_rows, multiply_csr
from skadmm.solver.vectors import fill


class RowMatrix(NamedTuple):
    """``D``. The CSR part has 32-bit indices and no repeated entries."""

    sparse: Csr
    dense: np.ndarray  # in C order

    @property
    def height(self) -> int:
        """The number of rows."""
        return self.sparse.height + len(self.dense)

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        """Return ``D vector``."""
        multiply_rows(self, vector, out := np.empty(self.height))
        return out

    def correlate(self, vector: np.ndarray) -> np.ndarray:
        """Return ``Dᵀ vector``."""
        correlate_rows(self, vector, out := np.empty(self.sparse.width))
        return out

    def map_entries(self, function: np.ufunc) -> RowMatrix:
        """Apply an elementwise `function` that keeps zeros."""
        data, indices, indptr, width = self.sparse
        return RowMatrix(Csr(function(data), indices, indptr, width), function(self.dense))

    def scale(self, row_factors: np.ndarray, factors: np.ndarray) -> RowMatrix:
        """Return ``diag(row_factors) D diag(factors)``."""
        (data, indices, indptr, width), count = self.sparse, self.sparse.height
        data = data * factors[indices] * row_factors[:count].repeat(self.sparse.lengths)
        dense = self.dense * factors
        dense *= row_factors[count:, None]
        return RowMatrix(Csr(data, indices, indptr, width), dense)

    def widen(self, count: int) -> RowMatrix:
        """Append `count` columns of zeros."""
        dense = np.hstack([self.dense, np.zeros((len(self.dense), count))])
        return RowMatrix(self.sparse._replace(width=dense.shape[1]), dense)

    def densify(self) -> np.ndarray:
        """Return ``D`` as an array."""
        return np.vstack([self.sparse.densify(), self.dense])


@kernel
def multiply_rows(matrix: RowMatrix, vector: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to ``D vector``."""
    (count, width), first = matrix.dense.shape, len(matrix.sparse.indptr) - 1
    multiply_csr(matrix.sparse, vector, out)
    if count and width:
        dgemv(TRANSPOSE, width, count, 1.0, matrix.dense, width, vector, 1, 0.0, out[first:], 1)


@kernel
def correlate_rows(matrix: RowMatrix, vector: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to ``Dᵀ vector``."""
    (count, width), first = matrix.dense.shape, len(matrix.sparse.indptr) - 1
    fill(0.0, out)
    add_csr_rows(matrix.sparse, vector, out)
    if count and width:
        dgemv(NO_TRANSPOSE, width, count, 1.0, matrix.dense, width, vector[first:], 1, 1.0, out, 1)


@kernel
def snap_to_rows(
    matrix: Csr,
    offsets: np.ndarray,
    is_active: np.ndarray,
    scales: np.ndarray,
    roots: np.ndarray,
    sums: np.ndarray,
    coef: np.ndarray,
) -> None:
    """Make the active rows that fix one coefficient, or tie two, hold exactly.

    Tied coefficients take their mean, weighted by ``scales²``. `roots` must be ``0, 1, 2, ...``,
    and `sums` zeros of shape (2, n_coefficients).
    """
    data, indices, indptr, _ = matrix
    for row in range(len(indptr) - 1):
        entry = indptr[row]
        is_pair = indptr[row + 1] == entry + 2 and offsets[row] == 0
        if is_active[row] and is_pair and data[entry] == -data[entry + 1]:
            i, j = int64(indices[entry]), int64(indices[entry + 1])
            while roots[i] != roots[j]:  # Rem's union-find: a parent precedes its child
                if roots[i] < roots[j]:
                    i, j = j, i
                parent, roots[i] = roots[i], roots[j]
                i = parent
    for j in range(len(coef)):
        root = roots[j] = roots[roots[j]]
        sums[0, root] += scales[j] * scales[j] * (coef[j] - coef[root])
        sums[1, root] += scales[j] * scales[j]
    for j in range(len(coef)):
        if roots[j] == j:
            coef[j] += sums[0, j] / sums[1, j]
    for row in range(len(indptr) - 1):
        entry = uint64(indptr[row])
        if is_active[row] and indptr[row + 1] == indptr[row] + 1:
            coef[roots[indices[entry]]] = offsets[row] / data[entry] + 0.0
    for j in range(len(coef)):
        coef[j] = coef[roots[j]]
