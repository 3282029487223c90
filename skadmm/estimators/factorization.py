"""Low-rank factors and biases for a large, mostly unobserved matrix, such as ratings."""

from dataclasses import KW_ONLY
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skadmm.estimators.alternating import ALTERNATING_RULES, AlternatingEstimator
from skadmm.estimators.base import Transformer, warn_unconverged
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.missing import check_incomplete
from skadmm.estimators.parameters import FLAG, check_parameters, make_integer_rule, make_number_rule
from skadmm.estimators.progress import open_progress_bar
from skadmm.estimators.ratings import build_ratings, check_pairs, encode_ids, is_pair_table
from skadmm.estimators.validation import check_targets, get_result_dtype
from skadmm.linalg.memory import require_allocation, require_working_memory
from skadmm.linalg.observed import get_observed_entries, select_entries
from skadmm.linalg.threads import single_threaded_blas
from skadmm.problems.matrix.alpha_search import MAX_ALPHA_COUNT, choose_factorization_alpha
from skadmm.problems.matrix.alternating import get_subproblem_settings, minimize_alternating
from skadmm.problems.matrix.factorization import (
    Factorization,
    FactorModel,
    predict_pairs,
    reset_vanished_components,
    split_side,
)

_MAX_LONG_TABLE_COLUMNS = 4  # user, item, rating and time
_ROW_TOL = 1e-10  # the factors of a row are about as accurate as the square root of its gap
_SCORED_FRACTION = 0.2


def _require_ids(model: Any) -> bool:
    """Hide the methods that take ids from a model that was fitted on a matrix."""
    if hasattr(model, "components_") and not hasattr(model, "user_ids_"):
        raise AttributeError(
            "This model was fitted on a matrix, which has no ids. Call predict_entries, or "
            "fit(pairs, ratings) with two columns of integer or string ids."
        )
    return True


