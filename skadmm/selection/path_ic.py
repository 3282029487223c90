"""Choose alpha by an information criterion along one path."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import make_alpha_grid
from skadmm.estimators.parameters import RULES, make_choice_rule
from skadmm.estimators.path_segments import slice_fits
from skadmm.estimators.progress import open_task
from skadmm.selection.paths import (
    compress_path,
    count_nonzero_columns,
    get_status,
    require_linear_model,
    reuse_solution,
    warn_if_any_unconverged,
    warn_if_smallest,
)
from skadmm.selection.submodels import Submodels
from skadmm.selection.wrapper import BestEstimatorMixin
from skadmm.solver import Settings

# For each loss with a free scale, that scale divided by the mean of twice the loss.
_DISPERSION_FACTORS = {"squared_error": 1, "huber": 1, "gamma": 1, "tweedie": 1, "quantile": 0.5}


@define_parameters
class ADMMPathIC(BestEstimatorMixin):
    """Choose the alpha of a linear model by an information criterion along one path.

    Minimises ``2 Σᵢ lossᵢ / dispersion + k · dof`` over a grid of alphas, where ``dof`` is the
    degrees of freedom of the penalised fit. For the lasso this is scikit-learn's ``LassoLarsIC``.

    Parameters
    ----------
    estimator : estimator
        Any linear model of this package. Its own `alpha` is ignored.
    criterion : {"aic", "bic", "ebic"}, default="bic"
        ``k`` is 2, ``log(n)`` or ``log(n · n_features)``. ``n`` counts the rows or, for Cox's
        model, the events. Use "ebic" if there are more columns than rows.
    %(grid_parameters)s

    Attributes
    ----------
    alpha_ : float
        The alpha with the least criterion.
    alphas_, criterion_, degrees_of_freedom_, n_nonzero_ : ndarray of shape (n_alphas,)
        The grid in descending order and, at each alpha, the criterion, the degrees of freedom
        without the intercept, and the number of columns with a non-zero coefficient.
    dispersion_ : float or ndarray of shape (n_targets,)
        For squared error, the noise variance. It is 1 for a loss without a free scale.
    %(best_estimator_attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skadmm import ADMMLasso, ADMMPathIC
    >>> ADMMPathIC(ADMMLasso()).fit(*load_diabetes(return_X_y=True)).get_support(indices=True)
    array([1, 2, 3, 4, 6, 8, 9])
    """

    estimator: Any
    _: KW_ONLY
    criterion: str = "bic"
    alphas: Any = 100
    eps: float = 1e-3

    _rules: ClassVar = RULES | {"criterion": make_choice_rule("aic", "bic", "ebic")}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the path, and keep the solution with the least criterion.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: ``n`` is their sum, but at least the number of non-zero weights.

        Returns
        -------
        self
        """
        with self._begin_atomic_fit():
            require_linear_model(self)
            best = clone(self.estimator)
            settings = best._validate_settings()._replace(verbose=0)
            sample = best._check_data(X, y, sample_weight)
            problem = best._build_problem(*sample)
            grid = make_alpha_grid(problem, self.alphas, self.eps, best.n_features_in_)
            with open_task(self, len(grid), "alpha", 0, (X, y, sample_weight)) as advance:
                fits = problem.solve(grid, None, settings, None, advance)
                submodels = Submodels(best, *sample)
                values, dofs = submodels.measure_path(fits, grid)
                self._clear_fitted_attributes()
                self._set_criterion(best, submodels, sample, values, dofs)
                index = int(np.argmin(self.criterion_))
                best.alpha = best.alpha_ = float(grid[index])
                solve = reuse_solution(problem.solve, slice_fits(fits, slice(index, index + 1)))
                best._fit_model(solve, *sample[:2], None, settings)
                self._copy_fitted_attributes(best)
                self.best_estimator_, self.alphas_ = best, grid
                self._path_ = compress_path(grid, fits)
                self.n_nonzero_ = count_nonzero_columns(best, fits)
            warn_if_smallest(grid, index)
            warn_if_any_unconverged(self, [get_status(fits)], settings)
        return self

    def _set_criterion(
        self, model: Any, submodels: Submodels, sample: tuple, values: np.ndarray, dofs: np.ndarray
    ) -> None:
        """Set the criterion, from the mean loss and the degrees of freedom by alpha and problem."""
        _, y, weights = sample
        weights = np.ones(len(y)) if weights is None else weights
        weights = weights * max(np.count_nonzero(weights) / weights.sum(), 1)
        total, dispersions = weights.sum(), np.ones(values.shape[1])
        log_count = np.log(max(weights @ y[:, 0] if model.loss == "cox" else total, 2))
        factors = {"aic": 2, "bic": log_count, "ebic": log_count + np.log(model.n_features_in_)}
        if model.loss in _DISPERSION_FACTORS:
            dispersions = _estimate_dispersions(
                model, submodels, values, dofs, total, factors["ebic"]
            )
        fit_terms = 2 * total * values / dispersions
        if model.loss == "squared_error":
            fit_terms += total * submodels.output_count * np.log(2 * np.pi * dispersions)
        self.degrees_of_freedom_ = dofs.sum(axis=1)
        self.criterion_ = fit_terms.sum(axis=1) + factors[self.criterion] * dofs.sum(axis=1)
        if model.loss == "cox":
            # Ranking all n events of pure noise gains about 2 n log n, which exceeds BIC's penalty.
            self.criterion_[self.degrees_of_freedom_ > weights @ y[:, 0] / 2] = np.inf
        self.dispersion_ = dispersions.item() if len(dispersions) == 1 else dispersions


def _estimate_dispersions(
    model: Any, submodels: Submodels, values: np.ndarray, dofs: np.ndarray, total: float, k: float
) -> np.ndarray:
    """Return each problem's dispersion, from the residuals of the unpenalised fit.

    If X is too wide for that, use the solution with the least extended BIC at its own dispersion,
    among those with at most half as many degrees of freedom as rows. MCP and SCAD can fit noise
    almost exactly with that many unshrunk columns, so their criterion has AICc's correction.
    """
    columns, estimates = np.flatnonzero(submodels.terms.is_fitted), []
    count, floors = submodels.output_count, 1e-14 * values.max(axis=0) + np.finfo(float).tiny
    values, no_ties = np.maximum(values, floors), np.empty(0, bool)
    max_width = submodels.row_count - model.fit_intercept - 1
    for (targets, _), value, dof, floor in zip(
        submodels.problems, values.T, dofs.T / count, floors, strict=True
    ):
        divisor = np.maximum(total - dof, 1) if submodels.terms.concave_terms else total
        criterion = np.where(dof <= total / 2, np.log(value) + k * dof / divisor, np.inf)
        residual, used = value[criterion.argmin()], dof[criterion.argmin()]
        if full := submodels.refit(targets, columns, no_ties, None, Settings(), max_width):
            residual, used = max(full.objectives.item(), floor), len(columns)
        estimates.append(2 * residual * total / count / max(total - used - model.fit_intercept, 1))
    return _DISPERSION_FACTORS[model.loss] * np.array(estimates)
