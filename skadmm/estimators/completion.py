"""Imputation by a matrix of low rank."""

import warnings
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.low_rank import LowRankTransformer
from skadmm.estimators.missing import check_incomplete
from skadmm.estimators.progress import open_progress_bar
from skadmm.estimators.validation import get_result_dtype
from skadmm.linalg.memory import require_working_memory
from skadmm.linalg.threads import single_threaded_blas
from skadmm.problems.matrix.alpha_search import MAX_ALPHA_COUNT, choose_completion_alpha
from skadmm.problems.matrix.completion import Completion, estimate_rows, restore_observed
from skadmm.solver import Trace


@define_parameters
class ADMMMatrixCompletion(OneToOneFeatureMixin, LowRankTransformer):
    """An imputer that fills the NaN entries of X from a matrix of low rank.

    Minimises, over matrices ``Z`` and after centring the columns of X::

        ½ ‖observed part of (Z − X)‖² + alpha ‖Z‖_*

    where ``‖Z‖_*`` is the sum of the singular values. Observed entries come back unchanged.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the penalty, above 0. "auto" chooses it on held-out entries.
    center : bool, default=True
        Whether to subtract the mean of its observed entries from each column first.
    rho : float or "auto", default="auto"
        The starting ADMM penalty. It changes the speed, never the optimum.
    adaptive_rho : bool, default=True
        Whether `rho` follows the singular values of Z and, in a long run, the residuals. False
        gives textbook ADMM.
    relaxation : float, default=1.7
        Over-relaxation, in (0, 2).
    tol : float, default=1e-6
        The relative error allowed in the objective. With 0, exactly `max_iter` iterations run.
    max_iter : int, default=10000
        The maximum number of ADMM iterations.
    warm_start : bool, default=False
        Whether to start from the previous subspace. It does not affect the choice of alpha.
    verbose : int, default=0
        Show a progress bar for the choice of alpha, and print each convergence check of the fit.

    Attributes
    ----------
    components_ : ndarray of shape (rank, n_features)
        The right singular vectors of Z.
    singular_values_ : ndarray of shape (rank,)
    rank_ : int
    alpha_ : float
        The strength used.
    mean_ : ndarray of shape (n_features,)
        The mean of each column's observed entries, or of all entries if it has none.
    empty_columns_ : ndarray of int
        The columns that had no observed entry.
    objective_ : float
        The objective at Z.
    %(solver_attributes)s

    Notes
    -----
    A row or a column with no observed entry is filled from ``mean_``, with a warning.
    """

    alpha: float | str = "auto"
    _: KW_ONLY
    center: bool = True
    max_iter: int = 10_000

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the subspace of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN marks a missing entry.
        y : ignored

        Returns
        -------
        self
        """
        with self._begin_atomic_fit() as settings:
            X = self._check_data(X, reset=True)
            require_working_memory(
                X.size,
                f"Completing a matrix of shape {X.shape}",
                "Fit on a sample of the rows, or use ADMMMatrixFactorization",
                copy_count=20,
            )
            self._fit_means(X)
            estimate = None
            previous = getattr(self, "components_", None) if self.warm_start else None
            if previous is not None and previous.shape[1] == X.shape[1]:
                estimate = self._estimate_rows(X)
            X = X - self._get_offsets()
            if isinstance(self.alpha, str):
                # The search starts cold, since the previous fit has seen the held-out entries.
                with open_progress_bar(MAX_ALPHA_COUNT, "alpha", settings.verbose) as progress:
                    self.alpha_, best = choose_completion_alpha(X, settings, progress)
                estimate = best if estimate is None else estimate
                del best
            else:
                self.alpha_ = float(self.alpha)

            problem, trace = Completion(X), Trace(settings.verbose)
            start = problem.initialize_solution(estimate)
            solution = problem.solve(self.alpha_, start, settings, trace)
            self.components_ = problem.get_svd(solution).right.copy()
            self._store_solution(solution, trace, settings)
        return self

    def _check_data(self, X: Any, *, reset: bool) -> np.ndarray:
        X = check_incomplete(self, X, reset=reset)
        if sparse.issparse(X):
            raise TypeError(
                f"{type(self).__name__} does not take sparse X. Pass a dense array with NaN in "
                "the missing entries, or use ADMMMatrixFactorization."
            )
        return X

    def _fit_means(self, X: np.ndarray) -> None:
        counts = len(X) - np.isnan(X).sum(axis=0)
        sums = np.nansum(X, axis=0, dtype=np.float64)
        self.mean_ = np.where(counts > 0, sums / counts.clip(1), sums.sum() / counts.sum())
        self.empty_columns_ = np.flatnonzero(counts == 0)
        names = getattr(self, "feature_names_in_", np.arange(X.shape[1]))
        _warn_empty("column", names[self.empty_columns_], "the mean of all observed entries")

    def _get_offsets(self) -> np.ndarray:
        return self.mean_ if self.center else np.zeros(len(self.mean_))

    def _estimate_rows(self, X: np.ndarray) -> np.ndarray:
        model = self._get_offsets(), self.singular_values_, self.components_, self.alpha_
        with single_threaded_blas():
            return estimate_rows(X, *model)

    def transform(self, X: Any) -> np.ndarray:
        """Return a copy of X with each NaN imputed from the observed entries of its row."""
        check_is_fitted(self)
        X = self._check_data(X, reset=False)
        is_missing = np.isnan(X)
        is_empty, has_missing = is_missing.all(axis=1), is_missing.any(axis=1)
        _warn_empty("row", np.flatnonzero(is_empty), "the column means")

        rows = slice(None) if has_missing.all() else has_missing
        estimates = self._estimate_rows(X[rows])
        estimates += self._get_offsets()
        estimates[:, self.empty_columns_] = self.mean_[self.empty_columns_]
        estimates[is_empty[rows]] = self.mean_
        restore_observed(X[rows].astype(np.float64, copy=False).ravel(), estimates.ravel())
        if len(estimates) == len(X):
            return estimates.astype(get_result_dtype(X), copy=False)
        filled = X.astype(get_result_dtype(X), order="C")
        filled[rows] = estimates
        return filled


def _warn_empty(kind: str, labels: np.ndarray, fill_value: str) -> None:
    if len(labels):
        shown = ", ".join(map(str, labels[:5])) + (", ..." if len(labels) > 5 else "")
        warnings.warn(
            f"X has no observed entry in {len(labels)} {kind}(s): {shown}. "
            f"They are filled with {fill_value}.",
            stacklevel=3,
        )
