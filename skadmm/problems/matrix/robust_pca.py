"""Robust PCA: ``‖L‖_* + alpha ‖observed part of (X − L)‖₁``.

The x-update is the prox of the L1 loss, and the z-update soft-thresholds singular values. Both work
on the objective over alpha, in units of a typical entry of X, so that rho is free of units.
"""

from typing import Any, NamedTuple

import numpy as np

from skadmm._jit import kernel
from skadmm.functions.nuclear import NuclearNorm
from skadmm.linalg.svd import SVD, LeadingSVD, bound_spectral_norm
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.solver import CheckResult, Iterate, Settings, Trace, clip_rho, run_admm
from skadmm.solver.vectors import clip

_INITIAL_RHO, _MAX_RHO_CHANGE, _ADAPTATION_ITERATIONS = 2.0, 4.0, 100
_DRIFT_DECADES = 3  # between the squared steps; beyond it, only one side is moving
_MAX_CHECK_INTERVAL, _WARM_SUBSPACE_STEPS = 10, 4
OUTLIER_BOUND = 100.0  # times the typical entry; see `_certify_iterate`
_SCALE_SAMPLE_SIZE = 10_007


class Decomposition(NamedTuple):
    """A solution of robust PCA."""

    svd: SVD  # of L
    low_rank: np.ndarray
    outliers: np.ndarray  # X − L, with exact zeros
    dual: np.ndarray  # over alpha: in [−1, 1], and zero on the missing entries
    objective: float
    gap: float
    converged: bool
    rho: float


