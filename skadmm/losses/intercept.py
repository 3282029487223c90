"""The best constant predictor of a smooth loss that has no closed form for it."""

import numpy as np

from skadmm.losses.base import SmoothLoss

_MAX_STEPS = 300


def find_null_intercept(loss: SmoothLoss, start: float, unit: float) -> np.ndarray:
    """Find the root of the derivative by Newton's method, with steps of order `unit` at first.

    A step that does not contract is replaced by bisection, or by doubling if there is no bracket.
    """
    intercept, low, high, length = start, -np.inf, np.inf, unit
    for _ in range(_MAX_STEPS):
        expansion = loss.expand(np.full((1, len(loss.weights)), intercept))
        total = expansion.negative_gradient.sum()
        if abs(total) <= 1e-15 * np.abs(expansion.negative_gradient).sum() or not expansion.value:
            break
        low, high = (intercept, high) if total > 0 else (low, intercept)
        step = total / expansion.hessian_diagonal.sum()
        if not abs(step) < min(length / 2, high - low):
            step = np.copysign(2 * length if high - low == np.inf else (high - low) / 2, total)
        intercept, length = intercept + step, abs(step)
        if length <= 1e-15 * (abs(intercept) + unit):
            break
    return np.array([intercept])
