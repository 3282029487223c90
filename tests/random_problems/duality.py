"""Objectives and dual bounds in plain NumPy, for problems that are too large for CVXPY.

Coefficients have one row for each output. Any feasible dual point gives a valid lower bound.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import entr, log_softmax, softmax


@dataclass
class Penalty:
    """``Σ l1 |w| + Σ_g strengths_g ‖w_g‖ + ½ ridge ‖w‖²``. A group spans all the outputs."""

    groups: np.ndarray
    l1: np.ndarray | float = 0.0
    strengths: np.ndarray | float = 0.0
    ridge: float = 0.0
    positive: bool = False

    def _compute_group_norms(self, w):
        return np.sqrt(np.bincount(self.groups, (w**2).sum(axis=0)))

    def __call__(self, w):
        assert not (self.positive and w.min() < 0)
        norms = np.sum(self.l1 * abs(w)) + np.sum(self.strengths * self._compute_group_norms(w))
        return norms + self.ridge * np.sum(w**2) / 2

    def compute_squared_distance(self, negative_gradient):
        """Return the squared distance to the norms' subdifferential at zero."""
        violation = np.maximum(
            (negative_gradient if self.positive else abs(negative_gradient)) - self.l1, 0
        )
        return np.sum(np.maximum(self._compute_group_norms(violation) - self.strengths, 0) ** 2)

    def compute_dual_norm(self, negative_gradient):
        low, high = -200.0, 200.0
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (
                (middle, high)
                if self.compute_squared_distance(negative_gradient / 2**middle)
                else (low, middle)
            )
        return 2**high


class SquaredLoss:
    def __init__(self, targets, normalized_weights):
        self.targets, self.normalized_weights = (
            targets.reshape(len(targets), -1),
            normalized_weights,
        )

    def __call__(self, scores):
        return np.sum(self.normalized_weights @ (self.targets - scores) ** 2) / 2

    def compute_residuals(self, scores, fit_intercept):
        """Return a dual point. With an intercept, its weighted mean must be zero."""
        residuals = self.targets - scores
        return residuals - fit_intercept * (self.normalized_weights @ residuals)

    def compute_dual(self, residuals):
        return np.sum(self.normalized_weights @ (residuals * (self.targets - residuals / 2)))


class LogLoss:
    """With two classes there is one column of scores, that of the second."""

    def __init__(self, labels, normalized_weights):
        self.indicators, self.normalized_weights = (
            np.eye(labels.max() + 1)[labels],
            normalized_weights,
        )
        self.is_binary = labels.max() == 1
        self.targets = self.indicators[:, int(self.is_binary) :]

    def _expand_classes(self, columns, first):
        return np.hstack([first * columns, columns]) if self.is_binary else columns

    def __call__(self, scores):
        logs = log_softmax(self._expand_classes(scores, 0), axis=1)
        return -np.sum(self.normalized_weights @ (self.indicators * logs))

    def compute_residuals(self, scores, fit_intercept):
        probabilities = softmax(self._expand_classes(scores, 0), axis=1)
        for _ in range(8 * fit_intercept):  # Newton's method on the intercepts
            totals = self.normalized_weights @ probabilities
            hessian = np.diag(totals) - (self.normalized_weights * probabilities.T) @ probabilities
            step = np.linalg.lstsq(
                hessian, self.normalized_weights @ self.indicators - totals, rcond=1e-10
            )[0]
            probabilities *= np.exp(step.clip(-1, 1))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        residuals = self.indicators - probabilities
        assert not fit_intercept or abs(self.normalized_weights @ residuals).max() < 1e-12
        return residuals[:, int(self.is_binary) :]

    def compute_dual(self, residuals):
        probabilities = self.indicators - self._expand_classes(residuals, -1)
        return np.sum(self.normalized_weights @ entr(probabilities.clip(0, 1)))


class Problem:
    """``loss(Xw + b) + alpha · penalty(scale · w)``."""

    def __init__(self, X, loss, penalty, fit_intercept=False, standardize=False):
        self.loss, self.penalty, self.fit_intercept = loss, penalty, fit_intercept
        X, normalized_weights = X.astype(float), loss.normalized_weights
        means = normalized_weights @ X
        if sparse.issparse(X):
            self.X, self.offsets = X, np.zeros_like(means)
            variances = normalized_weights @ X.power(2) - means**2
        else:  # centred, so that large means cause no cancellation
            self.offsets = means * fit_intercept
            self.X, variances = X - self.offsets, normalized_weights @ (X - means) ** 2
        self.scale = np.sqrt(np.where(standardize & (variances > 0), variances, 1))

    def _compute_scores(self, coef, intercept):
        return self.X @ coef.T + (intercept + coef @ self.offsets)

    def _compute_negative_gradient(self, residuals):
        return (self.loss.normalized_weights * residuals.T) @ self.X / self.scale

    def compute_alpha_max(self):
        residuals = self.loss.compute_residuals(
            np.zeros(self.loss.targets.shape), self.fit_intercept
        )
        return self.penalty.compute_dual_norm(self._compute_negative_gradient(residuals))

    def compute_objective(self, alpha, coef, intercept):
        coef = np.atleast_2d(coef).astype(float)
        return self.loss(self._compute_scores(coef, intercept)) + alpha * self.penalty(
            coef * self.scale
        )

    def compute_rounding_bound(self, coef, intercept):
        """Bound the second-order increase of the objective from rounding `coef` to its dtype."""
        sizes = abs(self.X) @ abs(coef.T) + abs(coef) @ abs(self.offsets) + abs(intercept)
        return np.sum(self.loss.normalized_weights @ (np.finfo(coef.dtype).eps * sizes) ** 2)

    def compute_lower_bound(self, alpha, coef, intercept):
        """Return the dual objective at the residuals of a solution, made feasible."""
        scores = self._compute_scores(np.atleast_2d(coef).astype(float), intercept)
        residuals = self.loss.compute_residuals(scores, self.fit_intercept)
        negative_gradient, penalty = (
            self._compute_negative_gradient(residuals) / alpha,
            self.penalty,
        )
        bound = self.loss.compute_dual(
            residuals / max(1, penalty.compute_dual_norm(negative_gradient))
        )
        if not penalty.ridge:
            return bound
        conjugate = (
            alpha * penalty.compute_squared_distance(negative_gradient) / (2 * penalty.ridge)
        )  # finite at any point
        return max(bound, self.loss.compute_dual(residuals) - conjugate)
