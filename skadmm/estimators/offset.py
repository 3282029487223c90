"""``offset_column``: the loss adds the column to the predictor, and the solver excludes it."""

from typing import Any

import numpy as np
from scipy import sparse

from skadmm.linalg.csr import Csr
from skadmm.problems.linear.problem import Fits, LinearProblem
from skadmm.problems.linear.regularizer import Regularizer


def read_offset(X: Any, index: int) -> np.ndarray:
    """Return column `index` of a checked X, in float64."""
    offset = (X[:, [index]].toarray()[:, 0] if sparse.issparse(X) else X[:, index]).astype(float)
    if not (is_finite := np.isfinite(offset)).all():
        raise ValueError(
            f"offset_column must not contain NaN or infinity; got {offset[is_finite.argmin()]}. "
            "For a log exposure, drop the rows whose exposure is zero."
        )
    return offset


class OffsetRegularizer(Regularizer):
    """Fixes the variable of column `index` at zero, whatever bounds are given for it."""

    def __init__(self, column_count: int, index: int):
        super().__init__(column_count)
        self._is_offset = np.arange(column_count) == index
        self.add_bounds(-np.inf, np.inf)

    def add_bounds(self, lower: np.ndarray | float, upper: np.ndarray | float) -> None:
        super().add_bounds(*(np.where(self._is_offset, 0.0, side) for side in (lower, upper)))

    def add_rows(self, matrix: Csr, weights: np.ndarray) -> None:
        super().add_rows(self._reject_offset(matrix, "penalty"), weights)

    def add_constraints(self, matrix: Csr, lower: np.ndarray, upper: np.ndarray) -> None:
        super().add_constraints(self._reject_offset(matrix, "constraints"), lower, upper)

    def _reject_offset(self, matrix: Csr, parameter: str) -> Csr:
        if self._is_offset[matrix.indices].any():
            raise ValueError(
                f"{parameter} refers to offset_column (index {self._is_offset.argmax()}), whose "
                "coefficient is fixed at 1. Omit that column, or set its matrix entries to zero."
            )
        return matrix


class OffsetProblem(LinearProblem):
    """Reports a coefficient of 1 for column `index`."""

    def __init__(self, index: int, *arguments: Any):
        super().__init__(*arguments)
        self._offset_index = index

    def solve(self, *arguments: Any, **options: Any) -> Fits:
        fits = super().solve(*arguments, **options)
        fits.coefs[..., self._offset_index] = 1
        return fits
