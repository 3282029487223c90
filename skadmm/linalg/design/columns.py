"""The interface of a subset of the columns of X."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np


class Columns(ABC):
    """``B = X[:, indices] − origin``, in float64. Vectors come in batches, one to a row.

    Subtracting ``μμᵀ`` from a raw Gram matrix loses every digit when a column's mean dwarfs its
    spread. So with an intercept, such a column is first shifted by one of its own values. That also
    makes a constant column exactly zero.

    Attributes
    ----------
    shape : tuple of int
    origin : ndarray of shape (n_columns,)
    product_time, gram_time : float
        Estimates for `multiply_gram` with one vector and for `compute_gram`, in nanoseconds.
    """

    shape: tuple[int, int]
    origin: np.ndarray
    product_time: float
    gram_time: float

    @property
    def is_small(self) -> bool:
        """Whether a product costs less than an interpreted iteration around it."""
        return self.product_time < 3e4

    @abstractmethod
    def multiply(self, coefs: np.ndarray) -> np.ndarray:
        """Return ``coefs @ Bᵀ``."""

    @abstractmethod
    def correlate(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``vectors @ B``."""

    @abstractmethod
    def multiply_gram(self, weights: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        """Return ``coefs @ Bᵀ diag(weights) B``."""

    @abstractmethod
    def compute_moments(self, weights: np.ndarray) -> np.ndarray:
        """Return ``weights @ B`` above ``weights @ B²``."""

    @abstractmethod
    def compute_gram(
        self,
        weights: np.ndarray,
        vectors: np.ndarray,
        first: int = 0,
        *,
        is_approximate: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``Bᵀ diag(weights) B`` from row `first` on, and ``vectors @ B``, in one pass.

        If `is_approximate`, the first may have only the digits of float32.
        """

    @abstractmethod
    def take_rows(self, rows: slice) -> np.ndarray:
        """Return a few rows of ``B``, as an array."""

    @abstractmethod
    def iterate_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield ranges of rows, each with its dense part of ``B``."""

    @abstractmethod
    def densify(
        self, row_factors: np.ndarray, means: np.ndarray, factors: np.ndarray, dtype: type
    ) -> np.ndarray:
        """Return ``diag(row_factors) (B − means) diag(factors)``, in C order."""
