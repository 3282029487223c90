"""The sum of Euclidean norms over disjoint groups, with an optional L1 term."""

import math

import numpy as np
from numpy.typing import ArrayLike

from skadmm.functions.base import validate_weights
from skadmm.functions.elementwise import L1, LoweredFunction
from skadmm.functions.terms import Groups, Terms


class GroupNorm(LoweredFunction):
    """``Σ_g weight_g ‖(metric ∘ x)_g‖₂ + Σ l1ⱼ |xⱼ|``, over disjoint groups.

    Parameters
    ----------
    labels : array-like
        The group of each coordinate, in the shape of the argument.
    weight : float or array-like of shape (n_groups,), default=1.0
        Non-negative weights, in the order of the sorted labels.
    l1 : float or array-like, default=0.0
        Non-negative weights of the L1 term, for the sparse-group lasso.
    metric : float or array-like, default=1.0
        Positive factors inside the norms.
    positive : bool, default=False
        Also require ``x ≥ 0``.
    """

    def __init__(
        self,
        labels: ArrayLike,
        weight: ArrayLike = 1.0,
        *,
        l1: ArrayLike = 0.0,
        metric: ArrayLike = 1.0,
        positive: bool = False,
    ):
        shape, labels = np.shape(labels), np.ravel(labels)
        if not len(labels):
            raise ValueError("labels is empty. Give the group of each coordinate.")
        _, self.labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self._members = self.labels.argsort(kind="stable")
        self._bounds = np.append(0, sizes.cumsum()).astype(np.uint64)
        self.weight = validate_weights(weight, "weight", (len(sizes),))
        self.metric = validate_weights(metric, "metric", shape)
        if not self.metric.all():
            raise ValueError("metric must be positive. To free a group, give it a weight of 0.")
        self.positive = bool(positive)
        self._l1 = L1(validate_weights(l1, "l1", shape), positive=positive)

    def _lower(self, shape: tuple[int, ...]) -> tuple[Terms, np.ndarray | slice]:
        if (size := math.prod(shape)) != len(self.labels):
            raise ValueError(f"GroupNorm has {len(self.labels)} labels, but x has {size} values.")
        terms = self._l1._lower((size,))[0].select(order := self._members)
        return terms._replace(groups=Groups(self._bounds, self.weight, self.metric[order])), order
