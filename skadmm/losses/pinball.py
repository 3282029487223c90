"""The losses of quantile regression and of the support vector machine."""

import numpy as np

from skadmm.functions.terms import Terms
from skadmm.losses.base import PiecewiseLinearLoss


class PinballLoss(PiecewiseLinearLoss):
    """``Σ weights_i max(quantile · r_i, (quantile − 1) · r_i)``, with ``r = targets − η``."""

    def __init__(
        self, targets: np.ndarray, weights: np.ndarray, has_intercept: bool, quantile: float
    ):
        self.weights, self._quantile = weights, quantile
        # A mean would cost digits if the targets have outliers.
        self.offsets = np.array([self.find_intercept(targets[0]) if has_intercept else 0.0])
        self.targets = targets[0] - self.offsets
        self.terms = Terms((1 - quantile) * weights, quantile * weights, np.zeros(len(weights)))

    def find_intercept(self, residuals: np.ndarray) -> float:
        """Return the lowest optimal one, so that weights act as repeated rows do."""
        level = self._quantile * (1 - 1e-13)  # rounding in the weights must not break a tie
        if self.weights.min() == self.weights.max():
            rank = int(level * len(residuals))
            return float(np.partition(residuals, rank)[rank])
        order = np.argsort(residuals)
        return float(residuals[order[np.searchsorted(self.weights[order].cumsum(), level)]])


def encode_signs(labels: np.ndarray, output_count: int) -> np.ndarray:
    """Return a row of ±1 for each class against the rest; for one output, that of class 1."""
    return 2.0 * (labels == np.arange(output_count)[:, None] + (output_count == 1)) - 1


class HingeLoss(PinballLoss):
    """``Σ weights_i max(0, 1 − targets_i η_i)``: a quantile of 1 for +1, and of 0 for −1."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, has_intercept: bool):
        self.weights, self.offsets, self.targets = weights, np.zeros(1), targets[0]
        lower = weights * (self.targets > 0)
        self.terms = Terms(weights - lower, lower, np.zeros(len(weights)))
        self._quantile = float(lower.sum())  # the derivative in the intercept depends on no more
