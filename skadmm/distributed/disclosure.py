"""Reject a site whose aggregates would disclose individual rows.

If column j is constant except in row i, then row j of the centred Gram matrix is a multiple of
``xᵢ − mean``. A target column, or the indicator of a class, does the same through the gradient.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from skadmm.linalg.csr import to_dense
from skadmm.problems.consensus.scaling import Moments, Rows


def check_row_count(row_count: int, min_rows: int) -> None:
    """Raise a ValueError if a site's means would average fewer than `min_rows` rows."""
    if row_count < min_rows:
        raise _make_error("the size of the site", row_count, min_rows)


def check_disclosure(
    rows: Rows,
    moments: Moments,
    min_rows: int,
    column_labels: Sequence | None,
    classes: np.ndarray | None,
) -> None:
    """Raise a ValueError if a column or a class isolates fewer than `min_rows` rows."""
    check_row_count(len(rows.y), min_rows)
    # A column that is constant but for k < min_rows rows has that constant as the median of any
    # 2 min_rows − 1 rows. By Cauchy-Schwarz, (mean − constant)² ≤ k max(weight) / Σ weight ·
    # mean((x − constant)²), which rules out most columns without a pass over the data.
    parts: list[Any] = [part[: 2 * min_rows - 1] for part in (rows.X, rows.y) if part.ndim == 2]
    first_rows = np.hstack([to_dense(part) for part in parts])
    constants = np.sort(first_rows, axis=0)[len(first_rows) // 2].astype(float)
    offsets = np.abs(moments.means - constants) - 1e-6 * np.abs(constants)  # less any rounding
    mean_squares = moments.compute_mean_squares(constants)
    bounds = min_rows * rows.weights.max() / moments.weight * mean_squares
    is_candidate = (moments.variances > 0) & (offsets <= np.sqrt(bounds))

    x_columns, y_columns = slice(rows.X.shape[1]), slice(rows.X.shape[1], None)
    for name, data, columns, labels in [
        ("X", rows.X, x_columns, column_labels),
        ("y", rows.y, y_columns, None),
    ]:
        if len(indices := np.flatnonzero(is_candidate[columns])):
            counts = _count_differences(data[:, indices], constants[columns][indices])
            for index, count in zip(indices.tolist(), counts.tolist(), strict=True):
                if 0 < count < min_rows and 2 * count <= len(rows.y):
                    label = index if labels is None else labels[index]
                    raise _make_error(f"column {label!r} of {name}", count, min_rows)
    if classes is not None:
        for label, count in zip(classes.tolist(), np.bincount(rows.y).tolist(), strict=False):
            if 0 < count < min_rows:
                raise _make_error(f"class {label!r} of y", count, min_rows)


def _count_differences(X: Any, constants: np.ndarray) -> np.ndarray:
    """Return the number of rows in which each column differs from its constant."""
    if not sparse.issparse(X):
        return np.count_nonzero(constants != X, axis=0)
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    return (sparse.csr_array(X) - ones @ sparse.csr_array(constants[None])).count_nonzero(axis=0)


def _make_error(subject: str, row_count: int, min_rows: int) -> ValueError:
    return ValueError(
        f"{subject} singles out {row_count} row(s), fewer than min_rows={min_rows}, so the site's "
        "messages would disclose them. Drop those rows, merge rare levels or small sites, or set "
        "min_rows=1 if the rows are not confidential."
    )
