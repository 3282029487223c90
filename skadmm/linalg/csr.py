"""Compressed sparse rows that kernels accept, with products on several threads.

SciPy's products use one thread, and its constructors take as long as a small product.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skadmm._jit import int64, kernel, uint64
from skadmm._jit.simd import create_zero_lanes, load_lanes, multiply_add, store_lanes
from skadmm.linalg.threads import choose_thread_count, split_range, sum_over_parts, thread_map

LANE_COUNT = 16  # vectors that share one pass over the entries
_FLOPS_PER_ENTRY = 40  # what a core could compute in the time that it spends on one entry


def to_dense(matrix: Any) -> np.ndarray:
    """Return a SciPy sparse matrix as an array, and anything else unchanged."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class Csr(NamedTuple):
    """A float64 matrix ``M`` in the CSR format. Its indices may be unsorted or repeated."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    width: int

    @classmethod
    def from_scipy(cls, matrix: Any) -> Csr:
        """Share the memory of a float64 CSR array."""
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])

    @classmethod
    def from_lengths(
        cls, data: np.ndarray, indices: np.ndarray, lengths: np.ndarray, width: int
    ) -> Csr:
        """Return the matrix whose rows hold `lengths` entries each, with 32-bit indices."""
        indptr = np.zeros(len(lengths) + 1, np.int32)
        lengths.cumsum(out=indptr[1:])
        return cls(data, indices.astype(np.int32, copy=False), indptr, width)

    @classmethod
    def create_selection(cls, columns: np.ndarray, width: int) -> Csr:
        """Return these rows of the identity."""
        indptr = np.arange(len(columns) + 1, dtype=np.int32)
        return cls(np.ones(len(columns)), columns.astype(np.int32), indptr, width)

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.indptr) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The number of entries in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    def to_scipy(self) -> sparse.csr_array:
        """Return the same matrix for SciPy, in the same memory."""
        return sparse.csr_array((self.data, self.indices, self.indptr), (self.height, self.width))

    def select_rows(self, mask: np.ndarray) -> Csr:
        """Return the rows of `mask`."""
        lengths = self.lengths
        entries = mask.repeat(lengths)
        return Csr.from_lengths(
            self.data[entries], self.indices[entries], lengths[mask], self.width
        )

    def densify(self) -> np.ndarray:
        """Return the matrix as an array. No index may repeat."""
        out = np.zeros((self.height, self.width))
        out[np.arange(self.height).repeat(self.lengths), self.indices] = self.data
        return out

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``vectors @ Mᵀ``."""
        if len(vectors) > 1:
            return np.ascontiguousarray((self.to_scipy() @ vectors.T).T)
        out, vector = np.empty((1, self.height)), np.ascontiguousarray(vectors[0])
        self._map(lambda rows: multiply_csr(self._slice(rows), vector, out[0, rows]))
        return out

    def correlate(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``vectors @ M``."""
        if len(vectors) > 1:
            return np.ascontiguousarray((self.to_scipy().T @ vectors.T).T)
        flops = self._flops - 100 * self.width  # each thread needs its own result
        return self._accumulate(add_csr_rows, self.width, flops, vectors[0])[None]

    def multiply_gram(self, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return ``vectors @ Mᵀ diag(weights) M``."""
        flops = 1.5 * self._flops
        if len(vectors) == 1:
            vector = np.ascontiguousarray(vectors[0], float)
            return self._accumulate(_add_gram_product, self.width, flops, weights, vector)[None]
        out, block = np.empty_like(vectors), np.zeros((self.width, LANE_COUNT), vectors.dtype)
        for first in range(0, len(vectors), LANE_COUNT):
            count = len(part := vectors[first : first + LANE_COUNT])
            block[:, :count] = part.T
            products = self._accumulate(
                _add_gram_products, block.shape, flops, weights, block, dtype=block.dtype
            )
            out[first : first + count] = products[:, :count].T
        return out

    def compute_moments(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of the columns and of their squares. No index may repeat."""
        return self._accumulate(_add_moments, (2, self.width), self._flops, weights)

    def compute_gram(self, weights: np.ndarray, first: int) -> np.ndarray:
        """Return ``Mᵀ diag(weights) M`` from row `first` on. No index may repeat."""
        width = self.width

        def compute_part(rows: slice) -> np.ndarray:
            out = np.zeros((width - first, width))
            scratch = (np.empty(width, uint64), np.empty(width))
            _add_gram_rows(self._slice(rows), weights[rows], *scratch, out)
            return out

        # A thread needs its own matrix, so it must have more pairs to add than that has entries.
        pair_count = len(self.data) ** 2 / self.height / 2 * (1 - (first / width) ** 2)
        flops = _FLOPS_PER_ENTRY * (pair_count - width**2) + self._flops
        return sum_over_parts(compute_part, self.height, flops)

    def take_columns(self, columns: np.ndarray) -> Csr:
        """Return ``M[:, columns]`` for distinct `columns`, with repeated entries summed."""
        new_indices = np.full(self.width, len(columns), np.uint32)
        new_indices[columns] = np.arange(len(columns))
        indptr = np.zeros_like(self.indptr)

        def filter_part(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            capacity = self.indptr[rows.stop] - self.indptr[rows.start] + 1
            data, indices = np.empty(capacity), np.empty(capacity, self.indices.dtype)
            last_seen, lengths = np.full(len(columns) + 1, -1), indptr[1:][rows]
            count = _filter_entries(
                self._slice(rows), new_indices, last_seen, data, indices, lengths
            )
            return data[:count], indices[:count]

        data, indices = map(np.concatenate, zip(*self._map(filter_part), strict=True))
        return Csr(data, indices, indptr.cumsum(out=indptr), len(columns))

    def transpose_rows(self, rows: np.ndarray) -> Csr:
        """Return ``M[rows].T``, with repeated entries summed."""
        capacity = (self.indptr[rows + 1] - self.indptr[rows]).sum()
        data, indices = np.zeros(capacity), np.empty(capacity, self.indices.dtype)
        indptr = np.zeros(self.width + 2, indices.dtype)
        _transpose(self, rows, np.full(self.width, -1), data, indices, indptr)
        return Csr(data[: indptr[-1]], indices[: indptr[-1]], indptr[:-1], len(rows))

    @property
    def _flops(self) -> float:
        return _FLOPS_PER_ENTRY * (len(self.data) + self.height)

    def _slice(self, rows: slice) -> Csr:
        return Csr(self.data, self.indices, self.indptr[rows.start : rows.stop + 1], self.width)

    def _map(self, function: Any) -> list:
        thread_count = choose_thread_count(self._flops)
        return thread_map(function, split_range(self.height, thread_count), thread_count)

    def _accumulate(
        self,
        add: Any,
        shape: Any,
        flops: float,
        by_row: np.ndarray,
        *others: np.ndarray,
        dtype: Any = float,
    ) -> np.ndarray:
        def compute_part(rows: slice) -> np.ndarray:
            out = np.zeros(shape, dtype)
            add(self._slice(rows), np.ascontiguousarray(by_row[rows]), *others, out)
            return out

        return sum_over_parts(compute_part, self.height, flops)


def stack_csr(parts: list[Csr]) -> Csr:
    """Return the matrices one above the other."""
    data, indices = (np.concatenate([part[field] for part in parts]) for field in range(2))
    lengths = np.concatenate([part.lengths for part in parts])
    return Csr.from_lengths(data, indices, lengths, parts[0].width)


@kernel
def multiply_csr(matrix: Csr, vector: np.ndarray, out: np.ndarray) -> None:
    """Set the first elements of `out` to ``matrix @ vector``."""
    data, indices, indptr, _ = matrix
    for row in range(len(indptr) - 1):
        total = 0.0
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            total += data[entry] * vector[uint64(indices[entry])]
        out[row] = total


@kernel
def add_csr_rows(matrix: Csr, vector: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` the rows of `matrix` times the first elements of `vector`."""
    data, indices, indptr, _ = matrix
    for row in range(len(indptr) - 1):
        factor = vector[row]
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            out[uint64(indices[entry])] += factor * data[entry]


@kernel
def _add_gram_product(
    matrix: Csr, weights: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    data, indices, indptr, _ = matrix
    for row in range(len(weights)):
        first, last, total = uint64(indptr[row]), uint64(indptr[row + 1]), 0.0
        for entry in range(first, last):
            total += data[entry] * vector[uint64(indices[entry])]
        total *= weights[row]
        for entry in range(first, last):
            out[uint64(indices[entry])] += total * data[entry]


@kernel
def _add_gram_products(
    matrix: Csr, weights: np.ndarray, block: np.ndarray, out: np.ndarray
) -> None:
    """`_add_gram_product` for the `LANE_COUNT` columns of `block`, in little more time."""
    data, indices, indptr, _ = matrix
    for row in range(len(weights)):
        first, last = uint64(indptr[row]), uint64(indptr[row + 1])
        total = create_zero_lanes(block, LANE_COUNT)
        for entry in range(first, last):
            lanes = load_lanes(block, LANE_COUNT * indices[entry], LANE_COUNT)
            total = multiply_add(data[entry], lanes, total)
        total = multiply_add(weights[row], total, create_zero_lanes(block, LANE_COUNT))
        for entry in range(first, last):
            index = LANE_COUNT * indices[entry]
            lanes = multiply_add(data[entry], total, load_lanes(out, index, LANE_COUNT))
            store_lanes(out, index, lanes)


@kernel
def _add_moments(matrix: Csr, weights: np.ndarray, out: np.ndarray) -> None:
    data, indices, indptr, _ = matrix
    for row in range(len(weights)):
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            column, value = uint64(indices[entry]), weights[row] * data[entry]
            out[0, column] += value
            out[1, column] += value * data[entry]


@kernel
def _add_gram_rows(
    matrix: Csr, weights: np.ndarray, columns: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Add the products of each row's pairs to `out`. `columns` and `values` are scratch space."""
    data, indices, indptr, width = matrix
    first = width - len(out)
    for row in range(len(weights)):
        # Partition the entries, with those before column `first` in front.
        front, back = 0, indptr[row + 1] - indptr[row]
        length = uint64(back)
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            is_known = indices[entry] < first
            slot = uint64(front if is_known else back - 1)
            columns[slot], values[slot] = indices[entry], data[entry]
            front, back = front + is_known, back - 1 + is_known
        for a in range(uint64(front), length):
            i, value = uint64(int64(columns[a]) - first), weights[row] * values[a]
            for b in range(a + uint64(1)):
                out[i, columns[b]] += value * values[b]
    for tile in range(0, len(out), 32):  # each pair is on one side of the diagonal or the other
        for i in range(tile, len(out)):
            for j in range(tile, tile + 32 if tile + 32 < i else i):
                out[i, first + j] = out[j, first + i] = out[i, first + j] + out[j, first + i]


@kernel
def _filter_entries(
    matrix: Csr,
    new_indices: np.ndarray,
    last_seen: np.ndarray,
    out_data: np.ndarray,
    out_indices: np.ndarray,
    lengths: np.ndarray,
) -> int:
    data, indices, indptr, _ = matrix
    dropped, count = len(last_seen) - 1, 0
    for row in range(len(lengths)):
        first = count
        # Every entry is written, and retained by advancing: a branch would be mispredicted.
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            index = new_indices[uint64(indices[entry])]
            out_data[uint64(count)], out_indices[uint64(count)] = data[entry], index
            count += index != dropped
        last, count = count, first
        for entry in range(uint64(first), uint64(last)):
            column, value = uint64(out_indices[entry]), out_data[entry]
            if last_seen[column] >= first:
                out_data[last_seen[column]] += value
            else:
                out_data[uint64(count)], out_indices[uint64(count)] = value, column
                last_seen[column] = count
                count += 1
        lengths[row] = count - first
    return count


@kernel
def _transpose(
    matrix: Csr,
    rows: np.ndarray,
    last_seen: np.ndarray,
    out_data: np.ndarray,
    out_indices: np.ndarray,
    cursors: np.ndarray,
) -> None:
    """A counting sort. ``cursors[j + 1]`` moves from the start of new row j to its end."""
    data, indices, indptr, _ = matrix
    one, two = uint64(1), uint64(2)
    for index in range(len(rows)):
        for entry in range(uint64(indptr[rows[index]]), uint64(indptr[rows[index] + 1])):
            j = uint64(indices[entry])
            cursors[j + two] += last_seen[j] != index
            last_seen[j] = index
    for i in range(len(last_seen)):
        cursors[i + 2] += cursors[i + 1]
        last_seen[i] = -1
    for index in range(len(rows)):
        for entry in range(uint64(indptr[rows[index]]), uint64(indptr[rows[index] + 1])):
            j = uint64(indices[entry])
            cursors[j + one] += last_seen[j] != index
            last_seen[j], slot = index, uint64(cursors[j + one] - 1)
            out_data[slot] += data[entry]
            out_indices[slot] = index
