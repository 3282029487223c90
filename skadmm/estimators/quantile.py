"""Quantile regression."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import LinearRegressor


@define_parameters
class ADMMQuantileRegressor(LinearRegressor):
    """Linear regression of a conditional quantile, with an L1 penalty.

    Minimises::

        Σᵢ sᵢ pinball(yᵢ − xᵢw − b) / Σᵢ sᵢ + alpha ‖w‖₁

    where ``pinball(r) = max(quantile · r, (quantile − 1) · r)`` and ``s`` are the sample
    weights, as scikit-learn's ``QuantileRegressor`` does.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The strength of the penalty. Zero gives classical quantile regression.
    quantile : float or list of float, default=0.5
        In (0, 1). One half gives least absolute deviations. With a list, ``coef_`` has a row for
        each, and `predict` sorts each sample's predictions so that they never cross.
    %(linear_parameters)s
    %(solver_parameters)s

    Attributes
    ----------
    %(regression_attributes)s
    %(solver_attributes)s

    Examples
    --------
    >>> from skadmm import ADMMQuantileRegressor
    >>> X, y = [[0], [1], [2], [3], [4]], [1, 3, 5, 7, 1000]
    >>> ADMMQuantileRegressor(alpha=0).fit(X, y).coef_.round(6)
    array([2.])
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    quantile: float | Sequence[float] = 0.5

    loss = "quantile"
