"""Columns of a dense X of any dtype and layout, in float64 and without a copy of a large X."""

from collections.abc import Callable, Iterator

import numpy as np

from skadmm._jit import kernel
from skadmm.linalg.design.columns import Columns
from skadmm.linalg.design.products import CHUNK, is_row_major, multiply_gram, multiply_left
from skadmm.linalg.threads import choose_thread_count, split_range, sum_over_parts, thread_map

_FLOPS_PER_READ = 16  # what a core could compute while it waits for one value from memory
_FLOPS_PER_GATHER = 60
_TIME_PER_READ, _TIME_PER_FLOP = 0.2, 1 / 50  # nanoseconds
_LARGEST_CHUNK = 2**22
_ALWAYS_CACHED = 2**23  # gathered values that are worth keeping, however small X is


def correlate_dense(X: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return ``vectors @ X``."""
    flops = X.size * (_FLOPS_PER_READ + 2 * len(vectors))
    if is_row_major(X):
        return sum_over_parts(lambda rows: multiply_left(vectors[:, rows], X[rows]), len(X), flops)
    count = choose_thread_count(flops)
    parts = split_range(X.shape[1], count)
    return np.hstack(thread_map(lambda part: multiply_left(vectors, X[:, part]), parts, count))


class DenseColumns(Columns):
    """The columns as chunks of rows, in the memory order of X.

    They are cached unless that would amount to a copy of a large X. Then each pass gathers them
    again.

    Attributes
    ----------
    may_copy : bool
        Whether a float32 copy is small enough.
    """

    def __init__(self, X: np.ndarray, indices: np.ndarray, origin_rows: np.ndarray | None):
        self._X, self._indices = X, indices.astype(np.uint64)
        self.shape = height, width = len(X), len(indices)
        size, limit = height * width, max(_ALWAYS_CACHED, X.nbytes // 32)
        self._may_cache, self.may_copy = size <= limit, size <= 2 * limit
        self.product_time = _TIME_PER_READ * size * (1 if self._may_cache else 4)
        self.gram_time = _TIME_PER_FLOP * size * (width + _FLOPS_PER_GATHER)
        # A Gram update needs many rows to run at the speed of BLAS, but a chunk must stay small.
        count = max(min(size // CHUNK, height // 1000), size // _LARGEST_CHUNK, 1)
        count += -count % choose_thread_count(size * (width + _FLOPS_PER_GATHER))
        self._ranges = split_range(height, count)
        self._cache: dict[int, np.ndarray] = {}
        self.origin = np.zeros(width)
        if size > 4 * CHUNK and _is_usable_in_place(X, indices, origin_rows is not None):
            self._cache = {rows.start: X[rows] for rows in self._ranges}
            self.product_time = _TIME_PER_READ * size
        elif origin_rows is not None:
            first, second, third = X[origin_rows[:, None], indices]
            low, high = np.minimum(first, second), np.maximum(first, second)
            self.origin[:] = np.maximum(low, np.minimum(high, third))

    def _get_chunk(self, rows: slice, may_cache: bool) -> np.ndarray:
        if (chunk := self._cache.get(rows.start)) is not None:
            return chunk
        shape, arguments = (rows.stop - rows.start, self.shape[1]), (self._indices, self.origin)
        if is_row_major(self._X):
            _gather_by_row(self._X, rows.start, *arguments, chunk := np.empty(shape))
        else:
            chunk = np.empty(shape, order="F")
            _gather_by_column(self._X.T, rows.start, *arguments, chunk.T)
        if may_cache and self._may_cache:
            self._cache[rows.start] = chunk
        return chunk

    def _sum_chunks(
        self,
        function: Callable[[slice, np.ndarray], np.ndarray],
        flops: float,
        may_cache: bool = True,
    ) -> np.ndarray:
        """Add up ``function(rows, chunk)``, which costs `flops` for each entry."""

        def sum_part(part: slice) -> np.ndarray:
            first, *others = self._ranges[part]
            total = function(first, self._get_chunk(first, may_cache))
            for rows in others:
                total += function(rows, self._get_chunk(rows, may_cache))
            return total

        if len(self._ranges) == 1:
            return function(self._ranges[0], self._get_chunk(self._ranges[0], may_cache))
        flops += _FLOPS_PER_READ / 2 if self._cache else _FLOPS_PER_GATHER
        return sum_over_parts(sum_part, len(self._ranges), flops * self.shape[0] * self.shape[1])

    def multiply(self, coefs: np.ndarray) -> np.ndarray:
        out = np.empty((len(coefs), self.shape[0]))

        def multiply_chunk(rows: slice, chunk: np.ndarray) -> np.ndarray:
            out[:, rows] = multiply_left(coefs, chunk.T)
            return np.zeros(0)

        self._sum_chunks(multiply_chunk, 2 * len(coefs))
        return out

    def correlate(self, vectors: np.ndarray) -> np.ndarray:
        return self._sum_chunks(
            lambda rows, chunk: multiply_left(vectors[:, rows], chunk), 2 * len(vectors)
        )

    def multiply_gram(self, weights: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        return self._sum_chunks(
            lambda rows, chunk: multiply_gram(chunk, weights[rows], coefs), 12 * len(coefs)
        )

    def compute_moments(self, weights: np.ndarray) -> np.ndarray:
        def measure_chunk(rows: slice, chunk: np.ndarray) -> np.ndarray:
            return np.array([np.dot(weights[rows], chunk), np.dot(weights[rows], chunk * chunk)])

        return self._sum_chunks(measure_chunk, 16)

    def compute_gram(
        self,
        weights: np.ndarray,
        vectors: np.ndarray,
        first: int = 0,
        *,
        is_approximate: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        (_, width), largest = self.shape, weights[weights.argmax()] or 1.0
        is_uniform, count = weights[weights.argmin()] == largest, width - first
        dtype = np.float32 if is_approximate else np.float64
        roots = None if is_uniform and not is_approximate else np.sqrt(weights / largest)

        def multiply_chunk(rows: slice, chunk: np.ndarray) -> np.ndarray:
            out = np.empty((count + len(vectors), width))
            out[count:] = multiply_left(vectors[:, rows], chunk)
            if roots is not None:
                chunk = _scale(chunk, roots[rows], np.zeros(width), np.ones(width), dtype)
            np.matmul(chunk[:, first:].T, chunk[:, first:], out=out[:count, first:])  # by syrk
            if first:
                np.matmul(chunk[:, first:].T, chunk[:, :first], out=out[:count, :first])
            return out

        # Least squares on all the columns seldom needs a second pass.
        total = self._sum_chunks(
            multiply_chunk, count, width < self._X.shape[1] or len(vectors) == 1
        )
        if is_approximate:  # a square may underflow to zero, unlike the float64 products
            squares, is_zero = total[:count].diagonal(first), ~total[count:, first:].any(axis=0)
            if not ((squares > 1e-25) & (squares < 1e35) | (squares == 0) & is_zero).all():
                return self.compute_gram(weights, vectors, first)
        total[:count] *= largest
        return total[:count], total[count:]

    def take_rows(self, rows: slice) -> np.ndarray:
        return self._X[rows][:, self._indices] - self.origin

    def iterate_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        for rows in self._ranges:
            yield rows, self._get_chunk(rows, True)

    def densify(
        self, row_factors: np.ndarray, means: np.ndarray, factors: np.ndarray, dtype: type
    ) -> np.ndarray:
        out: np.ndarray = np.empty(self.shape, dtype)

        def copy_chunk(rows: slice, chunk: np.ndarray) -> np.ndarray:
            _scale_rows(chunk, row_factors[rows], means, factors, out[rows])
            return np.zeros(0)

        self._sum_chunks(copy_chunk, _FLOPS_PER_GATHER)
        return out


def _is_usable_in_place(X: np.ndarray, indices: np.ndarray, is_shifted: bool) -> bool:
    """Tell whether the columns are X itself, and its means are too small to need a shift."""
    is_native = X.dtype == np.float64 and X.flags.c_contiguous
    if not (is_native and np.array_equal(indices, np.arange(X.shape[1]))):
        return False
    sample = X[:: max(len(X) // 32, 1)]
    return not is_shifted or bool((abs(sample.mean(axis=0)) <= 3 * sample.std(axis=0)).all())


def _scale(
    chunk: np.ndarray, row_factors: np.ndarray, means: np.ndarray, factors: np.ndarray, dtype: type
) -> np.ndarray:
    out: np.ndarray = np.empty_like(chunk, dtype)
    if is_row_major(chunk):
        _scale_rows(chunk, row_factors, means, factors, out)
    else:
        _scale_rows(chunk.T, factors, np.zeros(len(chunk)), row_factors, out.T)
    return out


@kernel
def _scale_rows(
    chunk: np.ndarray,
    row_factors: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(out.shape[0]):
        row_factor = row_factors[i]
        for j in range(out.shape[1]):
            out[i, j] = (chunk[i, j] - means[j]) * factors[j] * row_factor


@kernel
def _gather_by_row(
    X: np.ndarray, start: int, indices: np.ndarray, origin: np.ndarray, out: np.ndarray
) -> None:
    for i in range(out.shape[0]):
        row = np.uint64(start + i)
        for j in range(out.shape[1]):
            out[i, j] = X[row, indices[j]] - origin[j]


@kernel
def _gather_by_column(
    transpose: np.ndarray, start: int, indices: np.ndarray, origin: np.ndarray, out: np.ndarray
) -> None:
    for j in range(out.shape[0]):
        column, shift = indices[j], origin[j]
        for i in range(out.shape[1]):
            out[j, i] = transpose[column, np.uint64(start + i)] - shift
