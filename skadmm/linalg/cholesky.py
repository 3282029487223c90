"""Cholesky factors of shifted positive semi-definite matrices, by direct calls to LAPACK."""

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs


class Cholesky:
    """The factor of ``matrix + diag(shift)``.

    Where rounding makes that sum indefinite, the shift is raised until it is not.
    """

    def __init__(self, matrix: np.ndarray, shift: float | np.ndarray):
        for ridge in (0.0, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5, 1e-3):
            shifted = np.array(matrix, np.float64, order="C")
            diagonal = shifted.reshape(-1)[:: len(shifted) + 1]
            diagonal += shift
            if ridge:
                is_relative = (diagonal > 0) & (ridge < 1e-5)  # small entries may be rounding alone
                diagonal += ridge * np.where(is_relative, diagonal, diagonal.max())
            self._lower, failed = dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)
            if not failed:
                return
        raise np.linalg.LinAlgError("The matrix is not positive semi-definite.")

    def compute_inverse(self) -> np.ndarray:
        """Return the inverse of the shifted matrix."""
        lower = dpotri(self._lower, lower=True)[0]
        return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """Solve for one vector, or for each row of a batch."""
        if rhs.size > len(self._lower):
            return dpotrs(self._lower, rhs.T, lower=True)[0].T
        # For one vector, LAPACK's routine takes up to three times as long as these two calls.
        # By position, which is faster: incx, offx, lower, trans, diag, overwrite_x.
        half = dtrsv(self._lower, rhs.ravel(), 1, 0, 1)
        return dtrsv(self._lower, half, 1, 0, 1, 1, 0, 1).reshape(rhs.shape)
