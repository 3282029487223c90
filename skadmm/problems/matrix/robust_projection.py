"""The robust projection of rows on a subspace: ridge regression with the L1 loss.

The rows of a batch share the matrix products of ADMM. Each has its own rho and stopping test, so
its result does not depend on the others.
"""

import numpy as np

from skadmm.linalg.threads import choose_thread_count, raise_if_cancelled, split_range, thread_map
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.matrix.robust_pca import OUTLIER_BOUND, compute_rho_factor
from skadmm.solver import CheckResult, Iterate, Settings, Trace, run_admm
from skadmm.solver.rho_rule import RHO_MAX, RHO_MIN

_BATCH_VALUES, _MIN_BATCH_ROWS = 2**15, 16
_MIN_STAGE_ITERATIONS, _ADAPTATION_ITERATIONS = 10, 50


def project_rows(
    X: np.ndarray, variances: np.ndarray, basis: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Minimise ``½ Σ tₖ² / variancesₖ + ‖observed part of (x − t basis)‖₁`` for each row x.

    `basis` has orthonormal rows. With the right singular vectors of a fitted L, and alpha times its
    singular values, ``t basis`` is the row of L for each row of the fit. Return the scores t and,
    for each row, whether it converged, its gap and its objective, with its outliers clipped.
    """
    scores, statistics = np.zeros((len(X), len(basis))), np.zeros((3, len(X)))
    tol, min_unit = max(settings.tol, MIN_TOL), 0.1 * variances.max(initial=0) / X.shape[1] ** 0.5

    def project_batch(batch: slice) -> None:
        rows, data = np.arange(batch.start, batch.stop), np.array(X[batch], np.float64, order="C")
        bounds = 1.0 * ~np.isnan(data)  # of the dual
        data[bounds == 0] = 0
        units = np.median(np.abs(data), axis=1, keepdims=True).clip(min_unit or 1.0)
        primal, dual, rhos, iteration = np.zeros(data.shape), np.zeros(data.shape), 2 / units, 0
        while len(rows):
            count = min(max(_MIN_STAGE_ITERATIONS, iteration // 5), settings.max_iter - iteration)
            stage = settings._replace(max_iter=count, min_interval=count, max_interval=count)
            problem = data, bounds / rhos, basis, rhos * variances / (1 + rhos * variances)
            last = _iterate_rows(*problem, primal + dual / rhos, stage)
            iteration += count
            new_dual = (rhos * (last.state - last.b)).clip(-bounds, bounds)
            limits = OUTLIER_BOUND * units * bounds
            residuals = (data - last.b).clip(-limits, limits)
            losses = np.abs(residuals).sum(axis=1)
            gaps = (last.z / variances - new_dual @ basis.T) ** 2 @ variances / 2
            gaps += losses - np.vecdot(residuals, new_dual)
            objectives = losses + np.vecdot(last.z, last.z / variances) / 2
            converged = gaps <= tol * objectives
            scores[rows], statistics[:, rows] = last.z, (converged, gaps, objectives)
            if settings.adaptive_rho:
                changes = rhos * (last.b - primal), new_dual - dual  # both free of units
                steps = [np.vecdot(change, change)[:, None] for change in changes]
                relative_iteration = iteration / _ADAPTATION_ITERATIONS
                factors = compute_rho_factor(steps[0], steps[1], 1.0, relative_iteration)
                rhos = (rhos * factors).clip(RHO_MIN / units, RHO_MAX / units)
            is_active = ~(converged & (settings.tol > 0)) & (iteration < settings.max_iter)
            rows, data, bounds, units, primal, dual, rhos = (
                array[is_active] for array in (rows, data, bounds, units, last.b, new_dual, rhos)
            )

    batches = split_range(len(X), -(-len(X) // max(_BATCH_VALUES // X.shape[1], _MIN_BATCH_ROWS)))
    thread_map(project_batch, batches, choose_thread_count(100 * X.size * len(basis)))
    return scores, statistics[0] > 0, statistics[1], statistics[2]


def _iterate_rows(
    data: np.ndarray,
    thresholds: np.ndarray,
    basis: np.ndarray,
    shrinkage: np.ndarray,
    state: np.ndarray,
    settings: Settings,
) -> Iterate:
    """Make `max_iter` iterations of `project_rows`. Each row's rho is part of the arguments."""
    negative_thresholds = -thresholds

    def update_x(target: np.ndarray, _: float) -> tuple[None, np.ndarray]:
        raise_if_cancelled()
        side = data - target
        np.minimum(np.maximum(side, negative_thresholds, out=side), thresholds, out=side)
        return None, np.add(side, target, out=side)

    def update_z(target: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
        scores = target @ basis.T * shrinkage
        return scores, scores @ basis

    result = CheckResult(np.nan, True)
    return run_admm(update_x, update_z, state, 1.0, lambda _: result, settings, Trace())
