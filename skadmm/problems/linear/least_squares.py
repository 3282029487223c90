"""Least squares with separable terms on all the columns at once, from the data's moments.

This is the route of small problems, and of tall ones whose Gram matrix serves many alphas or
targets. It never returns to the data, so its certificate adds a bound on the moments' rounding.
"""

from typing import NamedTuple

import numpy as np

from skadmm._jit import kernel
from skadmm.functions.terms import Terms
from skadmm.linalg.design import Design
from skadmm.linalg.design.matrix import check_underflow
from skadmm.linalg.design.products import compute_gram
from skadmm.linalg.threads import choose_thread_count, split_range, thread_map
from skadmm.losses.squared_error import SquaredError
from skadmm.problems.linear import direct
from skadmm.problems.linear.hessian import finish_gram
from skadmm.problems.linear.progress import create_progress
from skadmm.problems.linear.proximal_newton import POLISH_ACCURACY
from skadmm.solver import Settings, Trace
from skadmm.solver.vectors import ROUNDING

_LARGEST_COPY = 2**19 + 2**17  # values of X
_NARROW = 40  # columns for each alpha or target, up to which the whole Gram matrix is cheapest
_WIDTHS = 100, 1000  # but it always is up to the first width, and never beyond the second
_MAX_GROUP_PATH_WIDTH = 150  # of a working set; beyond it, stacking the alphas is faster
_FLOPS_PER_VARIABLE = 5e3  # of one target, about
_MAX_ITERATIONS = 500  # a harder problem needs the data


class Moments(NamedTuple):
    """The centred, weighted columns at unit norm, or their Gram matrix, and the targets."""

    matrix: np.ndarray
    is_gram: bool
    correlations: np.ndarray  # (n_targets, n_columns)
    statistics: np.ndarray  # the means above the norms, of the columns and then of the targets


def compute_moments(
    design: Design, targets: np.ndarray, columns: np.ndarray | None, problem_count: int
) -> Moments | None:
    """Return the moments of `columns` and `targets`, or None if working sets are cheaper."""
    height, width = design.shape[0], design.shape[1] if columns is None else len(columns)
    is_narrow = width <= min(_NARROW * problem_count, _WIDTHS[1], 1.5 * height)
    if design.is_sparse or height * width > _LARGEST_COPY:
        if not (is_narrow or width <= _WIDTHS[0]):
            return None
        moments = sweep_columns(design, targets, np.arange(width) if columns is None else columns)
        size = moments.statistics[1, :width].max() + 0 * moments.statistics[1].sum()
    else:
        X, count = design.X if columns is None else design.X[:, columns], width + len(targets)
        X = X if X.dtype.kind == "f" else X.astype(float)  # which saves compiling for each dtype
        rows, statistics = np.empty((count + 1, height)), np.empty((2, count))
        origin_row = design.heaviest_row if design.has_intercept else -1
        size = standardize_columns(X, targets, design.weights, origin_row, rows, statistics)
        matrix = rows[:width]
        correlations = rows[width:count].dot(transpose := matrix.T)
        moments = Moments(
            compute_gram(transpose) if is_narrow else matrix, is_narrow, correlations, statistics
        )
    if not 1e-150 < size < np.inf:
        design.check_finite(moments.statistics[1])
        probe = np.sin(np.arange(1.0, height + 1))[None] * design.weights
        check_underflow(
            np.array([size**2]), design.take(np.arange(design.shape[1])).correlate(probe)
        )
    return moments


def sweep_columns(design: Design, targets: np.ndarray, indices: np.ndarray) -> Moments:
    """Return the moments of the columns `indices`, with their Gram matrix."""
    loss = SquaredError(targets, design.weights, design.has_intercept)
    columns = design.take(indices)
    weighted = loss.targets * design.weights
    gram, products = columns.compute_gram(design.weights, np.vstack([design.weights, weighted]))
    offsets = products[0] * design.has_intercept
    norms = np.sqrt(np.maximum(gram.diagonal() - offsets**2, 1e-14 * gram.diagonal()))
    factors = 1 / (norms + (norms == 0))
    finish_gram(gram, factors, offsets * factors, gram)
    target_statistics = loss.offsets, np.sqrt(np.vecdot(weighted, loss.targets))
    statistics = np.hstack([(offsets + columns.origin, norms), target_statistics])
    return Moments(gram, True, products[1:] * factors, statistics)


@kernel
def standardize_columns(
    X: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    origin_row: int,
    rows: np.ndarray,
    statistics: np.ndarray,
) -> float:
    """Set `rows` to the columns of X at unit norm, the targets, and the roots of the weights.

    They are centred unless `origin_row` is negative. Return the largest norm of a column, or NaN
    if any norm is not finite.
    """
    (height, width), roots, largest, check = X.shape, rows[-1], 0.0, 0.0
    tile = height if X.strides[0] < X.strides[1] else 8  # so that both arrays stay in cache
    for start in range(0, height, tile):
        for j in range(width):
            for i in range(np.uint64(start), np.uint64(min(start + tile, height))):
                rows[j, i] = X[i, j]
    for i in range(height):
        roots[i] = np.sqrt(weights[i])
    for j in range(len(rows) - 1):
        row = rows[j]
        for i in range(height if j >= width else 0):
            row[i] = targets[j - width, i]
        origin, mean, squares = row[origin_row] if origin_row >= 0 else 0.0, 0.0, 0.0
        for i in range(height if origin_row >= 0 else 0):  # the shift makes a constant exactly zero
            row[i] -= origin
            mean += weights[i] * row[i]
        for i in range(height):
            row[i] = (row[i] - mean) * roots[i]
            squares += row[i] * row[i]
        norm = statistics[1, j] = np.sqrt(squares)
        statistics[0, j], check = origin + mean, check + 0 * norm
        if j < width and norm > 0:
            largest, factor = norm if norm > largest else largest, 1 / norm
            for i in range(height):
                row[i] *= factor
    return largest + check


