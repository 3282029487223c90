"""``rho (H + rho I)⁻¹`` in float32, held explicitly so that a batch needs only matrix products."""

import numpy as np
from scipy.linalg.lapack import spotrf, strtri

from skadmm.linalg.design.products import compute_gram


class InverseSystem:
    """`matrix` is ``H`` in float32 or, unless `is_gram`, a wide ``F`` with ``H = FᵀF``.

    Attributes
    ----------
    rho : float
        That of the last `invert`.
    """

    def __init__(self, matrix: np.ndarray, is_gram: bool):
        self._root, self.rho = None if is_gram else matrix, 0.0
        self._gram = matrix if is_gram else compute_gram(matrix.T)

    def invert(self, rho: float) -> bool:
        """Return False if rounding makes the shifted matrix indefinite."""
        shifted = self._gram.copy()
        shifted.reshape(-1)[:: len(shifted) + 1] += rho
        factor, status = spotrf(shifted.T, lower=True, overwrite_a=True)
        half = strtri(factor, lower=True, overwrite_c=True)[0]
        self._inverse, self.rho = np.dot(half.T, half), rho
        if self._root is None:
            self._inverse *= rho
        return status == 0

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return the product with each row of `vectors`."""
        if self._root is None:
            return np.dot(vectors, self._inverse)
        return vectors - np.dot(np.dot(np.dot(vectors, self._root.T), self._inverse), self._root)
