"""The means and covariances of blocks of rows, and synthetic rows with the same moments.

Least squares depends only on the weighted means and covariances of the data. So one pass over the
folds of a cross-validation serves every training set, each of which is a union of folds.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from skadmm.linalg.design import Design

# Within these limits, rounding changes any mean squared residual by less than 1e-8 of itself.
_MAX_CONDITION = 1e8
_MAX_MEAN = 1e4  # in standard deviations


class BlockMoments:
    """The moments of the columns of ``[X, y]`` in each block ``(X, y, sample_weight)``."""

    def __init__(self, blocks: Iterable[tuple[Any, np.ndarray, np.ndarray | None]]):
        moments = zip(*(_compute_moments(*block) for block in blocks), strict=True)
        self._weights, self._means, self._covariances = map(np.array, moments)

    def synthesize_rows(self, block_mask: np.ndarray) -> np.ndarray | None:
        """Return evenly weighted rows of ``[X, y]`` with the moments of the mask's blocks.

        There is one more row than there are columns. Return None if the moments would lose
        precision that the original rows keep.
        """
        fractions = self._weights * block_mask
        fractions /= fractions.sum()
        origin = self._means[fractions.argmax()]  # so that a constant column stays exactly constant
        mean = origin + fractions @ (self._means - origin)
        shifts = np.sqrt(fractions)[:, None] * (self._means - mean)
        covariance = np.tensordot(fractions, self._covariances, 1) + shifts.T @ shifts
        if (root := _compute_square_root(covariance, mean)) is None:
            return None
        # A reflection spreads the root over one more row, so that each column sums to zero.
        scale, sums = np.sqrt(len(root) + 1), root.sum(axis=0)
        return np.vstack([scale * root - sums / (scale + 1), -sums]) + mean


def _compute_moments(
    X: Any, y: np.ndarray, sample_weight: np.ndarray | None
) -> tuple[float, np.ndarray, np.ndarray]:
    design, targets = Design(X, sample_weight, True), y.reshape(len(y), -1).T.astype(np.float64)
    weights, columns = design.weights, design.take(np.arange(X.shape[1]))
    origin = targets[:, design.heaviest_row]  # the shift makes a constant exactly zero
    target_means = origin + (targets - origin[:, None]) @ weights
    targets = targets - target_means[:, None]
    vectors = np.vstack([weights, weighted := targets * weights])
    gram, products = columns.compute_gram(weights, vectors)
    offsets, cross = products[0], products[1:] - np.outer(weighted.sum(axis=1), products[0])
    return (
        float(len(y) if sample_weight is None else sample_weight.sum()),
        np.concatenate([columns.origin + offsets, target_means]),
        np.block([[gram - np.outer(offsets, offsets), cross.T], [cross, weighted @ targets.T]]),
    )


def _compute_square_root(covariance: np.ndarray, mean: np.ndarray) -> np.ndarray | None:
    """Return ``R`` with ``RᵀR = covariance``, or None if it is ill-conditioned."""
    deviations = np.sqrt(covariance.diagonal().clip(0))
    is_constant = deviations == 0
    if not (is_constant | (np.abs(mean) < _MAX_MEAN * deviations)).all():
        return None
    scales = deviations + is_constant
    correlation = covariance / scales / scales[:, None]
    np.fill_diagonal(correlation, 1)
    factor, failed = lapack.dpotrf(correlation.T, lower=True)
    if failed:
        return None
    inverse_condition, _ = lapack.dpocon(factor, np.linalg.norm(correlation, 1), uplo="L")
    return factor.T * deviations if inverse_condition * _MAX_CONDITION > 1 else None
