"""Cox's proportional hazards model."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.general import GeneralModel
from skadmm.estimators.parameters import make_choice_rule
from skadmm.estimators.survival import (
    check_survival_targets,
    compute_concordance,
    estimate_baseline,
)
from skadmm.estimators.validation import check_sample_weight
from skadmm.losses.cox import CoxLoss, sort_risk_sets
from skadmm.problems.linear.problem import Fits, LinearProblem, LossFactory


@define_parameters
class ADMMCoxRegression(GeneralModel):
    """Cox's proportional hazards model, with any penalties and constraints.

    Minimises::

        −log partial_likelihood(Xw) / Σᵢ sᵢ + alpha Σ penalties(w)

    for sample weights ``s``, subject to `bounds` and `constraints` on ``w``. There is no intercept.
    `y` holds the event indicator and then the time, as two columns or as a structured array.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The factor on all the penalties. "auto" is 1% of `compute_alpha_max`, without any
        constraints that exclude zero. For a pure ridge, it is 1% of that of the L1 penalty.
    ties : {"efron", "breslow"}, default="efron"
        The approximation for events at the same time. Efron's counts a weighted row as one event,
        so only under Breslow's is an integer weight the same as repeating the row.
    %(penalty_parameter)s
    %(constraint_parameters)s
    %(offset_parameter)s
    standardize : bool, default=False
        Whether to penalise the coefficients of columns scaled to unit variance.
    %(solver_parameters)s

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The log hazard ratios, with exact zeros.
    intercept_ : float
        Always zero.
    alpha_ : float
        The value of `alpha`, as a number.
    event_times_, log_baseline_hazard_ : ndarray of shape (n_event_times,)
        The distinct times of the events, and the logarithm of Breslow's estimate of the cumulative
        hazard at each, for a row of zeros.
    %(group_attributes)s
    %(solver_attributes)s

    Examples
    --------
    >>> from skadmm import ADMMCoxRegression
    >>> X, y = [[1], [0], [0], [0]], [[1, 1], [1, 1], [0, 1], [1, 2]]
    >>> model = ADMMCoxRegression(0, ties="breslow").fit(X, y)
    >>> model.coef_.round(4)
    array([1.0986])
    >>> model.predict_survival([[0]], [0.5, 1, 2]).round(4)
    array([[1.    , 0.7165, 0.2636]])
    """

    alpha: float | str = "auto"
    _: KW_ONLY
    ties: str = "efron"

    _rules = GeneralModel._rules | {"ties": make_choice_rule("efron", "breslow")}
    loss = "cox"
    # The loss ignores a constant, so the solver may shift the columns.
    fit_intercept: ClassVar[bool] = True  # type: ignore[misc]

    def _check_targets(self, y: Any, n_samples: int) -> np.ndarray:
        return check_survival_targets(self, y, n_samples)

    def _check_data(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        X, y, weights = super()._check_data(X, y, sample_weight)
        events = y[:, 0] if weights is None else y[weights > 0, 0]
        if not events.any():
            rows = "rows" if len(events) == len(y) else "rows with a non-zero sample_weight"
            raise ValueError(
                f"y must have at least one event; all {len(events)} {rows} are censored."
            )
        return X, y, weights

    def _build_problem(
        self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None
    ) -> LinearProblem:
        self._training_data = X, y[:, 1], sort_risk_sets(y, sample_weight, self.ties)
        return super()._build_problem(X, y, sample_weight)

    def _describe_loss(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[LossFactory, np.ndarray, int]:
        risk_sets = self._training_data[2]
        return lambda _, weights, __: CoxLoss(risk_sets, weights), y.T[:1], 1

    def _get_loss_scoring(self) -> str:
        return f"neg_{self.ties}_deviance"

    def _choose_dtype(self, *arguments: Any) -> type[np.floating]:
        return np.float64

    def _set_coefficients(self, coef: np.ndarray, intercept: np.ndarray, y: np.ndarray) -> None:
        self.coef_, self.intercept_ = coef[0], 0.0

    def _set_fit(self, fits: Fits, index: int, X: Any, y: np.ndarray) -> None:
        super()._set_fit(fits, index, X, y)
        X, times, risk_sets = self._training_data  # in a fold, the arguments have all the rows
        baseline = estimate_baseline(risk_sets, times, X @ self.coef_)
        self.event_times_, self.log_baseline_hazard_ = baseline

    def _fit_model(self, *arguments: Any) -> Fits:
        fits = super()._fit_model(*arguments)
        del self._training_data
        return fits

    def predict(self, X: Any) -> np.ndarray:
        """Return ``X @ coef_``, the log relative hazard: a higher value means an earlier event."""
        return self._compute_linear_prediction(X)

    def predict_survival(self, X: Any, times: Any = None) -> np.ndarray:
        """Return the probability that each row has had no event by each of `times`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        times : float or array-like of shape (n_times,), optional
            In any order; by default, ``event_times_``. The curves are right-continuous steps.

        Returns
        -------
        ndarray of shape (n_samples, n_times)
        """
        predictor = self.predict(X)
        times = np.atleast_1d(self.event_times_ if times is None else times)
        if times.ndim > 1 or times.dtype.kind not in "fiu" or np.isnan(times).any():
            raise ValueError(f"times must be a number or a 1-D array of numbers; got {times!r}.")
        indices = np.searchsorted(self.event_times_, times, side="right")
        log_hazards = predictor[:, None] + np.append(-np.inf, self.log_baseline_hazard_)[indices]
        return np.exp(-np.exp(np.minimum(log_hazards, 10)))  # exp(−exp(10)) is already 0

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return Harrell's concordance: the fraction of comparable pairs in the right order.

        An event is comparable with each row of a later time, or censored at the same time. A pair
        has the product of its weights, and counts half if its predictions are equal.
        """
        predictor = self.predict(X)
        y = check_survival_targets(self, y, len(predictor))
        weights = check_sample_weight(sample_weight, len(y))
        return compute_concordance(sort_risk_sets(y, weights), predictor)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
