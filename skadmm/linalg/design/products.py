"""Products with dense arrays for which one call to BLAS would copy, or read twice."""

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.linalg.threads import split_range, sum_over_parts

CHUNK = 2**16  # values that stay in cache
MAX_FEW_VECTORS = 8  # more repay BLAS for packing the matrix


def is_row_major(X: np.ndarray) -> bool:
    """Tell whether the values of a row lie closer in memory than those of a column."""
    return abs(X.strides[1]) <= abs(X.strides[0])


def multiply_left(vectors: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return ``vectors @ X`` in float64, converting X a chunk at a time if BLAS cannot read it."""
    is_few = X.flags.forc and len(vectors) <= MAX_FEW_VECTORS
    is_few &= X.dtype == np.float32 or (
        X.dtype == float and len(vectors) > 1 and X.size > CHUNK / 8
    )
    if not is_few and X.dtype == np.float64 and (X.flags.forc or X.strides[1] == 8):
        return np.dot(vectors, X) if X.flags.forc else vectors @ X
    out = np.zeros((len(vectors), X.shape[1]))
    if is_few and X.flags.c_contiguous:
        _add_rows(X, np.ascontiguousarray(vectors), out)
    elif is_few:
        _multiply_rows(X.T, np.ascontiguousarray(vectors), out)
    elif is_row_major(X):
        for rows in split_range(len(X), min(X.size // CHUNK, len(X) // len(vectors))):
            out += np.dot(vectors[:, rows], X[rows].astype(np.float64))
    else:
        for part in split_range(X.shape[1], min(X.size // CHUNK, X.shape[1] // len(vectors))):
            out[:, part] = np.dot(vectors, X[:, part].astype(np.float64))
    return out


def compute_gram(matrix: np.ndarray) -> np.ndarray:
    """Return ``matrixᵀ matrix``."""

    def multiply_part(rows: slice) -> np.ndarray:
        part = matrix[rows]  # np.dot would copy a strided one
        return part.T @ part if len(part) < len(matrix) else np.dot(part.T, part)

    return sum_over_parts(multiply_part, len(matrix), matrix.size * matrix.shape[1] / 2)


def multiply_gram(matrix: np.ndarray, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return ``vectors @ matrixᵀ diag(weights) matrix``, in the precision that all three share."""
    if len(vectors) > MAX_FEW_VECTORS or not matrix.flags.c_contiguous:
        return np.dot(np.dot(vectors, matrix.T) * weights, matrix)
    out = np.zeros(vectors.shape, matrix.dtype)
    _add_gram_products(matrix, weights, np.ascontiguousarray(vectors), out)
    return out


@kernel
def _add_gram_products(
    matrix: np.ndarray, weights: np.ndarray, vectors: np.ndarray, out: np.ndarray
) -> None:
    """Take the vectors in turn on a few rows, which stay in cache."""
    step = len(matrix) if len(vectors) == 1 else 8 + CHUNK // 8 // matrix.shape[1] * 4
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        for k in range(len(vectors)):
            _add_gram_product(matrix[rows], weights[rows], vectors[k], out[k])


@inner_kernel
def _add_gram_product(
    matrix: np.ndarray, weights: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """While four rows stream in from memory, the four before them are added from the cache."""
    last, zero = len(matrix) - 1, out.dtype.type(0)
    e = f = g = h = zero
    p = q = r = s = 0
    for i in range(0, len(matrix) + 4, 4):
        t, u, v, w = min(i, last), min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a = b = c = d = zero
        for j in range(len(out)):
            a, b = a + matrix[t, j] * vector[j], b + matrix[u, j] * vector[j]
            c, d = c + matrix[v, j] * vector[j], d + matrix[w, j] * vector[j]
            out[j] += e * matrix[p, j] + f * matrix[q, j] + g * matrix[r, j] + h * matrix[s, j]
        p, q, r, s = t, u, v, w
        e, f = a * weights[t], b * weights[u] if u > t else zero
        g, h = c * weights[v] if v > u else zero, d * weights[w] if w > v else zero


@kernel
def _add_rows(matrix: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """Add ``vectors @ matrix`` to `out`, in float64. Four rows share one pass over it."""
    last = len(matrix) - 1
    for t in range(0, len(matrix), 4):
        u, v, w = min(t + 1, last), min(t + 2, last), min(t + 3, last)
        for k in range(len(vectors)):
            a, b = vectors[k, t], vectors[k, u] * (u > t)
            c, d = vectors[k, v] * (v > u), vectors[k, w] * (w > v)
            for j in range(matrix.shape[1]):
                out[k, j] += (
                    a * matrix[t, j] + b * matrix[u, j] + c * matrix[v, j] + d * matrix[w, j]
                )


@kernel
def _multiply_rows(matrix: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to ``vectors @ matrixᵀ``, in float64."""
    last = len(matrix) - 1
    for t in range(0, len(matrix), 4):
        u, v, w = min(t + 1, last), min(t + 2, last), min(t + 3, last)
        for k in range(len(vectors)):
            a = b = c = d = 0.0
            for j in range(matrix.shape[1]):
                a, b = a + matrix[t, j] * vectors[k, j], b + matrix[u, j] * vectors[k, j]
                c, d = c + matrix[v, j] * vectors[k, j], d + matrix[w, j] * vectors[k, j]
            out[k, t], out[k, u], out[k, v], out[k, w] = a, b, c, d
