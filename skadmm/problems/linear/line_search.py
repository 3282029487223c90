"""The step length of a proximal Newton step. It works on the predictor, with no pass over X."""

import itertools

import numpy as np

from skadmm.problems.linear.subproblem import Point, Subproblem

_SUFFICIENT_DECREASE, _SUFFICIENT_RISE = 1e-4, 0.1
_MIN_INTERVAL = 1e-12  # of step lengths in a bisection, relative to them
_WORTH_SCALING = 0.03  # the least relative change of the coefficients


def search_line(
    subproblem: Subproblem, alpha: float, start: Point, goal: np.ndarray
) -> tuple[Point, float]:
    """Move towards the model's minimiser `goal`; return the new point and the step length."""
    loss, origin = subproblem.loss, start.expansion
    if not np.isfinite(goal).all():
        return start, 0.0
    if loss.is_quadratic:
        point = subproblem.take_full_steps(origin, goal[None])[0]
        return (point, 1.0) if np.isfinite(point.expansion.value) else (start, 0.0)
    (predictor,), (intercepts,) = subproblem.follow_steps(origin, goal[None])
    direction, objective = predictor - origin.predictor, start.get_objective(alpha)
    penalty = subproblem.evaluate_terms(goal)[1]
    if penalty == np.inf:
        return start, 0.0
    slope = alpha * (penalty - start.penalty) - np.vdot(origin.negative_gradient, direction)
    rounding = 1e-14 * (
        objective + np.vdot(np.abs(origin.negative_gradient), np.abs(origin.predictor))
    )
    if objective == np.inf and subproblem.has_intercept:
        # The constraints may force a step so long that the model's intercepts are far off.
        extremes = [f(origin.predictor, axis=1) - f(predictor, axis=1) for f in (np.min, np.max)]
        shift = min(
            [0 * intercepts, *extremes], key=lambda b: loss.expand(predictor + b[:, None]).value
        )
        predictor, intercepts = predictor + shift[:, None], intercepts + shift
    coef, length, goal_intercepts = goal, 1.0, intercepts
    min_length, max_length = 0.0, 1.0
    for trial in itertools.count(1):
        expansion = loss.expand(predictor)
        value = expansion.value + alpha * penalty
        limit = objective + _SUFFICIENT_DECREASE * length * min(slope, 0) + rounding
        if objective == np.inf or value <= limit:
            # By Wolfe's condition, the next Hessian has the curvature that a longer step meets.
            min_length, change = length, origin.negative_gradient - expansion.negative_gradient
            has_risen = np.vdot(change, direction) >= -_SUFFICIENT_RISE * slope
            if has_risen or length in (0, max_length):
                break
        elif slope > rounding or length == min_length:
            return start, 0.0
        else:
            max_length = length
        if max_length - min_length <= _MIN_INTERVAL * max_length:
            length = max_length = min_length
        else:  # where the loss has no curvature, the step can be of any length
            length = (min_length + max_length) / 2 if min_length else length * 0.5**trial
        coef = start.coef + length * (goal - start.coef)
        predictor = origin.predictor + length * direction
        intercepts = start.intercepts + length * (goal_intercepts - start.intercepts)
        penalty = subproblem.evaluate_terms(coef)[1]

    # Curvature falls as a fit improves, so Newton steps stop short, mostly along the fit itself.
    is_homogeneous = subproblem.rows is None or not subproblem.rows.offsets.any()
    for _ in range(3 if is_homogeneous and value < 0.99 * objective else 0):
        ridge = (subproblem.evaluate_terms(2 * coef)[1] - 2 * penalty) / 2
        change = expansion.multiply_hessian(direction := predictor)
        shift = np.zeros((len(intercepts), 1))
        if subproblem.has_intercept:
            shift = expansion.solve_intercepts(change)
            change = expansion.multiply_hessian(direction := predictor - shift)
        slope = np.vdot(expansion.negative_gradient, direction) - alpha * (penalty + ridge)
        stretch = min(slope / (np.vdot(change, direction) + 2 * alpha * ridge), 1.0)
        if not stretch > _WORTH_SCALING:
            break
        scaled = loss.expand(predictor + stretch * direction)
        scaled_penalty = (1 + stretch) * (penalty + stretch * ridge)
        if not scaled.value + alpha * scaled_penalty < value:
            break
        coef, intercepts = (1 + stretch) * coef, (1 + stretch) * intercepts - stretch * shift[:, 0]
        expansion, predictor, penalty = scaled, scaled.predictor, scaled_penalty
        value = expansion.value + alpha * penalty
    return subproblem.create_point(coef, intercepts, expansion), length
