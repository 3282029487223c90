"""Linear models with any loss, penalties and constraints."""

from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY
from typing import Any, Self

from skadmm.estimators.classifier import LinearClassifier
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import LinearModel, LinearRegressor
from skadmm.estimators.loss_table import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from skadmm.estimators.parameters import make_choice_rule
from skadmm.estimators.penalty_terms import ElasticNetPenalty, L1Penalty, PenaltyTerm, parse_penalty
from skadmm.estimators.terms import NestedTermsMixin


class _PenaltyParameter:
    """The attribute ``penalty``, which reads as the default term if it is None."""

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return None  # the constructor's default
        penalty = vars(estimator)["penalty"]
        return L1Penalty() if penalty is None else penalty

    def __set__(self, estimator: Any, penalty: Any) -> None:
        vars(estimator)["penalty"] = penalty


@define_parameters
class GeneralModel(NestedTermsMixin, LinearModel):
    """A linear model whose terms are given by the parameter ``penalty``."""

    _: KW_ONLY
    penalty: Any = _PenaltyParameter()
    bounds: Any = None
    constraints: Any = None
    offset_column: Any = None

    def _get_penalties(self) -> dict[str, PenaltyTerm]:
        return parse_penalty(self.penalty)

    def _replace_ridge_by_l1(self) -> Self:
        surrogate = copy(self)
        surrogate.penalty = [
            L1Penalty(term.weights, strength=term.strength, columns=term.columns)
            if isinstance(term, ElasticNetPenalty)
            else term
            for term in self._get_penalties().values()
        ]
        return surrogate


@define_parameters
class ADMMRegressor(GeneralModel, LinearRegressor):
    """Linear regression with any loss, penalties and constraints.

    Minimises::

        Σᵢ sᵢ loss(yᵢ, xᵢw + b) / Σᵢ sᵢ + alpha Σ penalties(w)

    for sample weights ``s``, subject to `bounds` and `constraints` on ``w``. Those hold in the
    units of X even with `standardize`. Several targets are fitted independently; a loss with a
    log link takes one.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The factor on all the penalties. "auto" is 1% of `compute_alpha_max`, without any
        constraints that exclude zero. For a pure ridge, it is 1% of that of the L1 penalty,
        divided by the standard deviation of y unless the link is the logarithm.
    loss : {"squared_error", "huber", "quantile", "poisson", "gamma", "tweedie"}
        For the residual ``r``: ``½ r²`` (the default), ``scipy.special.huber(delta, r)``, or the
        pinball loss ``max(quantile · r, (quantile − 1) · r)``. The last three are half the unit
        deviance at ``exp(xw + b)``, which `predict` then returns; `score` is D².
    delta : float, default=1.0
        The residual, in the units of y, at which the Huber loss becomes linear.
    quantile : float or list of float, default=0.5
        In (0, 1), for the quantile loss. With a list, ``coef_`` has a row for each, and `predict`
        sorts each sample's predictions so that they never cross.
    power : float, default=1.5
        In [1, 2], for the Tweedie loss: 1 is Poisson and 2 is Gamma.
    %(penalty_parameter)s
    %(constraint_parameters)s
    %(offset_parameter)s
    %(linear_parameters)s
    %(solver_parameters)s

    Attributes
    ----------
    %(regression_attributes)s
    %(group_attributes)s
    %(solver_attributes)s

    Examples
    --------
    >>> import numpy as np
    >>> from skadmm import ADMMRegressor
    >>> from skadmm.penalties import FusedPenalty
    >>> model = ADMMRegressor(penalty=FusedPenalty(), bounds=(None, 2), fit_intercept=False)
    >>> model.fit(2 * np.eye(4), [0, 0, 6, 6]).coef_
    array([0.5, 0.5, 2. , 2. ])
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    loss: str = "squared_error"
    delta: float = 1.0
    quantile: float | Sequence[float] = 0.5
    power: float = 1.5

    _rules = LinearRegressor._rules | {"loss": make_choice_rule(*REGRESSION_LOSSES)}


@define_parameters
class ADMMClassifier(GeneralModel, LinearClassifier):
    """Linear classification with any loss, penalties and constraints.

    Minimises::

        Σᵢ sᵢ loss(yᵢ, xᵢw + b) / Σᵢ sᵢ + alpha Σ penalties(w)

    for sample weights ``s``, subject to `bounds` and `constraints` on ``w``. Three or more classes
    get a row of coefficients each, and every term applies to each row. With the log loss the model
    is multinomial, and a group holds its columns' coefficients in all the rows. The hinge losses
    fit each class against the rest.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The factor on all the penalties. "auto" is 1% of `compute_alpha_max`, without any
        constraints that exclude zero. For a pure ridge, it is 1% of that of the L1 penalty.
    loss : {"log_loss", "hinge", "squared_hinge"}, default="log_loss"
        The loss of logistic regression, or ``max(0, 1 − y (xw + b))`` for ``y = ±1``, or its
        square. Only the log loss has `predict_proba`.
    %(penalty_parameter)s
    %(constraint_parameters)s
    %(offset_parameter)s
    %(class_weight_parameter)s
    %(linear_parameters)s
    %(solver_parameters)s

    Attributes
    ----------
    %(classification_attributes)s
    alpha_ : float
        The value of `alpha`, as a number.
    %(group_attributes)s
    %(solver_attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skadmm import ADMMClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = ADMMClassifier(0.1, bounds=(None, 0), standardize=True)
    >>> model.fit(X, y).get_support(indices=True)
    array([ 7, 20, 21, 27])
    """

    alpha: float | str = "auto"
    _: KW_ONLY
    loss: str = "log_loss"
    class_weight: Any = None

    _rules = LinearClassifier._rules | {"loss": make_choice_rule(*CLASSIFICATION_LOSSES)}
