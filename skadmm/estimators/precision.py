"""Tests of whether rounding a solution to float32 keeps its duality gap valid."""

from typing import Any

import numpy as np
from scipy import sparse

from skadmm.problems.linear.regularizer import Regularizer

_FLOAT32 = np.finfo(np.float32)
_SAMPLED_ROW_COUNT = 64


class RowRecorder(Regularizer):
    """Collects the terms ``Σ weights_i |(matrix w)_i|`` of a model."""

    @property
    def has_rows(self) -> bool:
        """Whether the model has any such term."""
        return bool(self._penalty_rows)

    def compute_rounding_cost(self, coefs: np.ndarray) -> np.ndarray:
        """Return the penalty on the zeros of ``matrix w`` that float32 makes non-zero.

        On the other rows, the loss cancels the change to first order.
        """
        vectors = coefs.reshape(-1, coefs.shape[-1])
        errors, costs = vectors - vectors.astype(np.float32), np.zeros(len(vectors))
        for matrix, weights in self._penalty_rows:
            changes = np.abs(matrix.multiply(errors))
            costs += (changes * (np.abs(matrix.multiply(vectors)) <= changes)) @ weights
        return costs.reshape(coefs.shape[:-1])


def estimate_prediction_errors(X: Any, coefs: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Return the error in ``Xw + b`` from rounding to float32; infinity if out of its range."""
    coefs, intercepts = np.abs(coefs), np.abs(intercepts)
    magnitudes = np.append(coefs[coefs > 0], intercepts[intercepts > 0])
    if (magnitudes < _FLOAT32.tiny).any() or (magnitudes > _FLOAT32.max).any():
        return np.full(intercepts.shape, np.inf)
    # The terms of x·w + b round independently, so the error is about ‖(x ∘ w, b)‖₂ eps / 2.
    support = np.flatnonzero(coefs.any(axis=(0, 1)))
    terms = coefs[..., support] * _estimate_column_magnitudes(X, support)
    return np.hypot(np.linalg.norm(terms, axis=-1), intercepts) * _FLOAT32.eps / 2


def _estimate_column_magnitudes(X: Any, columns: np.ndarray) -> np.ndarray:
    """Return the mean absolute value of ``X[:, columns]`` over evenly spaced rows."""
    rows = slice(None, None, max(X.shape[0] // _SAMPLED_ROW_COUNT, 1))
    is_csc = sparse.issparse(X) and X.format == "csc"
    sample = X[:, columns][rows] if is_csc else X[rows][:, columns]
    return np.ravel(abs(sample).mean(axis=0, dtype=np.float64))
