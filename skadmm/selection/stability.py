"""Stability selection, with complementary pairs of subsamples."""

from copy import copy
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import check_random_state, get_tags

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import make_alpha_grid
from skadmm.estimators.parameters import RULES, Rule, make_integer_rule, make_number_rule
from skadmm.estimators.progress import CallbackMixin, has_callbacks, open_task
from skadmm.estimators.selector import LinearPredictor
from skadmm.linalg.memory import require_allocation
from skadmm.linalg.threads import single_threaded_blas
from skadmm.selection.paths import (
    get_status,
    require_linear_model,
    run_tasks,
    solve_path_while,
    warn_if_any_unconverged,
)
from skadmm.selection.submodels import ModelTerms

# A coarse grid, and then this many alphas inside the interval in which the limit is exceeded.
_ALPHA_COUNT, _EPS, _REFINEMENT_COUNT = 48, 1e-3, 4


@define_parameters
class ADMMStabilitySelection(CallbackMixin, MetaEstimatorMixin, LinearPredictor):
    """Select the features that a sparse linear model selects on most halves of the rows.

    Each half descends its own path, and stops before more than ``q = max_features`` of the ``p``
    penalised columns have entered. With a group penalty, ``q`` and ``p`` count groups. If the
    irrelevant ones are exchangeable, the expected number that are selected is at most
    ``q² / ((2 threshold − 1) p)`` (Meinshausen and Bühlmann, 2010).

    Parameters
    ----------
    estimator : estimator
        A linear model of this package with an L1 or a group penalty. Its `alpha` is ignored.
    n_subsamples : int, default=100
        The number of halves. They come in complementary pairs, stratified by class or by event.
    threshold : float, default=0.6
        The least selection probability of a selected feature, in (0.5, 1].
    max_features : int or "auto", default="auto"
        ``q``. "auto" is the most that bounds the expected false selections by 1, but at least 1.
    n_jobs : int, optional
        Halves to run at once through joblib, by default on threads.
    random_state : int or RandomState, optional
        Draws the halves.

    Attributes
    ----------
    selection_probabilities_ : ndarray of shape (n_features,)
        The fraction of the halves in which each feature had a non-zero coefficient.
    expected_false_selections_ : float
        The bound above.
    max_features_ : int
        ``q``.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from skadmm import ADMMLasso, ADMMStabilitySelection
    >>> X, y = make_regression(100, 300, n_informative=3, shuffle=False, random_state=1)
    >>> ADMMStabilitySelection(ADMMLasso(), random_state=0).fit(X, y).get_support(indices=True)
    array([0, 1, 2])
    """

    estimator: Any
    _: KW_ONLY
    n_subsamples: int = 100
    threshold: float = 0.6
    max_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None

    _rules: ClassVar = RULES | {
        "n_subsamples": make_integer_rule(2),
        "threshold": Rule(
            lambda value: make_number_rule(0.5, 1).is_valid(value) and value > 0.5,
            "a number in (0.5, 1]",
        ),
        "max_features": make_integer_rule(1).allow_choices("auto"),
    }
    _empty_selection_hint = "no probability reaches threshold. Raise max_features, or add rows."

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Estimate the selection probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
        groups : array-like of shape (n_samples,), optional
            Rows with the same label stay in the same half.

        Returns
        -------
        self
        """
        data = X, y, sample_weight
        with (
            self._begin_atomic_fit(),
            open_task(self, self.n_subsamples, "half", 0, data) as advance,
        ):
            require_linear_model(self)
            template = clone(self.estimator)
            settings = template._validate_settings()
            X, y, weights = template._check_data(*data)
            units = ModelTerms(template).get_selection_units()
            if not (unit_count := units.shape[0]):
                raise ValueError(
                    f"{type(self).__name__} requires a penalty that sets coefficients to zero, but "
                    f"{self.estimator!r} has none. Add an L1 or a group penalty."
                )
            scale = round((2 * self.threshold - 1) * unit_count, 9)
            limit = max(int(scale**0.5), 1) if self.max_features == "auto" else self.max_features
            limit = int(min(limit, unit_count))
            tasks = [
                partial(_select_on_subsample, template, units, limit, X, y, weights, rows)
                for rows in self._draw_subsamples(template, y, weights, groups)
            ]
            counts, statuses = np.zeros(X.shape[1]), []
            for mask, status in run_tasks(tasks, self.n_jobs, X.size // 2, has_callbacks(self)):
                counts += mask
                statuses.append(status)
                advance(1)
            self._clear_fitted_attributes()
            self._copy_fitted_attributes(template)
            self.selection_probabilities_, self.max_features_ = counts / len(tasks), limit
            self.expected_false_selections_ = limit**2 / scale
            warn_if_any_unconverged(self, statuses, settings)
        return self

    def _draw_subsamples(
        self, model: Any, y: np.ndarray, weights: Any, groups: Any
    ) -> list[np.ndarray]:
        """Return the rows of each half. A row group is stratified by its first row."""
        labels = np.arange(len(y)) if groups is None else np.asarray(groups)
        if labels.shape != (len(y),):
            raise ValueError(f"groups must have shape ({len(y)},), like y; got {labels.shape}.")
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        _, first, group_indices = np.unique(labels[rows], return_index=True, return_inverse=True)
        if len(first) < 2:
            raise ValueError("Halving X requires two rows or groups with weight; got 1 sample.")
        strata = y if is_classifier(model) else y[:, 0] if model.loss == "cox" else np.zeros(len(y))
        strata = np.unique(strata[rows[first]], return_inverse=True)[1]
        task = f"Drawing {self.n_subsamples:,} halves of {len(rows):,} rows"
        require_allocation(self.n_subsamples * (len(rows) / 2 + 40), task, "Lower n_subsamples")
        random = check_random_state(self.random_state)
        halves: list[np.ndarray] = []
        while len(halves) < self.n_subsamples:
            order = np.lexsort([random.random(len(first)), strata])
            is_odd = (order.argsort() % 2 == 1)[group_indices]
            halves += rows[is_odd], rows[~is_odd]
        return halves[: self.n_subsamples]

    def _get_support_mask(self) -> np.ndarray:
        return self.selection_probabilities_ >= self.threshold

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags = get_tags(self.estimator).target_tags
        return tags


def _select_on_subsample(
    template: Any, units: sparse.csr_array, limit: int, X: Any, y: Any, weights: Any, rows: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the columns that enter before more than `limit` of `units` have."""
    model = copy(template)
    entered, selected = (np.zeros(count, bool) for count in units.shape)

    def record_solutions(fits: Any) -> np.ndarray:
        masks = fits.coefs.any(axis=1)
        # Latent groups overlap, and one that is active has no zero.
        min_counts = 1 if fits.active_groups is None else np.diff(units.indptr)[:, None]
        active = np.logical_or.accumulate((units @ masks.T >= min_counts).T) | entered
        is_allowed = active.sum(axis=1) <= limit
        entered[:] |= active[is_allowed].any(axis=0)
        selected[:] |= masks[is_allowed].any(axis=0)
        return is_allowed

    with single_threaded_blas():
        problem = model._build_problem(X[rows], y[rows], None if weights is None else weights[rows])
        grid, settings = make_alpha_grid(problem, _ALPHA_COUNT, _EPS), model._validate_settings()
        fits = solve_path_while(problem, grid, settings, record_solutions)
        count, status = len(fits.coefs), get_status(fits)
        if 0 < count < len(grid) and entered.sum() < limit:
            grid = np.geomspace(grid[count - 1], grid[count], _REFINEMENT_COUNT + 2)[1:-1]
            record_solutions(refined := problem.solve(grid, fits.coefs[-1], settings))
            status = np.hstack([status, get_status(refined)])
    return selected, status
