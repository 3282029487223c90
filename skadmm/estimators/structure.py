"""Parse edges, penalty matrices, bounds and constraints into arrays."""

from typing import Any

import narwhals as nw
import numpy as np
import scipy
from scipy import sparse
from sklearn.utils import check_array

from skadmm.estimators.column_subset import ColumnSubset
from skadmm.estimators.columns import ColumnIndex, is_data_frame, is_keyed
from skadmm.functions.box import convert_bound
from skadmm.linalg.csr import Csr
from skadmm.linalg.memory import require_allocation

_BOUNDS_FORMATS = (
    "bounds must be one pair (lower, upper), such as (0, None), a dict from column to such a pair, "
    "or a scipy.optimize.Bounds. For a list with a pair for each feature, pass tuple(zip(*pairs))."
)


def parse_edges(edges: Any, columns: ColumnSubset) -> np.ndarray:
    """Return pairs ``(i, j)`` of column indices with ``i ≤ j``."""
    if edges is None:
        return np.arange(columns.count - 1)[:, None] + np.arange(2)
    if _is_adjacency_frame(edges):
        rows = columns.get_axis_indices(list(edges.index), "edges")
        selector = sparse.eye_array(columns.count, format="csc")[:, rows]
        edges = selector @ parse_matrix(edges, columns, "edges").to_scipy()
    if sparse.issparse(edges):
        adjacency = parse_matrix(edges, columns, "edges")
        if adjacency.height != columns.count:
            raise ValueError(
                f"A sparse edges must be the {columns.count} x {columns.count} adjacency matrix of "
                f"the columns; got shape {edges.shape}. For a matrix of differences, use "
                "ADMMGeneralizedLasso or GeneralizedPenalty."
            )
        ends = np.arange(columns.count).repeat(adjacency.lengths), adjacency.indices
        codes = (np.minimum(*ends) * columns.count + np.maximum(*ends))[ends[0] != ends[1]]
        return np.column_stack(np.divmod(np.unique(codes), columns.count))

    if is_data_frame(edges):
        edges = nw.from_native(edges, eager_only=True).rows()
    is_array = isinstance(edges, np.ndarray) or not np.iterable(edges)
    # Without dtype object, NumPy would cast a mix of labels and indices to strings.
    pairs = np.asarray(edges) if is_array else np.array(list(edges), object)
    if pairs.shape == (0,):
        return np.empty((0, 2), int)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(
            "edges must be a list of pairs of columns, such as [(0, 1), (1, 2)], or a sparse or "
            f"labelled adjacency matrix; got shape {pairs.shape}."
        )
    indices = columns.get_indices(pairs.ravel(), "edges").reshape(-1, 2)
    return np.sort(indices, axis=1)


def _is_adjacency_frame(edges: Any) -> bool:
    """Return whether both axes have the same labels. A default 2 x 2 frame is two pairs."""
    return (
        nw.dependencies.is_pandas_dataframe(edges)
        and set(edges.index) == set(edges.columns)
        and list(edges.columns) != [0, 1]
    )


def parse_matrix(matrix: Any, columns: ColumnSubset, parameter: str) -> Csr:
    """Return a copy, with no repeated or zero entries, of a matrix on the coefficients."""
    if sparse.issparse(matrix):
        task = f"{parameter} of shape {matrix.shape}"
        require_allocation(10 * matrix.shape[0], task, "Drop its empty rows")
    matrix = columns.align_matrix(matrix, parameter)
    if not _is_plain_matrix(matrix):
        try:
            matrix = check_array(matrix, accept_sparse="csr", dtype=float, input_name=parameter)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{parameter} must be a 2-D matrix of finite real numbers. {error}"
            ) from error
        if sparse.issparse(matrix):
            matrix = matrix.copy()
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
    height, width = matrix.shape
    if width != columns.count:
        raise ValueError(
            f"{parameter} has shape {matrix.shape}, but it needs one column for each of the "
            f"{columns.count} columns of {columns.owner}."
        )
    if isinstance(matrix, np.ndarray):
        rows, indices = matrix.nonzero()
        data, lengths = matrix[rows, indices], np.bincount(rows, minlength=height)
    else:
        data, indices, lengths = matrix.data, matrix.indices, Csr.from_scipy(matrix).lengths
    return Csr.from_lengths(data.astype(np.float64), indices, lengths, width)


