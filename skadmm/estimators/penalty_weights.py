"""Parse penalty weights."""

from typing import Any

import numpy as np

from skadmm.estimators.columns import ColumnIndex, is_keyed
from skadmm.estimators.groups import Groups


def parse_feature_weights(
    weights: Any, columns: ColumnIndex, parameter: str = "penalty_weights"
) -> tuple[np.ndarray, np.ndarray]:
    """Return a finite weight for each column, and the mask of those whose weight was infinite."""
    if weights is None:
        return np.ones(columns.count), np.zeros(columns.count, bool)
    return check_weights(columns.align_values(weights, parameter, 1.0), columns.count, parameter)


def parse_group_weights(
    weights: Any, groups: Groups, columns: ColumnIndex, parameter: str = "group_weights"
) -> tuple[np.ndarray, np.ndarray]:
    """Return a finite weight for each group, and the mask of those whose weight was infinite."""
    defaults = np.sqrt(groups.sizes)
    if weights is None:
        return defaults, np.zeros(len(defaults), bool)
    labels = groups.labels.tolist()
    indices = list(range(columns.count))
    if labels == indices == groups.columns.tolist() == groups.group_indices.tolist():
        weights = columns.align_values(weights, parameter, 1.0)  # each group is its column
    elif is_keyed(weights):
        if unknown := set(weights.keys()) - set(labels):
            raise ValueError(
                f"{parameter} has the unknown keys {list(unknown)[:5]}. The first labels of the "
                f"groups are {labels[:5]}."
            )
        weights = list(map(dict(weights).get, labels, defaults, strict=True))
    return check_weights(weights, len(labels), parameter)


def check_weights(weights: Any, count: int, parameter: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` finite weights, and the mask of those that were infinite."""
    try:
        array = np.array(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{parameter} must be an array of numbers or a dict; got {weights!r}."
        ) from error
    if array.shape != (count,):
        raise ValueError(f"{parameter} has shape {array.shape}, but it needs {count} weights.")
    if not (array >= 0).all():
        raise ValueError(
            f"{parameter} must be >= 0 and not NaN; got {array.min()}. Use 0 for no penalty, and "
            "inf to fix a coefficient at 0."
        )
    excluded = np.isinf(array)
    return np.where(excluded, 1.0, array), excluded
