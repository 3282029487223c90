"""The log loss of two or more classes, without overflow or cancellation."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from skadmm._jit import kernel
from skadmm.losses.base import Expansion, SmoothLoss
from skadmm.losses.elementary import compute_exponentials
from skadmm.losses.elementwise import (
    BINOMIAL,
    LARGEST_MARGIN,
    MIN_PROBABILITY,
    UNDERFLOW,
    ElementwiseLoss,
)
from skadmm.solver.vectors import clip


class _LogLoss(SmoothLoss):
    """``−Σ weights_i log P(labels_i | η_i)``, for one row of labels that count from zero."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, class_count: int):
        self.weights, self.offsets = weights, np.zeros(1 if class_count == 2 else class_count)
        totals = np.bincount(targets[0], weights, class_count)
        self._log_priors = np.log(np.maximum(totals, np.exp(-LARGEST_MARGIN)))

    def _divide_by_weights(self, dual: np.ndarray) -> np.ndarray:
        return dual / (self.weights + 1e-300)

    def compute_max_scale(self, dual: np.ndarray) -> float:
        return 1 / max(1, (1 + 1e-15) * self._divide_by_weights(np.abs(dual)).max())


class BinomialLoss(_LogLoss):
    """The predictor is the log odds of the second class."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, has_intercept: bool):
        super().__init__(targets, weights, 2)
        self._signs = 2.0 * targets[0] - 1
        self.compiled: ElementwiseLoss = ElementwiseLoss(BINOMIAL, weights, self._signs, weights)

    def compute_null_intercepts(self) -> np.ndarray:
        return self._log_priors[1:] - self._log_priors[0]

    def expand(self, predictor: np.ndarray) -> Expansion:
        return self.compiled.expand(predictor)

    def saturate(self, predictor: np.ndarray, cutoff: float) -> np.ndarray | None:
        is_saturated = predictor * self._signs > -np.log(cutoff)
        return (
            np.where(is_saturated, LARGEST_MARGIN * self._signs, predictor)
            if is_saturated.any()
            else None
        )

    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        misses = self._divide_by_weights(dual[0] * self._signs)
        if misses.min() < -UNDERFLOW or misses.max() > 1:
            return np.inf
        logs = np.log(np.maximum(misses, 1e-300)), np.log1p(-np.minimum(misses, 1 - 2e-16))
        conjugate = (misses * logs[0] + (1 - misses) * logs[1]) @ self.weights
        return expansion.value + float(conjugate + np.vdot(dual, expansion.predictor))


class MultinomialLoss(_LogLoss):
    """The predictor has a row of scores for each class."""

    is_shift_invariant = True

    def __init__(
        self, targets: np.ndarray, weights: np.ndarray, has_intercept: bool, class_count: int
    ):
        super().__init__(targets, weights, class_count)
        self._true_indices = targets[0] * len(weights) + np.arange(len(weights))  # in flat scores
        flows = np.empty((2, class_count))
        self.compiled: Softmax = Softmax(
            weights, targets[0].astype(np.intp), int(self._log_priors.argmax()), flows
        )

    def compute_null_intercepts(self) -> np.ndarray:
        return self._log_priors

    def expand(self, predictor: np.ndarray) -> Expansion:
        count = len(predictor)
        gradient, curvature = (
            np.empty(predictor.shape),
            np.empty((2 * count + 2, len(self.weights))),
        )
        value = _evaluate_softmax(
            self.compiled, np.ascontiguousarray(predictor), gradient, curvature
        )
        return Expansion(predictor, value, gradient, curvature[:count], curvature[count:-2])

    def saturate(self, predictor: np.ndarray, cutoff: float) -> np.ndarray | None:
        is_saturated = predictor.take(self._true_indices) - predictor > -np.log(
            cutoff / len(predictor)
        )
        return predictor - LARGEST_MARGIN * is_saturated if is_saturated.any() else None

    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        probabilities, predictor = self._divide_by_weights(-dual), expansion.predictor
        probabilities.put(self._true_indices, 0.0)
        misses = probabilities.sum(axis=0)
        if probabilities.min() < -UNDERFLOW or misses.max() > 1 + 1e-15:
            return np.inf
        entropy = xlogy(probabilities, np.abs(probabilities) + 1e-300).sum(axis=0)
        entropy += (1 - misses) * np.log1p(-np.minimum(misses, 1 - 2e-16))
        margins = predictor.take(self._true_indices) - predictor
        return expansion.value + float(
            (entropy + (probabilities * margins).sum(axis=0)) @ self.weights
        )


class Softmax(NamedTuple):
    """`MultinomialLoss` as a `CompiledLoss`. Its curvature is the diagonal above the couplings."""

    weights: np.ndarray
    labels: np.ndarray
    largest_class: int
    flows: np.ndarray  # scratch space, of shape (2, n_classes)

    def evaluate_loss(
        self, predictor: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> float:
        return _evaluate_softmax(self, predictor, gradient, curvature)

    def multiply_curvature(
        self, curvature: np.ndarray, output: int, vector: np.ndarray, out: np.ndarray
    ) -> None:
        own = curvature[len(out) + output]
        for k in range(len(out)):
            other = curvature[len(out) + k]
            for i in range(len(vector)):
                out[k, i] = vector[i] * (curvature[k, i] if k == output else -own[i] * other[i])

    def balance_dual(self, dual: np.ndarray) -> float:
        """Balance each class by reducing the probability that it exchanges with the largest."""
        _, labels, largest, flows = self
        worst = 0.0
        for k in range(len(dual)):
            total = outflow = inflow = 0.0
            for i in range(len(labels)):
                total += dual[k, i]
                outflow -= dual[largest, i] * (labels[i] == k)
                inflow -= dual[k, i] * (labels[i] == largest)
            fraction = 0.0 if k == largest else total / outflow if total > 0 else -total / inflow
            flows[0, k], flows[1, k] = fraction * (total > 0), fraction * (total < 0)
            worst = worst if fraction <= worst else fraction
        for i in range(len(labels)):
            label = labels[i]
            for k in range(len(dual)) if label == largest else range(largest, largest + 1):
                change = dual[k, i] * (flows[1, k] if label == largest else flows[0, label])
                dual[k, i] -= change
                dual[label, i] += change
        return worst


@kernel
def _evaluate_softmax(
    loss: Softmax, predictor: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
) -> float:
    (weights, labels, _, _), (count, length) = loss, predictor.shape
    # `excess` is the sum of the terms less the largest, which is 1. From it, 1 − p does not cancel.
    maxima, excess, value = curvature[-2], curvature[-1], 0.0
    for i in range(length):
        maxima[i], excess[i] = -np.inf, -1.0
    for k in range(count):
        for i in range(length):
            maxima[i] = maxima[i] if predictor[k, i] <= maxima[i] else predictor[k, i]
    for k in range(count):
        for i in range(length):
            shifted = clip(predictor[k, i] - maxima[i], -LARGEST_MARGIN, 0.0)
            gradient[k, i] = compute_exponentials(shifted)[0]
            excess[i] += np.floor(gradient[k, i])
    for k in range(count):
        for i in range(length):
            excess[i] += 0.0 if gradient[k, i] == 1 else gradient[k, i]
    increments = maxima
    for i in range(length):
        value += weights[i] * (maxima[i] - predictor[labels[i], i] + np.log1p(excess[i]))
        increments[i] = clip(MIN_PROBABILITY - gradient[labels[i], i], 0.0, 1.0)
    for k in range(count):
        terms, diagonal, couplings = gradient[k], curvature[k], curvature[count + k]
        for i in range(length):
            term, is_true = terms[i], labels[i] == k
            others = excess[i] if term == 1 else 1 - term + excess[i]
            factor = weights[i] / (1 + excess[i])
            terms[i] = factor * (others if is_true else -term)
            term, others = term + is_true * increments[i], others + (not is_true) * increments[i]
            root = np.sqrt(weights[i]) / (term + others)
            diagonal[i], couplings[i] = term * others * root * root, term * root
    return value
