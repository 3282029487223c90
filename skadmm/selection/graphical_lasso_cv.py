"""The graphical lasso, with alpha chosen by cross-validation on a grid that is refined."""

import math
import warnings
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.parallel import Parallel, delayed

from skadmm.estimators.base import LIBRARY_DIRECTORIES
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.covariance_inputs import compute_covariance, compute_second_moments
from skadmm.estimators.graphical_lasso import GraphicalModel
from skadmm.estimators.linear import make_alpha_grid
from skadmm.estimators.parameters import make_integer_rule
from skadmm.estimators.progress import open_progress_bar
from skadmm.estimators.validation import check_rows
from skadmm.linalg.threads import single_threaded_blas
from skadmm.problems.covariance.problem import GraphicalLassoProblem, SingularCovarianceError
from skadmm.solver import Settings

_GRID_RATIO = 1e-2  # of the smallest alpha to the largest, in the first grid and in an extension


@define_parameters
class ADMMGraphicalLassoCV(GraphicalModel):
    """`ADMMGraphicalLasso` at the alpha with the best held-out log-likelihood.

    Parameters
    ----------
    alphas : int or array-like, default=4
        The alphas to try, or how many to put in each grid. The first grid descends to 1% of the
        alpha at which the first edge enters, and each later one surrounds the best alpha so far.
    n_refinements : int, default=4
        The number of grids, when `alphas` is a count.
    cv : int, splitter or iterable of splits, optional
        As in ``GridSearchCV``; five folds by default.
    n_jobs : int, optional
        Folds to run at once through joblib, by default in processes.
    %(graphical_parameters)s

    Attributes
    ----------
    alpha_ : float
        The alpha chosen.
    cv_results_ : dict of ndarray
        ``alphas`` in descending order, ``mean_test_score``, ``std_test_score`` and
        ``split0_test_score`` onwards. As in scikit-learn, a last entry for alpha 0 is added for
        comparison, and is never chosen. A fold with a singular covariance scores −inf there.
    %(graphical_attributes)s
    """

    _rules: ClassVar = GraphicalModel._rules | {"n_refinements": make_integer_rule(1)}

    _: KW_ONLY
    alphas: Any = 4
    n_refinements: int = 4
    cv: Any = None
    n_jobs: int | None = None
    covariance: ClassVar[None] = None  # type: ignore[misc]
    warm_start: ClassVar[bool] = False  # type: ignore[misc]

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of `fit`'s metadata, such as sample groups, to the splitter."""
        mapping = MethodMapping().add(caller="fit", callee="split")
        splitter = self.cv if hasattr(self.cv, "split") else check_cv()
        return MetadataRouter(owner=self).add(splitter=splitter, method_mapping=mapping)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Choose alpha, then fit all the data with it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like, optional
            Passed to the splitter only.
        **params
            The splitter's arguments, such as ``groups``.

        Returns
        -------
        self
        """
        with self._begin_atomic_fit() as settings:
            problem = self._build_problem(X := check_rows(self, X, reset=True))
            if get_config()["enable_metadata_routing"]:
                params = process_routing(self, "fit", **params).splitter.split
            if "sample_weight" in params:
                raise TypeError("ADMMGraphicalLassoCV.fit does not support sample_weight.")
            splits = list(check_cv(self.cv).split(X, y, **params))
            if not splits or not all(len(train) and len(test) for train, test in splits):
                raise ValueError(f"cv={self.cv!r} must give splits with training and test rows.")
            alphas, scores, statuses = self._search_grids(X, problem, splits, settings)
            means = scores.mean(axis=1)
            self.alpha_ = float(alphas[best := int(means[:-1].argmax())])
            if 0 < best == len(alphas) - 2 and self.alpha_ > 0:
                warnings.warn(
                    f"The best alpha, {self.alpha_:.3g}, is the smallest that was tried. Raise "
                    "n_refinements, pass smaller alphas or, for mixed units, set standardize=True.",
                    skip_file_prefixes=LIBRARY_DIRECTORIES,
                )
            with np.errstate(invalid="ignore"):  # the deviation of −inf is NaN
                self.cv_results_ = {
                    "alphas": alphas,
                    **{f"split{index}_test_score": split for index, split in enumerate(scores.T)},
                    "mean_test_score": means,
                    "std_test_score": scores.std(axis=1),
                }
            solution = problem.solve(self.alpha_, None, settings._replace(verbose=0))
            self._set_solution(solution)
            self._warn_about_statuses([*statuses, solution.get_status()], settings)
        return self

    def _search_grids(
        self, X: Any, problem: GraphicalLassoProblem, splits: list, settings: Settings
    ) -> tuple[np.ndarray, np.ndarray, list]:
        """Return the alphas, ending with 0, their scores on each split, and the fits' statuses."""
        grid = make_alpha_grid(problem, self.alphas, _GRID_RATIO)
        grid_count = self.n_refinements if isinstance(self.alphas, Integral) else 1
        alphas, scores, statuses = np.empty(0), np.empty((0, len(splits))), []
        options = self.assume_centered, problem.weights, self.standardize, problem.scales**2
        with open_progress_bar(grid_count, "grid", settings.verbose) as advance_bar:
            for index in range(grid_count):
                extended = np.append(grid, 0.0) if index == 0 else grid
                results = Parallel(self.n_jobs)(
                    delayed(_score_fold)(X, split, extended, *options, settings._replace(verbose=0))
                    for split in splits
                )
                statuses += [status for _, fold_statuses in results for status in fold_statuses]
                alphas = np.append(alphas, extended)
                order = np.argsort(-alphas, kind="stable")
                scores = np.vstack([scores, np.transpose([result[0] for result in results])])
                alphas, scores = alphas[order], scores[order]
                grid = _refine_grid(alphas, int(scores[:-1].mean(axis=1).argmax()), len(grid))
                advance_bar(1)
        return alphas, scores, statuses


