"""Compute or validate the covariance and the penalty weights of the graphical lasso."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf

from skadmm._validation import require_numeric
from skadmm.estimators.columns import ColumnIndex, is_data_frame
from skadmm.linalg.csr import to_dense
from skadmm.problems.covariance.factor import FILL_FLOOR
from skadmm.solver.vectors import ROUNDING

_BATCH_SIZE = 2**20  # values of X
_TOLERANCE = 1e-6  # for a precomputed covariance, in correlations: it may come from float32


def iterate_centered_rows(X: Any, location: np.ndarray) -> Iterator[np.ndarray]:
    """Yield ``X − location`` in dense float64 batches of rows."""
    length = max(_BATCH_SIZE // X.shape[1], X.shape[1])
    for start in range(0, X.shape[0], length):
        yield to_dense(X[start : start + length]) - location


def compute_second_moments(X: Any, location: np.ndarray) -> np.ndarray:
    """Return the mean outer product of the rows of ``X − location``."""
    with np.errstate(over="ignore", invalid="ignore"):
        moments: Any = sum(batch.T @ batch for batch in iterate_centered_rows(X, location))
    if not np.isfinite(moments.diagonal()).all():
        raise ValueError(
            f"X is too large to square in float64: max|X| is {abs(X).max()}. Rescale it."
        )
    moments /= X.shape[0]
    return moments


def compute_covariance(X: Any, assume_centered: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance. A variance that is only rounding error becomes zero."""
    location = np.zeros(X.shape[1])
    if not assume_centered:  # relative to one row, so that a constant column's mean is exact
        location += to_dense(X[:1])[0]
        location += (
            sum(batch.sum(axis=0) for batch in iterate_centered_rows(X, location)) / X.shape[0]
        )
    covariance = compute_second_moments(X, location)
    if (is_constant := np.sqrt(covariance.diagonal()) <= ROUNDING * np.abs(location)).any():
        covariance[is_constant] = covariance[:, is_constant] = 0.0
    return location, covariance


def check_precomputed(X: Any) -> np.ndarray:
    """Return a symmetric float64 copy of X, or raise a ValueError if it is not a covariance."""
    prefix = 'With covariance="precomputed", X must be'
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            f"{prefix} square; got shape {X.shape}. For samples, pass covariance=None."
        )
    X = np.asarray(to_dense(X), np.float64)
    scales = np.sqrt(np.abs(X.diagonal()))
    scales[scales == 0] = 1.0
    correlation = np.divide(X, scales, order="C")
    correlation /= scales[:, None]
    if not (is_symmetric := np.array_equal(X, X.T)):
        _require_symmetric(X, np.abs(correlation - correlation.T) > _TOLERANCE, prefix, "X")
    correlation += FILL_FLOOR
    np.fill_diagonal(correlation, np.sign(X.diagonal()) + _TOLERANCE * np.sqrt(len(X)))
    if (
        dpotrf(correlation.T, lower=True, clean=False, overwrite_a=True)[1]
        or X[X.diagonal() == 0].any()
    ):
        raise ValueError(
            f"{prefix} positive semi-definite, but scaled to a unit diagonal it has an eigenvalue "
            f"of {np.linalg.eigvalsh(X / np.outer(scales, scales))[0]:.3g}. Compute it from "
            "complete rows, or set its negative eigenvalues to zero."
        )
    return np.array(X, order="C") if is_symmetric else np.add(X, X.T, order="C") / 2


def check_penalty_weights(weights: Any, columns: ColumnIndex) -> np.ndarray | None:
    """Return `weights` as a symmetric array. A data frame is aligned by its column labels."""
    if weights is None:
        return None
    try:
        require_numeric(weights, "penalty_weights")
        array = np.asarray(to_dense(weights), np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"penalty_weights must be a square matrix of numbers. {error}") from error
    if array.shape != (shape := (columns.count, columns.count)):
        raise ValueError(
            f"penalty_weights must have shape {shape}, one weight for each pair of features; got "
            f"shape {array.shape}."
        )
    if is_data_frame(weights):
        labels = list(weights.columns)
        row_labels = list(getattr(weights, "index", labels))
        axes = row_labels if set(row_labels) == set(labels) else labels, labels
        orders = (columns.get_axis_indices(axis, "penalty_weights").argsort() for axis in axes)
        array = array[np.ix_(*orders)]
    if not (array >= 0).all():
        raise ValueError(f"penalty_weights must be non-negative; got {array.min()}.")
    is_asymmetric = ~np.isclose(array, array.T, rtol=_TOLERANCE, atol=0)
    _require_symmetric(array, is_asymmetric, "penalty_weights must be", "penalty_weights")
    return (array + array.T) / 2


def _require_symmetric(
    matrix: np.ndarray, is_asymmetric: np.ndarray, prefix: str, name: str
) -> None:
    if is_asymmetric.any():
        i, j = np.argwhere(is_asymmetric)[0]
        raise ValueError(
            f"{prefix} symmetric, but {name}[{i}, {j}] is {matrix[i, j]:.9g} and {name}[{j}, {i}] "
            f"is {matrix[j, i]:.9g}. Pass ({name} + {name}.T) / 2."
        )
