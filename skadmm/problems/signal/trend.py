"""Trend filtering: ``½ Σ w (x − y)² + weight ‖Dx‖₁``, with ``D`` the (k+1)-th differences.

The splitting is that of Ramdas and Tibshirani (2016). The split variable is the k-th derivative,
and its update is the exact prox of that derivative's total variation, which converges in far fewer
iterations than thresholding ``Dx``. ADMM is still slow to discriminate between adjacent knots, so
an active-set polish finds their exact indices.
"""

from copy import copy
from functools import lru_cache

import numpy as np
from scipy.ndimage import minimum_filter1d

from skadmm.functions.total_variation import TotalVariation1D
from skadmm.linalg.splines import Spline, SplineSystem, compute_spans
from skadmm.linalg.threads import choose_thread_count, split_range, thread_map
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.signal.result import Restoration, finish_result, make_exact_result
from skadmm.solver import CheckResult, Iterate, Settings, Trace, run_admm
from skadmm.solver.vectors import ROUNDING

_PROXIMAL_WEIGHT = 1e-12  # regularises a missing value that the knots leave undetermined
_DUAL_TOLERANCE = 1e-9  # relative violation of |dual| ≤ weight at which a knot is added
_MAX_POLISH_SOLVES = 1000
_MAX_STALL_COUNT = 10
_MIN_SEGMENT_LENGTH, _MIN_SEGMENT_KNOTS, _OVERLAP_KNOTS = 2**13, 128, 24
_MIN_SEGMENT_COUNT = 4  # with fewer, the last polish of the whole signal cancels the gain
_POLISH_FLOPS_PER_SAMPLE = 5000
_ANDERSON_MEMORY = 8  # halves the iteration count without the polish; saves nothing with it


class TrendProblem:
    """A signal of about unit scale, NaN where missing, minus its least-squares polynomial.

    The polynomial is in the null space of ``D``, and subtracting it avoids cancellation. There
    must be more than ``order + 1`` samples, and at least that many observed. `sample_weights` has
    a mean of 1 over those, and is 0 at the others.
    """

    def __init__(
        self, y: np.ndarray, positions: np.ndarray, order: int, sample_weights: np.ndarray
    ):
        is_missing = np.isnan(y)
        self.positions, self.order, self.spans = positions, order, compute_spans(positions, order)
        self.is_observed, self.sample_weights = ~is_missing, sample_weights
        first, last = np.flatnonzero(~is_missing)[[0, -1]]
        # Without knots outside the observed range, the end pieces extrapolate.
        self.allows_knot = np.zeros(len(y) - order - 1, bool)
        self.allows_knot[first : last - order] = True
        self.polish_weights = sample_weights.copy()
        proximal_weight = _PROXIMAL_WEIGHT * sample_weights[self.is_observed].min()
        self.polish_weights[first:last][is_missing[first:last]] = proximal_weight

        system = SplineSystem(self.spans, sample_weights, np.zeros_like(self.allows_knot))
        y, observed_count = np.where(is_missing, 0.0, y), np.count_nonzero(self.is_observed)
        self.polynomial = system.solve(y).values
        self.y = self.is_observed * (y - self.polynomial)
        if observed_count == order + 1:  # the polynomial interpolates: y is rounding error
            self.y[:] = 0
        self.sum_of_squares = self.y @ (sample_weights * self.y)
        self.scale = float(np.sqrt(self.sum_of_squares / observed_count)) or 1.0
        self.polynomial_dual = system.solve(self.y).dual
        #: The smallest weight at which the trend is the polynomial.
        self.max_weight = float(np.abs(self.polynomial_dual).max())

    def select_segment(self, first: int, stop: int) -> TrendProblem:
        """Return the problem on the samples of the jumps ``first:stop``, for the polish alone."""
        segment, samples = copy(self), slice(first, stop + self.order + 1)
        segment.allows_knot = self.allows_knot[first:stop]
        for name in "y", "spans", "is_observed", "sample_weights", "polish_weights":
            setattr(segment, name, getattr(self, name)[samples])
        return segment

    def compute_loss(self, values: np.ndarray) -> float:
        """Return ``½ Σ w (values − y)²``."""
        residual = self.y - values
        return residual @ (self.sample_weights * residual) / 2

    def compute_objective(self, spline: Spline, weight: float) -> float:
        """Return the primal objective."""
        return self.compute_loss(spline.values) + weight * np.abs(spline.jumps).sum()

    def compute_lower_bound(self, spline: Spline, weight: float) -> float:
        """Return the dual objective for a spline whose weighted residual is ``Dᵀ spline.dual``."""
        residual = self.sample_weights * (self.y - spline.values)
        product = spline.dual @ spline.jumps
        scale = weight / np.abs(spline.dual).max(initial=weight)
        # Only rounding and _PROXIMAL_WEIGHT violate that equation; subtract their effect.
        violation = abs(residual @ spline.values - product)
        return scale * (2 - scale) * self.compute_loss(spline.values) + scale * product - violation


