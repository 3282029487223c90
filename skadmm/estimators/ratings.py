"""Convert a long table of (user id, item id) pairs to the indices of a ratings matrix."""

from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from skadmm.estimators.columns import is_data_frame
from skadmm.estimators.labels import has_missing_labels
from skadmm.estimators.validation import check_targets


def _read_columns(X: Any) -> list[list] | None:
    """Return the columns of a dense table of width two, each in its own type; otherwise None."""
    if is_data_frame(X):
        if X.shape[1] != 2:
            return None
        return [column.to_list() for column in nw.from_native(X, eager_only=True).iter_columns()]
    X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
    return None if sparse.issparse(X) or X.shape[1:] != (2,) else np.asanyarray(X).T.tolist()


def is_pair_table(X: Any) -> bool:
    """Return whether X has two columns and no fractional value, which would indicate a matrix."""
    columns = _read_columns(X)
    return columns is not None and not any(
        isinstance(value, float) and value % 1 > 0 for column in columns for value in column
    )


def check_pairs(estimator: Any, X: Any, *, reset: bool) -> list[list]:
    """Return the user ids and the item ids, and record or compare the column names."""
    if (columns := _read_columns(X)) is None:
        raise ValueError(f"X must have two columns, of user and item ids; got shape {np.shape(X)}.")
    if any(has_missing_labels(set(column)) for column in columns):
        raise ValueError("X has missing user or item ids (None or NaN). Drop their rows.")
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return columns


def encode_ids(ids: list, known_ids: np.ndarray) -> np.ndarray:
    """Return the index of each id in `known_ids`, or -1 for an unknown one."""
    index_by_id = {key: index for index, key in enumerate(known_ids.tolist())}
    return np.fromiter((index_by_id.get(key, -1) for key in ids), np.intp, len(ids))


def _find_unique_ids(ids: list) -> np.ndarray:
    unique = list(dict.fromkeys(ids))
    with suppress(TypeError):  # ids of mixed types stay in the order of appearance
        unique = sorted(unique)
    is_int64 = all(type(key) is int and abs(key) < 2**63 for key in unique)
    return np.fromiter(unique, np.int64 if is_int64 else object)


def build_ratings(estimator: Any, X: Any, y: Any) -> tuple[sparse.csr_array, list[np.ndarray]]:
    """Return the matrix of users by items, and the ids of its rows and of its columns."""
    columns = check_pairs(estimator, X, reset=True)
    y = check_targets(estimator, y, len(columns[0]))
    if not 0 < y.size == len(y):
        raise ValueError(f"y must hold one rating for each pair in X; got shape {y.shape}.")
    ids = [_find_unique_ids(column) for column in columns]
    rows, cols = map(encode_ids, columns, ids, strict=True)
    matrix = sparse.csr_array((y.ravel(), (rows, cols)))
    if matrix.nnz < len(y):
        _, indices, counts = np.unique(rows + 1j * cols, return_index=True, return_counts=True)
        user, item = (column[indices[counts.argmax()]] for column in columns)
        raise ValueError(
            f"X lists user {user!r} with item {item!r} {counts.max()} times. Keep one rating for "
            "each pair, such as the mean or the latest."
        )
    return matrix, ids
