"""The polish for general terms: Newton steps with the rows at their kinks held as equations.

The equations enter the system with large weights, and the method of multipliers enforces them, so
they may be dependent. Anderson acceleration makes up for the finite weights and for the curvature
of groups. A row that passes its kink then becomes an equation, and one whose multiplier is
infeasible is released.
"""

from typing import NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.functions.curvature import compute_curvature, stop_at_kinks
from skadmm.functions.terms import Terms, compute_residual
from skadmm.linalg.rows import correlate_rows, multiply_rows
from skadmm.problems.linear.row_penalties import DUAL_DISTANCE
from skadmm.problems.linear.row_quadratic import (
    CORRELATIONS,
    IMAGE,
    MAX_WEIGHT,
    MULTIPLIER,
    NORM,
    ORIGIN,
    STEP,
    WEIGHT,
    RowQuadratic,
    Z,
)
from skadmm.solver.acceleration import Accelerator, advance_state
from skadmm.solver.vectors import ROUNDING, clip, combine, copy, dot, fill

_MAX_ACTIVE_SETS, _MAX_STEPS, _MAX_IDLE_STEPS = 8, 40, 5
_EARLY_CHECK = 1e-4  # the reduction of the error at which a wrong active set is abandoned
_EXCESS = 1e-10  # of a multiplier, relative to itself, that releases its row
_OVERSHOOT = 1.5  # of a projection on a dual ball, so that finitely many suffice
_MAX_GROWTH = 100.0
_TINY = 1e-100  # stands for a sign


class Candidate(NamedTuple):
    """The result of a polish, and its scratch space."""

    state: np.ndarray  # the move from ADMM's point, then the equations' multipliers over √weights
    step: np.ndarray
    product: np.ndarray  # of the Hessian and that move
    image: np.ndarray
    z: np.ndarray  # `image`, but exactly zero in the equations
    multiplier: np.ndarray
    weights: np.ndarray  # of the current factor
    is_equation: np.ndarray  # one or zero
    residual: np.ndarray
    scratch: np.ndarray


def create_candidate(size: int, row_count: int) -> Candidate:
    """Allocate for `size` variables."""
    state, step = np.empty((2, size + row_count))
    return Candidate(state, step, np.empty(size), *np.zeros((7, row_count)))


@inner_kernel
def polish_equations(
    problem: RowQuadratic,
    candidate: Candidate,
    distances: np.ndarray,
    accelerator: Accelerator,
    scale: float,
    goal: float,
    is_projection: bool,
) -> tuple[bool, int]:
    """Return whether `candidate` is optimal, and the number of factorisations.

    `scale` is the size of the data behind the gradient, and `goal` the error to reach in units of
    its rounding. If `is_projection`, ADMM's point only moves to the nearest one that satisfies its
    equations and the constraints.
    """
    terms, by_row, size = problem.terms, problem.by_row, len(candidate.product)
    copy(by_row[Z], candidate.z)
    copy(by_row[MULTIPLIER], candidate.multiplier)
    max_fault_count = np.inf
    for attempt in range(_MAX_ACTIVE_SETS):
        fill(0.0, candidate.state)  # a wrong active set may have sent the point far away
        off_kink_count = _choose_weights(
            terms, by_row, distances[DUAL_DISTANCE], candidate, is_projection
        )
        problem.system.factor_system(candidate.weights)
        accelerator.status[0]["count"] = 0
        first_error, best_error, idle_count, fault_count = 0.0, np.inf, 0, 0
        for step_index in range(_MAX_STEPS):
            error = _evaluate(problem, candidate, scale, is_projection)
            first_error = error if step_index == 0 else first_error
            idle_count = 0 if error < 0.7 * best_error else idle_count + 1
            best_error = min(error, best_error)
            is_last = (
                (error <= goal and step_index > 0)
                or idle_count == _MAX_IDLE_STEPS
                or step_index == _MAX_STEPS - 1
            )
            if is_last or error < _EARLY_CHECK * first_error:
                fault_count = _correct_active_set(terms, by_row[IMAGE], candidate, is_projection)
                if is_last or fault_count:
                    break
            move = candidate.step[:size]
            problem.system.precondition_system(move)
            multiply_rows(problem.rows, move, candidate.scratch)
            _complete_step(candidate, is_projection)
            advance_state(accelerator, candidate.state, candidate.step, True)
        if fault_count == 0:
            return error <= 1e3, attempt + 1
        # With many faults, ADMM finds the active set sooner.
        limit = min(max_fault_count, 10 + min(off_kink_count, size) / 4)
        if (fault_count > limit and not is_projection) or not error < np.inf:
            return False, attempt + 1
        max_fault_count = 2.0 * fault_count
    return False, _MAX_ACTIVE_SETS