def _polish_segments(
    problem: TrendProblem, weight: float, jumps: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Return the jumps after a separate polish of each of several overlapping segments.

    A polish takes as many steps as its slowest neighbourhood, so its cost grows faster than its
    length. The effect of a cut decays geometrically with the number of knots from it.
    """
    knots = np.flatnonzero(jumps)
    count = min(len(jumps) // _MIN_SEGMENT_LENGTH, len(knots) // _MIN_SEGMENT_KNOTS)
    if count < _MIN_SEGMENT_COUNT or problem.order == 0:  # order 0 takes only a few steps
        return jumps
    knots[0], knots[-1] = 0, len(jumps)

    def polish_segment(part: slice) -> np.ndarray:
        indices = part.start - _OVERLAP_KNOTS, part.start, part.stop, part.stop + _OVERLAP_KNOTS
        low, first, stop, high = knots.take(indices, mode="clip")
        segment, values = problem.select_segment(low, high), start[low : high + problem.order + 1]
        spline = _polish_knots(segment, weight, jumps[low:high].copy(), values)
        return spline.jumps[first - low : stop - low]

    n_threads = choose_thread_count(_POLISH_FLOPS_PER_SAMPLE * len(jumps))
    return np.concatenate(thread_map(polish_segment, split_range(len(knots), count), n_threads))


def _polish_knots(
    problem: TrendProblem, weight: float, jumps: np.ndarray, start: np.ndarray
) -> Spline:
    """Descend from `jumps` by an active-set method that changes many knots in each step.

    `start` holds the values towards which missing samples are regularised.
    """
    signs, best_objective, stall_count = np.sign(jumps), np.inf, 0
    for _ in range(_MAX_POLISH_SOLVES):
        system = SplineSystem(problem.spans, problem.polish_weights, signs != 0)
        slopes = weight * signs
        spline = system.solve(np.where(problem.is_observed, problem.y, start), slopes=slopes)
        knots = np.flatnonzero(signs)
        old_jumps, new_jumps = jumps[knots], spline.jumps[knots]
        changes_sign = signs[knots] * new_jumps < 0
        if changes_sign.any():
            # Ratio test: step until a jump reaches zero, and drop that knot. Distant knots are
            # weakly coupled, so each neighbourhood has its own step size until progress stalls.
            direction = new_jumps - old_jumps
            limits = np.divide(-old_jumps, direction, out=np.ones(len(knots)), where=changes_sign)
            steps = limits.min() if stall_count else minimum_filter1d(limits, 2 * problem.order + 1)
            is_dropped = changes_sign & (limits == steps)
            jumps[knots] = np.where(is_dropped, 0, old_jumps + steps * direction)
            signs[knots[is_dropped]] = 0
            continue
        jumps = spline.jumps
        # One step of iterative refinement.
        step = system.solve(problem.is_observed * (problem.y - spline.values), slopes=slopes)
        start = spline.values + step.values
        spline = Spline(start, spline.derivative + step.derivative, step.dual)
        objective = problem.compute_objective(spline, weight)
        stall_count = 0 if objective < best_objective else stall_count + 1
        best_objective = min(best_objective, objective)
        dual_magnitudes = np.abs(spline.dual) * problem.allows_knot
        entering_knots = _find_peaks(dual_magnitudes, weight * (1 + _DUAL_TOLERANCE))
        if not len(entering_knots) or stall_count > _MAX_STALL_COUNT:
            break
        signs[entering_knots] = np.sign(spline.dual[entering_knots])
    return spline


def _find_peaks(values: np.ndarray, threshold: float) -> np.ndarray:
    """Return the index of the maximum of each run of `values` above `threshold`."""
    indices = np.flatnonzero(values > threshold)
    starts_run = np.diff(indices, prepend=-2) > 1
    maxima = np.maximum.reduceat(values[indices], np.flatnonzero(starts_run))
    return indices[values[indices] == maxima[np.cumsum(starts_run) - 1]]


class _TerminationCheck:
    """Tracks the best spline and the best lower bound, and tests their gap.

    ADMM's multiplier is a poor dual point, so the polish supplies the bound even with
    ``polish=False``.
    """

    def __init__(self, problem: TrendProblem, weight: float, settings: Settings):
        self._problem, self._weight, self._settings = problem, weight, settings
        self._rounding = ROUNDING * (problem.sum_of_squares + ROUNDING * len(problem.y))
        self._next_polish_iteration, self._lower_bound = 0, 0.0
        self.objective, self.gap, self.converged = np.inf, np.inf, False

    def __call__(self, iterate: Iterate) -> CheckResult:
        problem, weight, tol = self._problem, self._weight, self._settings.tol
        candidates = [iterate.x]
        if iterate.iteration >= self._next_polish_iteration or iterate.is_last:
            self._next_polish_iteration = 3 * iterate.iteration
            jumps = np.diff(iterate.b) * problem.allows_knot
            jumps = _polish_segments(problem, weight, jumps, iterate.x.values)
            polished = _polish_knots(problem, weight, jumps, iterate.x.values)
            lower_bound = problem.compute_lower_bound(polished, weight)
            self._lower_bound = max(self._lower_bound, lower_bound)
            if self._settings.polish:
                candidates.append(polished)
        for spline in candidates:
            objective = problem.compute_objective(spline, weight)
            if objective <= self.objective + self._rounding:
                self.best_spline, self.objective = spline, objective
        self.gap = max(self.objective - self._lower_bound, 0.0)
        self.converged = bool(self.gap <= max(tol, MIN_TOL) * self.objective + self._rounding)
        return CheckResult(self.objective, self.converged and tol > 0, gap=self.gap)


def solve_trend(
    problem: TrendProblem, weight: float, settings: Settings
) -> tuple[Restoration, np.ndarray]:
    """Return the trend at a positive `weight`, and the indices of its non-zero jumps."""
    if weight >= problem.max_weight:
        objective = problem.sum_of_squares / 2
        return make_exact_result(problem.polynomial, weight, objective), np.empty(0, int)
    order, penalty = problem.order, TotalVariation1D(weight)
    # At rho = 1, the x-step smooths over about the distance between knots.
    rho_unit = 4 * 2**order * (1 + weight / problem.scale) ** (2 * order / (order + 1))

    @lru_cache(maxsize=1)
    def factor_system(rho: float) -> SplineSystem:
        is_knot = np.ones_like(problem.allows_knot)
        return SplineSystem(problem.spans, problem.sample_weights, is_knot, rho_unit * rho)

    def update_x(target: np.ndarray, rho: float) -> tuple[Spline, np.ndarray]:
        spline = factor_system(rho).solve(problem.y, target=target)
        return spline, spline.derivative

    def update_z(state: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
        return None, penalty.prox(state, 1 / (rho_unit * rho))

    rho = settings.rho or 1.0
    dual = problem.polynomial_dual * (weight / problem.max_weight)
    state = -np.diff(dual, prepend=0, append=0) / (rho_unit * rho)
    check, trace = _TerminationCheck(problem, weight, settings), Trace(settings.verbose)
    anderson = 0 if settings.polish else _ANDERSON_MEMORY
    settings = settings._replace(min_interval=5 + 5 * order, anderson=anderson)
    rho = run_admm(update_x, update_z, state, rho, check, settings, trace).rho
    trend = check.best_spline.values + problem.polynomial
    certificate = check.objective, check.gap, check.converged
    result = finish_result(trend, weight, certificate, rho, trace)
    return result, np.flatnonzero(check.best_spline.jumps)
