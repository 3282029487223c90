"""Validation of data in which NaN marks a missing entry."""

import sys
from typing import Any

import numpy as np
from scipy import sparse

from skadmm._validation import require_numeric
from skadmm.estimators.parameters import make_choice_rule
from skadmm.estimators.validation import check_features, get_result_dtype
from skadmm.linalg.memory import require_working_memory

MISSING_RULE = make_choice_rule("error", "ignore")


def check_incomplete(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return X as a 2-D real array or sparse matrix with no infinity, and NaN where missing."""
    X = _check_stored_entries(X) if sparse.issparse(X) else _replace_missing_markers(X)
    X = _check_values(estimator, X, reset)
    if reset and np.isnan(X.data if sparse.issparse(X) else X).all():
        raise ValueError(f"X of shape {X.shape} has no observed entry, so there is nothing to fit.")
    return X


def check_incomplete_rows(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return X as an array with NaN where missing or, if it is sparse and has no NaN, as CSR."""
    X = _check_values(estimator, _replace_missing_markers(X), reset)
    if not sparse.issparse(X):
        return X
    if not np.isnan(X.data).any():
        return X.tocsr()
    task = f"A sparse X of shape {X.shape} with NaN is made dense, which"
    require_working_memory(X.shape[0] * X.shape[1], task, "Pass fewer rows at a time")
    return X.toarray()


def _check_values(estimator: Any, X: Any, reset: bool) -> Any:
    X = check_features(estimator, X, reset=reset, finite=False)
    if np.isinf(X.data if sparse.issparse(X) else X).any():
        raise ValueError("X contains infinity. Mark a missing entry with NaN.")
    return X


def _replace_missing_markers(X: Any) -> Any:
    """Return X with NaN in place of masked entries and ``pandas.NA``."""
    if isinstance(X, np.ma.MaskedArray):
        require_numeric(X, "X")
        X = np.ma.filled(X if X.dtype == object else X.astype(get_result_dtype(X)), np.nan)
    if (pandas := sys.modules.get("pandas")) is None:
        return X
    X = np.asarray(X) if isinstance(X, list) else X
    if isinstance(X, np.ndarray) and X.dtype == object:
        return np.where(pandas.isna(X), np.nan, X)
    if isinstance(X, pandas.DataFrame):
        if any(isinstance(dtype, pandas.SparseDtype) for dtype in X.dtypes):
            # scikit-learn would make a sparse matrix, in which a fill value of 0 means missing.
            X = X.apply(np.asarray)
        if (X.dtypes == np.dtype(object)).any():
            return X.mask(X.isna(), np.nan)
    return X


def _check_stored_entries(X: Any) -> Any:
    """Return a sparse X whose stored entries are its observations, each stored once."""
    if X.format == "bsr" and X.blocksize != (1, 1):
        X = X.tocoo(copy=True)
        X.eliminate_zeros()  # they pad the blocks
    if X.ndim != 2 or getattr(X, "has_canonical_format", True):
        return X
    summed = X.tocsr(copy=True)
    summed.sum_duplicates()
    if summed.nnz < X.nnz:
        pairs, counts = np.unique(np.column_stack(X.tocoo().coords), axis=0, return_counts=True)
        raise ValueError(
            f"X stores {counts.max()} values at {tuple(pairs[counts.argmax()].tolist())}, and "
            f"{X.nnz - summed.nnz} duplicate(s) in all. Keep one value for each (row, column), "
            "such as the mean or the latest; to add them, call X.sum_duplicates()."
        )
    return summed
