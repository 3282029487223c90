"""ADMM on a `Quadratic`, one convergence check at a time. It runs compiled or interpreted."""

from typing import Protocol

import numpy as np

from skadmm._jit import compiled_protocol, inner_kernel, kernel
from skadmm.functions.terms import Groups, compute_residual, compute_term_gap
from skadmm.problems.linear.progress import Progress, count_iterations, record_check
from skadmm.problems.linear.quadratic import (
    Quadratic,
    compute_loss,
    estimate_rounding,
    measure_error,
)
from skadmm.solver.acceleration import Accelerator
from skadmm.solver.iteration import iterate_admm, measure_residuals
from skadmm.solver.rho_rule import ADAPTATION_SPACING, clip_rho, propose_rho
from skadmm.solver.vectors import clip, combine, copy, dot, fill

_MIN_INTERVAL, _MAX_INTERVAL = 5, 100  # iterations between checks
_POLISH_SPACING = 1.5  # the ratio of the iterations at which a polish is tried
_MAX_POLISH_FAILURES = 3
# A group norm has curvature on its support, which suits a larger rho than the residuals choose.
_GROUP_RHO, _GROUP_RHO_ITERATIONS = 0.45, 30
_CURVATURE_RATIO, _GROUP_CURVATURE_RATIO = 1.5, 4.0


@compiled_protocol
class Polish(Protocol):
    """A method that converges quickly once ADMM has nearly found the support."""

    def is_promising(self, change_count: int, support_size: int, iteration: int) -> bool:
        """Tell whether to run, given how many signs the last check changed."""

    def run_polish(self, quadratic: Quadratic, progress: Progress) -> None:
        """Improve the current point of `quadratic`, for a cost that ADMM's work so far bounds."""


@inner_kernel
def start_working_set(progress: Progress, is_warm: bool, loose_accuracy: float) -> None:
    """Prepare for a new `Quadratic`. One whose point `is_warm` goes to the polish first."""
    progress.is_running, progress.is_polish_due = True, is_warm and progress.polish
    progress.first_iteration, progress.loose_accuracy = progress.iteration, loose_accuracy
    progress.next_adaptation = progress.next_polish = 0.0
    progress.polish_failure_count = 0


@inner_kernel
def run_to_next_check(
    quadratic: Quadratic,
    polish: Polish,
    accelerator: Accelerator | None,
    progress: Progress,
    history: np.ndarray,
) -> None:
    """Make a few ADMM iterations or one polish, and update `progress`."""
    is_polish, is_promising = progress.is_polish_due, False
    if is_polish:
        polish.run_polish(quadratic, progress)
    else:
        change_count, support_size = _run_iterations(quadratic, accelerator, progress)
        is_promising = polish.is_promising(
            change_count, support_size, progress.iteration - progress.first_iteration
        )

    coef, correlations, residual = quadratic.coef, quadratic.correlations, quadratic.residual
    progress.rounding = estimate_rounding(quadratic.target_norm, quadratic.origin, coef)
    resolution = clip(progress.rounding, progress.resolution, np.inf)
    compute_residual(quadratic.terms, quadratic.alpha, coef, correlations, residual)
    error, loss = measure_error(correlations, residual, resolution), compute_loss(quadratic)
    fill(progress.rounding, quadratic.errors)
    value, scale, linear, square = compute_term_gap(
        quadratic.terms, quadratic.alpha, coef, correlations, residual, quadratic.errors,
        quadratic.scratch,
    )  # fmt: skip
    gap = (1 - scale) * (1 - scale) * loss + value + scale * (linear + scale * square)
    progress.objective, progress.gap = loss + value, clip(gap, 0.0, np.inf)
    record_check(progress, is_polish, history)

    is_within_tol = gap <= progress.tol * progress.objective
    progress.polish_failure_count += is_polish and is_within_tol
    is_exact = error <= progress.accuracy or progress.polish_failure_count >= _MAX_POLISH_FAILURES
    is_last = progress.iteration >= progress.max_iter
    progress.is_solved = error == 0 or (is_within_tol and is_exact)
    is_finished = progress.is_solved or error <= progress.loose_accuracy
    iteration = progress.iteration - progress.first_iteration
    is_due = is_last or ((is_promising or is_within_tol) and iteration >= progress.next_polish)
    progress.is_polish_due = progress.polish and is_due and not (is_polish or is_finished)
    if progress.is_polish_due:
        progress.next_polish = _POLISH_SPACING * iteration
    is_finished &= progress.iteration >= progress.min_iter
    progress.is_running = progress.is_polish_due or not (is_finished or is_last)