def _is_plain_matrix(matrix: Any) -> bool:
    """Return whether `matrix` needs no conversion, which takes longer than a small fit."""
    if type(matrix) is np.ndarray:
        values = matrix
    elif sparse.issparse(matrix) and matrix.format == "csr" and matrix.ndim == 2:
        values = matrix.data
        if not (matrix.has_canonical_format and len(values) == matrix.nnz and values.all()):
            return False
    else:
        return False
    is_real_matrix = matrix.ndim == 2 and all(matrix.shape) and values.dtype.kind in "fiu"
    return is_real_matrix and bool(np.isfinite(values).all())


def parse_bounds(bounds: Any, columns: ColumnSubset) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper bound of each coefficient."""
    if type(bounds) is not tuple and isinstance(bounds, scipy.optimize.Bounds):  # a slow import
        bounds = bounds.lb, bounds.ub
    # With two features, SciPy's list of pairs has the same shape as (lower, upper).
    has_pairs = isinstance(bounds, list) and any(isinstance(side, tuple) for side in bounds)
    if has_pairs or is_data_frame(bounds):
        raise ValueError(_BOUNDS_FORMATS)
    if is_keyed(bounds):
        pairs = columns.align_values(bounds, "bounds", (None, None))
        bounds = zip(*pairs, strict=True) if all(map(np.iterable, pairs)) else ()
    try:
        lower, upper = bounds
    except (TypeError, ValueError) as error:
        raise ValueError(_BOUNDS_FORMATS) from error
    return parse_limits(lower, upper, columns, "bounds")


def parse_constraint(constraint: Any, columns: ColumnSubset) -> tuple[Csr, np.ndarray, np.ndarray]:
    """Return the matrix ``A`` of a constraint, and the lower and upper limits of ``Aw``."""
    if isinstance(constraint, scipy.optimize.LinearConstraint):
        constraint = constraint.A, constraint.lb, constraint.ub
    elif not is_labelled_constraint(constraint):
        raise ValueError(
            "constraints must be a scipy.optimize.LinearConstraint, an instance from "
            "skadmm.constraints such as SumConstraint(0, 0), a tuple "
            "(A, lower, upper) whose A is a dict, Series or DataFrame, or a list of those; "
            f"got a {type(constraint).__name__}."
        )
    matrix, lower, upper = constraint
    if is_keyed(matrix):
        matrix = [columns.align_values(matrix, "constraints", 0)]
    row_labels = matrix.index.to_numpy(object) if hasattr(matrix, "iloc") else None
    matrix = parse_matrix(matrix, columns, "constraints")
    rows = ColumnIndex(matrix.height, row_labels)
    return matrix, *parse_limits(lower, upper, rows, "constraints")


def is_labelled_constraint(value: Any) -> bool:
    """Return whether `value` is ``(A, lower, upper)`` with labels, which LinearConstraint drops."""
    is_triple = isinstance(value, tuple) and len(value) == 3
    return is_triple and (is_keyed(value[0]) or is_data_frame(value[0]))


def parse_limits(
    lower: Any, upper: Any, axis: ColumnIndex, parameter: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sides of a non-empty interval for each position of `axis`."""
    sides = [axis.align_values(side, parameter) for side in (lower, upper)]
    try:
        if any(isinstance(side, str) for side in sides):  # NumPy would parse digits
            raise TypeError(f"got the limits {sides}")
        lower, upper = (
            np.full(axis.count, infinity if side is None else convert_bound(side, infinity))
            for side, infinity in zip(sides, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"In {parameter}, the lower and the upper side must each be one number or "
            f"{axis.count} numbers."
        ) from error
    is_valid = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if np.count_nonzero(is_valid) == axis.count:
        return lower, upper
    if np.isnan(lower).any() or np.isnan(upper).any():
        raise ValueError(f"{parameter} has NaN. Use -np.inf or np.inf for an unbounded side.")
    index = is_valid.argmin()
    raise ValueError(
        f"The {parameter} are infeasible: at index {index}, the interval from lower="
        f"{lower[index]:g} to upper={upper[index]:g} is empty."
    )
