"""The Poisson, Gamma and Tweedie deviances, with a log link."""

import numpy as np
from scipy.special import xlog1py

from skadmm.losses.base import Expansion, SmoothLoss
from skadmm.losses.elementwise import MAX_EXPONENT, TWEEDIE, UNDERFLOW, ElementwiseLoss


def compute_half_deviances(predictor: np.ndarray, y: np.ndarray, power: float) -> np.ndarray:
    """Return half the unit deviance at ``μ = exp(predictor)``, with ``μ`` at least ``eps · y``.

    Without that bound, a fold trained on zeros would absorb all the digits of a mean score.
    """
    references = np.where(y > 0, y, y.max() or 1.0)
    log_ratios = (predictor - np.log(references)).clip(np.where(y > 0, -36, -np.inf), MAX_EXPONENT)
    first, second = (
        np.expm1(rate * log_ratios) / rate if rate else log_ratios
        for rate in (2 - power, 1 - power)
    )
    return references ** (2 - power) * (first - np.where(y > 0, second, -1 / (2 - power or 1)))


class TweedieLoss(SmoothLoss):
    """Half the mean deviance at ``exp(η)``, for ``1 ≤ power ≤ 2``: 1 is Poisson and 2 is Gamma.

    With ``t = η − log y``, a sample costs ``y^a ((e^(at) − 1) / a − (e^(bt) − 1) / b)`` for the
    rates ``a = 2 − power`` and ``b = 1 − power``. If ``y = 0``, only ``e^(aη) / a`` remains.
    """

    def __init__(self, targets: np.ndarray, weights: np.ndarray, has_intercept: bool, power: float):
        y, self.weights, self._rates = targets[0], weights, (2 - power, 1 - power)
        mean = y @ weights
        references = np.where(y > 0, y, mean or 1.0)
        # If y is all zero, the infimum is at −∞. At this intercept, the loss rounds to zero.
        self._null_intercepts = np.array([np.log(mean) if mean else -40 / (2 - power)])
        self.offsets = self._null_intercepts * bool(has_intercept and mean)
        self._log_targets = np.log(references) - self.offsets
        scales = weights * references ** (2 - power)
        self._scales, self._zero_scales = (scales, scales * (y > 0)), scales * (y == 0)
        self.compiled: ElementwiseLoss = ElementwiseLoss(
            TWEEDIE, scales, self._log_targets, self._scales[1], float(power)
        )

    def compute_null_intercepts(self) -> np.ndarray:
        return self._null_intercepts - self.offsets

    def expand(self, predictor: np.ndarray) -> Expansion:
        return self.compiled.expand(predictor)

    def saturate(self, predictor: np.ndarray, cutoff: float) -> np.ndarray | None:
        rate = self._rates[0] or 1.0
        is_saturated = (self._zero_scales > 0) & (
            rate * (predictor + self.offsets) < np.log(cutoff)
        )
        return predictor - MAX_EXPONENT / rate * is_saturated if is_saturated.any() else None

    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        """Split the dual between the two exponentials by curvature, which bounds the conjugate."""
        log_ratios, gap = expansion.predictor[0] - self._log_targets, 0.0
        steps = (expansion.negative_gradient[0] - dual[0]) / (expansion.hessian_diagonal + 1e-300)
        for rate, scales in zip(self._rates, self._scales, strict=True):
            if rate:
                if np.max(rate * log_ratios * (scales > 0)) > MAX_EXPONENT:
                    return np.inf  # `expansion` holds a clipped exponential, not the loss
                ratios = rate * steps * (scales > 0)
                terms = scales * (np.exp(np.minimum(rate * log_ratios, MAX_EXPONENT)) + UNDERFLOW)
                if (terms * (1 + ratios) < -1e-15 * np.minimum(scales, scales.mean())).any():
                    return np.inf
                ratios = np.maximum(ratios, -1)
                deficits = np.maximum(np.log(UNDERFLOW) - rate * log_ratios, 0)  # lost in `terms`
                entropies = xlog1py(1 + ratios, ratios) - ratios + (1 + ratios) * deficits
                gap += terms @ entropies / abs(rate)
        return float(gap)
