"""The graphical lasso: a sparse estimate of the inverse covariance."""

import math
import warnings
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.covariance import EmpiricalCovariance, log_likelihood
from sklearn.utils.validation import check_is_fitted

from skadmm._pickling import set_public_module
from skadmm.estimators.base import LIBRARY_DIRECTORIES, ADMMEstimator, warn_unconverged
from skadmm.estimators.columns import ColumnIndex
from skadmm.estimators.constructor import SolverParameters, define_parameters
from skadmm.estimators.covariance_inputs import (
    check_penalty_weights,
    check_precomputed,
    compute_covariance,
    compute_second_moments,
    iterate_centered_rows,
)
from skadmm.estimators.linear import make_alpha_grid
from skadmm.estimators.parameters import FLAG, RULES, Rule, make_choice_rule
from skadmm.estimators.progress import open_progress_bar
from skadmm.estimators.validation import check_rows
from skadmm.linalg.memory import require_working_memory
from skadmm.problems.covariance.problem import GraphicalLassoProblem, Solution
from skadmm.solver import Settings

_PEAK_ARRAY_COUNT = 15


@dataclass(frozen=True)
class CovariancePath:
    """Solutions of the graphical lasso along a regularisation path.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        In descending order.
    precisions, covariances : ndarray of shape (n_alphas, n_features, n_features)
    dual_gaps, n_iters : ndarray of shape (n_alphas,)
    """

    alphas: np.ndarray
    precisions: np.ndarray
    covariances: np.ndarray
    dual_gaps: np.ndarray
    n_iters: np.ndarray


set_public_module(CovariancePath, "skadmm")


@define_parameters
class GraphicalModel(SolverParameters, ADMMEstimator, EmpiricalCovariance):
    """What the graphical lasso and its search share."""

    _rules: ClassVar[dict[str, Rule]] = {
        **RULES,
        "assume_centered": FLAG,
        "covariance": make_choice_rule(None, "precomputed"),
        "mode": make_choice_rule("cd", "lars"),
        "enet_tol": RULES["tol"],
        "eps": RULES["tol"],
    }
    store_precision = True  # read by get_precision
    _: KW_ONLY
    covariance: str | None = None
    assume_centered: bool = False
    penalty_weights: Any = None
    standardize: bool = False
    max_iter: int = 10_000
    mode: str = "cd"
    enet_tol: float = 1e-4
    eps: float = 2.0**-52

    def _build_problem(self, X: Any) -> GraphicalLassoProblem:
        """Set `location_` and return the problem, for an X that `check_rows` has returned."""
        sample_count, size = X.shape
        require_working_memory(
            size**2,
            f"Each {size} x {size} matrix of the graphical lasso",
            "Select fewer features",
            copy_count=_PEAK_ARRAY_COUNT,
        )
        columns = ColumnIndex.from_estimator(self)
        weights = check_penalty_weights(self.penalty_weights, columns)
        if self.covariance:
            self.location_, covariance = np.zeros(size), check_precomputed(X)
        elif sample_count < 2 and not self.assume_centered:
            raise ValueError("X has 1 sample, but a covariance needs 2, or assume_centered=True.")
        else:
            self.location_, covariance = compute_covariance(X, self.assume_centered)
        problem = GraphicalLassoProblem(covariance, weights, self.standardize)
        if len(constant := np.flatnonzero(problem.is_constant)):
            if len(constant) == size and 0 < (magnitude := abs(X).max()) < 1e-150:
                raise ValueError(
                    f"X is too small to square in float64: max|X| is {magnitude}. Rescale it."
                )
            labels = constant if columns.labels is None else columns.labels[constant]
            warnings.warn(
                f"{len(constant)} column(s) of X have zero variance, starting with "
                f"{labels[:5].tolist()}. Each gets a variance of 1 and no edges.",
                skip_file_prefixes=LIBRARY_DIRECTORIES,
            )
        return problem

    def _set_solution(self, solution: Solution) -> None:
        self.precision_, self.covariance_ = solution.precision, solution.covariance
        self.objective_, self.dual_gap_ = solution.objective, solution.gap
        self.converged_, self.n_iter_ = solution.converged, solution.iteration_count
        self.rho_, self.history_ = solution.rho, solution.history
        costs = self.history_.objective + 2 * self.n_features_in_ * math.log(2 * math.pi)
        self.costs_ = list(zip(costs.tolist(), self.history_.dual_gap.tolist(), strict=True))

    def _warn_about_statuses(self, statuses: list[tuple], settings: Settings) -> None:
        """Emit one ConvergenceWarning if any of `statuses`, from `Solution.get_status`, failed."""
        converged, gaps, counts = map(np.array, zip(*statuses, strict=True))
        sizes = np.full(len(gaps), self.n_features_in_)
        warn_unconverged(type(self).__name__, converged, gaps, sizes, settings, n_iters=counts)

    def score(self, X_test: Any, y: Any = None) -> float:
        """Return the mean Gaussian log-likelihood of the rows of `X_test`."""
        check_is_fitted(self)
        moments = compute_second_moments(check_rows(self, X_test, reset=False), self.location_)
        return float(log_likelihood(moments, self.precision_))

    def mahalanobis(self, X: Any) -> np.ndarray:
        """Return the squared Mahalanobis distance of each row of X from `location_`."""
        check_is_fitted(self)
        batches = iterate_centered_rows(check_rows(self, X, reset=False), self.location_)
        return np.concatenate([np.vecdot(rows @ self.precision_, rows) for rows in batches])


