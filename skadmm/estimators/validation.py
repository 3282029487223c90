"""Validate X, y and sample weights, with as few copies as possible and without modifying them."""

import math
from typing import Any

import numpy as np
from narwhals.dependencies import (
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_dataframe,
    is_polars_series,
)
from scipy import sparse
from sklearn import get_config
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from skadmm._validation import require_numeric


def check_features(estimator: Any, X: Any, *, reset: bool, finite: bool = True) -> Any:
    """Return X as a 2-D real array or sparse matrix, and record or compare its column labels.

    With ``finite=False`` the caller checks for NaN, in a pass that it makes anyway.
    """
    # On small numeric input, validate_data takes longer than the fit.
    values, names = _read_numeric(X)
    if names is None:
        _check_column_labels(estimator, X, reset)
    if values is not None and reset:
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = values.shape[1]
        if names is not None:
            vars(estimator).pop("_column_labels_", None)
            estimator.feature_names_in_ = names
    if values is not None and (reset or _has_columns(estimator, values.shape[1], names)):
        if finite:
            require_finite(estimator, values)
        return values
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked entries. Impute them, or drop their rows.")
    require_numeric(X, "X")
    # Casting a sparse matrix would sort its indices in place.
    keeps_dtype = sparse.issparse(X) and _is_native(X.dtype)
    return validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse=["csr", "csc"],
        dtype=None if keeps_dtype else [np.float64, np.float32],
        ensure_all_finite=finite,
    )


def check_rows(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Apply `check_features`, and convert a sparse X to CSR so that its rows can be sliced."""
    X = check_features(estimator, X, reset=reset)
    return X.tocsr() if sparse.issparse(X) else X


def require_finite(estimator: Any, X: Any) -> None:
    """Raise a ValueError if X contains NaN or infinity."""
    assert_all_finite(X, input_name="X", estimator_name=type(estimator).__name__)


def _read_numeric(X: Any) -> tuple[Any, np.ndarray | None]:
    """Return the values and column names of an X that needs no validation, or else two Nones."""
    if type(X) is np.ndarray or (sparse.issparse(X) and X.format in ("csr", "csc")):
        return (X if X.ndim == 2 and all(X.shape) and _is_native(X.dtype) else None), None
    if is_pandas_dataframe(X):
        dtypes, labels = set(X.dtypes.to_numpy()), X.columns.to_numpy(object, copy=True)
        is_numeric = all(isinstance(dtype, np.dtype) and _is_native(dtype) for dtype in dtypes)
    elif is_polars_dataframe(X):
        labels = np.array(X.columns, object)
        is_numeric = all(dtype.is_float() or dtype.is_integer() for dtype in set(X.dtypes))
    else:
        return None, None
    label_types = set(map(type, labels))
    has_valid_labels = label_types in ({str}, {int}) and len(set(labels)) == len(labels)
    if not (is_numeric and has_valid_labels and len(X)):
        return None, None
    if is_pandas_dataframe(X):
        values = X.to_numpy(np.float32 if np.result_type(*dtypes) == np.float32 else np.float64)
    else:
        values = X.to_numpy().astype(np.float64, copy=False)
    return values, labels if str in label_types else None


def _check_column_labels(estimator: Any, X: Any, reset: bool) -> None:
    """Record or compare labels that are not strings, which scikit-learn ignores."""
    state = vars(estimator)
    if reset:
        state.pop("_column_labels_", None)
    is_frame = type(X) is not np.ndarray and is_pandas_dataframe(X)
    if not is_frame or all(isinstance(label, str) for label in X.columns):
        return
    labels = X.columns.to_numpy(object, copy=True)
    if reset:
        state["_column_labels_"] = labels
    expected = list(state.get("_column_labels_", labels))
    if expected != list(labels) and set(expected) == set(labels):
        raise ValueError(
            f"The columns of X start {labels[:5].tolist()}, but in fit they started "
            f"{expected[:5]}. Pass them in the same order."
        )


def _has_columns(estimator: Any, count: int, names: np.ndarray | None) -> bool:
    """Return whether `count` and `names` are those recorded by `fit`."""
    expected: Any = getattr(estimator, "feature_names_in_", None)
    return count == getattr(estimator, "n_features_in_", None) and (
        expected is None if names is None else np.array_equal(expected, names)
    )


def _is_native(dtype: np.dtype) -> bool:
    """Return whether the compiled kernels can read `dtype` without a cast."""
    return dtype.isnative and (dtype.kind in "iub" or dtype.char in "fd")


def get_result_dtype(X: Any) -> type[np.floating]:
    """Return float32 for float32 X, and float64 otherwise."""
    return np.float32 if X.dtype == np.float32 else np.float64


def convert_to_csr(matrix: Any) -> Any:
    """Return a CSR array or matrix, as scikit-learn's ``sparse_interface`` setting specifies."""
    is_array = get_config()["sparse_interface"] == "sparray"
    return (sparse.csr_array if is_array else sparse.csr_matrix)(matrix)


def check_targets(estimator: Any, y: Any, n_samples: int) -> np.ndarray:
    """Return regression targets as a finite float64 array of one or two dimensions."""
    require_targets(estimator, y)
    y, magnitude = _check_numbers(y, "y")
    if 0 < magnitude < 1e-150:
        raise ValueError(f"y is too small to square in float64: max|y| is {magnitude}. Rescale it.")
    require_one_per_row(y, n_samples, "target")
    return y


def require_targets(estimator: Any, y: Any) -> None:
    """Raise a ValueError if `y` is None."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )


def require_one_per_row(y: np.ndarray, n_samples: int, noun: str) -> None:
    """Raise a ValueError unless ``len(y) == n_samples``."""
    if len(y) != n_samples:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_samples} and {len(y)}. "
            f"Pass one {noun} for each row of X."
        )


def check_sample_weight(sample_weight: Any, n_samples: int) -> np.ndarray | None:
    """Return one finite, non-negative weight for each sample, or None for uniform weights."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_samples, sample_weight)
    weights, magnitude = _check_numbers(sample_weight, "sample_weight")
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but it needs one weight for each row of X: "
            f"({n_samples},)."
        )
    if weights.min() < 0:
        raise ValueError("sample_weight has negative values. Use a weight of 0 to ignore a row.")
    if not magnitude:
        raise ValueError("sample_weight is all zero. At least one weight must be non-zero.")
    return weights


def _check_numbers(values: Any, name: str) -> tuple[np.ndarray, float]:
    """Return `values` as a finite float64 array, and their largest absolute value."""
    array = values
    if type(values) is not np.ndarray and (is_pandas_series(values) or is_polars_series(values)):
        array = values.to_numpy()
    if type(array) is np.ndarray and array.ndim in (1, 2) and array.dtype.kind in "fiub":
        array = array.astype(np.float64, copy=False)
        if array.size and math.isfinite(magnitude := np.abs(array).max()):
            return array, magnitude
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Drop their rows.")
    try:
        require_numeric(values, name)
        array = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    except ValueError as error:
        raise ValueError(
            f"{name} must hold finite real numbers, one row for each sample. {error}"
        ) from error
    return array, np.abs(array).max()
