"""A loss of the predictor plus a known offset for each sample."""

from collections.abc import Callable

import numpy as np

from skadmm.losses.base import Expansion, Loss, PiecewiseLinearLoss, SmoothLoss
from skadmm.losses.intercept import find_null_intercept


def create_offset_loss(
    create_loss: Callable[..., Loss],
    offset: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    has_intercept: bool,
) -> Loss:
    """Return ``η ↦ loss(η + offset)``. With its first two arguments bound, it is a loss factory."""
    loss = create_loss(targets, weights, has_intercept)
    if isinstance(loss, SmoothLoss):
        return OffsetLoss(loss, offset, has_intercept)
    assert isinstance(loss, PiecewiseLinearLoss)
    loss.targets = loss.targets - offset
    return loss


class OffsetLoss(SmoothLoss):
    """``loss(η + offset)``, for one output. An intercept absorbs the mean of `offset`."""

    def __init__(self, loss: SmoothLoss, offset: np.ndarray, has_intercept: bool):
        mean = offset @ loss.weights * has_intercept
        self._loss, self._offset = loss, offset - mean
        self.weights, self.offsets = loss.weights, loss.offsets - mean
        self.is_shift_invariant = loss.is_shift_invariant
        self.predictor_unit, self.curved_fraction = loss.predictor_unit, loss.curved_fraction
        self.compiled, self.sample_offsets = loss.compiled, self._offset
        self._null_intercepts = loss.compute_null_intercepts()
        if has_intercept:
            self._null_intercepts = find_null_intercept(self, self._null_intercepts[0], 1.0)

    def compute_null_intercepts(self) -> np.ndarray:
        return self._null_intercepts

    def expand(self, predictor: np.ndarray) -> Expansion:
        return self._loss.expand(predictor + self._offset)._replace(predictor=predictor)

    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        shifted = expansion._replace(predictor=expansion.predictor + self._offset)
        return self._loss.compute_gap(shifted, dual)

    def saturate(self, predictor: np.ndarray, cutoff: float) -> np.ndarray | None:
        saturated = self._loss.saturate(predictor + self._offset, cutoff)
        return None if saturated is None else saturated - self._offset
