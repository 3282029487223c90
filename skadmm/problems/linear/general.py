"""ADMM on a `RowQuadratic`, in short runs between which the rows' rhos are updated."""

import inspect

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.functions.terms import Groups, compute_value
from skadmm.linalg.systems.dense import DenseSystem
from skadmm.problems.linear.polish.equations import Candidate, polish_equations
from skadmm.problems.linear.progress import (
    Progress,
    convert_to_object,
    count_iterations,
    is_budget_spent,
    record_check,
    run_resumable,
)
from skadmm.problems.linear.row_penalties import estimate_error, measure_distances, update_weights
from skadmm.problems.linear.row_quadratic import (
    IMAGE,
    MULTIPLIER,
    PREVIOUS_Z,
    WEIGHT,
    RowQuadratic,
    Z,
    apply_move,
    enter_loop,
    leave_loop,
)
from skadmm.solver import Trace
from skadmm.solver.acceleration import Accelerator, create_accelerator
from skadmm.solver.iteration import iterate_admm, measure_residuals
from skadmm.solver.vectors import clip, copy, fill

#: The initial rho of a row, and of a constraint, whose multiplier converges sooner from above.
FIRST_RHO, CONSTRAINT_RHO = 2.0, 1e3
#: The largest rho of a sparse and of a dense row. Beyond them, the row hides H from the factor.
MAX_WEIGHTS = 1e8, 1e5

_ADMM_MEMORY, _POLISH_MEMORY = 5, 10
_MAX_COMPILED_SIZE = 600  # variables; beyond, a polish would delay Ctrl-C
_MIN_INTERVAL = 8  # iterations in a run
_STABLE_FRACTION = 0.1  # of the rows off their kinks, that may change sides before a polish
_POLISH_SPACING = 1.3


def run_general(
    problem: RowQuadratic,
    candidate: Candidate,
    scale: float,
    progress: Progress,
    trace: Trace | None,
) -> Progress:
    """Run `resume_general` to its end, compiled if the system allows; return the final progress."""
    size, count, resume = len(candidate.product), len(candidate.z), resume_general
    accelerators = (
        create_accelerator(_ADMM_MEMORY * progress["adaptive_rho"], count),
        create_accelerator(_POLISH_MEMORY, size + count),
    )
    progress["is_running"], progress["gap"] = True, np.nan
    if not isinstance(problem.system, DenseSystem) or size > _MAX_COMPILED_SIZE:
        resume, progress = inspect.unwrap(resume), convert_to_object(progress)
    arguments = problem, candidate, np.empty((3, count)), accelerators, scale
    run_resumable(resume, progress, trace, *arguments)
    return progress


@kernel
def resume_general(
    problem: RowQuadratic,
    candidate: Candidate,
    distances: np.ndarray,
    accelerators: tuple[Accelerator, Accelerator],
    scale: float,
    progress: Progress,
    history: np.ndarray,
) -> bool:
    """Run until the point and `candidate` are ready for a certificate; return True if paused first.

    The accelerators are for ADMM and for the polish. `scale` is the size of the data behind the
    gradient. ``progress.origin_loss`` tracks the quadratic.
    """
    by_row, size = problem.by_row, problem.primal.shape[1]
    while not is_budget_spent(progress, history):
        if progress.is_polish_due or not progress.is_running:
            is_projection = not progress.is_polish_due
            measure_distances(problem.terms, by_row[Z], by_row[MULTIPLIER], distances)
            goal = clip(1e7 * progress.tol, 1e-4, 1.0)
            is_optimal, count = polish_equations(
                problem, candidate, distances, accelerators[1], scale, goal, is_projection
            )
            progress.flops += count * (float(size) ** 3 / 10 + 50.0 * len(problem.b))
            progress.is_polish_due, progress.factored_rho = False, 0.0
            if is_projection:
                return False
            if is_optimal:
                _accept_candidate(problem, candidate, progress)
                record_check(progress, True, history)
                progress.is_solved = True
                if progress.iteration >= progress.min_iter:
                    return False
        else:
            _run_to_next_check(problem, distances, accelerators[0], progress)
            record_check(progress, False, history)
    return True