def _refine_grid(alphas: np.ndarray, best: int, count: int) -> np.ndarray:
    """Return `count` alphas between the neighbours of ``alphas[best]``, or below the smallest."""
    upper, ratio = alphas[best], _GRID_RATIO
    if alphas[best + 1] > 0:
        upper = alphas[max(best - 1, 0)]
        ratio = alphas[best + 1] / upper
    return upper * ratio ** np.linspace(0, 1, count + 2)[1:-1]


def _score_fold(
    X: Any,
    split: tuple,
    alphas: np.ndarray,
    assume_centered: bool,
    weights: np.ndarray | None,
    standardize: bool,
    variances: np.ndarray,
    settings: Settings,
) -> tuple[list[float], list[tuple]]:
    """Return the held-out log-likelihood at each alpha, and the statuses at the positive ones."""
    with single_threaded_blas():
        location, covariance = compute_covariance(X[split[0]], assume_centered)
        # A column that is constant in this fold takes its variance over all the rows. With a
        # variance of 1, its term could be large enough to round the rest of the score away.
        np.fill_diagonal(covariance, np.where(covariance.any(0), covariance.diagonal(), variances))
        problem = GraphicalLassoProblem(covariance, weights, standardize)
        test = X[split[1]]
        if test.shape[0] > 1:  # centred on its own mean, as in scikit-learn
            moments = compute_covariance(test, assume_centered)[1]
        else:
            moments = compute_second_moments(test, location)
        scores, statuses, precision = [], [], None
        for alpha in alphas:
            try:
                solution = problem.solve(alpha, precision, settings)
            except SingularCovarianceError:
                scores.append(-math.inf)
                continue
            precision = solution.precision
            deviance = np.vdot(moments, precision) - np.linalg.slogdet(precision)[1]
            scores.append(-(deviance + len(precision) * math.log(2 * math.pi)) / 2)
            statuses += [solution.get_status()] * bool(alpha)
            del solution
    return scores, statuses
