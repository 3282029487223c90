"""The checks of array-like input that both the estimators and the public solver need."""

import datetime
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe
from scipy import sparse

_TIME_TYPES = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64


def require_numeric(values: Any, name: str) -> None:
    """Reject text, categories, dates and durations, which NumPy would silently cast to float."""
    is_plain = type(values) in (np.ndarray, float, int)  # the test for a frame is slow
    if not is_plain and is_into_dataframe(values):
        if is_pandas_dataframe(values):  # narwhals is slow per column, so skip the numeric ones
            values = values.loc[:, [dtype.kind not in "fiubc" for dtype in values.dtypes]]
        frame = nw.from_native(values, eager_only=True)
        for label, dtype in frame.schema.items():
            if dtype in (nw.Object, nw.String):  # narwhals infers String from a sample
                require_numeric(frame.get_column(label).to_numpy(), f"Column {label!r} of {name}")
            elif not (dtype.is_numeric() or dtype == nw.Boolean):
                raise _make_dtype_error(f"Column {label!r} of {name}", dtype)
    elif not sparse.issparse(values):
        has_dtype = isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype != object
        array = values if has_dtype else np.asarray(values)
        if array.dtype.kind in "SUTMm":
            raise _make_dtype_error(name, array.dtype)
        for item_type in set(map(type, array.flat)) if array.dtype == object else ():
            if issubclass(item_type, str | bytes | _TIME_TYPES):
                raise _make_dtype_error(name, item_type.__name__)


def _make_dtype_error(name: str, dtype: Any) -> ValueError:
    return ValueError(
        f"{name} holds dates, durations, text or categories ({dtype}), but it must be numeric. "
        "Encode it as numbers first, for example with OneHotEncoder."
    )


def check_finite_array(values: Any, name: str) -> np.ndarray:
    """Return `values` as float64 or complex128; raise ValueError unless all are finite numbers."""
    try:
        require_numeric(values, name)
        array = np.asarray(values)
        array = array.astype(complex if np.iscomplexobj(array) else float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers. {error}") from error
    rows = values if isinstance(values, list | tuple) else [values]
    if any(map(np.ma.is_masked, rows)) or not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN, infinite or masked values. Remove or replace them.")
    return array
