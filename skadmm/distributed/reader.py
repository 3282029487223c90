"""The requests that run on a block before the solve: validation, moments and site construction."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from sklearn.utils import assert_all_finite

from skadmm.distributed.blocks import Block, convert_pydata_sparse, count_rows
from skadmm.distributed.disclosure import check_disclosure
from skadmm.estimators.loss_table import LOSSES
from skadmm.estimators.offset import read_offset
from skadmm.estimators.validation import check_sample_weight, get_result_dtype, require_numeric
from skadmm.problems.consensus.scaling import Moments, Rows, Scaling
from skadmm.problems.consensus.site import Site, Sites


class Schema(NamedTuple):
    """The properties that must be equal in all the blocks."""

    n_features: int
    column_labels: tuple | None
    target_shape: tuple[int, ...]
    target_labels: tuple | None


class Summary(NamedTuple):
    """A block's response in the moments round."""

    schema: Schema
    column_attributes: dict[str, Any]  # n_features_in_ and the labels, as validation records them
    dtype: type[np.floating]
    moments: Moments


class BlockReader(NamedTuple):
    """Validates a block as the estimator validates its data. Errors name the block."""

    estimator: Any
    name: str
    min_rows: int
    classes: np.ndarray | None = None
    class_factors: np.ndarray | None = None
    row_counts: np.ndarray | None = None  # how often a fold contains each row
    is_sorted_by_class: bool = False  # whether `row_counts` is grouped by class, first seen first

    def apply_function(self, function: Callable[[Self, Block], Any], block: Block) -> Any:
        """Return ``function(self, block)``, or None for no rows. Errors get the block's name."""
        X, y, _ = block
        try:
            if count_rows(X):
                return function(self, block)
            if y is not None and count_rows(y):
                raise ValueError(f"X has no rows, but y has {count_rows(y)}.")
        except (ValueError, TypeError) as error:
            error_class = ValueError if isinstance(error, ValueError) else TypeError
            raise error_class(f"In {self.name}: {error}") from None
        return None

    def compute_class_totals(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels that occur, and the total sample weight of each."""
        _, (_, y, weights) = self.validate_block(block)
        labels, label_indices = np.unique(y, return_inverse=True)
        return labels, np.bincount(label_indices, weights)

    def compute_summary(self, block: Block) -> Summary | None:
        """Return the schema and the moments, which detect NaN in X; None if no row has weight."""
        estimator, rows = self.validate_block(block)
        column_labels, target_labels = map(_get_labels, block[:2])
        schema = Schema(rows.X.shape[1], column_labels, rows.y.shape[1:], target_labels)
        if not rows.weights.all():  # zero-weight rows must be finite too, as in memory
            assert_all_finite(rows.X, input_name="X")
        rows = self._encode_rows(estimator, rows)
        if not len(rows.y):
            return None
        moments = Moments.from_rows(rows)
        if self.min_rows > 1:
            check_disclosure(rows, moments, self.min_rows, schema.column_labels, self.classes)
        attributes = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
        attributes.pop("classes_", None)
        return Summary(schema, attributes, get_result_dtype(rows.X), moments)

    def build_site(self, block: Block, *, scaling: Scaling, metric: np.ndarray) -> Site:
        """Return the block as a site in the shared scaling."""
        estimator, rows = self.validate_block(block)
        rows, index = self._encode_rows(estimator, rows), estimator._get_offset_index()
        has_offset = index is not None and not scaling.loss.is_residual
        return Site(rows, scaling, metric, read_offset(rows.X, index) if has_offset else None)

    def validate_block(self, block: Block) -> tuple[Any, Rows]:
        """Return a copy of the estimator that has recorded the columns, and the validated data.

        y is not encoded, and X is not checked for NaN.
        """
        X, y, weights = block
        estimator = copy(self.estimator)
        X, y, _ = estimator._check_data(convert_pydata_sparse(X), y, None)
        weights, counts = _check_block_weights(weights, len(y)), self.row_counts
        if counts is not None and self.is_sorted_by_class:
            _, first, indices = np.unique(y, return_index=True, return_inverse=True)
            counts = counts[first[indices].argsort(kind="stable").argsort()]
        return estimator, Rows(X, y, weights if counts is None else weights * counts)

    def encode_labels(self, y: np.ndarray) -> np.ndarray:
        """Return the index in `classes` of each label."""
        assert self.classes is not None
        return np.searchsorted(self.classes, y.astype(self.classes.dtype, copy=False))

    def _encode_rows(self, estimator: Any, rows: Rows) -> Rows:
        """Convert y to class indices or to 2-D, apply the class weights, drop zero-weight rows."""
        X, y, weights = rows
        if self.classes is None or self.class_factors is None:
            y, index = y.reshape(len(y), -1), estimator._get_offset_index()
            if index is not None and LOSSES[estimator.loss].is_residual:
                y = y - read_offset(X, index)[:, None]
        else:
            y = self.encode_labels(y)
            weights = weights * self.class_factors[y]
        return Rows(X, y, weights).drop_zero_weights()


def read_blocks[Response](
    sites: Sites,
    readers: Sequence[BlockReader],
    function: Callable[[BlockReader, Block], Response | None],
) -> dict[int, Response]:
    """Run `function` on each block in one round; return the responses other than None, by index."""
    responses = sites.run_round([partial(reader.apply_function, function) for reader in readers])
    if non_empty := {i: response for i, response in enumerate(responses) if response is not None}:
        return non_empty
    raise ValueError("X has no rows, or sample_weight is all zero. One weight must be non-zero.")


def _get_labels(data: Any) -> tuple | None:
    """Return the column labels of a data frame, or None if they are only the positions."""
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    labels = tuple(frame.columns) if isinstance(frame, nw.DataFrame) else ()
    return None if labels == tuple(range(len(labels))) else labels


def _check_block_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    """Return one weight per row. Unlike the weights of a whole data set, all may be zero."""
    if sample_weight is None:
        return np.ones(row_count)
    require_numeric(sample_weight, "sample_weight")
    is_vector = np.shape(sample_weight) == (row_count,) and not np.ma.is_masked(sample_weight)
    if is_vector and not np.any(np.asarray(sample_weight)):
        return np.zeros(row_count)
    return np.asarray(check_sample_weight(sample_weight, row_count))
