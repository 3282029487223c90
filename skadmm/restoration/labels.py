"""The order and spacing of samples, from `positions` or from a pandas index."""

from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_pandas_index, is_pandas_series

from skadmm.restoration.inputs import check_finite, compute_lazy, convert_to_array


class LabeledArray:
    """An input array with its rows in monotonic order, and the labels to restore on the result.

    Attributes
    ----------
    values : ndarray
    positions : ndarray or None
        The distance of each row of `values` from the first, if the input defines one. Dates and
        index labels are measured in median steps, so an evenly spaced index gives 0, 1, 2, ...
    """

    def __init__(
        self, data: Any, name: str, *, positions: Any = None, channel_axis: int | None = None
    ):
        data = compute_lazy(data)
        self._name, self._template = name, data if _is_pandas(data) else None
        self._row_order: slice | np.ndarray = slice(None)
        self.values, self.positions = convert_to_array(data, name), None
        if positions is not None:
            self._sort_rows(self._check_labels(positions, "positions"), "positions")
        elif self._template is not None and channel_axis not in (0, -2):
            self._sort_rows(data.index, f"{name}.index", is_index=True)

    def _sort_rows(self, labels: Any, name: str, *, is_index: bool = False) -> None:
        coordinates = _convert_times(labels, name)
        is_time = coordinates is not None
        if coordinates is None:
            if is_index and labels.dtype.kind not in "iuf":
                return
            coordinates = convert_to_array(labels, name)
            check_finite(coordinates, name, "Drop those samples.")
        if coordinates.shape != self.values.shape[:1]:
            raise ValueError(
                f"{name} has shape {coordinates.shape}, but {self._name} has {self.values.shape}."
            )
        is_integer = coordinates.dtype.kind in "iu"
        # Subtract before converting: float64 cannot represent nanosecond timestamps.
        dtype = np.uint64 if is_integer else np.float64
        offsets = (coordinates.astype(dtype) - coordinates.min().astype(dtype)).astype(float)
        steps = np.diff(offsets)
        if (steps < 0).any() and (steps > 0).any():
            if is_index and is_integer and not is_time:
                raise ValueError(
                    f"{name} holds unsorted integers, which may be positions or only row labels. "
                    f"Pass {self._name}.sort_index() to order the samples by them, or "
                    f"{self._name}.reset_index(drop=True) to keep the current order."
                )
            self._row_order = np.argsort(offsets, kind="stable")
            self.values, offsets = self.values[self._row_order], offsets[self._row_order]
        self.positions = np.abs(offsets - offsets[0])
        if (is_time or is_index) and steps.any():
            steps = np.diff(self.positions)
            self.positions /= np.median(steps[steps > 0])

    def _check_labels(self, other: Any, name: str) -> Any:
        if self._template is not None and _is_pandas(other):
            axis_pairs = zip(self._template.axes, other.axes, strict=False)
            if not all(expected.equals(actual) for expected, actual in axis_pairs):
                raise ValueError(
                    f"{name} and {self._name} have different labels. Reindex {name} to match by "
                    f"label, or pass {name}.to_numpy() to match by position."
                )
        return other

    def align_rows(self, other: Any, name: str) -> np.ndarray:
        """Return the argument `name`, which has one row for each input row, in sorted order."""
        array = convert_to_array(self._check_labels(other, name), name)
        return array[self._row_order] if len(array) == len(self.values) else array

    def restore_labels(self, values: np.ndarray) -> Any:
        """Return `values` in the input's row order, as a Series or DataFrame if it was one."""
        if isinstance(self._row_order, np.ndarray):
            values = values[np.argsort(self._row_order)]
        if (template := self._template) is None:
            return values
        if is_pandas_series(template):
            return get_pandas().Series(values, template.index, name=template.name, copy=False)
        return get_pandas().DataFrame(values, template.index, template.columns, copy=False)


def _is_pandas(data: Any) -> bool:
    return is_pandas_series(data) or is_pandas_dataframe(data)


def _convert_times(labels: Any, name: str) -> np.ndarray | None:
    """Return dates, durations or periods as integers, and None for any other type."""
    if is_pandas_series(labels) or is_pandas_index(labels):
        pandas = get_pandas()
        labels = pandas.Index(labels)
        if labels.dtype.kind == "M" or labels.inferred_type in ("date", "datetime"):
            labels = pandas.DatetimeIndex(pandas.to_datetime(labels, utc=True))
        elif labels.dtype.kind == "m" or labels.inferred_type == "timedelta":
            labels = pandas.TimedeltaIndex(labels)
        elif labels.inferred_type != "period":
            return None
        ticks = labels.asi8
    elif (array := np.asarray(labels)).dtype.kind in "mM":
        ticks = array.astype(np.int64)
    else:
        return None
    if (ticks == np.iinfo(np.int64).min).any():
        raise ValueError(f"{name} contains NaT. Drop those samples.")
    return ticks
