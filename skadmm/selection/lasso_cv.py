"""The cross-validated lasso and its relatives, with flat parameters as in scikit-learn."""

from dataclasses import KW_ONLY
from numbers import Integral
from operator import length_hint
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from skadmm.estimators.constructor import LinearParameters, define_parameters
from skadmm.estimators.lasso import (
    COMPATIBILITY_RULES,
    ADMMElasticNet,
    ADMMLasso,
    CompatibilityParameters,
    compute_enet_path,
)
from skadmm.estimators.linear import LinearModel
from skadmm.estimators.parameters import RULES, Rule
from skadmm.estimators.structured_lasso import ADMMGroupLasso
from skadmm.linalg.memory import require_allocation
from skadmm.selection.search import PathSearch

_VALUES_PER_CANDIDATE = 1000  # the memory of its Python objects, in float64 values


def _is_valid_l1_ratio(value: Any) -> bool:
    ratios = np.ravel(value)
    if ratios.dtype.kind == "f" and ratios.size:  # the extremes are NaN if any value is
        ratios = np.array([ratios.min(), ratios.max()])
    return ratios.size > 0 and all(map(RULES["l1_ratio"].is_valid, ratios.tolist()))


@define_parameters
class _SquaredErrorSearch(MultiOutputMixin, RegressorMixin, PathSearch, LinearParameters):
    """A search by mean squared error, over alpha and any ``l1_ratio`` values given."""

    _estimator_class: ClassVar[Any]
    _rules: ClassVar = {
        **PathSearch._rules,
        **COMPATIBILITY_RULES,
        "l1_ratio": Rule(_is_valid_l1_ratio, "a number in [0, 1], or a list of them"),
    }
    scoring = "neg_mean_squared_error"
    warm_start: ClassVar[bool] = False  # type: ignore[misc]

    def _build_candidates(self) -> list[LinearModel]:
        accepted = vars(self._estimator_class())  # get_params would inspect two signatures
        shared = {name: value for name, value in vars(self).items() if name in accepted}
        shared["verbose"] = 0
        if "l1_ratio" not in shared:
            return [self._estimator_class(**shared)]
        ratios, alphas = np.ravel(shared.pop("l1_ratio")), self.alphas
        alpha_count = int(alphas) if isinstance(alphas, Integral) else length_hint(alphas)
        require_allocation(
            len(ratios) * (_VALUES_PER_CANDIDATE + 20 * alpha_count),
            f"A search over {len(ratios):,} values of l1_ratio and {alpha_count:,} alphas",
            "Use fewer of either",
        )
        return [self._estimator_class(l1_ratio=ratio, **shared) for ratio in ratios.tolist()]

    def _set_path_attributes(self, grids: np.ndarray, scores: np.ndarray) -> None:
        has_one_grid = len(grids) == 1 or np.ndim(self.alphas) > 0
        self.alphas_ = grids[0] if has_one_grid else grids
        self.mse_path_ = -scores[0] if len(scores) == 1 else -scores
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = vars(self.best_estimator_)["l1_ratio"]

    def predict(self, X: Any) -> np.ndarray:
        """Return ``X @ coef_.T + intercept_``."""
        return self._compute_linear_prediction(X)


@define_parameters
class ADMMLassoCV(_SquaredErrorSearch, CompatibilityParameters):
    """The lasso, with alpha chosen by cross-validation.

    Minimises the held-out mean squared error of `ADMMLasso`, over the grid of scikit-learn's
    ``LassoCV``.

    Parameters
    ----------
    %(search_parameters)s
    %(penalty_weights_parameter)s
    %(positive_parameter)s
    %(linear_parameters)s
    %(stateless_solver_parameters)s
    %(search_precompute_parameter)s
    %(compatibility_parameters)s

    Attributes
    ----------
    %(search_attributes)s
    alphas_ : ndarray of shape (n_alphas,)
        The grid, in descending order.
    mse_path_ : ndarray of shape (n_alphas, n_splits)
        Held-out mean squared errors.
    """

    _: KW_ONLY
    penalty_weights: Any = None
    positive: bool = False
    precompute: Any = "auto"

    _estimator_class = ADMMLasso

    @staticmethod
    def path(X: Any, y: Any, **params: Any) -> tuple[np.ndarray, ...]:
        """Return ``alphas, coefs, dual_gaps`` with no intercept, as scikit-learn's ``lasso_path``.

        `params` are those of ``ADMMElasticNet.path``. The search's own parameters do not apply.
        """
        return compute_enet_path(X, y, l1_ratio=params.pop("l1_ratio", 1.0), **params)


@define_parameters
class ADMMElasticNetCV(_SquaredErrorSearch, CompatibilityParameters):
    """The elastic net, with alpha and `l1_ratio` chosen by cross-validation.

    Minimises the held-out mean squared error of `ADMMElasticNet`, over the grid of
    scikit-learn's ``ElasticNetCV``.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The weights of the L1 term to try.
    %(search_parameters)s
    %(penalty_weights_parameter)s
    %(positive_parameter)s
    %(linear_parameters)s
    %(stateless_solver_parameters)s
    %(search_precompute_parameter)s
    %(compatibility_parameters)s

    Attributes
    ----------
    %(search_attributes)s
    %(ratio_search_attributes)s
    """

    _: KW_ONLY
    l1_ratio: Any = 0.5
    penalty_weights: Any = None
    positive: bool = False
    precompute: Any = "auto"

    _estimator_class = ADMMElasticNet
    path = staticmethod(compute_enet_path)


@define_parameters
class ADMMGroupLassoCV(_SquaredErrorSearch):
    """The group lasso, with alpha and `l1_ratio` chosen by cross-validation.

    Minimises the held-out mean squared error of `ADMMGroupLasso`. The parameter `groups` holds
    groups of columns; groups of samples, for the splitter, are an argument of `fit`.

    Parameters
    ----------
    %(group_parameters)s
    l1_ratio : float or list of float, default=0.0
        The weights of the L1 term to try.
    %(search_parameters)s
    %(overlap_parameter)s
    %(positive_parameter)s
    %(linear_parameters)s
    %(stateless_solver_parameters)s

    Attributes
    ----------
    %(search_attributes)s
    %(ratio_search_attributes)s
    """

    _: KW_ONLY
    groups: Any = None
    group_weights: Any = None
    l1_ratio: Any = 0.0
    overlap: str | None = None
    positive: bool = False

    _estimator_class = ADMMGroupLasso