def solve_robust_pca(
    X: np.ndarray, alpha: float, start: tuple | None, settings: Settings, trace: Trace
) -> Decomposition:
    """Minimise, from ``start = (L, dual, rho)`` if there is one."""
    if X.shape[0] < X.shape[1]:
        start = start and (start[0].T, start[1].T, start[2])
        tall = solve_robust_pca(X.T, alpha, start, settings, trace)
        return Decomposition._make([*(part.transpose() for part in tall[:4]), *tall[4:]])

    unit = _estimate_unit(X)
    X = np.divide(X, unit, dtype=np.float64, order="C")
    penalty, leading_svd = NuclearNorm(1 / alpha), LeadingSVD(settings.tol)
    # These two arrays hold the iterate of the previous check.
    low_rank, dual, rho = np.zeros(X.shape), np.zeros(X.shape), _INITIAL_RHO
    if start:
        low_rank[:], dual[:], rho = start[0] / unit, start[1], start[2]
    objective, gap, converged = np.inf, np.inf, False

    def update_x(target: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
        _apply_loss_prox(X.ravel(), 1 / rho, target.ravel())
        return None, target

    def update_z(target: np.ndarray, rho: float) -> tuple[SVD, np.ndarray]:
        z = penalty.shrink(leading_svd(target, penalty.weight / rho), 1 / rho)
        return z, z.to_dense()

    def check_termination(iterate: Iterate) -> CheckResult:
        nonlocal objective, gap, converged
        x, z, s, last_z, y = map(np.ravel, (X, iterate.b, iterate.state, low_rank, dual))
        primal_step, dual_step, *sums = _update_dual_point(x, z, s, last_z, y, iterate.rho)
        objective, gap, converged = _certify_iterate(iterate, dual, alpha, sums, settings.tol)
        objective, gap = unit * objective, unit * gap
        relative_iteration = iterate.iteration / _ADAPTATION_ITERATIONS
        factor = compute_rho_factor(primal_step, dual_step, iterate.rho, relative_iteration)
        return CheckResult(objective, converged and settings.tol > 0, factor, gap)

    rho = clip_rho(settings.rho or rho)
    settings = settings._replace(max_interval=_MAX_CHECK_INTERVAL)
    state = low_rank + dual / rho
    for _ in range(_WARM_SUBSPACE_STEPS if start else 0):  # an inexact prox would perturb the start
        leading_svd(state, penalty.weight / rho)
    last = run_admm(update_x, update_z, state, rho, check_termination, settings, trace)
    trace.finish(objective, gap, converged)
    X -= low_rank
    # The prox of the loss leaves an entry an outlier if this is so; NaN compares false.
    is_outlier = np.abs(X + (state - low_rank)) > 1 / last.rho
    svd = last.z._replace(values=unit * last.z.values)
    outliers = np.where(is_outlier, unit * X, 0.0)
    return Decomposition(svd, unit * low_rank, outliers, dual, objective, gap, converged, last.rho)


def _estimate_unit(X: np.ndarray) -> float:
    """Return about the median magnitude of the non-zero entries."""
    indices = np.random.default_rng(0).integers(X.size, size=_SCALE_SAMPLE_SIZE)
    for sample in (X.flat[indices], X) if X.size > _SCALE_SAMPLE_SIZE else (X,):
        magnitudes = np.abs(sample, dtype=np.float64)
        if len(magnitudes := magnitudes[magnitudes > 0]):
            return float(np.median(magnitudes))
    return 1.0


def compute_rho_factor(
    primal_step: Any, dual_step: Any, rho: Any, relative_iteration: float
) -> Any:
    """Move rho towards the ratio of the dual step to the primal step, given their squared norms.

    Residual balancing fails here, because a large singular value dominates the primal scale. The
    changes decay once `relative_iteration` exceeds 1: where the dual is not unique, it drifts in
    proportion to rho, which would grow without bound.
    """
    ratio = (dual_step + 1e-40) / (rho * rho * primal_step + 1e-40)
    is_drifting = np.abs(np.log10(ratio)) > _DRIFT_DECADES
    power = np.where(is_drifting, 1.0, min(relative_iteration**-1.5, 1.0))
    return np.clip(ratio**0.4, 1 / _MAX_RHO_CHANGE, _MAX_RHO_CHANGE) ** power


def _certify_iterate(
    iterate: Iterate, dual: np.ndarray, alpha: float, sums: list[float], tol: float
) -> tuple[float, float, bool]:
    """Return the objective, the gap at ``alpha · dual`` scaled to a norm ≤ 1, and convergence.

    The optimal L does not depend on the size of an outlier, but the objective does. So the relative
    gap must also be within `tol` when the residuals are clipped at `OUTLIER_BOUND`.
    """
    svd, tol = iterate.z, max(tol, MIN_TOL)
    objectives = svd.values.sum() + alpha * np.array(sums[:2])
    dual_objectives = alpha * (np.array(sums[2:4]) + sums[4])

    def compute_gaps(norm: float) -> np.ndarray:
        return (objectives - dual_objectives / max(alpha * norm, 1.0)).clip(0)

    norm = max(svd.estimate_dual_norm(dual), 1 / alpha) * (1 + tol / 8)
    if iterate.is_last or (compute_gaps(norm) <= tol * objectives).all():
        norm = bound_spectral_norm(dual, norm)
    gaps = compute_gaps(norm)
    return float(objectives[0]), float(gaps[0]), bool((gaps <= tol * objectives).all())


@kernel
def _apply_loss_prox(X: np.ndarray, threshold: float, target: np.ndarray) -> None:
    for i in range(len(X)):
        target[i] += 0.0 if np.isnan(X[i]) else clip(X[i] - target[i], -threshold, threshold)


@kernel
def _update_dual_point(
    X: np.ndarray, z: np.ndarray, state: np.ndarray, last_z: np.ndarray, y: np.ndarray, rho: float
) -> tuple[float, ...]:
    """Set `last_z` to `z`, and `y` to the multiplier clipped to the loss's subdifferential.

    Return their squared changes; ``‖r‖₁`` and then ``⟨r, y⟩``, each for ``r = X − z`` and for r
    clipped at `OUTLIER_BOUND`; and ``⟨z, y⟩``.
    """
    z_step = y_step = loss = clipped_loss = product = clipped_product = z_product = 0.0
    for i in range(len(X)):
        is_missing = np.isnan(X[i])
        residual = 0.0 if is_missing else X[i] - z[i]
        dual = 0.0 if is_missing else clip(rho * (state[i] - z[i]), -1.0, 1.0)
        clipped = clip(residual, -OUTLIER_BOUND, OUTLIER_BOUND)
        z_step += (z[i] - last_z[i]) * (z[i] - last_z[i])
        y_step += (dual - y[i]) * (dual - y[i])
        last_z[i], y[i] = z[i], dual
        loss += abs(residual)
        clipped_loss += abs(clipped)
        product += residual * dual
        clipped_product += clipped * dual
        z_product += z[i] * dual
    return z_step, y_step, loss, clipped_loss, product, clipped_product, z_product
