"""Prediction and feature selection from fitted linear coefficients."""

import warnings
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import check_array
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_is_fitted

from skadmm.estimators.base import Transformer
from skadmm.estimators.validation import check_features, require_finite


class _PenaltyName:
    """The ``penalty`` attribute: ``SelectFromModel`` keeps all non-zeros only if it is "l1".

    Unlike a property, this yields to a constructor parameter of the same name.
    """

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return self
        return "elasticnet" if estimator._get_ridge_ratio() else "l1"


class LinearPredictor(OneToOneFeatureMixin, Transformer):
    """The methods of ``SelectorMixin``, whose import alone takes a tenth of a second."""

    coef_: np.ndarray
    intercept_: Any
    penalty: Any = _PenaltyName()
    _empty_selection_hint = "every coefficient is zero. Lower alpha."

    def _get_ridge_ratio(self) -> float:
        """Return the weight of the squared L2 term in the penalty, from 0 to 1."""
        model = vars(self).get("best_estimator_", vars(self).get("estimator"))
        return model._get_ridge_ratio() if isinstance(model, LinearPredictor) else 0.0

    def _compute_linear_prediction(self, X: Any) -> np.ndarray:
        return self._check_features(X) @ self.coef_.T + self.intercept_

    def _check_features(self, X: Any) -> Any:
        if "n_features_in_" not in vars(self):  # check_is_fitted takes half of a small prediction
            check_is_fitted(self)
        X = check_features(self, X, reset=False, finite=False)
        if not _has_finite_row_sums(X):
            require_finite(self, X)
        return X

    def _get_support_mask(self) -> np.ndarray:
        return np.atleast_2d(self.coef_).any(axis=0)

    def get_support(self, indices: bool = False) -> np.ndarray:
        """Return the mask, or the `indices`, of the selected features.

        They are those with a non-zero coefficient or, in stability selection, that reach the
        threshold.
        """
        check_is_fitted(self)
        mask = self._get_support_mask()
        return np.flatnonzero(mask) if indices else mask

    def transform(self, X: Any) -> Any:
        """Return the columns of X that `get_support` selects."""
        values, support = self._check_features(X), self.get_support(indices=True)
        if not len(support):
            warnings.warn(f"No features were selected: {self._empty_selection_hint}", stacklevel=3)
        library = _get_output_config("transform", self)["dense"]
        if library == "default" or not len(support) or not nw.dependencies.is_into_dataframe(X):
            return values[:, support]
        frame = nw.from_native(X, eager_only=True)[:, support]  # each column keeps its dtype
        if str(frame.implementation) != library:
            arrays = {str(column.name): column.to_numpy() for column in frame.iter_columns()}
            frame = nw.from_dict(arrays, backend=library)
        return frame.to_native()

    def inverse_transform(self, X: Any) -> Any:
        """Return X with a column of zeros inserted for each feature that was not selected."""
        support = self.get_support(indices=True)
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_min_features=0, input_name="X")
        if X.shape[1] != len(support):
            raise ValueError(f"X has {X.shape[1]} columns, but the model selects {len(support)}.")
        shape = X.shape[0], self.n_features_in_
        if sparse.issparse(X):
            return type(X)((X.data, support[X.indices], X.indptr), shape, copy=True)
        restored = np.zeros(shape, X.dtype)
        restored[:, support] = X
        return restored

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the features that `get_support` selects."""
        return super().get_feature_names_out(input_features)[self.get_support()]


@np.errstate(invalid="ignore", over="ignore")
def _has_finite_row_sums(X: Any) -> bool:
    """Test a dense X with one BLAS product, which is faster than ``assert_all_finite``."""
    if sparse.issparse(X) or X.dtype.kind != "f" or not X.flags.forc:
        return False
    return bool(np.isfinite(X @ np.ones(X.shape[1], X.dtype)).all())
