"""Trend filtering: piecewise polynomials whose knots are chosen by an L1 penalty."""

from typing import Any, Unpack

import numpy as np

from skadmm.estimators.validation import get_result_dtype
from skadmm.problems.signal.result import Restoration, make_exact_result
from skadmm.problems.signal.trend import TrendProblem, solve_trend
from skadmm.problems.signal.trend_weight import choose_trend_weight
from skadmm.restoration.inputs import (
    RESTORATION_RULES,
    SolverOptions,
    build_settings,
    check_arguments,
    check_finite,
    check_memory,
)
from skadmm.restoration.labels import LabeledArray
from skadmm.restoration.results import Normalization, finalize_result, round_to_float32
from skadmm.solver import Settings


def trend_filter(
    y: Any,
    weight: float | None = None,
    *,
    order: int = 1,
    positions: Any = None,
    sample_weight: Any = None,
    polish: bool = True,
    full_output: bool = False,
    **options: Unpack[SolverOptions],
) -> Any:
    """Fit a piecewise polynomial to a signal, with knots selected by an L1 penalty.

    Minimises, with the first sum over the observed points::

        ½ Σ sample_weight · (x − y)² + weight · ‖D x‖₁

    where ``D x`` is ``np.diff(x, order + 1)``. With `positions` ``t``, the j-th differences are
    divided by ``(t[j:] − t[:-j]) / j`` for j up to `order`, so ``D x`` holds the jumps of the
    `order`-th derivative. Samples at the same position share one value of ``x``.

    Parameters
    ----------
    y : array-like of shape (n,)
        NaN marks a gap, which the trend fills.
    weight : float, optional
        Larger values give fewer knots. By default, the one with the least estimated error.
    order : {0, 1, 2, 3}, default=1
        The degree of the pieces: constant, linear, quadratic or cubic.
    positions : array-like of shape (n,), optional
        Numbers, dates or durations, in any order. By default the datetime, timedelta,
        period or numeric index of a pandas Series, and otherwise 0, 1, 2 and so on. An index,
        dates and durations are measured in units of their median step.
    sample_weight : array-like of shape (n,), optional
        Non-negative, and 1 by default. A weight of 0 marks a gap. Weights are not normalised, so a
        weight of 2 equals a repeated sample.
    polish : bool, default=True
        Whether to finish with an active-set method, which gives exact knots.
    full_output : bool, default=False
        Whether to return a `Restoration`, which adds the weight and the convergence record.
    **options
        ``tol`` (1e-6), ``max_iter``, ``rho``, ``adaptive_rho``, ``relaxation`` and ``verbose``,
        as in the estimators.

    Returns
    -------
    ndarray of shape (n,), Series or Restoration
        A pandas Series keeps its index and name.

    Examples
    --------
    >>> from skadmm.restoration import trend_filter
    >>> trend_filter([0, 0, 3, 3], 1.0, order=0)
    array([0.5, 0.5, 2.5, 2.5])
    """
    check_arguments("trend_filter", locals(), RESTORATION_RULES)
    samples = LabeledArray(y, "y", positions=positions)
    y, positions = samples.values, samples.positions
    if y.ndim != 1:
        raise ValueError(
            f"y must have one axis; got shape {y.shape}. Filter one signal at a time, as in "
            "frame.apply(trend_filter)."
        )
    check_memory(y.shape)
    if np.isinf(y).any():
        raise ValueError("y contains infinity. Mark a missing value with NaN.")
    weights = 1.0 - np.isnan(y)
    if sample_weight is not None:
        weights *= _check_sample_weight(samples.align_rows(sample_weight, "sample_weight"), y.shape)
    indices: slice | np.ndarray = slice(None)
    means, totals, constant = y, weights, 0.0
    if positions is not None and not np.diff(positions).all():
        # The samples at one position act as their weighted mean, with their total weight.
        positions, indices = np.unique(positions, return_inverse=True)
        totals, filled = np.bincount(indices, weights), np.where(weights, y, 0.0)
        means = np.bincount(indices, weights * filled) / np.where(totals, totals, 1)
        constant = float(weights @ (filled - means[indices]) ** 2) / 2
    if (observed_count := np.count_nonzero(totals)) < min(order + 1, len(means)):
        raise ValueError(
            f"y has {observed_count} observed values at distinct positions and of positive "
            f"sample_weight, but order={order} requires {order + 1}."
        )
    settings = build_settings(y.shape, options)._replace(polish=bool(polish))
    means = means if totals.all() else np.where(totals, means, np.nan)
    result = filter_signal(means, weight, settings, int(order), positions, totals)
    result.history.objective += constant
    result = result._replace(values=result.values[indices], objective=result.objective + constant)
    return finalize_result("trend_filter", result, settings, full_output, samples.restore_labels)


def _check_sample_weight(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if weights.shape != shape:
        raise ValueError(f"sample_weight has shape {weights.shape}, but y has {shape}.")
    check_finite(weights, "sample_weight", "Use a weight of 0 to ignore a sample.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must be >= 0; got a minimum of {weights.min():g}.")
    return weights


def filter_signal(
    y: np.ndarray,
    weight: float | None,
    settings: Settings,
    order: int = 0,
    positions: np.ndarray | None = None,
    sample_weights: np.ndarray | None = None,
) -> Restoration:
    """Return the trend of a validated `y` at increasing `positions` from 0, without warning.

    `sample_weights` is 0 exactly where `y` is NaN.
    """
    check_memory(y.shape)
    positions = np.arange(len(y), dtype=float) if positions is None else positions
    weights = 1.0 - np.isnan(y) if sample_weights is None else sample_weights
    if len(y) <= order + 1 or weight == 0:
        values, is_missing = y.astype(get_result_dtype(y)), np.isnan(y)
        observed = positions[~is_missing], y[~is_missing]
        values[is_missing] = np.interp(positions[is_missing], *observed)
        return make_exact_result(values, weight or 0.0, 0.0)
    normalization, spacing = Normalization(y[None]), positions[-1] / (len(y) - 1)
    mean_weight = weights.sum() / np.count_nonzero(weights)
    unit_y = normalization.normalize_data()[0]
    problem = TrendProblem(unit_y, positions / spacing, order, weights / mean_weight)
    normalization.weight_unit *= mean_weight
    weight_unit = normalization.weight_unit * spacing**order
    if weight is None:
        weight = weight_unit * choose_trend_weight(problem)
    if weight == 0:
        return filter_signal(y, 0.0, settings)
    result, _ = solve_trend(problem, weight / weight_unit, settings)
    result = normalization.denormalize_result(result, weight)
    result = result._replace(values=result.values[0])

    def bound_increase(error: np.ndarray) -> float:
        derivative = error
        for spans in problem.spans.T:
            derivative = np.diff(derivative) / (spacing * spans[: len(derivative) - 1])
        # Rounding preserves the ties of order 0, where the first-order terms then cancel.
        total_jump = np.abs(np.diff(derivative)).sum() if order else 0.0
        return error @ (weights * error) / 2 + result.weight * total_jump

    is_float32 = y.dtype == np.float32
    return round_to_float32(result, settings.tol, bound_increase) if is_float32 else result
