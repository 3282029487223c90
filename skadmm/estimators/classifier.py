"""The labels, class weights and predictions that every linear classifier inherits."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from skadmm.estimators.labels import check_labels, find_classes, require_two_classes
from skadmm.estimators.linear import LinearModel
from skadmm.estimators.loss_table import LOSSES
from skadmm.estimators.parameters import Rule, make_number_rule
from skadmm.losses.pinball import encode_signs
from skadmm.problems.linear.problem import LossFactory


def _is_class_weight(value: Any) -> bool:
    return isinstance(value, Mapping) and all(map(make_number_rule(0).is_valid, value.values()))


def _has_probabilities(estimator: Any) -> bool:
    if estimator.loss != "log_loss":
        raise AttributeError(f"Probabilities need loss='log_loss'; got loss={estimator.loss!r}.")
    return True


class LinearClassifier(ClassifierMixin, LinearModel):
    """A linear model with one output for two classes, and otherwise one for each class."""

    _rules: ClassVar[dict[str, Rule]] = LinearModel._rules | {
        "class_weight": Rule(
            _is_class_weight, "a dict from label to a finite number >= 0"
        ).allow_choices("balanced", None),
    }

    loss = "log_loss"
    class_weight: Any

    def _check_targets(self, y: Any, n_samples: int) -> np.ndarray:
        y = check_labels(self, y, n_samples)
        self.classes_ = find_classes(y)
        return y

    def _compute_loss_weights(
        self, y: np.ndarray, sample_weight: np.ndarray | None
    ) -> np.ndarray | None:
        if self.class_weight is None:
            return sample_weight
        labels = np.searchsorted(self.classes_, y)
        totals = np.bincount(labels, sample_weight, len(self.classes_))
        factors = self._compute_class_factors(totals)[labels]
        return factors if sample_weight is None else factors * sample_weight

    def _compute_class_factors(self, totals: np.ndarray) -> np.ndarray:
        """Return each class's factor on its sample weights, given their `totals`."""
        if self.class_weight == "balanced":
            return np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
        classes, given = self.classes_.tolist(), self.class_weight or {}
        # A fold may lack a class, so extra keys are an error only if they may be misspelt.
        unknown = [key for key in given if key not in classes]
        if unknown and any(label not in given for label in classes):
            raise ValueError(
                f"class_weight has the unknown keys {unknown[:5]}. The classes are {classes[:10]}."
            )
        return np.array([given.get(label, 1) for label in classes], float)

    def _describe_loss(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[LossFactory, np.ndarray, int]:
        labels, count = np.searchsorted(self.classes_, y), len(self.classes_)
        require_two_classes(type(self).__name__, self.classes_, np.bincount(labels, weights, count))
        create_loss, output_count = LOSSES[self.loss].get_factory(self), 1 if count == 2 else count
        if self.loss != "log_loss":
            return create_loss, encode_signs(labels, output_count), 1
        if count > 2 and self.offset_column is not None:
            raise ValueError(
                f"offset_column={self.offset_column!r} would add the same value to the scores of "
                f"all {count} classes, which cancels in a multinomial model. Set it to None."
            )
        return create_loss, labels[None], output_count

    def _set_coefficients(self, coef: np.ndarray, intercept: np.ndarray, y: np.ndarray) -> None:
        self.coef_, self.intercept_ = coef, intercept

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the scores, of shape (n_samples, n_classes); for two, the second's as a vector."""
        scores = self._compute_linear_prediction(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the highest score, for each row of X."""
        scores = self.decision_function(X)
        class_indices = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)
        return self.classes_[class_indices]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of ``classes_``."""
        scores = self.decision_function(X)
        return softmax(scores, 1) if scores.ndim == 2 else expit(_stack_logits(scores))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`, which stay finite where it rounds to zero."""
        scores = self.decision_function(X)
        return log_softmax(scores, 1) if scores.ndim == 2 else log_expit(_stack_logits(scores))


def _stack_logits(scores: np.ndarray) -> np.ndarray:
    return np.column_stack([-scores, scores])
