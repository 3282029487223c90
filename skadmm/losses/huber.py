"""Losses that are quadratic on an interval and linear outside it."""

import numpy as np

from skadmm.losses.base import Expansion, SmoothLoss
from skadmm.losses.elementwise import (
    HUBER,
    LARGEST_MARGIN,
    MIN_CURVATURE,
    SQUARED_HINGE,
    ElementwiseLoss,
)
from skadmm.losses.intercept import find_null_intercept

# While the dual estimate is wrong, these keep the curvature of a linear piece away from zero.
_MISMATCH_WEIGHT, _DECAY, _FIXED_CURVATURE = 0.03, 0.3, 0.1


class HuberLoss(SmoothLoss):
    """``Σ weights_i huber(delta, targets_i − η_i)``.

    With few samples on the quadratic piece, the true Hessian is singular and Newton steps cross one
    breakpoint at a time. The curvature is therefore that of the primal-dual Newton method
    (Hintermüller and Stadler, 2006): ``(delta − q · sign r) / |r|`` on a linear piece, where ``q``
    is the derivative that the previous expansion predicts. It tends to zero as the steps converge.
    Without `tracks_dual`, it is a fixed fraction of the secant, so that `expand` has no state.
    """

    def __init__(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        has_intercept: bool,
        delta: float,
        tracks_dual: bool = True,
    ):
        self.weights, self._delta, self._tracks_dual = weights, delta, tracks_dual
        median = np.quantile(targets[0], 0.5, weights=weights, method="inverted_cdf")
        self.offsets = np.array([median * has_intercept])
        self._targets = targets[0] - self.offsets
        self.compiled: ElementwiseLoss = ElementwiseLoss(
            HUBER, weights, self._targets, weights, float(delta)
        )
        self._previous: tuple = 0.0, 0.0, 0.0  # residuals, derivatives and curvatures
        self.predictor_unit = unit = float(np.abs(self._targets) @ weights) or 1.0
        self.curved_fraction = min(delta / unit, 1.0)
        self._null_intercepts = find_null_intercept(self, 0, unit) if has_intercept else np.zeros(1)
        self._previous = 0.0, 0.0, 0.0

    def compute_null_intercepts(self) -> np.ndarray:
        return self._null_intercepts

    def expand(self, predictor: np.ndarray) -> Expansion:
        residuals, delta = self._targets - predictor[0], self._delta
        slopes = residuals.clip(-delta, delta)
        last_residuals, last_slopes, last_curvatures = self._previous
        predicted = (last_slopes + last_curvatures * (residuals - last_residuals)) / delta
        signs, secants = slopes / delta, delta / np.maximum(np.abs(residuals), delta)
        mismatch = min(np.abs(predicted - signs).max(), 2.0)
        factors = 1 + _MISMATCH_WEIGHT * mismatch - predicted * signs
        factors = np.maximum(factors, _DECAY * last_curvatures / secants).clip(MIN_CURVATURE, 2)
        factors = factors if self._tracks_dual else _FIXED_CURVATURE
        curvatures = np.where(secants == 1, 1, factors * secants)
        self._previous = residuals, slopes, curvatures
        return self.compiled.expand(predictor)._replace(hessian_diagonal=curvatures * self.weights)

    def compute_max_scale(self, dual: np.ndarray) -> float:
        return 1 / max(1, np.max(np.abs(dual) / (self.weights + 1e-300)) / self._delta)

    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        residuals, delta = self._targets - expansion.predictor[0], self._delta
        slopes, duals = residuals.clip(-delta, delta), dual[0] / (self.weights + 1e-300)
        if np.abs(duals).max() > delta * (1 + 1e-14):
            return np.inf
        differences = slopes - duals
        return float((differences * (differences / 2 + residuals - slopes)) @ self.weights)


class SquaredHingeLoss(SmoothLoss):
    """``Σ weights_i max(0, 1 − targets_i η_i)²``, for `targets` of ±1."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, has_intercept: bool):
        self.weights, self.offsets, self._signs = weights, np.zeros(1), targets[0]
        self.compiled: ElementwiseLoss = ElementwiseLoss(
            SQUARED_HINGE, weights, self._signs.astype(float), weights
        )

    def compute_null_intercepts(self) -> np.ndarray:
        return np.array([self._signs @ self.weights])

    def expand(self, predictor: np.ndarray) -> Expansion:
        """Beyond the margin, the floor on the curvature decays, or an outlier would dominate it."""
        expansion = self.compiled.expand(predictor)
        excesses = (self._signs * predictor[0] - 1).clip(0, LARGEST_MARGIN)
        return expansion._replace(hessian_diagonal=expansion.hessian_diagonal * np.exp(-excesses))

    def saturate(self, predictor: np.ndarray, cutoff: float) -> np.ndarray | None:
        is_saturated = predictor * self._signs > 1 - np.sqrt(cutoff)
        limits = np.where(is_saturated, LARGEST_MARGIN * self._signs, predictor)
        return limits if is_saturated.any() else None

    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        residuals = 1 - self._signs * expansion.predictor[0]
        duals = dual[0] * self._signs / (2 * self.weights + 1e-300)
        if duals.min() < -1e-15 * duals.max():
            return np.inf
        deficits = np.maximum(residuals, 0)
        return float(
            ((deficits - duals) ** 2 + 2 * abs(duals) * (deficits - residuals)) @ self.weights
        )