@inner_kernel
def _run_iterations(
    quadratic: Quadratic, accelerator: Accelerator | None, progress: Progress
) -> tuple[int, int]:
    """Iterate up to the next check, and move the current point to ``b``."""
    system, state, b, scratch = quadratic.system, quadratic.state, quadratic.b, quadratic.scratch
    done_count, size = progress.iteration - progress.first_iteration, len(state)
    if done_count == 0:  # start with z at the current point, and a multiplier that keeps it there
        coef, correlations = quadratic.coef, quadratic.correlations
        compute_residual(quadratic.terms, quadratic.alpha, coef, correlations, scratch)
        combine(1.0, correlations, -1.0, scratch, scratch)
        _choose_rho(quadratic.terms.groups, coef, scratch, quadratic.target_norm, progress)
        combine(1.0, coef, 1 / progress.rho, scratch, state)
        copy(coef, b)
    rho = progress.rho
    if rho != progress.factored_rho:
        fill(rho, scratch)
        system.factor_system(scratch)
        progress.flops += float(size) ** 3 / 10
    if accelerator is not None and (rho != progress.factored_rho or done_count == 0):
        accelerator.status[0]["count"] = 0
    progress.factored_rho, progress.has_polish_factor = rho, False

    remaining = progress.max_iter - progress.iteration
    count = int(clip(clip(done_count / 4, _MIN_INTERVAL, _MAX_INTERVAL), 0.0, remaining))
    count = iterate_admm(quadratic, accelerator, rho, progress.relaxation, count, remaining)
    count_iterations(progress, count, 4.0 * size * size)

    residuals = measure_residuals(state, quadratic.a, b, quadratic.target)
    progress.primal_residual, progress.dual_residual = residuals[4], residuals[5]
    if progress.adaptive_rho and done_count + count >= progress.next_adaptation:
        progress.next_adaptation = ADAPTATION_SPACING * (done_count + count)
        progress.rho = propose_rho(rho, residuals, done_count + count, progress.relaxation)
        combine(rho / progress.rho, state, 1 - rho / progress.rho, b, state)

    combine(1.0, b, -1.0, quadratic.origin, scratch)
    system.multiply_hessian(scratch, quadratic.correlations)
    combine(
        1.0, quadratic.origin_correlations, -1.0, quadratic.correlations, quadratic.correlations
    )
    return _replace_point(b, quadratic.coef)


@inner_kernel
def _choose_rho(
    groups: Groups | None,
    coef: np.ndarray,
    subgradient: np.ndarray,
    target_norm: float,
    progress: Progress,
) -> None:
    """Set the rho with which to start on a working set."""
    value, is_first = dot(coef, subgradient), progress.rho == 0
    if is_first and progress.initial_rho > 0:
        progress.rho = clip_rho(progress.initial_rho)
        return
    if value > 0 and (is_first or progress.adaptive_rho):  # the mean curvature of the terms
        factor = _CURVATURE_RATIO if groups is None else _GROUP_CURVATURE_RATIO
        progress.rho = clip(factor * value / dot(coef, coef), 1e-4, 3.0)
    elif is_first:  # this ratio estimates alpha / alpha_max
        ratio = np.sqrt(dot(subgradient, subgradient) / len(coef)) / target_norm
        rho = 2.5 * np.sqrt(clip(ratio, 1e-6, 0.25) if ratio > 0 else 1e-6)
        progress.rho = rho if groups is None else clip(_GROUP_RHO, rho, 10 * rho)
    if groups is not None:
        progress.next_adaptation = _GROUP_RHO_ITERATIONS


@kernel
def _replace_point(new: np.ndarray, coef: np.ndarray) -> tuple[int, int]:
    """Set `coef` to `new`; return the number of signs that change, and that of non-zeros."""
    change_count = support_size = 0
    for j in range(len(coef)):
        change_count += not (new[j] * coef[j] > 0 or new[j] == coef[j])
        support_size += new[j] != 0
        coef[j] = new[j]
    return change_count, support_size