@inner_kernel
def _evaluate(
    problem: RowQuadratic, candidate: Candidate, scale: float, is_projection: bool
) -> float:
    """Set the right side of the next step, and return the error in units of its rounding."""
    size, primal = len(candidate.product), problem.primal
    move, right_side = candidate.state[:size], candidate.step[:size]
    multiply_rows(problem.rows, move, candidate.image)
    combine(1.0, candidate.image, 1.0, problem.by_row[IMAGE], candidate.image)
    violation, force = _update_rows(problem.terms, problem.by_row[NORM], candidate, is_projection)
    reach = _sum_magnitudes(primal[STEP])
    # The cap keeps a step along an unbounded direction from inflating its own rounding.
    reach += min(
        _sum_magnitudes(move), _MAX_GROWTH * (scale + reach + _sum_magnitudes(primal[ORIGIN]))
    )
    error = violation / (
        ROUNDING / 16 * (reach + _sum_magnitudes(primal[ORIGIN])) / np.sqrt(size) + _TINY
    )
    problem.system.multiply_hessian(move, candidate.product)
    correlate_rows(problem.rows, candidate.multiplier, right_side)
    combine(1.0, primal[CORRELATIONS], -1.0, right_side, right_side)
    combine(1.0, right_side, -1.0, candidate.product, right_side)
    if is_projection:
        fill(0.0, right_side)
    error += np.sqrt(dot(right_side, right_side) / size) / (
        ROUNDING / 4 * (scale + reach + force) + _TINY
    )
    imbalance = problem.primal[-1]
    correlate_rows(problem.rows, candidate.scratch, imbalance)
    combine(1.0, right_side, -1.0, imbalance, right_side)
    return error


@kernel
def _sum_magnitudes(vector: np.ndarray) -> float:
    total = 0.0
    for j in range(len(vector)):
        total += abs(vector[j])
    return total


@kernel
def _choose_weights(
    terms: Terms,
    by_row: np.ndarray,
    dual_distances: np.ndarray,
    candidate: Candidate,
    is_projection: bool,
) -> int:
    """Set the weights and the equations for ``candidate.z``; return the count of other rows."""
    weights, multiplier, size = candidate.weights, candidate.multiplier, len(candidate.product)
    compute_curvature(terms, 1.0, candidate.z, weights, candidate.scratch)
    count = 0
    for i in range(len(weights)):
        is_equation, limit = weights[i] == np.inf, by_row[MAX_WEIGHT, i]
        if is_equation:  # dependent equations share the load by how much more each can take
            margin = dual_distances[i] / (dual_distances[i] + abs(multiplier[i]) + _TINY)
            margin = 1.0 if terms.upper[i] + terms.lower[i] == np.inf else margin
            weights[i] = max(limit * clip(margin * margin, 1e-3, 0.1), by_row[WEIGHT, i])
        elif is_projection and 0 < terms.upper[i] + terms.lower[i] < np.inf:
            weights[i] = max(weights[i], by_row[WEIGHT, i])
        weights[i] = min(weights[i], limit)
        candidate.is_equation[i] = is_equation
        candidate.state[size + i] = multiplier[i] / np.sqrt(weights[i]) if is_equation else 0.0
        count += not is_equation
    return count


