"""The certificate of every linear model: a feasible dual point, computed from the data.

A dual point is ``θ`` for the loss, ``u`` for the rows, and ``Bᵀθ − Dᵀu`` for the separable terms.
Scaling all three towards zero makes them feasible, except in directions that no penalty bounds:
there they are projected first. The gap is the sum of the Fenchel-Young gaps of the pieces.

The only allowance is for the rounding of ``Bᵀθ − Dᵀu`` itself, and does not grow with the
coefficients. Where huge outliers make it significant, it is added to the gap.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from skadmm.functions.terms import Terms, compute_residual, compute_term_gap
from skadmm.problems.linear.hessian import Hessian
from skadmm.problems.linear.outliers import estimate_inlier_deviations
from skadmm.problems.linear.subproblem import Point, Subproblem
from skadmm.solver.vectors import ROUNDING, clip

_MAX_PROJECTIONS = 6
_NEGLIGIBLE_FRACTION = 1e-9
_MAX_ERROR_FLOOR = 1e-8  # in the scaled variables, whose unit is the root of the objective


class DualPoint(NamedTuple):
    """``θ``, ``Bᵀθ`` and ``u``."""

    dual: np.ndarray
    correlations: np.ndarray
    multipliers: np.ndarray


class Certificate(NamedTuple):
    """A gap, and the dual point that proves it."""

    gap: float
    dual_point: DualPoint


#: Maps ``Bᵀθ`` to a step ``d`` and to ``u``, such that ``Bᵀθ − Hd − Dᵀu`` is nearly feasible.
type Projection = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def compute_gap(
    subproblem: Subproblem,
    alpha: float,
    point: Point,
    candidate: DualPoint,
    scales: np.ndarray | None,
) -> Certificate:
    """Return the gap at the best feasible multiple of `candidate`, and that multiple.

    Rounding is allowed only if the `scales` of the variables are given, since it costs a pass.
    """
    (dual, correlations, multipliers), rows = candidate, subproblem.rows
    objective, errors = point.get_objective(alpha), np.zeros(len(correlations))
    if not objective < np.inf:
        return Certificate(np.inf, candidate)
    if scales is not None:
        errors = _estimate_errors(subproblem, dual)
    pieces = []
    if rows is not None:
        # No scaling can make a multiplier feasible on a side where its row costs nothing.
        slopes = np.where(multipliers > 0, rows.terms.upper, rows.terms.lower)
        multipliers = multipliers * (slopes + rows.terms.ridge + rows.terms.group_thresholds > 0)
        correlations = correlations - rows.matrix.correlate(multipliers)
        rounding = ROUNDING / 2 * (1 + len(multipliers) ** 0.5 / 32)
        errors += rounding * subproblem.row_magnitudes.matrix.correlate(np.abs(multipliers))
        pieces.append(_bound_terms(rows.terms, alpha, point.image, multipliers, 0 * multipliers))
    if scales is not None:  # the terms of an equation may all vanish, as for a constant column
        unit, scales = np.sqrt(objective) + 1e-300, _remove_damping(subproblem, point, scales)
        # A saturated column has a tiny scale, which must not raise the floor of the others.
        level = np.max(errors / np.maximum(scales, subproblem.norms)) / unit
        floor = clip(level, ROUNDING / 4, _MAX_ERROR_FLOOR) * unit * scales
        # The scale of a constant column is arbitrary, so its floor must not outweigh its penalty.
        limits = _NEGLIGIBLE_FRACTION * alpha * subproblem.thresholds
        errors += np.where((subproblem.norms == 0) & (limits > 0), np.minimum(floor, limits), floor)
    pieces.append(_bound_terms(subproblem.terms, alpha, point.coef, correlations, errors))

    scale = min(subproblem.loss.compute_max_scale(dual), *(piece[1] for piece in pieces))
    gap = sum(value + scale * (linear + scale * square) for value, _, linear, square in pieces)
    gap += subproblem.loss.compute_gap(point.expansion, scale * dual)
    if not gap < objective:  # zero is a feasible dual point
        return Certificate(objective, candidate)
    dual_point = DualPoint(scale * dual, scale * candidate.correlations, scale * multipliers)
    return Certificate(max(gap, 0.0), dual_point)


def project_and_certify(
    hessian: Hessian,
    scales: np.ndarray,
    alpha: float,
    point: Point,
    project: Projection,
    goal: float,
) -> Iterator[Certificate]:
    """Take Newton steps in the dual point alone, until the gap reaches `goal` or they stall.

    Such a step may be far below the rounding of the coefficients.
    """
    subproblem, dual, correlations = hessian.subproblem, point.dual, point.correlations
    last_size = np.inf
    for _ in range(_MAX_PROJECTIONS):
        step, multipliers = project(correlations)
        change = hessian.multiply_predictor(step)
        dual, size = dual - change, np.abs(change).max() + np.abs(step * scales).max() * ROUNDING
        correlations = subproblem.correlate(dual)[0]
        candidate = DualPoint(dual, correlations, multipliers)
        yield (result := compute_gap(subproblem, alpha, point, candidate, scales))
        if result.gap <= goal or not size < last_size / 2:
            return
        last_size = size


def estimate_hidden_fraction(
    subproblem: Subproblem[Any], scales: np.ndarray, alpha: float
) -> float:
    """Return the fraction of the objective that may be lost in the rounding of huge outliers.

    If columns of norms `scales` share outliers, their differences consist of the other rows.
    """
    thresholds = subproblem.thresholds
    if rows := subproblem.rows:
        slopes = rows.terms.thresholds
        thresholds = thresholds + subproblem.row_magnitudes.matrix.correlate(slopes.clip(max=1e300))
    # The penalties bound what an error can gain.
    gains = max(np.sqrt(subproblem.null_value), 1.0) / (alpha * thresholds)
    if ROUNDING / 2 * scales @ gains < _NEGLIGIBLE_FRACTION:
        return 0.0
    if not subproblem.loss.is_quadratic:  # an outlier's rounding does not fall with its curvature
        scales = np.maximum(scales, subproblem.norms)
    errors, is_free = ROUNDING / 2 * scales, thresholds + subproblem.terms.ridge == 0
    is_free = subproblem.scatter(is_free[None]).any(axis=0)
    limits = 1e-6 * subproblem.scatter(scales[None]).max(axis=0, initial=0)
    deviations = estimate_inlier_deviations(subproblem.columns, limits, is_free)
    deviations = subproblem.gather(deviations[None].repeat(subproblem.output_count, 0))[0]
    fractions = np.minimum(errors * gains, (errors / deviations) ** 2)
    return min(np.sort(fractions[deviations > 0])[: -subproblem.output_count].sum(), 1.0)


def _remove_damping(subproblem: Subproblem, point: Point, scales: np.ndarray) -> np.ndarray:
    """Limit `scales` by the curvature of the loss, since damping would inflate the allowance."""
    if subproblem.loss.is_quadratic:
        return scales
    curvature = np.max(point.expansion.hessian_diagonal / (subproblem.loss.weights + 1e-300))
    ratios = np.minimum(np.sqrt(max(curvature, 1.0)) * subproblem.norms / scales, 1.0)
    return scales * np.where(ratios > 0, ratios, ratios.min(where=ratios > 0, initial=1.0))


def _estimate_errors(subproblem: Subproblem, dual: np.ndarray) -> np.ndarray:
    """Bound the rounding in each correlation with `dual`, by the Cauchy-Schwarz inequality."""
    squared_norm = np.vdot(dual, dual / (subproblem.loss.weights + 1e-300))
    return ROUNDING / 4 * np.sqrt(squared_norm) * subproblem.norms


def _bound_terms(
    terms: Terms, alpha: float, z: np.ndarray, dual: np.ndarray, errors: np.ndarray
) -> tuple[float, float, float, float]:
    residual, scratch = np.empty((2, len(z)))
    compute_residual(terms, alpha, z, dual, residual)
    return compute_term_gap(terms, alpha, z, dual, residual, errors, scratch)
