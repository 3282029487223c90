"""The default weight of a trend: Mallows' Cp with a separate noise variance for each sample.

The estimated risk is ``‖y − trend‖² + c Σ leverage[i] · variance[i]``. A knot in a noisy region or
at an outlier thus costs more than a knot elsewhere.
"""

import numpy as np
from scipy.ndimage import convolve1d

from skadmm.problems.signal.noise import estimate_sample_noise
from skadmm.problems.signal.trend import TrendProblem, solve_trend
from skadmm.solver import Settings

# Equals 3.1 σ² per knot in Gaussian noise. The unbiased value is 2 σ², but the minimum is flat,
# and oversmoothing adds less error than undersmoothing.
_COMPLEXITY_FACTOR = 4
_WINDOW_LENGTH = 5  # of the moving average that turns squared noise samples into variances
_MIN_RELATIVE_WEIGHT = 1e-6  # without noise, the penalty must still determine the missing values


def choose_trend_weight(problem: TrendProblem) -> float:
    """Return the weight of least estimated risk on a geometric grid.

    The result is 0 only for a signal without noise and without missing values.
    """
    is_observed = problem.is_observed
    noise = estimate_sample_noise(problem.y[is_observed], problem.positions[is_observed])
    if is_observed.all() and not noise.any():
        return 0.0
    variances = np.zeros_like(problem.y)
    # The sample weights are taken as inverse variances, up to a slowly varying factor.
    window, deviations = np.ones(_WINDOW_LENGTH), problem.sample_weights[is_observed] ** -0.5
    variances[is_observed] = convolve1d(noise**2, window) / convolve1d(deviations**2, window)
    weight = max(float(noise.sum() / deviations.sum()), _MIN_RELATIVE_WEIGHT * problem.scale)
    best_weight, best_risk = weight, np.inf
    while True:
        result, knots = solve_trend(problem, weight, Settings())
        squared_error = 2 * problem.compute_loss(result.values - problem.polynomial)
        complexity = _sum_basis_variances(problem, knots, variances)
        if (risk := squared_error + _COMPLEXITY_FACTOR * complexity) < best_risk:
            best_weight, best_risk = weight, risk
        # squared_error increases with the weight, so it bounds the risk of every larger weight.
        if squared_error >= best_risk or weight >= problem.max_weight:
            return best_weight
        weight *= 1.6 ** (problem.order + 1)


def _sum_basis_variances(problem: TrendProblem, knots: np.ndarray, variances: np.ndarray) -> float:
    """Approximate ``leverage @ variances`` for the projection onto the splines with these `knots`.

    Each discrete B-spline has one degree of freedom, spread uniformly over its support.
    """
    width, length = problem.order + 1, len(variances)
    starts = np.r_[np.arange(width), knots + width]
    stops = np.r_[knots + 1, np.arange(length - width, length) + 1]
    sums = np.cumulative_sum([variances, problem.is_observed], axis=1, include_initial=True)
    totals, counts = sums[:, stops] - sums[:, starts]
    return float(np.sum(totals / np.maximum(counts, 1)))
