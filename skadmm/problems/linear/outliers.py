"""Outliers such as sentinel codes, which dominate the norms of their columns."""

import numpy as np

from skadmm.linalg.design import Columns

_SAMPLE_SIZE = 64
_OUTLIER_RATIO = 1e4
_RANK_CUTOFF = 1e-14


def estimate_inlier_deviations(
    columns: Columns, limits: np.ndarray, is_free: np.ndarray | bool = False
) -> np.ndarray:
    """Return about the deviation of each column that mostly varies by less than its limit, or 0.

    Of a column that `is_free`, only the part counts that the other such columns do not explain.
    """
    sample = columns.take_rows(slice(None, None, 1 + columns.shape[0] // _SAMPLE_SIZE))
    steps = np.abs(differences := sample[1:] - sample[:-1])
    is_small = (steps < limits) & (steps > 0)
    if not np.count_nonzero(is_small):
        return np.zeros(len(limits))
    has_outliers = 2 * is_small.sum(axis=0) > np.count_nonzero(steps, axis=0)
    deviations = has_outliers * (steps * is_small).max(axis=0, initial=0) / 4
    if np.count_nonzero(is_free := is_free & has_outliers) > 1:
        inliers = differences[(steps < limits)[:, is_free].all(axis=1)][:, is_free]
        inverse = np.linalg.pinv(inliers / deviations[is_free], rtol=_RANK_CUTOFF)
        deviations[is_free] /= np.maximum(np.linalg.norm(inverse, axis=1), 1)
    return deviations


def compute_sample_factors(columns: Columns, norms: np.ndarray) -> np.ndarray | None:
    """Return factors that shrink the rows of outliers to a typical size; None if there are none.

    Columns that share such rows are nearly parallel once they are divided by their `norms`.
    """
    deviations = estimate_inlier_deviations(columns, norms / _OUTLIER_RATIO)
    if len(indices := deviations.nonzero()[0]) < 2:
        return None
    sizes = np.empty(columns.shape[0])
    for rows, chunk in columns.iterate_chunks():
        sizes[rows] = np.abs(chunk[:, indices] / deviations[indices]).min(axis=1)
    is_outlier = sizes > _OUTLIER_RATIO
    return 1 / np.where(is_outlier, sizes, 1) if 0 < is_outlier.mean() < 0.5 else None
