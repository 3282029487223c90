"""One small least-squares system for each row of a partly observed matrix.

The matrix is in CSR form, and its stored entries are the observations.
"""

from typing import Any

import numpy as np

from skadmm._jit import kernel, uint64
from skadmm._jit.blas import NO_TRANSPOSE, TRANSPOSE, dgemm
from skadmm._jit.simd import prefetch_value
from skadmm.linalg.threads import split_range

_VALUES_PER_BATCH = 2**18
_GATHER_BLOCK_SIZE = 256
_PREFETCH_DISTANCE = 24  # entries


def split_row_batches(n_rows: int, width: int) -> list[slice]:
    """Split the rows into batches whose `width` × `width` systems stay in cache."""
    return split_range(n_rows, -(-n_rows // max(_VALUES_PER_BATCH // width**2, 8)))


def compute_row_moments(
    observed: Any, rows: slice, features: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return ``Σⱼ vvᵀ`` over the entries of each row, with ``v = (featuresⱼ, xⱼ − offsetsⱼ)``.

    That holds the Gram matrix, the right-hand side and the sum of squares of the row's
    regression on the features of its columns.
    """
    indptr = observed.indptr[rows.start : rows.stop + 1].astype(np.intp)
    entries, width = slice(indptr[0], indptr[-1]), features.shape[1] + 1
    moments = np.zeros((len(indptr) - 1, width, width))
    _add_moments(
        indptr - indptr[0],
        observed.indices[entries].astype(np.intp, copy=False),
        observed.data[entries],
        np.ascontiguousarray(features),
        offsets,
        moments,
        np.empty((_GATHER_BLOCK_SIZE, width)),
    )
    return moments


class RowHessians:
    """A different small ``H`` for each row of a batch, given as an array of shape (k, k, n_rows).

    The batch axis is last so that the kernels vectorise over it.
    """

    def __init__(self, grams: np.ndarray):
        self._grams = np.ascontiguousarray(grams)

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return the product of each Hessian with its row of `vectors`."""
        products = np.einsum("ijn,jn->in", self._grams, np.ascontiguousarray(vectors.T))
        return np.ascontiguousarray(products.T)

    def factor(self, shifts: np.ndarray) -> None:
        """Factor each ``H + shift · I``, for `solve`."""
        self._factors = self._grams.copy()
        _factor_cholesky(self._factors, shifts)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Solve each factored system for its row of `vectors`."""
        columns = vectors.T.copy()
        _solve_cholesky(self._factors, columns)
        return columns.T


@kernel
def _add_moments(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    features: np.ndarray,
    offsets: np.ndarray,
    moments: np.ndarray,
    gathered: np.ndarray,
) -> None:
    width = gathered.shape[1]
    for row in range(len(moments)):
        for first in range(indptr[row], indptr[row + 1], len(gathered)):
            count = min(indptr[row + 1] - first, len(gathered))
            for entry in range(count):
                # With many columns, cache misses would otherwise take two thirds of the time.
                ahead = columns[uint64(min(first + entry + _PREFETCH_DISTANCE, len(columns) - 1))]
                prefetch_value(offsets, ahead)
                prefetch_value(features, ahead * (width - 1))
                prefetch_value(features, ahead * (width - 1) + width // 2)
                prefetch_value(features, ahead * (width - 1) + width - 2)
                column = uint64(columns[first + entry])
                for i in range(width - 1):
                    gathered[entry, i] = features[column, i]
                gathered[entry, width - 1] = values[first + entry] - offsets[column]
            # OpenBLAS has kernels for small matrices in dgemm, but not in dsyrk.
            dgemm(
                NO_TRANSPOSE, TRANSPOSE, width, width, count,
                1.0, gathered, width, gathered, width, 1.0, moments[row], width,
            )  # fmt: skip


@kernel
def _factor_cholesky(matrices: np.ndarray, shifts: np.ndarray) -> None:
    """Overwrite each shifted matrix by its lower Cholesky factor, with the diagonal inverted."""
    for i in range(len(matrices)):
        for j in range(i + 1):
            entry, pivot = matrices[i, j], matrices[j, j]
            for k in range(j):
                _subtract_product(entry, matrices[i, k], matrices[j, k])
            if j < i:
                for n in range(len(entry)):
                    entry[n] *= pivot[n]
            else:
                for n in range(len(entry)):  # only rounding can make a pivot negative
                    entry[n] = 1 / np.sqrt(abs(entry[n]) + shifts[n])


@kernel
def _solve_cholesky(factors: np.ndarray, vectors: np.ndarray) -> None:
    """Solve ``LLᵀx = v`` in place, for each column of `vectors`."""
    size = len(factors)
    for i in range(size):
        for j in range(i):
            _subtract_product(vectors[i], factors[i, j], vectors[j])
        for n in range(vectors.shape[1]):
            vectors[i, n] *= factors[i, i, n]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            _subtract_product(vectors[i], factors[j, i], vectors[j])
        for n in range(vectors.shape[1]):
            vectors[i, n] *= factors[i, i, n]


@kernel
def _subtract_product(out: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for n in range(len(out)):
        out[n] -= first[n] * second[n]
