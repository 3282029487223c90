"""Partition the input by rows into blocks: one ``(X, y, sample_weight)`` per site."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from skadmm.linalg.memory import require_allocation
from skadmm.linalg.threads import split_range

#: Unvalidated X, y and sample weights. Dask chunks stay delayed until they reach a worker.
type Block = tuple[Any, Any, Any]


class SitePredictions(list):
    """One array per site. Metrics would read a plain list as a matrix with one row per site."""

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise ValueError(
            f"X is a list of {len(self)} sites, so the predictions are a list of {len(self)} "
            "arrays. Apply np.concatenate to them and to y, or use scoring=None, which scores "
            "the pooled rows."
        )

    def __reduce__(self) -> tuple:
        return list, (list(self),)


def is_dask(data: Any) -> bool:
    """Return whether `data` is a Dask collection, without importing Dask."""
    return hasattr(data, "__dask_graph__")


def is_site_list(X: Any) -> bool:
    """Return whether X is a list of 2-D inputs, as opposed to one input as a list of rows."""
    return isinstance(X, (list, tuple)) and len(X) > 0 and (is_dask(X[0]) or np.ndim(X[0]) == 2)


def count_rows(data: Any) -> int:
    """Return the length of an array, a sparse matrix, a data frame or a list."""
    return data.shape[0] if hasattr(data, "shape") else len(data)


def convert_pydata_sparse(X: Any) -> Any:
    """Convert an array of the ``sparse`` package to SciPy's format; return other input as is."""
    return X.to_scipy_sparse() if hasattr(X, "to_scipy_sparse") else X


def make_blocks(X: Any, y: Any, sample_weight: Any) -> dict[str, Block]:
    """Return the blocks of a Dask collection or a list of sites, by their names in errors."""
    if is_dask(X):
        from skadmm.distributed.chunks import align_chunks

        chunks = align_chunks(X, y, sample_weight)
        return {f"chunk {index}": chunk for index, chunk in enumerate(chunks)}
    targets = _broadcast_to_sites(y, "y", len(X))
    weights = _broadcast_to_sites(sample_weight, "sample_weight", len(X))
    blocks: dict[str, Block] = {}
    for index, site in enumerate(zip(X, targets, weights, strict=True)):
        if is_dask(site[0]):
            blocks |= {f"site {index}, {name}": chunk for name, chunk in make_blocks(*site).items()}
        else:
            blocks[f"site {index}"] = site
    return blocks


def _broadcast_to_sites(values: Any, name: str, site_count: int) -> Sequence:
    if values is None or np.isscalar(values):
        return [values] * site_count
    if not isinstance(values, (list, tuple)) or len(values) != site_count:
        raise ValueError(
            f"X is a list of {site_count} sites, so {name} must be a list of {site_count} arrays, "
            "one per site."
        )
    return values


def split_rows(block: Block, block_count: int) -> dict[str, Block]:
    """Split validated data into blocks of nearly equal size. Dense blocks are views."""
    X, y, weights = block
    task = f"Splitting {X.shape[1]:,} columns into n_blocks={block_count:,} sites"
    require_allocation(8 * min(block_count, len(y)) * X.shape[1], task, "Lower n_blocks")
    X = X.tocsr() if sparse.issparse(X) else X
    return {
        f"site {index}": (X[rows], y[rows], None if weights is None else weights[rows])
        for index, rows in enumerate(split_range(len(y), block_count))
    }
