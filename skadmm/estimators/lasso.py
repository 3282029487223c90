"""The lasso, the elastic net and the multi-task lasso, with the interface of scikit-learn's."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metadata_routing import UNUSED

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import LinearModel, LinearRegressor, transpose_targets
from skadmm.estimators.parameters import FLAG, Rule, make_choice_rule
from skadmm.estimators.penalty_terms import ElasticNetPenalty, GroupPenalty, PenaltyTerm
from skadmm.estimators.validation import convert_to_csr
from skadmm.losses.squared_error import SquaredError
from skadmm.problems.linear.problem import Fits, LossFactory

#: They tune coordinate descent and never change the optimum, so they are only validated.
COMPATIBILITY_RULES: dict[str, Rule] = {
    "precompute": Rule(
        lambda value: FLAG.is_valid(value) or np.ndim(value) == 2, "True, False or a Gram matrix"
    ).allow_choices("auto"),
    "copy_X": FLAG,
    "selection": make_choice_rule("cyclic", "random"),
    "random_state": Rule(
        lambda value: isinstance(value, (Integral, np.random.RandomState, np.random.Generator)),
        "an integer or a NumPy random generator",
    ).allow_choices(None),
}


@define_parameters
class CompatibilityParameters:
    """The options of scikit-learn's coordinate descent."""

    _: KW_ONLY
    copy_X: bool = True
    selection: str = "cyclic"
    random_state: Any = None


def compute_enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: Any = 100,
    Xy: Any = None,
    coef_init: Any = None,
    check_input: bool = True,
    return_n_iter: bool = False,
    precompute: Any = "auto",
    **params: Any,
) -> tuple[np.ndarray, ...]:
    """Return ``alphas, coefs, dual_gaps`` without an intercept, as scikit-learn's ``enet_path``.

    This is ``path`` called on the class or on a search. On any other instance,
    ``path(X, y, alphas=100, eps=1e-3, sample_weight=None)`` instead applies the estimator's
    parameters, and returns a `Path`, as ``ADMMRegressor.path`` does.

    `params` are those of `ADMMElasticNet` or, for several targets, of `ADMMMultiTaskLasso`.
    `Xy`, `coef_init`, `check_input` and `precompute` never change the optimum, and are ignored.
    """
    estimator: LinearModel
    if np.ndim(y) == 1:
        estimator = ADMMElasticNet(l1_ratio=l1_ratio, fit_intercept=False, **params)
    elif l1_ratio == 1:
        estimator = ADMMMultiTaskLasso(fit_intercept=False, **params)
    else:
        raise ValueError(f"With a 2-D y, l1_ratio must be 1, the multi-task lasso; got {l1_ratio}.")
    path = estimator.path(X, y, alphas=100 if alphas is None else alphas, eps=eps)
    return (*path, path.n_iters) if return_n_iter else tuple(path)


class _PathMethod(staticmethod):
    """A static method on the class, and `LinearModel.path` on an instance."""

    def __get__(self, estimator: Any, owner: type | None = None) -> Callable[..., Any]:
        return self.__func__ if estimator is None else LinearModel.path.__get__(estimator)


class _LassoModel(LinearRegressor, CompatibilityParameters):
    """What scikit-learn's lasso family has, beyond a linear regressor."""

    _rules = LinearRegressor._rules | COMPATIBILITY_RULES
    path: Any = _PathMethod(compute_enet_path)

    @property
    def sparse_coef_(self) -> Any:
        """``coef_`` in CSR format, with one row for each target."""
        return convert_to_csr(np.atleast_2d(self.coef_))


