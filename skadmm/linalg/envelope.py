"""Cholesky factors of sparse matrices, stored from each row's first entry to its diagonal.

Reverse Cuthill-McKee ordering makes that envelope thin for chains, bands, grids and stars.
Its size is known beforehand, so a factorisation that would be too costly is never begun.
"""

import numpy as np
from numpy import uint64
from scipy.sparse.csgraph import reverse_cuthill_mckee

from skadmm._jit import kernel
from skadmm.linalg.csr import Csr
from skadmm.linalg.factor import PIVOT_RIDGE
from skadmm.linalg.memory import fits_in_working_memory

_MAX_FLOPS = 1e10  # of one factorisation, which cannot be interrupted


def can_factor(widths: np.ndarray, values_per_entry: int = 1) -> bool:
    """Tell whether time and memory allow a factor with `widths` entries in its rows."""
    flops = np.square(widths, dtype=float).sum()
    return flops <= _MAX_FLOPS and fits_in_working_memory(values_per_entry * widths.sum())


class EnvelopeCholesky:
    """The factor ``L`` of ``MᵀWM + ridge · I``, for a fixed `matrix` ``M`` and any weights ``W``.

    Attributes
    ----------
    is_exact : bool
        False if that factor is too costly. ``L`` is then that of the diagonal alone.
    flops : float
    """

    def __init__(self, matrix: Csr):
        self._matrix, size = matrix, matrix.width
        self._order = self._positions = diagonal = np.arange(size)
        _lower_first_columns(matrix, self._positions, firsts := diagonal.copy())
        if (diagonal - firsts).sum() > 8 * size:
            pattern = matrix._replace(data=np.ones(len(matrix.data))).to_scipy().copy()
            self._order = reverse_cuthill_mckee((pattern.T @ pattern).tocsr(), True).astype(np.intp)
            self._positions = np.argsort(self._order)
            _lower_first_columns(matrix, self._positions, firsts := diagonal.copy())
        widths = diagonal - firsts + 1
        self.flops, self.is_exact = float(np.square(widths, dtype=float).sum()), can_factor(widths)
        self._ends = np.append(0, widths.cumsum()) if self.is_exact else np.arange(size + 1)
        self._values = np.empty(0)

    def factor(self, weights: np.ndarray, ridge: float) -> None:
        """Compute the factor. `weights` may be longer than the matrix is high."""
        self._values = np.zeros(self._ends[-1])
        _add_row_products(self._matrix, weights, self._positions, self._ends, self._values)
        _factor(self._values, self._ends, ridge)

    def substitute_forward(self, vector: np.ndarray) -> np.ndarray:
        """Return ``L⁻¹ vector`` in the factor's own order, for one vector or for columns."""
        if vector.ndim == 2:
            _forward_columns(
                self._values, self._ends, self._order, vector, out := np.empty(vector.shape)
            )
        else:
            _forward(self._values, self._ends, out := vector[self._order])
        return out

    def substitute_backward(self, vector: np.ndarray, out: np.ndarray) -> None:
        """Set `out` to ``L⁻ᵀ vector``, and overwrite `vector`."""
        _backward(self._values, self._ends, self._order, vector, out)


@kernel
def _lower_first_columns(matrix: Csr, positions: np.ndarray, firsts: np.ndarray) -> None:
    _, indices, indptr, _ = matrix
    for row in range(len(indptr) - 1):
        first = len(positions)
        for entry in range(indptr[row], indptr[row + 1]):
            first = min(first, positions[indices[entry]])
        for entry in range(indptr[row], indptr[row + 1]):
            firsts[positions[indices[entry]]] = min(first, firsts[positions[indices[entry]]])


@kernel
def _add_row_products(
    matrix: Csr, weights: np.ndarray, positions: np.ndarray, ends: np.ndarray, values: np.ndarray
) -> None:
    data, indices, indptr, _ = matrix
    for row in range(len(indptr) - 1):
        for a in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            i, value = positions[uint64(indices[a])], weights[row] * data[a]
            for b in range(uint64(indptr[row]), uint64(indptr[row + 1])):
                slot = ends[i + 1] - 1 - i + positions[uint64(indices[b])]
                if ends[i] <= slot < ends[i + 1]:
                    values[slot] += value * data[b]


@kernel
def _factor(values: np.ndarray, ends: np.ndarray, ridge: float) -> None:
    """Factor in place. The diagonal is left inverted, which saves the solves a division."""
    for i in range(len(ends) - 1):
        row = values[ends[i] : ends[i + 1]]
        pivot, shift = row[-1], ridge + PIVOT_RIDGE * row[-1]
        for k in range(len(row) - 1):
            j = i + 1 - len(row) + k
            last = ends[j + 1] - 1
            overlap = min(k, last - ends[j])
            left, right = row[k - overlap : k], values[last - overlap : last]
            total = row[k]
            for t in range(overlap):
                total -= left[t] * right[t]
            row[k] = total * values[last]
            pivot -= row[k] * row[k]
        row[-1] = 1 / np.sqrt(shift + (pivot if pivot > 0 else 0.0))


# Both substitutions apply the entry next to the diagonal apart from the others. That keeps the
# value on which each row depends in a register, and a chain needs no inner loop.


@kernel
def _forward(values: np.ndarray, ends: np.ndarray, x: np.ndarray) -> None:
    previous = 0.0
    for i in range(len(x)):
        last, total = ends[i + 1] - 1, x[i]
        for slot in range(ends[i], last - 1):
            total -= values[uint64(slot)] * x[uint64(i - last + slot)]
        link = values[uint64(last - 1)] if ends[i] < last else 0.0
        x[i] = previous = (total - link * previous) * values[uint64(last)]


@kernel
def _backward(
    values: np.ndarray, ends: np.ndarray, order: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    link = previous = 0.0
    for i in range(len(x) - 1, -1, -1):
        last = ends[i + 1] - 1
        out[order[i]] = previous = (x[i] - link * previous) * values[uint64(last)]
        link = values[uint64(last - 1)] if ends[i] < last else 0.0
        for slot in range(ends[i], last - 1):
            x[uint64(i - last + slot)] -= values[uint64(slot)] * previous


@kernel
def _forward_columns(
    values: np.ndarray, ends: np.ndarray, order: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        last = ends[i + 1] - 1
        inverse, source, row = values[last], columns[order[i]], out[i]
        for column in range(len(row)):
            row[column] = inverse * source[column]
        for slot in range(ends[i], last):
            value, earlier = inverse * values[slot], out[i - last + slot]
            for column in range(len(row)):
                row[column] -= value * earlier[column]
