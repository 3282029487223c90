"""Align the row chunks of Dask input with their targets, and map functions over them lazily."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from skadmm.distributed.blocks import Block, convert_pydata_sparse, count_rows, is_dask
from skadmm.distributed.graphs import convert_to_delayed, find_shuffles


def align_chunks(X: Any, y: Any, sample_weight: Any) -> list[Block]:
    """Pair each chunk of X with its targets and weights, rechunking those where necessary."""
    if X.ndim != 2:
        raise ValueError(f"X.ndim must be 2; got {X.ndim}.")
    inputs = {"X": X, "y": y, "sample_weight": sample_weight}
    per_row = {name: data for name, data in inputs.items() if not _is_scalar(data)}
    chunks, lengths = convert_to_delayed(per_row), _get_lengths(X)
    chunk_count = len(chunks["X"])
    for name in ("y", "sample_weight"):
        values = inputs[name]
        if _is_scalar(values):
            chunks[name] = [values] * chunk_count
        elif not is_dask(values):
            # Index on the client, so that a worker receives only its own rows.
            values = values if hasattr(values, "shape") else np.asanyarray(values)
            lengths = _compute_lengths(chunks["X"], lengths)
            bounds = _get_bounds(lengths, count_rows(values), name)
            chunks[name] = [_safe_indexing(values, np.arange(*bound)) for bound in bounds]
        # Equally many chunks of unknown length are assumed to match; the workers validate that.
        elif len(chunks[name]) != chunk_count or (abs(_get_lengths(values) - lengths) > 0).any():
            lengths = _compute_lengths(chunks["X"], lengths)
            old_lengths = _compute_lengths(chunks[name], _get_lengths(values))
            bounds = _get_bounds(lengths, old_lengths.sum(), name)
            chunks[name] = _rechunk(chunks[name], old_lengths, bounds)
    return list(zip(*(chunks[name] for name in inputs), strict=True))


def map_chunks(function: Callable[[Any], np.ndarray], X: Any) -> Any:
    """Apply `function` lazily to each row chunk of X, and return a Dask array.

    After a shuffle the row order is undefined, so an array could not be matched to the rows.
    The result is then a Dask Series or DataFrame in the query plan of X.
    """
    empty = function(make_zero_row(X))[:0]
    function = dask.delayed(function)  # one copy in the graph
    if not isinstance(X, da.Array) and find_shuffles(X):
        meta = _apply_to_partition(X._meta, function, empty)
        return X.map_partitions(_apply_to_partition, function, empty, meta=meta)
    chunks = convert_to_delayed({"X": X})["X"]
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(chunks)
    apply = dask.delayed(_apply_to_chunk)
    return da.concatenate(
        [
            da.from_delayed(apply(chunk, function, empty), (length, *empty.shape[1:]), meta=empty)
            for chunk, length in zip(chunks, lengths, strict=True)
        ]
    )


def select_columns(X: Any, indices: np.ndarray, sample_output: Any) -> Any:
    """Select columns lazily. If `sample_output` is a pandas frame, return one with its labels."""
    selected = getattr(X, "iloc", X)[:, indices.tolist()]
    if not isinstance(sample_output, pd.DataFrame):
        return selected
    frame = selected.to_dask_dataframe() if isinstance(X, da.Array) else selected
    return frame.rename(columns=dict(zip(frame.columns, sample_output.columns, strict=True)))


def make_zero_row(X: Any) -> Any:
    """Return a row of zeros with the columns of X, to validate them without computing X."""
    if isinstance(X, da.Array):
        return np.zeros((1, X.shape[1]), X.dtype)
    return pd.DataFrame(0.0, [0], X.columns)


def _apply_to_chunk(X: Any, function: Callable[[Any], np.ndarray], empty: np.ndarray) -> np.ndarray:
    return function(convert_pydata_sparse(X)) if count_rows(X) else empty


def _apply_to_partition(X: Any, function: Callable[[Any], np.ndarray], empty: np.ndarray) -> Any:
    container = pd.Series if empty.ndim == 1 else pd.DataFrame
    return container(_apply_to_chunk(X, function, empty), index=X.index)


def _is_scalar(values: Any) -> bool:
    return values is None or np.isscalar(values)


def _get_lengths(data: Any) -> np.ndarray:
    """Return the row count of each chunk, with NaN for unknown counts."""
    return np.array(data.chunks[0] if isinstance(data, da.Array) else np.nan, float)


def _compute_lengths(chunks: list, lengths: np.ndarray) -> np.ndarray:
    if np.isnan(lengths).any():
        return np.array(dask.compute(*map(dask.delayed(count_rows), chunks)))
    return lengths.astype(int)


def _get_bounds(lengths: np.ndarray, row_count: int, name: str) -> list[tuple[int, int]]:
    """Return the start and stop row of each chunk of X, which must have `row_count` rows."""
    if lengths.sum() != row_count:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {lengths.sum()} and "
            f"{row_count}. Pass one value per row of X."
        )
    return list(pairwise([0, *lengths.cumsum().tolist()]))


def _rechunk(chunks: list, lengths: np.ndarray, bounds: list[tuple[int, int]]) -> list:
    """Return the rows of `chunks` as one delayed chunk per pair of `bounds`."""
    stops, concatenate, new_chunks = lengths.cumsum(), dask.delayed(_concatenate_rows), []
    for start, stop in bounds:
        first, last = np.searchsorted(stops, [min(start + 1, stop), stop])
        offset = int(stops[first] - lengths[first])
        new_chunks.append(concatenate(start - offset, stop - offset, *chunks[first : last + 1]))
    return new_chunks


def _concatenate_rows(start: int, stop: int, *chunks: Any) -> Any:
    """Copy a range of rows, and keep the masks, labels and dtypes that validation reads."""
    if hasattr(chunks[0], "iloc"):
        return pd.concat(chunks).take(np.arange(start, stop))
    module = np.ma if any(map(np.ma.isMaskedArray, chunks)) else np
    return module.concatenate(chunks)[start:stop].copy()
