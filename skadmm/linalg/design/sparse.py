"""Columns of a sparse X, which stay sparse."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from skadmm.linalg.csr import Csr
from skadmm.linalg.design.columns import Columns
from skadmm.linalg.threads import split_range

_TIME_PER_ENTRY, _TIME_PER_PAIR = 1.2, 0.9  # nanoseconds
_MOSTLY_MEAN = 0.9  # of a column's mean square


class SparseColumns(Columns):
    """The columns by rows. Only mostly filled ones, whose mean dwarfs their spread, are shifted."""

    def __init__(self, matrix: Csr, weights: np.ndarray, origin_rows: np.ndarray | None):
        self.shape, self.origin = (matrix.height, matrix.width), np.zeros(matrix.width)
        if origin_rows is not None:
            means, squares = matrix.compute_moments(weights)
            is_shifted = (means * means > _MOSTLY_MEAN * squares) | (squares == np.inf)
            if is_shifted.any():
                array = matrix.to_scipy()
                self.origin = is_shifted * np.median(array[origin_rows].toarray(), axis=0)
                shifts = sparse.csr_array(weights[:, None] > 0) @ sparse.csr_array(
                    self.origin[None]
                )
                matrix = Csr.from_scipy(array - shifts)
        self.matrix, lengths = matrix, matrix.lengths.astype(np.float64)
        self.density = len(matrix.data) / (matrix.height * matrix.width)
        self.product_time = _TIME_PER_ENTRY * (len(matrix.data) + 4 * matrix.height)
        self.gram_time = _TIME_PER_PAIR * float(lengths @ lengths) + self.product_time

    def multiply(self, coefs: np.ndarray) -> np.ndarray:
        return self.matrix.multiply(coefs)

    def correlate(self, vectors: np.ndarray) -> np.ndarray:
        return self.matrix.correlate(vectors)

    def multiply_gram(self, weights: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        return self.matrix.multiply_gram(weights, coefs)

    def compute_moments(self, weights: np.ndarray) -> np.ndarray:
        return self.matrix.compute_moments(weights)

    def compute_gram(
        self,
        weights: np.ndarray,
        vectors: np.ndarray,
        first: int = 0,
        *,
        is_approximate: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.matrix.compute_gram(weights, first), self.correlate(vectors)

    def take_rows(self, rows: slice) -> np.ndarray:
        return self.matrix.to_scipy()[rows].toarray()

    def iterate_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        height, width = self.shape
        for rows in split_range(height, height // max(2 * width, 1000)):
            yield rows, self.take_rows(rows)

    def densify(
        self, row_factors: np.ndarray, means: np.ndarray, factors: np.ndarray, dtype: type
    ) -> np.ndarray:
        out = self.matrix.densify()
        out -= means
        out *= factors
        out *= row_factors[:, None]
        return out.astype(dtype, copy=False)
