"""The nuclear norm: the convex relaxation of the rank."""

import numpy as np

from skadmm.functions.base import Function, validate_weights
from skadmm.linalg.svd import SVD


class NuclearNorm(Function):
    """``weight · Σ σᵢ(X)``: the sum of the singular values of a real or complex matrix.

    Parameters
    ----------
    weight : float, default=1.0
        Non-negative and finite.
    """

    def __init__(self, weight: float = 1.0):
        self.weight = validate_weights(weight, "weight", ()).item()

    def __call__(self, x: np.ndarray) -> float:
        return self.weight * float(np.linalg.svdvals(_check_matrix(x)).sum())

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        svd = SVD(*np.linalg.svd(_check_matrix(v), full_matrices=False))
        return self.shrink(svd, step).to_dense()

    def shrink(self, svd: SVD, step: float) -> SVD:
        """Return the prox as an SVD; `svd` must have all singular values above the threshold."""
        values = svd.values - float(step * self.weight)
        rank = np.count_nonzero(values > 0)
        return SVD(svd.left[:, :rank], values[:rank], svd.right[:rank])


def _check_matrix(x: np.ndarray) -> np.ndarray:
    if np.ndim(x) != 2:
        raise ValueError(
            f"NuclearNorm requires a 2-D argument; got shape {np.shape(x)}. Pass a 2-D x0, b or c."
        )
    return x
