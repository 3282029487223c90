"""What an estimator needs to know about each value of ``loss``."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import huber

from skadmm.losses.huber import HuberLoss, SquaredHingeLoss
from skadmm.losses.log_loss import BinomialLoss, MultinomialLoss
from skadmm.losses.pinball import HingeLoss, PinballLoss, encode_signs
from skadmm.losses.squared_error import SquaredError
from skadmm.losses.tweedie import TweedieLoss, compute_half_deviances
from skadmm.problems.linear.problem import LossFactory


class LossEntry(NamedTuple):
    """One loss. The first two functions take the estimator, for parameters such as `quantile`."""

    get_factory: Callable[[Any], LossFactory]
    #: Returns minus the loss, as a scoring that `score_path` accepts.
    get_scoring: Callable[[Any], str | Callable[[np.ndarray, np.ndarray], np.ndarray]]
    #: Returns the prediction error that raises each objective by about 1e-6 of its value.
    get_max_rounding_error: Callable[[np.ndarray], np.ndarray] = lambda value: 2e-3 * np.sqrt(value)
    #: Returns the Tweedie power of a loss with a log link, and otherwise None.
    get_power: Callable[[Any], float | None] = lambda _: None
    is_residual: bool = False  # whether it depends on y − η alone


def sort_quantiles(predictions: np.ndarray, quantiles: Any) -> np.ndarray:
    """Permute axis 1 of `predictions`, so that they have the same order as `quantiles`."""
    return np.sort(predictions, axis=1)[:, np.argsort(np.argsort(quantiles))]


def _score_quantiles(quantiles: np.ndarray, fitted: np.ndarray, y: np.ndarray) -> np.ndarray:
    fitted = sort_quantiles(fitted, quantiles) if len(quantiles) > 1 else fitted
    return (fitted - y) * (quantiles[:, None] - (y < fitted))


def _score_hinge(exponent: int, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -(np.maximum(1 - encode_signs(labels, scores.shape[1]) * scores, 0) ** exponent)


def _create_tweedie_entry(get_power: Callable[[Any], float]) -> LossEntry:
    return LossEntry(
        lambda model: partial(TweedieLoss, power=get_power(model)),
        lambda model: lambda fitted, y: -2 * compute_half_deviances(fitted, y, get_power(model)),
        np.zeros_like,  # the objective does not determine the curvature
        get_power,
    )


def _get_log_loss_factory(estimator: Any) -> LossFactory:
    count = len(estimator.classes_)
    return BinomialLoss if count == 2 else partial(MultinomialLoss, class_count=count)


REGRESSION_LOSSES = {
    "squared_error": LossEntry(
        lambda _: SquaredError, lambda _: "neg_mean_squared_error", is_residual=True
    ),
    "huber": LossEntry(
        lambda estimator: partial(HuberLoss, delta=float(estimator.delta)),
        lambda estimator: lambda fitted, y: -huber(estimator.delta, y - fitted),
        is_residual=True,
    ),
    "quantile": LossEntry(
        lambda estimator: partial(PinballLoss, quantile=float(estimator.quantile)),
        lambda estimator: partial(_score_quantiles, np.ravel(estimator.quantile)),
        lambda value: 1e-5 * value,  # first order, but only on the few rows with zero residual
        is_residual=True,
    ),
    "poisson": _create_tweedie_entry(lambda _: 1.0),
    "gamma": _create_tweedie_entry(lambda _: 2.0),
    "tweedie": _create_tweedie_entry(lambda estimator: float(estimator.power)),
}
CLASSIFICATION_LOSSES = {
    "log_loss": LossEntry(_get_log_loss_factory, lambda _: "neg_log_loss"),
    # Rounding moves every support vector off its kink, which is a first-order error.
    "hinge": LossEntry(lambda _: HingeLoss, lambda _: partial(_score_hinge, 1), np.zeros_like),
    "squared_hinge": LossEntry(lambda _: SquaredHingeLoss, lambda _: partial(_score_hinge, 2)),
}
LOSSES = REGRESSION_LOSSES | CLASSIFICATION_LOSSES