@define_parameters
class ADMMGraphicalLasso(GraphicalModel):
    """A sparse inverse covariance, whose zeros are conditional independences.

    Minimises, over positive definite ``Θ`` and for the empirical covariance ``S``::

        tr(SΘ) − log det Θ + alpha Σ_{i≠j} vᵢⱼ |Θᵢⱼ|

    Parameters
    ----------
    alpha : float, default=0.01
        The strength of the penalty. With 0, S must be non-singular.
    covariance : "precomputed", optional
        With "precomputed", X is S itself, which may be singular.
    %(graphical_parameters)s
    warm_start : bool, default=False
        Whether to start from the previous solution.

    Attributes
    ----------
    %(graphical_attributes)s

    Examples
    --------
    >>> from skadmm import ADMMGraphicalLasso
    >>> model = ADMMGraphicalLasso(alpha=0.1, covariance="precomputed").fit([[1, 1], [1, 1]])
    >>> model.covariance_.round(6).tolist()
    [[1.0, 0.9], [0.9, 1.0]]
    """

    alpha: float = 0.01

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the precision and the covariance.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With ``covariance="precomputed"``, the covariance.
        y : ignored

        Returns
        -------
        self
        """
        with self._begin_atomic_fit() as settings:
            problem = self._build_problem(check_rows(self, X, reset=True))
            start = getattr(self, "precision_", None) if self.warm_start else None
            if start is not None and len(start) != self.n_features_in_:
                start = None
            solution = problem.solve(float(self.alpha), start, settings)
            self._set_solution(solution)
            self._warn_about_statuses([solution.get_status()], settings)
        return self

    def path(self, X: Any, y: Any = None, *, alphas: Any = 20, eps: float = 1e-2) -> CovariancePath:
        """Solve at a sequence of alphas, each as accurately as `fit` would.

        Every parameter but `alpha` and `warm_start` applies. The estimator is not changed.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored
        alphas : int or array-like, default=20
            The alphas, or how many to space geometrically below the one at which the first edge
            enters.
        eps : float, default=1e-2
            The ratio of the smallest alpha to the largest, when `alphas` is a count.

        Returns
        -------
        CovariancePath
        """
        with (scratch := copy(self))._begin_atomic_fit() as settings:
            problem = scratch._build_problem(check_rows(scratch, X, reset=True))
            grid, size = make_alpha_grid(problem, alphas, eps), scratch.n_features_in_
            task = f"A path of {len(grid)} alphas on {size} features"
            require_working_memory(2 * len(grid) * size**2, task, "Pass fewer alphas")
            precisions, covariances = np.empty((2, len(grid), size, size))
            statuses, start = [], None
            with open_progress_bar(len(grid), "alpha", settings.verbose) as advance_bar:
                for index, alpha in enumerate(grid):
                    solution = problem.solve(alpha, start, settings._replace(verbose=0))
                    precisions[index], covariances[index] = solution[:2]
                    start = precisions[index]
                    statuses.append(solution.get_status())
                    advance_bar(1)
        scratch._warn_about_statuses(statuses, settings)
        _, gaps, counts = map(np.array, zip(*statuses, strict=True))
        return CovariancePath(grid, precisions, covariances, gaps, counts)
