"""Nuclear-norm completion: ``½‖observed part of (Z − X)‖² + alpha ‖Z‖_*``.

The x-update is the prox of the loss, and the z-update soft-thresholds singular values.
"""

from typing import NamedTuple

import numpy as np

from skadmm._jit import kernel
from skadmm.functions.nuclear import NuclearNorm
from skadmm.linalg.memory import fits_in_working_memory
from skadmm.linalg.observed import get_observed_entries
from skadmm.linalg.row_systems import RowHessians, compute_row_moments, split_row_batches
from skadmm.linalg.svd import SVD, LeadingSVD, bound_spectral_norm, estimate_spectral_norm
from skadmm.linalg.threads import choose_thread_count, thread_map
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.solver import CheckResult, Iterate, Settings, Trace, clip_rho, run_admm
from skadmm.solver.rho_rule import LONG_RUN

_ANDERSON_MEMORY, _CHECK_INTERVAL = 3, 5
_RANK_TOL = 1e-7  # for the singular values of an initial estimate, relative to its norm
_RHO_OVER_CURVATURE = 3.0
_NOISE_FACTOR, _MAX_NOISE_CURVATURE = 200.0, 0.25
_MIN_RHO_CHANGE = 1.7  # as a factor
_TYPICAL_ITERATION_COUNT, _MAX_RHO_FACTOR = 60, 6.0


class Solution(NamedTuple):
    """A completion, in the tall orientation that `Completion` works in."""

    svd: SVD
    dual: np.ndarray  # zero on the missing entries; at the optimum, the residual on the others
    dual_norm: float
    objective: float
    gap: float
    converged: bool
    rho: float


