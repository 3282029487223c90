"""Parse every accepted format of the ``groups`` parameter."""

from collections.abc import Mapping
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from skadmm.estimators.column_subset import ColumnSubset
from skadmm.estimators.columns import convert_to_list, is_collection, is_data_frame, is_keyed
from skadmm.estimators.labels import has_missing_labels

_FORMATS = """groups may be:
  None                              one group for each column
  3                                 blocks of 3 adjacent columns
  ["a", "a", "b"]                   one label for each column (not sizes or start positions)
  [[0, 1], [2]]                     lists of column indices or names
  {"a": ["x", "y"], "b": ["z"]}     a dict of such lists, or of predicates on the name
  lambda name: name.split("__")[-1].split("_")[0]
      a function from column name to label; this one maps "encoder__city_Paris" to "city"."""


class Groups(NamedTuple):
    """Labelled groups, as (column, group) membership pairs sorted by column."""

    labels: np.ndarray  # (n_groups,)
    columns: np.ndarray  # (n_pairs,)
    group_indices: np.ndarray  # (n_pairs,), into `labels`
    is_latent: bool = False

    @property
    def sizes(self) -> np.ndarray:
        """The number of columns in each group."""
        return np.bincount(self.group_indices)

    @property
    def is_overlapping(self) -> bool:
        """Whether any column is in several groups."""
        return bool(np.count_nonzero(self.columns[1:] == self.columns[:-1]))

    def get_active_mask(self, support: np.ndarray) -> np.ndarray:
        """Return the mask of the groups that contain a column of the mask `support`."""
        return np.bincount(self.group_indices, support[self.columns]) > 0


def parse_groups(groups: Any, columns: ColumnSubset, *, must_cover: bool = True) -> Groups:
    """Parse `groups`. Unless `must_cover`, lists may leave columns out."""
    try:
        parsed = _parse_any_format(groups, columns)
        if must_cover and not (counts := np.bincount(parsed.columns, None, columns.count)).all():
            missing, labels = np.flatnonzero(counts == 0)[:10], columns.labels
            keys = columns.expand_indices(missing) if labels is None else labels[missing]
            raise ValueError(
                f"groups leaves out the columns {keys.tolist()}. Every column needs a group."
            )
        return parsed
    except ValueError as error:
        raise ValueError(f"{error}\n{_FORMATS}") from None


def _parse_any_format(groups: Any, columns: ColumnSubset) -> Groups:
    if groups is None:
        groups = 1
    if isinstance(groups, Integral) and not isinstance(groups, bool):
        size, indices = int(groups), np.arange(columns.count)
        if size < 1 or columns.count % size:
            raise ValueError(
                f"groups={size} does not divide the {columns.count} columns of {columns.owner} "
                "into equal blocks."
            )
        return Groups(np.arange(columns.count // size), indices, indices // size)
    if isinstance(groups, Mapping) or (is_keyed(groups) and any(map(is_collection, groups))):
        return _parse_lists(list(groups.keys()), [value for _, value in groups.items()], columns)
    if callable(groups):
        return _parse_labels([groups(name) for name in columns.require_labels("groups")], columns)
    is_ordered = is_collection(groups) and not isinstance(groups, (set, frozenset))
    if not is_ordered or iter(groups) is groups or is_data_frame(groups):
        raise ValueError(f"groups={groups!r} is not understood.")
    if isinstance(groups, np.ndarray) and groups.ndim == 1 and groups.dtype != object:
        return _parse_labels(groups, columns)
    entries = list(columns.align_values(groups, "groups"))
    is_scalar = set(map(type, entries)) <= {int, str}
    if not is_scalar and any(is_collection(entry) or callable(entry) for entry in entries):
        return _parse_lists(list(range(len(entries))), entries, columns)
    return _parse_labels(entries, columns)


def _parse_labels(labels: list | np.ndarray, columns: ColumnSubset) -> Groups:
    if len(labels) != columns.count:
        raise ValueError(
            f"groups has {len(labels)} labels, but {columns.owner} has {columns.count} columns."
        )
    array = labels if isinstance(labels, np.ndarray) else _make_label_array(labels)
    if array.dtype.kind not in "iuU" and has_missing_labels(array.tolist()):
        raise ValueError("groups has a missing label. Every column needs a group.")
    try:
        unique, group_indices = np.unique(array, return_inverse=True)
    except TypeError:  # labels of mixed or unordered types
        ordered = sorted(
            dict.fromkeys(labels), key=lambda label: (type(label).__name__, str(label))
        )
        index_by_label = {label: index for index, label in enumerate(ordered)}
        unique = _make_label_array(ordered)
        group_indices = np.array([index_by_label[label] for label in labels])
    return Groups(unique, np.arange(columns.count), group_indices)


def _parse_lists(labels: list, lists: list, columns: ColumnSubset) -> Groups:
    if not lists:
        raise ValueError("groups is empty. Pass at least one group.")
    has_predicates = any(map(callable, lists))  # otherwise all the keys resolve in one call
    for index, members in enumerate(lists):
        if callable(members):
            lists[index] = columns.select_indices(members, "groups")
        elif is_collection(members) and (keys := convert_to_list(members, "groups")):
            lists[index] = columns.get_indices(keys, "groups") if has_predicates else keys
        else:
            raise ValueError(
                f"In groups, group {labels[index]!r} must be a non-empty list of columns."
            )
    flat = chain.from_iterable(lists)
    indices = np.fromiter(flat, np.intp) if has_predicates else columns.get_indices(flat, "groups")
    group_indices = np.arange(len(lists)).repeat(list(map(len, lists)))
    order = np.lexsort((group_indices, indices))
    indices, group_indices = indices[order], group_indices[order]
    is_duplicate = (indices[1:] == indices[:-1]) & (group_indices[1:] == group_indices[:-1])
    if is_duplicate.any():
        label = labels[group_indices[is_duplicate.argmax()]]
        raise ValueError(f"In groups, group {label!r} lists a column twice.")
    return Groups(_make_label_array(labels), indices, group_indices)


def _make_label_array(labels: list) -> np.ndarray:
    """Convert `labels` without casting numbers to strings, or tuples to rows."""
    if not set(map(type, labels)) <= {int, str}:
        labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if set(map(type, labels)) in ({int}, {float}, {str}):
        return np.array(labels)
    return np.fromiter(labels, dtype=object, count=len(labels))
