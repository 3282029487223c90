"""Least squares."""

import numpy as np

from skadmm.losses.base import Expansion, SmoothLoss
from skadmm.solver.vectors import ROUNDING


class SquaredError(SmoothLoss):
    """``½ Σ weights_i ‖targets_i − η_i‖²``, for `targets` of shape (n_outputs, n_samples)."""

    is_quadratic = True

    def __init__(self, targets: np.ndarray, weights: np.ndarray, has_intercept: bool):
        self.targets, self.weights, self.offsets = targets, weights, np.zeros(len(targets))
        if has_intercept:  # first by one of its values, so that a constant becomes exactly zero
            origins = targets[:, weights.argmax()]
            self.targets = targets - origins[:, None]
            means = self.targets @ weights
            self.targets -= means[:, None]
            self.offsets = origins + means

    def compute_null_intercepts(self) -> np.ndarray:
        return self.targets @ self.weights

    def expand(self, predictor: np.ndarray) -> Expansion:
        residuals = self.targets - predictor
        weighted = residuals * self.weights
        return Expansion(predictor, float(np.vdot(residuals, weighted)) / 2, weighted, self.weights)

    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        difference = dual - expansion.negative_gradient
        return float(np.vdot(difference, difference / (self.weights + 1e-300))) / 2

    def compute_floor(self, null_value: float, fit_size: float) -> float:
        # The residuals of a perfect fit are the rounding of the predictor. The cap keeps divergent
        # coefficients from inflating that.
        return min((ROUNDING * (np.sqrt(2 * null_value) + fit_size)) ** 2, 1e-13 * null_value)
