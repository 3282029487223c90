"""The pinball loss of quantile regression."""

import numpy as np
from numpy.typing import ArrayLike

from skadmm.functions.base import Function, validate_weights


class Pinball(Function):
    """``Σ weightᵢ · max(quantile · rᵢ, (quantile − 1) · rᵢ)``, for real residuals ``r``.

    Parameters
    ----------
    quantile : float or array-like, default=0.5
        In [0, 1]. One half gives half the L1 norm, and 1 gives the hinge ``max(r, 0)``.
    weight : float or array-like, default=1.0
        Non-negative. Both are broadcast against the argument.
    """

    def __init__(self, quantile: ArrayLike = 0.5, weight: ArrayLike = 1.0):
        quantile = validate_weights(quantile, "quantile")
        weight = validate_weights(weight, "weight")
        if quantile.max() > 1:
            raise ValueError(f"quantile must be at most 1; got {quantile.max()}.")
        #: The slopes to the left and to the right of zero.
        self.lower, self.upper = weight * (quantile - 1), weight * quantile

    def __call__(self, x: np.ndarray) -> float:
        return float(np.sum(np.maximum(self.lower * x, self.upper * x)))

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        if np.iscomplexobj(v):
            raise ValueError("Pinball requires a real argument; got complex values.")
        return v - np.minimum(np.maximum(v, step * self.lower), step * self.upper)
