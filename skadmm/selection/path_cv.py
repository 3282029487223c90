"""Cross-validation of alpha for any linear model and any scorer."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.base import clone

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import LinearModel
from skadmm.selection.paths import require_linear_model
from skadmm.selection.search import PathSearch
from skadmm.selection.wrapper import BestEstimatorMixin


@define_parameters
class ADMMPathCV(BestEstimatorMixin, PathSearch):
    """Choose the alpha of a linear model by cross-validation along its path.

    Maximises the mean held-out score over a grid of alphas, then refits on all the data. Each
    fold is centred, standardised and weighted from its own training rows alone.

    Parameters
    ----------
    estimator : estimator
        Any linear model of this package, or an ``ADMMConsensus`` of one.
        Its own `alpha` is ignored.
    scoring : str or callable, optional
        As in ``GridSearchCV``. By default, minus the estimator's own loss: the mean squared
        error, the mean deviance, or the mean of any other loss, with any `class_weight`.
    %(search_parameters)s
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    %(search_attributes)s
    alphas_ : ndarray of shape (n_alphas,)
        The grid, in descending order.
    """

    estimator: Any
    _: KW_ONLY
    scoring: Any = None

    @property
    def _is_distributed(self) -> bool:
        return hasattr(self.estimator, "_open_search")

    def _open_data(self, *arguments: Any) -> Any:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one name or one callable; got {self.scoring!r}.")
        if self._is_distributed:
            return self.estimator._open_search(self, *arguments)
        return super()._open_data(*arguments)

    def _build_candidates(self) -> list[LinearModel]:
        require_linear_model(self)
        return [clone(self.estimator)]

    def _set_path_attributes(self, grids: np.ndarray, scores: np.ndarray) -> None:
        self.alphas_ = grids[0]

    def _get_consumers(self) -> dict[str, tuple[Any, str]]:
        consumers = super()._get_consumers()
        if self.estimator.get_metadata_routing().fit.requests.get("sample_weight") is not None:
            consumers["estimator"] = self.estimator, "fit"
        if hasattr(self.scoring, "get_metadata_routing"):
            consumers["scorer"] = self.scoring, "score"
        return consumers

    def transform(self, X: Any) -> Any:
        """Return the columns of X that have a non-zero coefficient; for sites, those of each."""
        if self._is_distributed:
            return self._get_best_estimator().transform(X)
        return super().transform(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the best estimator by `scoring` or, by default, by its own `score`."""
        if self._is_distributed and self.scoring is not None:
            best = self._get_best_estimator()
            return best._compute_named_score(self.scoring, X, y, sample_weight)
        return super().score(X, y, sample_weight)