def solve_from_moments(
    moments: Moments,
    terms: Terms,
    output_count: int,
    alphas: np.ndarray,
    starts: np.ndarray | None,
    settings: Settings,
    trace: Trace | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return variables, intercepts and `direct` statistics, by target and alpha."""
    matrix, is_gram, correlations, statistics = moments
    if output_count > 1:
        correlations = correlations.T.reshape(1, -1)
    count, size = correlations.shape
    vectors, losses = np.zeros((6, size)), np.zeros(count)
    coefs = np.zeros((count, len(alphas), size))
    intercepts = np.empty((count, len(alphas), output_count))
    _scale_terms(
        terms.upper, terms.lower, terms.ridge, statistics[1], output_count, vectors, losses
    )
    groups = terms.groups and terms.groups._replace(metric=terms.groups.metric * vectors[3])
    terms = Terms(vectors[0], vectors[1], vectors[2], groups)
    if groups:
        vectors[4] += terms.group_thresholds
    if starts is not None:
        coefs[:, 0] = starts / vectors[3] * (statistics[1, : len(matrix)] > 0).repeat(output_count)
    is_large = output_count > 1 and size > direct.LARGE_SIZE
    accuracy = POLISH_ACCURACY if settings.polish and not is_large else np.inf
    is_group_path = groups is not None and len(alphas) > 1 and settings.polish and not is_gram
    max_size = _MAX_GROUP_PATH_WIDTH if is_group_path else len(matrix)

    def solve_part(part: slice, trace: Trace | None) -> np.ndarray:
        model = matrix, is_gram, vectors[5], correlations[part], losses[part]
        batch = direct.Batch(*model, alphas, coefs[part].reshape(-1, size))
        progress = create_progress(settings, accuracy, max_iter=_MAX_ITERATIONS)
        return direct.BatchSolver(batch, terms, settings, max_size).solve(batch, progress, trace)

    if count == 1 or settings.verbose:
        results = solve_part(slice(None), trace)
    else:
        parts = split_range(count, choose_thread_count(count * size * _FLOPS_PER_VARIABLE))
        traces = [Trace() if trace else None for _ in parts]
        tasks = list(zip(parts, traces, strict=True))
        results = np.vstack(thread_map(lambda task: solve_part(*task), tasks, len(tasks)))
        if trace:
            for part_trace in filter(None, traces):
                trace.append_trace(part_trace)
    results = results.reshape(count, len(alphas), -1)
    _finish_results(vectors, settings.tol, alphas, statistics[0], coefs, intercepts, results)
    return coefs, intercepts, results


@kernel
def _scale_terms(
    upper: np.ndarray,
    lower: np.ndarray,
    ridge: np.ndarray,
    norms: np.ndarray,
    output_count: int,
    out: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Set `out` to those three for unit columns, the factors and the thresholds; sum `losses`."""
    width = len(upper) // output_count
    for j in range(len(upper)):
        norm = norms[j // output_count]
        factor = out[3, j] = 1 / norm if norm > 0 else 1.0
        out[0, j] = upper[j] * factor
        out[1, j] = lower[j] * factor
        out[2, j] = ridge[j] * factor * factor
        out[4, j] = out[0, j] if upper[j] < lower[j] else out[1, j]
    for j in range(width, len(norms)):
        losses[(j - width) // output_count] += norms[j] * norms[j] / 2


@kernel
def _finish_results(
    vectors: np.ndarray,
    tol: float,
    alphas: np.ndarray,
    means: np.ndarray,
    coefs: np.ndarray,
    intercepts: np.ndarray,
    results: np.ndarray,
) -> None:
    """Return to the units of X, and add to each gap what the correlations' rounding may hide."""
    ridge, factors, thresholds = vectors[2], vectors[3], vectors[4]
    output_count, min_threshold, min_ridge = intercepts.shape[2], np.inf, np.inf
    width = len(factors) // output_count
    for j in range(len(factors)):
        min_threshold = thresholds[j] if thresholds[j] < min_threshold else min_threshold
        min_ridge = ridge[j] if ridge[j] < min_ridge else min_ridge
    for target in range(len(coefs)):
        for index in range(len(alphas)):
            row, coef, alpha = results[target, index], coefs[target, index], alphas[index]
            error = 2 * row[direct.ROUNDING]
            by_scaling = 2 * row[direct.OBJECTIVE] * error / (alpha * min_threshold)
            by_ridge = len(coef) * error * error / (alpha * min_ridge)
            if error:  # the first term is the cancellation in the loss
                row[direct.GAP] += error * error / ROUNDING
                row[direct.GAP] += by_scaling if by_scaling < by_ridge else by_ridge
            row[direct.CONVERGED] = row[direct.GAP] <= tol * row[direct.OBJECTIVE]
            for j in range(len(coef)):
                coef[j] = coef[j] * factors[j] if coef[j] else 0.0
            for output in range(output_count):
                total = means[width + target + output]
                for j in range(width):
                    total -= means[j] * coef[j * output_count + output]
                intercepts[target, index, output] = total
