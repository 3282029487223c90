"""Validate class labels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skadmm.estimators.validation import require_one_per_row, require_targets
from skadmm.linalg.memory import require_working_memory

_LARGE_CLASS_COUNT = 1000  # below this, memory is proportional to that of the data
_SCORE_ARRAY_COUNT = 16  # about the peak number of (n_classes, n_samples) arrays in a fit


def check_labels(estimator: Any, y: Any, n_samples: int) -> np.ndarray:
    """Return class labels as an array of one dimension, in their own type."""
    require_targets(estimator, y)
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iubU"):
        is_masked, y = np.ma.is_masked(y), column_or_1d(y, warn=True)
        if is_masked or (y.dtype == object and has_missing_labels(set(y))):
            raise ValueError("y has missing labels (None, NaN or masked). Drop their rows.")
        assert_all_finite(y, input_name="y")
        if y.dtype.kind not in "iubU":
            check_classification_targets(y)
    require_one_per_row(y, n_samples, "label")
    return y


def has_missing_labels(labels: Iterable) -> bool:
    """Return whether any label is None, or fails ``label == label`` as NaN, NaT and pd.NA do."""
    return any(label is None or str(label == label) != "True" for label in labels)


def find_classes(y: np.ndarray) -> np.ndarray:
    """Return the sorted classes of validated labels, unless there are too many to fit."""
    classes = np.unique(y)
    if y.dtype.kind in "iuU" and 2 * len(classes) > len(y):
        check_classification_targets(y)  # warns that y may be a regression target
    if len(classes) >= _LARGE_CLASS_COUNT:
        require_working_memory(
            _SCORE_ARRAY_COUNT * len(classes) * (len(y) + len(classes)),
            f"A multinomial model of {len(classes):,} classes on {len(y):,} samples",
            "If y is a quantity, use a regressor; otherwise merge rare classes",
        )
    return classes


def require_two_classes(owner: str, classes: np.ndarray, totals: np.ndarray) -> None:
    """Raise a ValueError unless at least two `classes` have a non-zero weight in `totals`."""
    present = classes[totals > 0]
    if len(present) < 2:
        raise ValueError(
            f"{owner} needs samples of at least two classes, but y has "
            f"{'only one class' if len(present) else 'no class'} of non-zero weight: "
            f"{present.tolist()}."
        )
