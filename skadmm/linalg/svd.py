"""Singular value decompositions: full, or truncated for a slowly changing matrix.

Apart from `SVD` itself, these expect a real matrix with no more columns than rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh
from scipy.linalg.lapack import dpotrf

from skadmm.linalg.threads import choose_thread_count, split_range, thread_map

_OVERSAMPLING = 8  # singular vectors computed beyond the rank
_MAX_GRAM_CONDITION = 1e3  # σ_max / σ_min; above it, the Gram matrix loses too many digits
_CLUSTER_RATIO = 1.5  # σ / σ_min; below it, power iteration converges slowly


class SVD(NamedTuple):
    """The matrix ``left @ diag(values) @ right``, with its values in descending order."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray

    def to_dense(self) -> np.ndarray:
        """Return the product of the factors."""
        return _multiply_matrices(self.left * self.values, self.right)

    def transpose(self) -> SVD:
        """Return the decomposition of the transposed matrix."""
        return SVD(self.right.T, self.values, self.left.T)

    def estimate_dual_norm(self, dual: np.ndarray) -> float:
        """Return the spectral norm of `dual` on the row space.

        Near an optimum, that is a tight lower bound on the full norm, and far cheaper.
        """
        projection = dual @ self.right.T
        return np.sqrt(np.linalg.eigvalsh(projection.T @ projection).max(initial=0.0))


class LeadingSVD:
    """Track the leading singular vectors of a matrix that changes slightly between calls.

    Each call makes one step of subspace iteration from the last call's vectors, so the result
    becomes exact as the matrix converges. `tol` is the relative error that the Gram matrix may
    cause in the values near the threshold.
    """

    def __init__(self, tol: float = 0.0) -> None:
        self._max_condition = max(_MAX_GRAM_CONDITION, 3e7 * np.sqrt(min(tol, 1e-4)))
        self._previous: SVD | None = None
        self._rank = 0
        self._rng = np.random.default_rng(0)

    def __call__(self, matrix: np.ndarray, threshold: float) -> SVD:
        """Return the singular values above `threshold`, a few more, and their vectors."""
        n_columns, svd, size = matrix.shape[1], self._previous, self._rank + _OVERSAMPLING
        while _is_partial_svd_cheaper(size, *matrix.shape):
            basis = matrix[:0] if svd is None else _apply_chebyshev_filter(matrix, svd, size)
            if missing_count := size - len(basis):
                basis = np.vstack([basis, self._rng.standard_normal((missing_count, n_columns))])
            svd = _compute_projected_svd(matrix, basis)
            if svd.values[-1] <= threshold:
                break
            size += max(size // 2, _OVERSAMPLING)
        else:
            svd = _compute_svd(matrix, threshold, self._max_condition)
        self._previous, self._rank = svd, int(np.count_nonzero(svd.values > threshold))
        return svd


def _is_partial_svd_cheaper(size: int, n_rows: int, n_columns: int) -> bool:
    """Return whether subspace iteration on `size` vectors takes fewer flops than a full SVD."""
    return 2 * size < n_columns and 12 * n_rows * size < n_rows * n_columns + 12 * n_columns**2


def _apply_chebyshev_filter(matrix: np.ndarray, svd: SVD, size: int) -> np.ndarray:
    """Return the first `size` right vectors, with the clustered ones refined for `matrix`.

    A Chebyshev polynomial in ``matrixᵀ matrix`` damps the spectrum below ``values[size - 1]``.
    """
    values, vectors = svd.values[:size], svd.right[:size]
    separated_count = np.count_nonzero(values >= _CLUSTER_RATIO * values[-1])
    separated, clustered = vectors[:separated_count], vectors[separated_count:]
    if len(clustered) <= _OVERSAMPLING or values[-1] < 1e-8 * values[0]:
        return vectors

    def apply_shifted_gram(rows: np.ndarray) -> np.ndarray:
        product = _multiply_matrices(matrix.T, _multiply_matrices(matrix, rows.T)).T
        product -= product @ separated.T @ separated  # deflate the dominant values
        return product * (2 / values[-1] ** 2) - rows

    return np.vstack([separated, 2 * apply_shifted_gram(apply_shifted_gram(clustered)) - clustered])


def _compute_projected_svd(matrix: np.ndarray, basis: np.ndarray) -> SVD:
    """Decompose the part of `matrix` that lies in the span of ``matrix @ basis.T``."""
    span = _compute_svd(_multiply_matrices(matrix, basis.T)).left
    svd = _compute_svd(_multiply_matrices(matrix.T, span)).transpose()
    return svd._replace(left=span @ svd.left)


def _compute_svd(
    matrix: np.ndarray, threshold: float = -1.0, max_condition: float = _MAX_GRAM_CONDITION
) -> SVD:
    """Return at least the singular values above `threshold`, by the Gram matrix if that is safe."""
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    values = np.sqrt(np.maximum(squares[::-1], 0))
    resolved_count = np.count_nonzero(max_condition * values > values[0])
    size = min(int(np.count_nonzero(values > threshold)) + 1, len(values))
    if resolved_count < size and not 0 < values[0] < max_condition * threshold:
        return SVD(*np.linalg.svd(matrix, full_matrices=False))
    size = min(size, int(resolved_count))
    right = np.ascontiguousarray(vectors.T[::-1][:size])
    return SVD(_multiply_matrices(matrix, right.T / values[:size]), values[:size], right)


def _multiply_matrices(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return ``first @ second``, with the rows split over threads if it is large."""
    if (n_threads := choose_thread_count(first.size * second.shape[1])) == 1:
        return first @ second
    out = np.empty((len(first), second.shape[1]), np.result_type(first, second))
    parts = split_range(len(first), n_threads)
    thread_map(lambda rows: np.matmul(first[rows], second, out=out[rows]), parts, n_threads)
    return out


def estimate_spectral_norm(matrix: np.ndarray) -> float:
    """Return an approximate lower bound on the largest singular value."""
    leading = LeadingSVD()
    return float(max(leading(matrix, np.inf).values[0] for _ in range(3)))


def bound_spectral_norm(matrix: np.ndarray, candidate: float) -> float:
    """Return `candidate` if no singular value exceeds it, or else the largest one."""
    gram = matrix.T @ matrix
    shifted_gram = -gram
    shifted_gram.flat[:: len(gram) + 1] += candidate**2
    # A Cholesky factorisation is far cheaper than an eigenvalue.
    _, failed = dpotrf(shifted_gram.T, overwrite_a=True, clean=False)
    if not failed:
        return candidate
    return float(np.sqrt(max(eigvalsh(gram, driver="ev", check_finite=False)[-1], 0.0)))
