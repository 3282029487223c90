"""All the columns of X, with the sample weights."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from skadmm.linalg.csr import Csr
from skadmm.linalg.design.columns import Columns
from skadmm.linalg.design.dense import DenseColumns, correlate_dense
from skadmm.linalg.design.sparse import SparseColumns

_ROUNDING_EPSILONS = 4  # a smaller standard deviation, relative to the mean, is rounding error


class Design:
    """A matrix of any real dtype and layout, which is checked for NaN at first use.

    Parameters
    ----------
    X : ndarray, CSR or CSC matrix of shape (n_samples, n_features)
    sample_weight : ndarray of shape (n_samples,), optional
    has_intercept : bool

    Attributes
    ----------
    weights : ndarray of shape (n_samples,)
        Normalised to sum to one.
    heaviest_row : int
    """

    def __init__(self, X: Any, sample_weight: np.ndarray | None, has_intercept: bool):
        self.X, self.shape, self.has_intercept = X, X.shape, has_intercept
        self.is_sparse = not isinstance(X, np.ndarray)
        self.weights, self.heaviest_row = np.empty(X.shape[0]), 0
        if sample_weight is None:
            self.weights.fill(1 / X.shape[0])
        else:
            self.heaviest_row = int(sample_weight.argmax())
            np.divide(sample_weight, sample_weight[self.heaviest_row], out=self.weights)
            self.weights /= self.weights.sum()
        self._is_checked = False

    @cached_property
    def _compressed(self) -> Csr:
        """X, or its transpose if X is CSC."""
        X = self.X
        data = X.data.astype(np.float64, copy=False)
        return Csr(data, X.indices, X.indptr, X.shape[X.format == "csr"])

    def correlate(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``vectors @ X``, in one pass."""
        count = len(vectors)
        if not (self._is_checked or self.is_sparse or vectors[0].all()):
            vectors = np.vstack([vectors, np.ones(self.shape[0])])  # BLAS may skip 0 · NaN
        if not self.is_sparse:
            products = correlate_dense(self.X, vectors)
        elif self.X.format == "csr":
            products = self._compressed.correlate(vectors)
        else:
            products = self._compressed.multiply(vectors)
        if not self._is_checked:
            self.check_finite(products)
            self._is_checked = True
        return products[:count]

    def take(self, indices: np.ndarray, *, is_shifted: bool = False) -> Columns:
        """Return these columns, which may repeat. They are shifted if there is an intercept."""
        origin_rows = None
        if is_shifted or self.has_intercept:
            # The median of three values is seldom an outlier, whose shift would cost digits.
            origin_rows = np.array([0, self.shape[0] // 2, self.shape[0] - 1])
            origin_rows[self.weights[origin_rows] < 1e-3 / self.shape[0]] = self.heaviest_row
        if not self.is_sparse:
            return DenseColumns(self.X, indices, origin_rows)
        distinct, copies = np.unique(indices, return_inverse=True)
        distinct = indices if len(distinct) == len(indices) else distinct
        if self.X.format == "csr":
            matrix = self._compressed.take_columns(distinct)
        else:
            matrix = self._compressed.transpose_rows(distinct)
        if distinct is not indices:
            matrix = Csr.from_scipy(matrix.to_scipy()[:, copies])
        return SparseColumns(matrix, self.weights, origin_rows)

    @cached_property
    def deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """The divisors that standardise the columns, and the mask of constant columns."""
        columns = self.take(np.arange(self.shape[1]), is_shifted=True)
        with np.errstate(over="ignore", invalid="ignore"):
            means, squares = columns.compute_moments(self.weights)
        self.check_finite(squares)
        check_underflow(squares, means)
        deviations = np.sqrt(np.maximum(squares - means * means, 0))
        is_constant = find_constant_columns(deviations, means + columns.origin, self.X.dtype)
        return np.where(is_constant, 1.0, deviations), is_constant

    def check_finite(self, products: np.ndarray) -> None:
        """Raise a ValueError that names the cause if `products`, made from X, are not finite."""
        if not np.isfinite(products).all():
            values = self.X.data if sparse.issparse(self.X) else self.X
            assert_all_finite(values, input_name="X", estimator_name="skadmm")
            raise ValueError("X or y holds values too large to square in float64. Rescale them.")


def check_underflow(squares: np.ndarray, products: np.ndarray) -> None:
    """Reject columns whose `squares` all underflow, although their `products` are not zero."""
    if squares[squares.argmax()] < 1e-300 and products.any():
        raise ValueError("X is too small to square in float64. Rescale it.")


def find_constant_columns(deviations: np.ndarray, means: np.ndarray, dtype: Any) -> np.ndarray:
    """Return the mask of the columns whose spread is within the rounding of their `dtype`."""
    epsilon = np.finfo(np.float32 if dtype == np.float32 else np.float64).eps
    return deviations <= _ROUNDING_EPSILONS * epsilon * np.abs(means)
