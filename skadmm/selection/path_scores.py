"""The common scores of all the alphas of a path at once, as scikit-learn's scorers define them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, is_classifier

from skadmm.estimators.cox import ADMMCoxRegression
from skadmm.estimators.linear import LinearRegressor
from skadmm.estimators.survival import DEVIANCE_SCORES, score_deviances
from skadmm.linalg.threads import split_range
from skadmm.problems.linear.problem import Fits

SQUARED_ERROR_SCORES = ("r2", "neg_mean_squared_error", "neg_root_mean_squared_error")
_REGRESSION_SCORES = (*SQUARED_ERROR_SCORES, "neg_mean_absolute_error")
_CLASSIFICATION_SCORES = ("accuracy", "neg_log_loss")

_CHUNK_SIZE = 2**16  # predictions made at a time, so that they stay in cache
_MIN_CHUNK_ROWS = 256
_LOG_EPSILON = np.log(np.finfo(float).eps)


def overrides_score(estimator: Any) -> bool:
    """Return whether a subclass defines its own `score`, which then is the default scoring."""
    owners = LinearRegressor, ClassifierMixin, ADMMCoxRegression
    return all(type(estimator).score is not owner.score for owner in owners)


def get_path_scoring(estimator: Any, scoring: str | Callable | None) -> str | Callable | None:
    """Return `scoring` as `score_path` accepts it, or None if it needs a fitted estimator."""
    if scoring is None:
        return None if overrides_score(estimator) else estimator._get_loss_scoring()
    names: tuple[str, ...] = ()  # those that are functions of the linear predictor as it is
    if is_classifier(estimator):
        names = _CLASSIFICATION_SCORES if hasattr(estimator, "predict_proba") else ("accuracy",)
    elif isinstance(estimator, LinearRegressor) and estimator._get_quantiles() is None:
        names = () if estimator._get_power() else _REGRESSION_SCORES
    return scoring if isinstance(scoring, str) and scoring in names else None


def get_scoring_name(estimator: Any, scoring: Any) -> str:
    """Return the name of `scoring`, or of the default score of `estimator`."""
    if scoring is None:
        scoring = get_path_scoring(estimator, None) or "score"
        kind = "deviance" if estimator.loss in ("poisson", "gamma", "tweedie") else "loss"
        return scoring if isinstance(scoring, str) else f"neg_mean_{estimator.loss}_{kind}"
    function = getattr(scoring, "_score_func", scoring)
    name = function if isinstance(function, str) else getattr(function, "__name__", "score")
    return "neg_" + name if getattr(scoring, "_sign", 1) < 0 else name


def score_path(
    scoring: str | Callable, fits: Fits, X: Any, y: np.ndarray, sample_weight: np.ndarray | None
) -> np.ndarray:
    """Return the score of each alpha. A classifier's `y` holds the class indices.

    A callable `scoring` maps predictions and targets to the score of each row.
    """
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    weights, variances = weights / weights.sum(), None
    if scoring in DEVIANCE_SCORES:
        return score_deviances(fits.coefs[:, 0], X, y, weights, DEVIANCE_SCORES[scoring])
    if scoring == "r2":
        if len(y) < 2:
            return np.full(len(fits.coefs), np.nan)
        shifted = (y - y[weights.argmax()]).reshape(len(y), -1)
        variances = weights @ (shifted - weights @ shifted) ** 2
    return finish_scores(scoring, average_scores(scoring, fits, X, y, weights), variances)


def average_scores(
    scoring: Any, fits: Fits, X: Any, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the part of a score that is a weighted mean over the rows, by alpha and output."""
    terms = {
        "accuracy": _is_correct,
        "neg_log_loss": _compute_log_likelihoods,
        "neg_mean_absolute_error": _compute_absolute_errors,
    }
    term = scoring if callable(scoring) else terms.get(scoring, _compute_squared_errors)
    averages = _average_term(term, fits, X, y.reshape(len(y), -1).T, weights / weights.sum())
    return -averages if scoring in _REGRESSION_SCORES else averages


def finish_scores(scoring: Any, averages: np.ndarray, variances: Any) -> np.ndarray:
    """Return the scores, from `average_scores` and, for R², the `variances` of the targets."""
    if scoring == "neg_root_mean_squared_error":
        averages = -np.sqrt(-averages)
    elif scoring == "r2":
        averages = 1 + np.divide(averages, variances, out=np.sign(averages), where=variances > 0)
    return averages.mean(axis=1)


def _average_term(
    term: Callable, fits: Fits, X: Any, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Average ``term(predictions, targets)``, for predictions by alpha, output and row."""
    support = np.flatnonzero(fits.coefs.any(axis=(0, 1)))
    coefs = fits.coefs.take(support, axis=2).reshape(fits.intercepts.size, len(support))
    columns = X[:, support] if len(support) < X.shape[1] else X

    def sum_chunk(rows: slice) -> np.ndarray:
        predictions = (coefs @ columns[rows].T).reshape(*fits.intercepts.shape, -1)
        predictions += fits.intercepts[..., None]
        return term(predictions, targets[:, rows]) @ weights[rows]

    chunk_count = len(weights) // max(_CHUNK_SIZE // len(coefs), _MIN_CHUNK_ROWS)
    return np.sum([sum_chunk(rows) for rows in split_range(len(weights), chunk_count)], axis=0)


def _compute_squared_errors(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    predictions -= targets
    return np.square(predictions, out=predictions)


def _compute_absolute_errors(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    predictions -= targets
    return np.abs(predictions, out=predictions)


def _is_correct(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (scores > 0 if scores.shape[1] == 1 else scores.argmax(1, keepdims=True)) == labels


def _compute_log_likelihoods(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], axis=1)
    return np.take_along_axis(log_softmax(scores, axis=1), labels[None], 1).clip(_LOG_EPSILON)