class Completion:
    """The problem for one matrix, whose missing entries are NaN, at any alpha."""

    def __init__(self, X: np.ndarray):
        self._is_wide = X.shape[0] < X.shape[1]
        self._X = self._orient_tall(X)
        self._density = max(1 - float(np.isnan(X).mean()), 1 / X.size)
        self._leading_svd = LeadingSVD()

    def _orient_tall(self, matrix: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(matrix.T if self._is_wide else matrix)

    def get_svd(self, solution: Solution) -> SVD:
        """Return the decomposition of Z, in the orientation of X."""
        return solution.svd.transpose() if self._is_wide else solution.svd

    def initialize_solution(self, estimate: np.ndarray | None = None) -> Solution:
        """Return the initial point: zero, or a low-rank `estimate` of Z."""
        n_rows, n_columns = self._X.shape
        svd = SVD(np.empty((n_rows, 0)), np.empty(0), np.empty((0, n_columns)))
        if estimate is not None:
            threshold = _RANK_TOL * float(np.linalg.norm(estimate))
            svd = self._leading_svd(self._orient_tall(estimate), threshold)
            svd = NuclearNorm().shrink(svd, threshold)
        residual = np.where(np.isnan(self._X), 0.0, self._X - svd.to_dense())
        return Solution(svd, residual, estimate_spectral_norm(residual), np.inf, np.inf, False, 1.0)

    def solve(self, alpha: float, start: Solution, settings: Settings, trace: Trace) -> Solution:
        """Minimise at `alpha`, starting from `start`."""
        penalty, solution = NuclearNorm(alpha), start

        def update_x(target: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
            _apply_loss_prox(self._X.ravel(), 1 / (1 + rho), target.ravel())
            return None, target

        def update_z(target: np.ndarray, rho: float) -> tuple[SVD, np.ndarray]:
            z = penalty.shrink(self._leading_svd(target, alpha / rho), 1 / rho)
            return z, z.to_dense()

        def check_termination(iterate: Iterate) -> CheckResult:
            nonlocal solution
            solution = self._certify_iterate(iterate, alpha, settings.tol)
            should_stop = solution.converged and settings.tol > 0
            if iterate.iteration >= LONG_RUN:  # fall back on residual balancing
                return CheckResult(solution.objective, should_stop, gap=solution.gap)
            # Slow convergence comes from the smallest singular values, where curvature is higher.
            multiplier = np.clip(iterate.iteration / _TYPICAL_ITERATION_COUNT, 1, _MAX_RHO_FACTOR)
            reference = solution if len(solution.svd.values) else start  # undefined at Z = 0
            factor = multiplier * self._estimate_rho(alpha, reference) / solution.rho
            if 1 / _MIN_RHO_CHANGE < factor < _MIN_RHO_CHANGE:
                factor = 1.0
            return CheckResult(solution.objective, should_stop, factor, solution.gap)

        rho = clip_rho(settings.rho or self._estimate_rho(alpha, start))
        state = start.svd.to_dense()
        state += alpha / max(start.dual_norm, alpha) / rho * start.dual
        use_anderson = fits_in_working_memory(2 * _ANDERSON_MEMORY * state.size)
        settings = settings._replace(
            anderson=_ANDERSON_MEMORY * use_anderson, max_interval=_CHECK_INTERVAL
        )
        run_admm(update_x, update_z, state, rho, check_termination, settings, trace)
        trace.finish(solution.objective, solution.gap, solution.converged)
        return solution

    def _estimate_rho(self, alpha: float, reference: Solution) -> float:
        """Return a multiple of the penalty's curvature, alpha / (mean singular value + alpha).

        The small singular values that fit noise appear only once rho is large enough. They are
        likelier at a large alpha, so a lower bound on rho grows faster than the least curvature.
        """
        values = reference.svd.values
        values = values if len(values) else np.array([reference.dual_norm / self._density])
        mean, least = alpha / (values.mean() + alpha), alpha / (values[0] + alpha)
        bound = min(least * (1 + _NOISE_FACTOR * least), _MAX_NOISE_CURVATURE)
        return float(_RHO_OVER_CURVATURE * max(mean, bound))

    def _certify_iterate(self, iterate: Iterate, alpha: float, tol: float) -> Solution:
        """Bound the gap by the multiplier on the observed entries, scaled to a norm ≤ alpha."""
        svd, tol = iterate.z, max(tol, MIN_TOL)
        dual = np.empty_like(self._X)
        residual_square, dual_square, residual_dot_dual, z_dot_dual = _compute_dual_point(
            self._X.ravel(), iterate.b.ravel(), iterate.state.ravel(), iterate.rho, dual.ravel()
        )
        penalty = alpha * svd.values.sum()
        objective = residual_square / 2 + penalty

        def compute_gap(norm: float) -> float:
            scale = alpha / max(norm, alpha)
            distance_square = residual_square - 2 * scale * residual_dot_dual
            distance_square += scale**2 * dual_square
            return max(distance_square / 2 + penalty - scale * z_dot_dual, 0.0)

        norm = max(svd.estimate_dual_norm(dual), alpha) * (1 + tol / 4)
        is_certified = iterate.is_last or compute_gap(norm) <= tol * objective
        if is_certified:
            norm = bound_spectral_norm(dual, norm)
        gap = compute_gap(norm)
        converged = is_certified and gap <= tol * objective
        return Solution(svd, dual, norm, objective, gap, bool(converged), iterate.rho)


def estimate_rows(
    X: np.ndarray, offsets: np.ndarray, values: np.ndarray, right: np.ndarray, alpha: float
) -> np.ndarray:
    """Return the low-rank estimate of ``X − offsets``, given the right half of the SVD of Z.

    Each row is a ridge regression of its observed entries on ``√values · right``. For the rows that
    Z was fitted to, it gives Z itself.
    """
    features, rank = np.ascontiguousarray(right.T * np.sqrt(values)), len(values)
    # The lower bound keeps underdetermined rows non-singular when alpha is below rounding.
    estimates, ridge = np.empty(X.shape), max(alpha, 1e-14 * values.max(initial=0.0))

    def estimate_batch(rows: slice) -> None:
        observed = get_observed_entries(X[rows])
        moments = compute_row_moments(observed, slice(0, observed.shape[0]), features, offsets)
        hessians = RowHessians(moments.T[:rank, :rank])
        hessians.factor(np.full(len(moments), ridge))
        np.matmul(hessians.solve(moments[:, rank, :rank]), features.T, out=estimates[rows])

    batches = split_row_batches(len(X), rank + 1)
    thread_map(estimate_batch, batches, choose_thread_count(X.size * rank**2))
    return estimates


@kernel
def restore_observed(X: np.ndarray, estimates: np.ndarray) -> None:
    """Copy the entries of the flat X that are not NaN to `estimates`, faster than a mask does."""
    for i in range(len(X)):
        estimates[i] = estimates[i] if np.isnan(X[i]) else X[i]


@kernel
def _apply_loss_prox(X: np.ndarray, weight: float, target: np.ndarray) -> None:
    for i in range(len(X)):
        target[i] += 0.0 if np.isnan(X[i]) else weight * (X[i] - target[i])


@kernel
def _compute_dual_point(
    X: np.ndarray, z: np.ndarray, state: np.ndarray, rho: float, dual: np.ndarray
) -> tuple[float, float, float, float]:
    """Write the dual point y; return ``‖r‖²``, ``‖y‖²``, ``⟨r, y⟩`` and ``⟨z, y⟩``, r = X − z."""
    residual_square = dual_square = residual_dot_dual = z_dot_dual = 0.0
    for i in range(len(X)):
        is_missing = np.isnan(X[i])
        residual = 0.0 if is_missing else X[i] - z[i]
        dual[i] = y = 0.0 if is_missing else rho * (state[i] - z[i])
        residual_square += residual * residual
        dual_square += y * y
        residual_dot_dual += residual * y
        z_dot_dual += z[i] * y
    return residual_square, dual_square, residual_dot_dual, z_dot_dual
