"""Resolve the labels, indices and predicates by which parameters identify the columns of X."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import length_hint
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy import sparse

from skadmm.linalg.memory import require_allocation

# narwhals takes tens of microseconds to rule these out, which is much of a small fit.
_UNLABELLED_TYPES = frozenset(
    [type(None), int, float, list, tuple, np.ndarray, sparse.csr_array, sparse.csr_matrix]
)


@dataclass(frozen=True)
class ColumnIndex:
    """The columns of X. In each method, `parameter` is the name that errors report."""

    count: int
    labels: np.ndarray | None = None  # of dtype object; None if X is not a data frame

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Return the columns that `check_features` recorded on `estimator`."""
        state = vars(estimator)
        labels = state.get("feature_names_in_", state.get("_column_labels_"))
        return cls(estimator.n_features_in_, labels)

    def select_indices(self, selection: Any, parameter: str) -> np.ndarray:
        """Return the indices, in the order given, of the columns in `selection`.

        It is None for all columns, a predicate on the label, one key, or a sequence of keys.
        """
        if selection is None:
            return np.arange(self.count)
        if not callable(selection):
            keys = selection if is_collection(selection) else [selection]
            return self._require_unique(self.get_indices(keys, parameter), parameter)
        labels = self.require_labels(parameter)
        indices = np.flatnonzero([bool(selection(label)) for label in labels])
        if not len(indices):
            raise ValueError(
                f"The predicate in {parameter} matches no column of X, whose first labels are "
                f"{labels[:5].tolist()}."
            )
        return indices

    def get_indices(self, keys: Iterable, parameter: str) -> np.ndarray:
        """Return the index for each of `keys`, which are labels or indices and may repeat."""
        keys = convert_to_list(keys, parameter)
        if keys and set(map(type, keys)) == {int} and self._integers_are_indices:
            indices = np.array(keys)
            if indices.min() >= 0 and indices.max() < self.count:
                return indices
        return np.array([self._get_index(key, parameter) for key in keys], np.intp)

    def get_axis_indices(self, keys: list, parameter: str) -> np.ndarray:
        """Resolve the axis of a Series or frame. If all its keys are labels, none is an index."""
        if all(key in self._index_by_label for key in keys):
            return np.array([self._index_by_label[key] for key in keys], np.intp)
        return self.get_indices(keys, parameter)

    def align_values(self, values: Any, parameter: str, default: Any = None) -> Any:
        """Return a dict or Series as a list in column order, and anything else unchanged.

        Columns that it omits get `default`.
        """
        if not is_keyed(values):
            return values
        keys = list(values.keys())
        resolve_keys = self.get_indices if isinstance(values, Mapping) else self.get_axis_indices
        indices = self._require_unique(resolve_keys(keys, parameter), parameter)
        aligned = [default] * self.count
        for index, (_, value) in zip(indices.tolist(), values.items(), strict=True):
            aligned[index] = value
        return aligned

    def align_matrix(self, matrix: Any, parameter: str) -> Any:
        """Return a data frame as an array in column order, and anything else unchanged.

        Columns of X that it omits are zero.
        """
        if not is_data_frame(matrix):
            return matrix
        keys = list(getattr(matrix, "column_names", None) or matrix.columns)
        if keys == list(range(len(keys))) and self._integers_are_indices:
            return np.asarray(matrix)  # default labels omit nothing, so the caller checks the width
        indices = self._require_unique(self.get_axis_indices(keys, parameter), parameter)
        values = np.asarray(matrix)
        aligned = np.zeros((len(values), self.count), values.dtype)
        aligned[:, indices] = values
        return aligned

    def require_labels(self, parameter: str) -> np.ndarray:
        """Return the labels, or raise a ValueError if X has none."""
        if self.labels is None:
            raise ValueError(
                f"{parameter} refers to column names, but X has none. Columns only have names if X "
                'is a DataFrame; in a pipeline, call set_output(transform="pandas") on the earlier '
                f"steps. Otherwise pass {parameter} without names."
            )
        return self.labels

    @cached_property
    def _index_by_label(self) -> dict[Any, int]:
        labels = [] if self.labels is None else self.labels.tolist()
        return {label: index for index, label in enumerate(labels)}

    @cached_property
    def _integers_are_indices(self) -> bool:
        items = self._index_by_label.items()
        return all(isinstance(label, str) or label == index for label, index in items)

    def _get_index(self, key: Any, parameter: str) -> int:
        key = key.item() if isinstance(key, (np.integer, np.bool_, np.str_)) else key
        is_index = type(key) is int and 0 <= key < self.count
        if isinstance(key, str):
            self.require_labels(parameter)
        index = None if isinstance(key, (bool, list)) else self._index_by_label.get(key)
        if index is None and not is_index:
            examples = "" if self.labels is None else f", or a label like {self.labels[0]!r}"
            raise ValueError(
                f"In {parameter}, {key!r} is not one of the {self.count} columns of X. Use an "
                f"index from 0 to {self.count - 1}{examples}."
            )
        if is_index and index not in (None, key):
            raise ValueError(
                f"In {parameter}, {key} is ambiguous: it is the label of the column at index "
                f"{index}, and the index of the column labelled "
                f"{self.require_labels(parameter)[key]!r}. Use X.rename(columns=str) and string "
                "labels, or X.to_numpy() and indices."
            )
        return key if index is None else index

    def _require_unique(self, indices: np.ndarray, parameter: str) -> np.ndarray:
        if len(set(indices.tolist())) < len(indices):
            index = int(np.bincount(indices).argmax())
            label = index if self.labels is None else self.labels[index]
            raise ValueError(f"{parameter} lists column {label!r} twice.")
        return indices


def is_keyed(value: Any) -> bool:
    """Return whether `value` is a dict or a pandas Series."""
    if type(value) in _UNLABELLED_TYPES:
        return False
    return isinstance(value, Mapping) or nw.dependencies.is_pandas_series(value)


def is_data_frame(value: Any) -> bool:
    """Return whether `value` is a data frame of any library."""
    return type(value) not in _UNLABELLED_TYPES and nw.dependencies.is_into_dataframe(value)


def convert_to_list(keys: Iterable, parameter: str) -> list:
    """Return `keys` as a list of Python objects, unless it is a range too long to store."""
    count = length_hint(keys)
    require_allocation(count, f"{parameter} with {count:,} entries", "List only columns of X")
    return keys.tolist() if isinstance(keys, np.ndarray) else list(keys)


def is_collection(value: Any) -> bool:
    """Return whether `value` is iterable and not a string."""
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes))