@inner_kernel
def _accept_candidate(problem: RowQuadratic, candidate: Candidate, progress: Progress) -> None:
    move, by_row = candidate.state[: len(candidate.product)], problem.by_row
    progress.origin_loss -= apply_move(problem.primal, move, candidate.product)
    fill(0.0, move)
    copy(candidate.image, by_row[IMAGE])
    copy(candidate.z, by_row[Z])
    copy(candidate.multiplier, by_row[MULTIPLIER])
    progress.objective = progress.origin_loss + compute_value(problem.terms, candidate.z)


@inner_kernel
def _run_to_next_check(
    problem: RowQuadratic, distances: np.ndarray, accelerator: Accelerator, progress: Progress
) -> None:
    by_row, size = problem.by_row, problem.primal.shape[1]
    if progress.factored_rho == 0:
        problem.system.factor_system(by_row[WEIGHT])
        progress.factored_rho = 1.0
        progress.flops += float(size) ** 2 * (size + 3 * len(problem.rows.dense)) / 10
    enter_loop(problem)
    accelerator.status[0]["count"] = 0
    remaining = progress.max_iter - progress.iteration
    total = progress.first_iteration + progress.iteration
    growth, max_failure_count = _get_schedule(problem.terms.groups)
    count = min(max(_MIN_INTERVAL, int(growth * total)), remaining)
    count = iterate_admm(problem, accelerator, 1.0, progress.relaxation, count, remaining)
    count_iterations(
        progress, count, 4.0 * size * (size + len(problem.rows.dense)) + 50.0 * len(problem.b)
    )
    residuals = measure_residuals(problem.state, problem.a, problem.b, problem.target)
    progress.primal_residual, progress.dual_residual = residuals[4], residuals[5]
    progress.origin_loss -= leave_loop(problem)
    progress.objective = progress.origin_loss + compute_value(problem.terms, by_row[Z])

    measure_distances(problem.terms, by_row[Z], by_row[MULTIPLIER], distances)
    error = estimate_error(by_row, distances, problem.b, problem.target)
    if progress.adaptive_rho:
        progress.rho = update_weights(problem.terms, by_row, distances, error, total + count)
        progress.factored_rho = 0.0

    change_count, off_kink_count = _count_changes(by_row[Z], by_row[PREVIOUS_Z])
    is_stable = change_count <= 2 + _STABLE_FRACTION * min(off_kink_count, size)
    progress.is_solved = error <= progress.tol * abs(progress.objective) + progress.resolution
    is_last = progress.iteration >= progress.max_iter
    is_due = is_stable and total + count >= progress.next_polish
    progress.is_polish_due = progress.polish and (is_due or progress.is_solved or is_last)
    if progress.is_polish_due:
        progress.next_polish = _POLISH_SPACING * (total + count)
    progress.polish_failure_count += progress.is_solved
    is_finished = (
        progress.is_solved and progress.polish_failure_count > progress.polish * max_failure_count
    )
    progress.is_running = not (is_last or (is_finished and progress.iteration >= progress.min_iter))


@inner_kernel
def _get_schedule(groups: Groups | None) -> tuple[float, int]:
    """Return a run's length relative to the total, and how often a final polish may fail.

    The factor overstates the curvature of a small group. Long accelerated runs make up for that.
    """
    if groups is None:
        return 0.02, 3
    return 0.3, 1


@kernel
def _count_changes(z: np.ndarray, previous: np.ndarray) -> tuple[int, int]:
    change_count = off_kink_count = 0
    for i in range(len(z)):
        change_count += not (z[i] * previous[i] > 0 or z[i] == previous[i])
        off_kink_count += z[i] != 0
    return change_count, off_kink_count