@kernel
def _update_rows(
    terms: Terms, norms: np.ndarray, candidate: Candidate, is_projection: bool
) -> tuple[float, float]:
    """Follow ``candidate.image`` within each side; return the largest violation and multiplier.

    ``candidate.scratch`` receives the weighted violations.
    """
    image = candidate.image
    z = candidate.z
    multiplier = candidate.multiplier
    size = len(candidate.product)
    violation = force = 0.0
    for i in range(len(z)):
        candidate.scratch[i] = 0.0
        if candidate.is_equation[i]:
            multiplier[i] = candidate.state[size + i] * np.sqrt(candidate.weights[i])
            candidate.scratch[i] = candidate.weights[i] * image[i]
            violation = max(violation, abs(image[i]) / norms[i])
        elif image[i] * z[i] > 0 or terms.upper[i] + terms.lower[i] == 0:
            z[i] = image[i]
        else:
            z[i] = _TINY if z[i] > 0 else -_TINY
    compute_residual(terms, 1.0, z, multiplier, candidate.residual)
    for i in range(len(z)):
        width = terms.upper[i] + terms.lower[i]
        if not candidate.is_equation[i]:
            multiplier[i] -= 0.0 if is_projection and width < np.inf else candidate.residual[i]
        elif width == 0 and not is_projection:
            # A group cannot leave zero without a direction. Others may take over its excess.
            multiplier[i] -= _OVERSHOOT * candidate.residual[i]
            candidate.residual[i] = 0.0
        force = max(force, abs(multiplier[i]))
    return violation, force


@kernel
def _complete_step(candidate: Candidate, is_projection: bool) -> None:
    """Append the multipliers' step, given the product of ``D`` and the variables' step."""
    size = len(candidate.product)
    for i in range(len(candidate.z)):
        candidate.step[size + i] = 0.0
        if candidate.is_equation[i] and not is_projection:
            root = np.sqrt(candidate.weights[i])
            change = candidate.multiplier[i] - candidate.state[size + i] * root
            change += candidate.weights[i] * (candidate.scratch[i] + candidate.image[i])
            candidate.step[size + i] = change / root


@kernel
def _correct_active_set(
    terms: Terms, start: np.ndarray, candidate: Candidate, is_projection: bool
) -> int:
    """Change the sides of the rows that violate the optimality conditions; return their count."""
    z, image, residual = candidate.z, candidate.image, candidate.residual
    stopped, largest, largest_start, first_time = candidate.scratch, 0.0, 0.0, np.inf
    for i in range(len(z)):
        largest, largest_start = max(largest, abs(image[i])), max(largest_start, abs(start[i]))
    is_unbounded = largest > _MAX_GROWTH * largest_start > 0
    for i in range(len(z)):
        stopped[i] = image[i] if abs(image[i]) > ROUNDING * largest else z[i]
        if stopped[i] * z[i] < 0 and terms.upper[i] + terms.lower[i] > 0:
            first_time = min(first_time, abs(start[i] / image[i]))
    for i in range(len(z) if is_unbounded else 0):  # only the first kink on such a ray counts
        stopped[i] = stopped[i] if abs(start[i]) <= 1.001 * first_time * abs(image[i]) else z[i]
    stop_at_kinks(terms, z, stopped)
    count, may_release = 0, not (is_projection or (is_unbounded and first_time < np.inf))
    for i in range(len(z)):
        is_constraint = terms.upper[i] + terms.lower[i] == np.inf
        if not candidate.is_equation[i]:
            if stopped[i] == 0 and z[i] != 0 and (is_constraint or not is_projection):
                z[i] = 0.0
                count += 1
        elif may_release and abs(residual[i]) > _EXCESS * abs(candidate.multiplier[i]) + _TINY:
            z[i] = _TINY if residual[i] > 0 else -_TINY
            count += 1
    return count
