"""The methods that a meta-estimator delegates to the estimator that it fitted."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skadmm.estimators.base import estimator_has
from skadmm.estimators.progress import CallbackMixin
from skadmm.estimators.selector import LinearPredictor
from skadmm.selection.folds import apply_scorer


class DelegationMixin(MetaEstimatorMixin):
    """The prediction methods that ``estimator`` has, applied by its fitted copy."""

    estimator: Any

    @abstractmethod
    def _apply_method(self, method: str, X: Any, *arguments: Any) -> np.ndarray:
        """Call `method` of the fitted estimator."""

    @available_if(estimator_has("predict"))
    def predict(self, X: Any) -> np.ndarray:
        """Predict with the fitted estimator."""
        return self._apply_method("predict", X)

    @available_if(estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the fitted estimator's class probabilities."""
        return self._apply_method("predict_proba", X)

    @available_if(estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of the fitted estimator's class probabilities."""
        return self._apply_method("predict_log_proba", X)

    @available_if(estimator_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the fitted estimator's decision function."""
        return self._apply_method("decision_function", X)

    @available_if(estimator_has("predict_survival"))
    def predict_survival(self, X: Any, times: Any = None) -> np.ndarray:
        """Return the fitted estimator's survival curves."""
        return self._apply_method("predict_survival", X, times)


class BestEstimatorMixin(CallbackMixin, DelegationMixin, LinearPredictor):
    """Predict and score with ``best_estimator_``, a fitted copy of ``estimator``."""

    scoring: Any = None

    def _get_best_estimator(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def _apply_method(self, method: str, X: Any, *arguments: Any) -> np.ndarray:
        return getattr(self._get_best_estimator(), method)(X, *arguments)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the best estimator by `scoring` or, by default, by its own `score`."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return apply_scorer(self.scoring, self._get_best_estimator(), X, y, weights)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)
