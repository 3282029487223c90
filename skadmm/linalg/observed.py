"""A partly observed matrix, as a CSR array whose stored entries are the observations."""

from typing import Any

import numpy as np
from scipy import sparse


def get_observed_entries(X: Any) -> sparse.csr_array:
    """Return a new float64 CSR array of the entries of X that are stored and not NaN."""
    if not sparse.issparse(X):
        flat_indices = np.flatnonzero(~np.isnan(X))
        indptr = flat_indices.searchsorted(np.arange(len(X) + 1) * X.shape[1])
        values = X.take(flat_indices).astype(np.float64, copy=False)
        flat_indices -= (np.arange(len(X)) * X.shape[1]).repeat(np.diff(indptr))  # `%` is slower
        return sparse.csr_array((values, flat_indices, indptr), X.shape)
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.sum_duplicates()
    return select_entries(X, ~np.isnan(X.data))


def select_entries(observed: sparse.csr_array, mask: np.ndarray) -> sparse.csr_array:
    """Return the stored entries where `mask` is True, explicit zeros included."""
    if mask.all():
        return observed
    indptr = np.concatenate([[0], mask.cumsum()])[observed.indptr]
    return sparse.csr_array((observed.data[mask], observed.indices[mask], indptr), observed.shape)
