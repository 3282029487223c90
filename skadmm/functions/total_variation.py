"""The total variation of a sequence, whose prox has an exact algorithm of linear cost."""

import numpy as np

from skadmm._jit import kernel
from skadmm.functions.base import Function, validate_weights


class TotalVariation1D(Function):
    """``weight · Σ |x[i+1] − x[i]|``, for a real vector. Its prox has exact ties.

    Parameters
    ----------
    weight : float, default=1.0
        Non-negative and finite.
    """

    def __init__(self, weight: float = 1.0):
        self.weight = validate_weights(weight, "weight", ()).item()

    def __call__(self, x: np.ndarray) -> float:
        return self.weight * float(np.abs(np.diff(_check_vector(x))).sum())

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        v = _check_vector(v)
        # Above this bound the prox is the mean, and a larger threshold only adds rounding error.
        threshold = min(step * self.weight, np.abs(v).sum())
        out = v.copy()
        if threshold > 0:
            _apply_prox(out, threshold, np.empty((2 * len(v), 3)), np.empty(len(v)))
        return out


def _check_vector(x: np.ndarray) -> np.ndarray:
    if np.ndim(x) != 1 or np.iscomplexobj(x):
        raise ValueError(
            f"TotalVariation1D requires a real vector; got {np.asarray(x).dtype} of shape "
            f"{np.shape(x)}. For images, use denoise_tv."
        )
    return np.asarray(x, np.float64)


@kernel
def _apply_prox(
    x: np.ndarray, threshold: float, knots: np.ndarray, upper_bounds: np.ndarray
) -> None:
    """Overwrite `x` with its prox, by dynamic programming (Johnson, 2013).

    The minimum cost of ``x[:i + 1]``, as a function of ``x[i]``, has a piecewise linear derivative.
    Each row of ``knots[first:last + 1]`` is a breakpoint and its increments of slope and intercept.
    Step i clips the derivative at ±threshold, and stores the two clipping points in ``x[i]`` and
    ``upper_bounds[i]`` for the backward pass.
    """
    n = len(x)
    first, last, bound = n, n - 1, 0.0
    for i in range(n):
        value = x[i]
        level = -threshold if i < n - 1 else 0.0  # at the end, the minimum itself
        slope, intercept = 1.0, -value - bound - level
        while first <= last and slope * knots[first, 0] + intercept <= 0:
            slope += knots[first, 1]
            intercept += knots[first, 2]
            first += 1
        x[i] = -intercept / slope
        upper_slope, upper_intercept = 1.0, -value + bound - threshold
        while first <= last and upper_slope * knots[last, 0] + upper_intercept >= 0:
            upper_slope -= knots[last, 1]
            upper_intercept -= knots[last, 2]
            last -= 1
        upper_bounds[i] = -upper_intercept / upper_slope
        first, last, bound = first - 1, last + 1, threshold
        knots[first, 0], knots[first, 1], knots[first, 2] = x[i], slope, intercept
        knots[last, 0] = upper_bounds[i]
        knots[last, 1], knots[last, 2] = -upper_slope, -upper_intercept
    for i in range(n - 2, -1, -1):
        if x[i + 1] > x[i]:
            x[i] = x[i + 1] if x[i + 1] < upper_bounds[i] else upper_bounds[i]
