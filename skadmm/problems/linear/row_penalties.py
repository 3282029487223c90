"""The rule that gives each row its own rho.

With one rho, ADMM converges slowly along runs of ties, among columns of unlike scales, and on any
linear programme. So a row at its kink gets a large rho and a row away from it a small one, each
in proportion to its distance from changing sides. As the error falls, the x-step becomes Newton's.
"""

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.functions.curvature import compute_curvature
from skadmm.functions.terms import Groups, Terms, compute_entry_alphas, multiply_in_group
from skadmm.problems.linear.row_quadratic import IMAGE, MAX_WEIGHT, MULTIPLIER, ROOT, WEIGHT, Z
from skadmm.solver.rho_rule import clip_rho
from skadmm.solver.vectors import clip

_MIN_WEIGHT = 1e-10
_OUTLIER_RATIO = 1e3  # of |z| to the typical one, beyond which the least rho falls in proportion
_SAFETY = 0.1  # the fraction of the current error by which a row must be clear of changing sides
_DAMPING = 0.5  # the fraction of the way, in logarithms, that a rho moves in one update
_DECAY_ITERATIONS = 5000  # the updates then vanish, as the convergence of ADMM requires
_MAX_SIZE_RATIO = 10.0  # of the mean |z| to its mean weighted by the multipliers
#: The rows of the table that `measure_distances` fills.
PRIMAL_DISTANCE, DUAL_DISTANCE, CURVATURE = range(3)


@kernel
def measure_distances(terms: Terms, z: np.ndarray, multiplier: np.ndarray, out: np.ndarray) -> None:
    """Find how far each ``z`` and multiplier can move before the row reaches or leaves its kink."""
    primal, dual, curvature = out[PRIMAL_DISTANCE], out[DUAL_DISTANCE], out[CURVATURE]
    compute_curvature(terms, 1.0, z, curvature, dual)
    for i in range(len(z)):
        primal[i] = abs(z[i]) if terms.upper[i] + terms.lower[i] > 0 else np.inf
        dual[i] = 0.0
    _add_group_distances(terms, terms.groups, z, multiplier, primal, dual)
    for i in range(len(z)):
        own = min(terms.upper[i] - multiplier[i], terms.lower[i] + multiplier[i])
        own = abs(multiplier[i]) if own == np.inf else max(own, 0.0)
        dual[i] = dual[i] + own if curvature[i] == np.inf else 0.0


@inner_kernel
def _add_group_distances(
    terms: Terms,
    groups: Groups | None,
    z: np.ndarray,
    multiplier: np.ndarray,
    primal: np.ndarray,
    dual: np.ndarray,
) -> None:
    if groups is None:
        return
    compute_entry_alphas(terms, multiplier, dual)
    for group in range(len(groups.weights)):
        norm, weight = np.sqrt(multiply_in_group(groups, group, z, z)), groups.weights[group]
        for i in range(groups.offsets[group], groups.offsets[group + 1]):
            primal[i] = min(primal[i], norm / groups.metric[i]) if weight > 0 else primal[i]
            dual[i] = (
                weight * groups.metric[i] * (1 - dual[i]) if dual[i] < 1 and norm == 0 else 0.0
            )


@kernel
def estimate_error(
    by_row: np.ndarray, distances: np.ndarray, b: np.ndarray, previous_b: np.ndarray
) -> float:
    """Return the error in the units of the objective, as an interior-point method measures it."""
    total = 0.0
    for i in range(len(b)):
        residual, weight = abs(by_row[IMAGE, i] - by_row[Z, i]), by_row[WEIGHT, i]
        change, reach = abs(b[i] - previous_b[i]) / by_row[ROOT, i], distances[PRIMAL_DISTANCE, i]
        total += residual * (distances[DUAL_DISTANCE, i] + weight * residual)
        total += weight * change * ((reach if reach < np.inf else 0.0) + change)
    return total


@kernel
def update_weights(
    terms: Terms, by_row: np.ndarray, distances: np.ndarray, error: float, iteration: int
) -> float:
    """Move each row's rho towards its target; return the rho of a row that may go either way."""
    count, force, size, nonzero_count = by_row.shape[1], 0.0, 0.0, 0
    weighted_size = nonzero_force = 0.0
    for i in range(count):
        force += abs(by_row[MULTIPLIER, i])
        weighted_size += abs(by_row[MULTIPLIER, i] * by_row[Z, i])
        nonzero_force += abs(by_row[MULTIPLIER, i]) * (by_row[Z, i] != 0)
        size += abs(by_row[Z, i])
        nonzero_count += by_row[Z, i] != 0
    if weighted_size > 0:  # nearly dependent columns have a huge z with a negligible multiplier
        size = min(size, _MAX_SIZE_RATIO * nonzero_count * weighted_size / nonzero_force)
    # This rho gives a typical z and a typical scaled multiplier one size.
    rho = clip_rho(force / count * nonzero_count / size) if force * size > 0 else 1.0
    mean_error = _SAFETY * error / count
    if not mean_error > 0:
        return rho
    exponent = _DAMPING / (1 + (iteration // (_DECAY_ITERATIONS // 10) / 10) ** 2)
    for i in range(count):
        neutral = rho if terms.upper[i] + terms.lower[i] < np.inf else max(rho, 1.0)
        primal = distances[PRIMAL_DISTANCE, i]
        dual = distances[DUAL_DISTANCE, i]
        curvature = distances[CURVATURE, i]
        target = (neutral + dual * dual / mean_error) / (1 + neutral * primal * primal / mean_error)
        target = max(target, curvature) if curvature < np.inf else target
        excess = abs(by_row[Z, i]) * nonzero_count / (_OUTLIER_RATIO * size) if size > 0 else 1.0
        floor = _MIN_WEIGHT / max(excess, 1.0)
        ratio = clip(target, floor, by_row[MAX_WEIGHT, i]) / by_row[WEIGHT, i]
        by_row[WEIGHT, i] *= np.sqrt(ratio) if exponent == 0.5 else ratio**exponent
    return rho
