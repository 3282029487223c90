"""The columns of X on which one penalty or constraint acts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skadmm.estimators.columns import ColumnIndex
from skadmm.linalg.csr import Csr


@dataclass(frozen=True)
class ColumnSubset(ColumnIndex):
    """Keys still identify columns of X, but they resolve to positions within the subset."""

    parent: ColumnIndex | None = None  # None if the subset is all of X, in its own order
    indices: Any = None  # into `parent`
    offset_index: int | None = None  # set only if the subset is all of X

    @property
    def owner(self) -> str:
        """The name of the object with these columns, for error messages."""
        return "X" if self.parent is None else "the term"

    def select_subset(self, selection: Any, parameter: str) -> ColumnSubset:
        """Return the columns of a slice, or of anything that `select_indices` accepts."""
        if selection is None or (isinstance(selection, slice) and selection == slice(None)):
            return self
        if isinstance(selection, (set, frozenset)):
            raise ValueError(f"{parameter} must be ordered; got the set {selection}. Pass a list.")
        if isinstance(selection, slice):
            if any(isinstance(bound, str) for bound in (selection.start, selection.stop)):
                raise ValueError(f"A slice in {parameter} must hold indices; got {selection}.")
            indices = np.arange(self.count)[selection]
        else:
            indices = self.select_indices(selection, parameter)
        if not len(indices):
            raise ValueError(
                f"{parameter}={selection!r} selects no column of X. Pass at least one column, or "
                "None for all of them."
            )
        return self._take_columns(indices)

    def drop_offset(self) -> ColumnSubset:
        """Return these columns without ``offset_column``, unless they were selected explicitly."""
        if self.offset_index is None:
            return self
        return self._take_columns(np.delete(np.arange(self.count), self.offset_index))

    def _take_columns(self, indices: np.ndarray) -> ColumnSubset:
        labels = None if self.labels is None else self.labels[indices]
        return ColumnSubset(len(indices), labels, self, indices)

    def get_indices(self, keys: Iterable, parameter: str) -> np.ndarray:
        """Return the position within the subset of each of `keys`."""
        if self.parent is None:
            return super().get_indices(keys, parameter)
        positions = np.full(self.parent.count, -1)
        positions[self.indices] = np.arange(self.count)
        indices = self.parent.get_indices(keys, parameter)
        if len(outside := indices[positions[indices] < 0]):
            names = outside if self.parent.labels is None else self.parent.labels[outside]
            raise ValueError(
                f"{parameter} refers to column {names.tolist()[0]!r} of X, which is not in the "
                "term's columns. Add it to them. An integer is an index into X, not into columns."
            )
        return positions[indices]

    def expand_indices(self, positions: np.ndarray) -> np.ndarray:
        """Convert positions within the subset to indices into X."""
        return positions if self.parent is None else self.indices[positions]

    def expand_values(self, values: Any) -> Any:
        """Convert one value, or one for each position, to values for X that are zero elsewhere."""
        if self.parent is None:
            return values
        expanded = np.zeros(self.parent.count, np.result_type(values))
        expanded[self.indices] = values
        return expanded

    def expand_matrix(self, matrix: Csr) -> Csr:
        """Convert a matrix on the subset to one with the width of X."""
        if self.parent is None:
            return matrix
        return matrix._replace(indices=self.indices[matrix.indices], width=self.parent.count)