@define_parameters
class ADMMMatrixFactorization(ClassNamePrefixFeaturesOutMixin, Transformer, AlternatingEstimator):
    """Factors and biases of users (rows) and items (columns), from the observed entries.

    Minimises, over user factors ``P``, item factors ``Q`` and their biases ``b`` and ``c``::

        ½ Σ_observed (xᵢⱼ − mean − bᵢ − cⱼ − pᵢ·qⱼ)² + ½ bias_alpha (‖b‖² + ‖c‖²)
        + alpha (l1_ratio (‖P‖₁ + ‖Q‖₁) + ½ (1 − l1_ratio) (‖P‖² + ‖Q‖²))

    The observations are ratings by user and item id, the stored entries of a sparse matrix,
    explicit zeros included, or the entries of a dense one that are not NaN. The problem is not
    convex: a fit ends where it stops improving, which need not be the best possible.

    Parameters
    ----------
    n_components : int, default=10
        The number of factors.
    alpha : float or "auto", default="auto"
        The strength of the penalty on the factors. "auto" chooses it on held-out entries.
    l1_ratio : float, default=0.0
        The weight of the L1 norm, which makes factors sparse.
    positive : bool, default=False
        Whether to require ``P ≥ 0`` and ``Q ≥ 0``.
    fit_biases : bool, default=True
        With False, the mean and the biases are zero.
    bias_alpha : float, default=5.0
        The strength of the ridge on the biases: as if each had this many more observations of 0.
    random_state : int or RandomState, optional
        Seeds the initial factors.
    rho, adaptive_rho, relaxation
        The options of ADMM, as in `ADMMLasso`.
    tol : float, default=1e-4
        Stop when the last three sweeps over the users and the items lowered the objective by at
        most this fraction each, on average. With 0, exactly `max_iter` sweeps run.
    max_iter : int, default=1000
        The maximum number of sweeps.
    warm_start : bool, default=False
        Whether to start from the previous item factors. It does not affect the choice of alpha.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    user_factors_ : ndarray of shape (n_samples, n_components)
    components_ : ndarray of shape (n_components, n_features)
        The item factors, one item to a column.
    user_biases_ : ndarray of shape (n_samples,)
    item_biases_ : ndarray of shape (n_features,)
    user_ids_, item_ids_ : ndarray
        After a fit on ids: those of the rows and of the columns of the ratings matrix.
    rating_range_ : tuple of float
        After a fit on ids: the lowest and the highest rating, to which `predict` clips.
    mean_ : float
        The mean of the observations.
    alpha_ : float
        The strength used.
    objective_ : float
        The objective of these factors and biases.
    rho_ : float
        The mean ADMM penalty in the last step.
    %(alternating_attributes)s
    """

    _rules: ClassVar = {
        **ALTERNATING_RULES,
        "n_components": make_integer_rule(1),
        "alpha": make_number_rule(0, strict=True).allow_choices("auto"),
        "fit_biases": FLAG,
        "bias_alpha": make_number_rule(0),
    }

    n_components: int = 10
    _: KW_ONLY
    alpha: float | str = "auto"
    l1_ratio: float = 0.0
    positive: bool = False
    fit_biases: bool = True
    bias_alpha: float = 5.0
    polish: ClassVar[bool] = True  # type: ignore[misc]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the factors and biases.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_samples, n_features)
            Users by items; or, with `y`, two columns of user and item ids. A pair occurs at
            most once.
        y : array-like of shape (n_samples,), optional
            The rating of each pair of ids. It is ignored if X is a matrix.

        Returns
        -------
        self
        """
        with self._begin_atomic_fit() as settings:
            size = int(self.n_components)
            is_warm = self.warm_start and hasattr(self, "components_")
            start_items = self._get_items() if is_warm else np.empty(0)
            start_ids = getattr(self, "item_ids_", ())
            self._clear_fitted_attributes()
            if sparse.issparse(X):  # converting it allocates an index for each row
                _require_memory(X.shape, size)
            if y is not None and is_pair_table(X):
                X, (self.user_ids_, self.item_ids_) = build_ratings(self, X, y)
                self.rating_range_ = float(X.data.min()), float(X.data.max())
                self._rated_items_ = X.indptr, X.indices
            else:
                X = check_incomplete(self, X, reset=True)
                _reject_long_table(X)
            _require_memory(X.shape, size)
            observed = get_observed_entries(X)
            self.mean_ = float(observed.data.mean()) if self.fit_biases else 0.0
            rng, start = check_random_state(self.random_state), None
            if isinstance(self.alpha, str):
                with open_progress_bar(MAX_ALPHA_COUNT, "alpha", settings.verbose) as progress:
                    self.alpha_, start = choose_factorization_alpha(
                        self._get_model(np.nan), observed, size, settings, rng, progress
                    )
            else:
                self.alpha_ = float(self.alpha)

            model = self._get_model(self.alpha_)
            subproblem_settings = get_subproblem_settings(settings)
            with open_progress_bar(settings.max_iter, "sweep", settings.verbose) as progress:
                problem = Factorization(model, observed, subproblem_settings, progress)
                if start is None:
                    start, _ = problem.initialize_items(size, rng)
                has_same_ids = np.array_equal(start_ids, getattr(self, "item_ids_", ()))
                if has_same_ids and start_items.shape == start.shape:
                    start = reset_vanished_components(start_items, start)
                result = minimize_alternating(problem.run_sweep, (None, start), settings)
            self._store_diagnostics(result)
            self._warn_unconverged(result, settings)

            items = result.sweep.second
            self.components_, self.item_biases_ = items[:, :-1].T.copy(), items[:, -1].copy()
            # One more half sweep, so that the users equal the output of transform.
            users, objective = self._fit_users(observed)
            self.user_factors_, self.user_biases_ = users[:, :-1].copy(), users[:, -1].copy()
            self.objective_ = objective + model.compute_penalty(items)
        return self

    def _get_model(self, alpha: float) -> FactorModel:
        bias_alpha = float(self.bias_alpha) if self.fit_biases else np.inf
        return FactorModel(self.mean_, alpha, float(self.l1_ratio), self.positive, bias_alpha)

    def _get_items(self) -> np.ndarray:
        return np.column_stack([self.components_.T, self.item_biases_])

    def _fit_users(self, observed: Any) -> tuple[np.ndarray, float]:
        settings = get_subproblem_settings(self._validate_settings())._replace(tol=_ROW_TOL)
        with single_threaded_blas():
            fit = self._get_model(self.alpha_).fit_side(observed, self._get_items(), None, settings)
        warn_unconverged(type(self).__name__, fit.converged, fit.gaps, fit.objectives, settings)
        return fit.side, float(fit.objectives.sum())

    def _check_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        reference = self
        if hasattr(self, "item_ids_"):  # n_features_in_ then counts the two columns of ids
            reference = ADMMMatrixFactorization()
            reference.n_features_in_ = len(self.item_ids_)
        return check_incomplete(reference, X, reset=False)

    def _get_padded_factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the users' and items' factors and biases, with zeros at the unknown index -1."""
        arrays = self.user_factors_, self.user_biases_, self.components_.T, self.item_biases_
        P, b, Q, c = (np.concatenate([array, np.zeros_like(array[:1])]) for array in arrays)
        return P, b, Q, c

    @available_if(_require_ids)
    def predict(self, X: Any) -> np.ndarray:
        """Predict the rating of each pair of ids in X, clipped to ``rating_range_``.

        An unknown id has zero factors and bias, which leaves the mean and the other id's bias.
        """
        check_is_fitted(self)
        users, items = check_pairs(self, X, reset=False)
        rows, columns = encode_ids(users, self.user_ids_), encode_ids(items, self.item_ids_)
        ratings = predict_pairs(self.mean_, *self._get_padded_factors(), rows, columns)
        return ratings.clip(*self.rating_range_)

    @available_if(_require_ids)
    def recommend(self, users: Any, n_items: int = 10) -> np.ndarray:
        """Return the ids of the unrated items with the highest predictions, best first.

        Parameters
        ----------
        users : id or array-like of shape (n_users,)
            An unknown user gets the items with the largest biases.
        n_items : int, default=10

        Returns
        -------
        ndarray of shape (n_items,) or (n_users, n_items)
            A user with fewer unrated items has None in the remaining positions.
        """
        check_is_fitted(self)
        check_parameters("recommend", {"n_items": n_items}, {"n_items": make_integer_rule(1)})
        users = np.asarray(users, dtype=object)
        user_factors, (indptr, rated) = self._get_padded_factors()[0], self._rated_items_
        indices = np.full((users.size, n_items), -1)
        for output, row in zip(indices, encode_ids(list(users.flat), self.user_ids_), strict=True):
            scores = user_factors[row] @ self.components_ + self.item_biases_
            scores[rated[indptr[row] : indptr[row + 1]]] = -np.inf  # an empty slice for -1
            best = np.argsort(-scores, kind="stable")[: min(n_items, np.isfinite(scores).sum())]
            output[: len(best)] = best
        ids = np.append(self.item_ids_, [None]) if (indices < 0).any() else self.item_ids_
        return ids[indices.reshape(*users.shape, n_items)]

    def transform(self, X: Any) -> np.ndarray:
        """Return the factors of the users in X, each fitted alone to the learned items.

        After a fit on ids, X holds pairs of ids, and the result is the factors of their users.
        """
        if hasattr(self, "user_ids_"):
            rows = encode_ids(check_pairs(self, X, reset=False)[0], self.user_ids_)
            return self._get_padded_factors()[0][rows]
        X = self._check_rows(X)
        size = 2 * X.shape[0] * (len(self.components_) + 1)
        require_allocation(size, f"Transforming {X.shape[0]:,} users", "Pass fewer at a time")
        return self._fit_users(get_observed_entries(X))[0][:, :-1].astype(get_result_dtype(X))

    def predict_entries(self, rows: Any, cols: Any, X: Any = None) -> np.ndarray:
        """Predict the entries at pairs of indices.

        Parameters
        ----------
        rows, cols : array-like of int
            Indices of users and of items. They are broadcast against each other.
        X : sparse matrix or array-like of shape (n_samples, n_features), optional
            The observations of new users. `rows` then refers to them, not to those in `fit`.

        Returns
        -------
        ndarray
            Of the broadcast shape. It is not clipped to the range of the observations.
        """
        check_is_fitted(self)
        if X is None:
            users = self.user_factors_, self.user_biases_
        else:
            users = split_side(self._fit_users(get_observed_entries(self._check_rows(X)))[0])
        rows = _check_indices(rows, "rows", len(users[1]))
        cols = _check_indices(cols, "cols", len(self.item_biases_))
        try:
            np.broadcast_shapes(rows.shape, cols.shape)
        except ValueError:
            raise ValueError(
                f"rows and cols have shapes {rows.shape} and {cols.shape}. Give one column for "
                "each row, or use rows[:, None] for every pair."
            ) from None
        items = self.components_.T, self.item_biases_
        return predict_pairs(self.mean_, *users, *items, rows, cols)

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the root mean squared error.

        After a fit on ids, it is that of ``predict(X)`` against `y`. Otherwise the rows of X are
        new users: a fixed fifth of their entries is held out, and predicted from the rest.
        """
        if hasattr(self, "user_ids_"):
            predictions = self.predict(X)
            ratings = check_targets(self, y, len(predictions)).reshape(len(predictions))
            return -float(np.sqrt(np.mean((predictions - ratings) ** 2)))
        observed = get_observed_entries(self._check_rows(X))
        if not observed.nnz:
            raise ValueError("X has no observed entry to score.")
        order = np.random.default_rng(0).permutation(observed.nnz)
        is_held_out = order < _SCORED_FRACTION * observed.nnz
        users, _ = self._fit_users(select_entries(observed, ~is_held_out))
        held_out = select_entries(observed, is_held_out).tocoo()
        items = self.components_.T, self.item_biases_
        predictions = predict_pairs(self.mean_, *split_side(users), *items, *held_out.coords)
        return -float(np.sqrt(np.mean((predictions - held_out.data) ** 2)))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _require_memory(shape: tuple[int, ...], n_components: int) -> None:
    require_working_memory(
        n_components * (sum(shape) + 32 * n_components),
        f"Fitting {n_components:,} factors to a matrix of shape {shape}",
        "Set a smaller n_components, or number the users and items consecutively",
        copy_count=12,
    )


def _reject_long_table(X: Any) -> None:
    """Refuse a narrow, complete X in which two integer columns look like user and item ids.

    Each id repeats, but the pairs are mostly distinct.
    """
    if sparse.issparse(X) or X.shape[1] > _MAX_LONG_TABLE_COLUMNS or np.isnan(X).any():
        return
    id_columns = [
        j
        for j, column in enumerate(X.T)
        if not (column % 1).any() and len(np.unique(column)) < len(X)
    ]
    for i, j in combinations(id_columns, 2):
        if 2 * len(np.unique(X[:, i] + 1j * X[:, j])) > len(X):
            raise ValueError(
                f"Columns {i} and {j} of X look like the user and item ids of a long table. Call "
                "fit(pairs, ratings) with only those two columns in pairs. If X is a matrix of "
                "users by items, pass its entries as a scipy.sparse.coo_array."
            )


def _check_indices(indices: Any, name: str, length: int) -> np.ndarray:
    indices = np.asarray(indices)
    if indices.size and indices.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer indices, not values of {indices.dtype}.")
    out_of_range = indices[(indices < 0) | (indices >= length)] if indices.size else []
    if len(out_of_range):
        raise ValueError(f"{name} must hold indices from 0 to {length - 1}; got {out_of_range[0]}.")
    return indices.astype(np.intp, copy=False)