@define_parameters
class ADMMElasticNet(_LassoModel):
    """Linear regression with L1 and L2 penalties.

    Minimises::

        Σᵢ sᵢ (yᵢ − xᵢw − b)² / (2 Σᵢ sᵢ) + alpha Σⱼ vⱼ (l1_ratio |wⱼ| + ½ (1 − l1_ratio) wⱼ²)

    for sample weights ``s`` and penalty weights ``v``, as scikit-learn's ``ElasticNet`` does.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The strength of the penalty. For a ridge, "auto" is that of `ADMMRegressor`.
    l1_ratio : float, default=0.5
        The weight of the L1 term: 1 is the lasso and 0 is ridge regression.
    %(penalty_weights_parameter)s
    %(positive_parameter)s
    %(linear_parameters)s
    %(solver_parameters)s
    %(precompute_parameter)s
    %(compatibility_parameters)s

    Attributes
    ----------
    %(regression_attributes)s
    %(solver_attributes)s
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    penalty_weights: Any = None
    positive: bool = False
    precompute: Any = False

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Minimise the objective.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            Only their ratios matter. An integer weight is the same as repeating the row.
        check_input : bool, default=True
            Accepted for scikit-learn compatibility. The input is always validated.

        Returns
        -------
        self
        """
        return super().fit(X, y, sample_weight)

    def _get_penalties(self) -> dict[str, PenaltyTerm]:
        return {"penalty_": ElasticNetPenalty(self.l1_ratio, self.penalty_weights)}


@define_parameters
class ADMMLasso(ADMMElasticNet):
    """Linear regression with an L1 penalty.

    Minimises::

        Σᵢ sᵢ (yᵢ − xᵢw − b)² / (2 Σᵢ sᵢ) + alpha Σⱼ vⱼ |wⱼ|

    for sample weights ``s`` and penalty weights ``v``, as scikit-learn's ``Lasso`` does.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The strength of the penalty. Zero gives least squares.
    %(penalty_weights_parameter)s
    %(positive_parameter)s
    %(linear_parameters)s
    %(solver_parameters)s
    %(precompute_parameter)s
    %(compatibility_parameters)s

    Attributes
    ----------
    %(regression_attributes)s
    %(solver_attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skadmm import ADMMLasso
    >>> X, y = load_diabetes(return_X_y=True)
    >>> ADMMLasso(alpha=1.0).fit(X, y).get_support(indices=True)
    array([2, 3, 8])
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]


@define_parameters
class ADMMMultiTaskLasso(_LassoModel):
    """Linear regression for several targets, which all use the same few features.

    Minimises::

        Σᵢ sᵢ ‖yᵢ − W xᵢ − b‖² / (2 Σᵢ sᵢ) + alpha Σⱼ vⱼ ‖W[:, j]‖₂

    for sample weights ``s`` and penalty weights ``v``, as scikit-learn's ``MultiTaskLasso``
    does. With one target it is the lasso.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The strength of the penalty.
    %(penalty_weights_parameter)s
    %(linear_parameters)s
    %(solver_parameters)s
    %(compatibility_parameters)s

    Attributes
    ----------
    coef_ : ndarray of shape (n_targets, n_features)
        ``W``, in which the column of a dropped feature is exactly zero. It has one dimension
        if `y` had one.
    intercept_ : ndarray of shape (n_targets,)
        The intercepts.
    eps_ : float
        The largest `dual_gap_` that meets `tol`.
    alpha_ : float
        The value of `alpha`; for "auto", 1% of `compute_alpha_max`.
    %(solver_attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> from skadmm import ADMMMultiTaskLasso
    >>> X, Y = load_linnerud(return_X_y=True)
    >>> ADMMMultiTaskLasso(alpha=5.0, standardize=True).fit(X, Y).get_support()
    array([False,  True, False])
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    penalty_weights: Any = None

    l1_ratio = 1.0

    def _describe_loss(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[LossFactory, np.ndarray, int]:
        return SquaredError, transpose_targets(y), y[:1].size

    def _get_penalties(self) -> dict[str, PenaltyTerm]:
        return {"penalty_": GroupPenalty(1, self.penalty_weights)}

    def _set_groups(self, fits: Fits, index: int) -> None:
        """Set nothing: the groups are the columns, which `get_support` reports."""

    def _set_fit(self, fits: Fits, index: int, X: Any, y: np.ndarray) -> None:
        super()._set_fit(fits, index, X, y)
        self.eps_ = self.tol * fits.objectives[index].item()

    def _set_coefficients(self, coef: np.ndarray, intercept: np.ndarray, y: np.ndarray) -> None:
        self.coef_, self.intercept_ = (coef[0], intercept[0]) if y.ndim == 1 else (coef, intercept)
