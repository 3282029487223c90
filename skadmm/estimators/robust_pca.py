"""Separation of a matrix into a part of low rank and sparse outliers."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils import check_array
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import check_is_fitted

from skadmm.estimators.base import warn_unconverged
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.low_rank import LowRankTransformer
from skadmm.estimators.missing import check_incomplete
from skadmm.estimators.validation import get_result_dtype
from skadmm.linalg.memory import require_working_memory
from skadmm.linalg.threads import single_threaded_blas
from skadmm.problems.matrix.robust_pca import solve_robust_pca
from skadmm.problems.matrix.robust_projection import project_rows
from skadmm.solver import Trace


@define_parameters
class ADMMRobustPCA(ClassNamePrefixFeaturesOutMixin, LowRankTransformer):
    """Principal components that ignore gross errors in single cells.

    Minimises, over matrices ``L``::

        ‖L‖_* + alpha ‖X − L‖₁

    where ``‖L‖_*`` is the sum of the singular values, and the L1 norm is over the cells that are
    not NaN. X is not centred, because outliers would bias the means.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The weight of the outliers, above 0. A larger one gives fewer of them and a higher rank. It
        does not depend on the units of X. "auto" is ``1 / √max(X.shape)``.
    rho : float or "auto", default="auto"
        The starting ADMM penalty, in units of alpha over the median magnitude in X. It changes the
        speed, never the optimum.
    adaptive_rho : bool, default=True
        Whether `rho` follows the ratio of the dual and primal steps. False gives textbook ADMM.
    relaxation : float, default=1.7
        Over-relaxation, in (0, 2).
    tol : float, default=1e-6
        The relative error allowed in the objective. With 0, exactly `max_iter` iterations run.
    max_iter : int, default=100000
        The maximum number of ADMM iterations.
    warm_start : bool, default=False
        Whether to start from the previous solution, if X has the same shape.
    verbose : int, default=0
        Print each convergence check of a fit.

    Attributes
    ----------
    low_rank_ : ndarray of shape (n_samples, n_features)
        L, which also estimates the missing cells.
    sparse_ : ndarray of shape (n_samples, n_features)
        ``X − L`` in the outlying cells, and exactly zero in the others and where X is missing.
    components_ : ndarray of shape (rank, n_features)
        The right singular vectors of L.
    singular_values_ : ndarray of shape (rank,)
    rank_ : int
    alpha_ : float
        The weight used.
    objective_ : float
        The objective at L.
    %(solver_attributes)s

    Examples
    --------
    >>> import numpy as np
    >>> from skadmm import ADMMRobustPCA
    >>> X = np.ones((6, 8))
    >>> X[2, 3] = 5
    >>> model = ADMMRobustPCA().fit(X)
    >>> model.rank_, np.argwhere(model.sparse_).tolist()
    (1, [[2, 3]])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Separate X into ``low_rank_`` and ``sparse_``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN marks a missing entry.
        y : ignored

        Returns
        -------
        self
        """
        self._fit_scores(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the coordinates of the rows of ``low_rank_`` in ``components_``."""
        return self._fit_scores(X)

    def _fit_scores(self, X: Any) -> np.ndarray:
        with self._begin_atomic_fit() as settings:
            X = self._check_data(X, reset=True)
            alpha = max(X.shape) ** -0.5 if isinstance(self.alpha, str) else float(self.alpha)
            start, dual = None, self.__dict__.pop("_dual", np.zeros(()))
            if self.warm_start and hasattr(self, "low_rank_") and self.low_rank_.shape == X.shape:
                start = self.low_rank_, dual, self.rho_
            trace, dtype = Trace(settings.verbose), get_result_dtype(X)
            solution = solve_robust_pca(X, alpha, start, settings, trace)
            if self.warm_start:
                self._dual = solution.dual
            left, values, right = solution.svd
            left, self.components_ = svd_flip(left, right.copy(), u_based_decision=False)
            self.low_rank_: np.ndarray = solution.low_rank.astype(dtype, copy=False)
            self.sparse_ = solution.outliers.astype(dtype, copy=False)
            self.alpha_ = alpha
            self._store_solution(solution, trace, settings)
            return (left * values).astype(dtype, copy=False)

    def _check_data(self, X: Any, *, reset: bool) -> np.ndarray:
        if sparse.issparse(X):
            raise TypeError(
                f"{type(self).__name__} does not take sparse X, because L is dense. "
                "Pass X.toarray(), with NaN in any missing entries."
            )
        if reset and len(shape := getattr(X, "shape", ())) == 2:  # before any pass over X
            task = f"Robust PCA of a matrix of shape {shape}"
            require_working_memory(math.prod(shape), task, "Fit on a sample of the rows", 12)
        return check_incomplete(self, X, reset=reset)

    def transform(self, X: Any) -> np.ndarray:
        """Return the coordinates in ``components_`` of each row, ignoring its outliers and NaN.

        Each row x minimises ``½ Σ tₖ² / singular_values_ₖ + alpha_ ‖x − t components_‖₁`` on its
        own. For a row of the fit, ``t components_`` is that row of ``low_rank_``.
        """
        check_is_fitted(self)
        X, settings = self._check_data(X, reset=False), self._validate_settings()
        variances, basis = self.alpha_ * self.singular_values_, self.components_
        with single_threaded_blas():
            scores, converged, gaps, objectives = project_rows(X, variances, basis, settings)
        warn_unconverged(type(self).__name__, converged, gaps, objectives, settings)
        return scores.astype(get_result_dtype(X), copy=False)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the rows of low rank whose coordinates are X, of shape (n_samples, n_features)."""
        check_is_fitted(self)
        if set(getattr(X, "columns", [None])) == set(names := self.get_feature_names_out()):
            X = X[list(names)]
        X = check_array(X, dtype=[np.float64, np.float32], ensure_min_features=0, input_name="X")
        if X.shape[1] != self.rank_:
            raise ValueError(f"X has {X.shape[1]} columns, but rank_ is {self.rank_}.")
        return X @ self.components_.astype(X.dtype, copy=False)

    @property
    def _n_features_out(self) -> int:
        return self.rank_
