"""The compiled entry point for a smooth loss: proximal Newton steps along a path of alphas.

The steps act on a working set, and share a Hessian until its age has cost as much as a new one.
The variables are those of `UnitColumns`, whose last column is the intercept's.
"""

from typing import Any, NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.functions.terms import Terms, compute_residual, compute_term_gap, compute_value
from skadmm.linalg.design.unit_columns import (
    UnitColumns,
    correlate_block,
    correlate_variables,
    load_column,
    multiply_columns,
    sum_squares,
)
from skadmm.linalg.systems.gram import GramSystem
from skadmm.losses.base import CompiledLoss
from skadmm.problems.linear.direct import CONVERGED, GAP, ITERATIONS, OBJECTIVE, RHO
from skadmm.problems.linear.polish.active_set import ActiveSetPolish
from skadmm.problems.linear.progress import Progress, is_budget_spent
from skadmm.problems.linear.proximal_newton import POLISH_ACCURACY
from skadmm.problems.linear.quadratic import VECTOR_COUNT, create_quadratic
from skadmm.problems.linear.screening import VIOLATION, compute_scores, find_cutoff
from skadmm.problems.linear.separable import run_to_next_check, start_working_set
from skadmm.solver.vectors import ROUNDING, clip, combine, copy, dot, fill

BLOCK_SIZE = 32  # rows of the Hessian that are computed together
NODE_COUNT = 3  # solutions from which the next one is extrapolated
_FIRST_SIZE = 32  # the least number of variables that may enter together
_ENTRY_SCORE, _EXIT_SCORE = 0.97, 0.9
_LOOSE_REDUCTION = 0.1  # of the residual, while the working set is still changing
_FRESH_RATE, _STALLED_RATE = 0.003, 0.5  # reductions of the residual by one step
_FORCING = 1e-4  # the reduction of the residual at which a model counts as solved
_TIGHTENING, _MIN_TIGHTENING = 0.2, 1e-7  # of the residual, when meeting it did not close the gap
_MAX_STEPS, _MIN_STEP_LENGTH = 60, 1e-3
_MIN_RELATIVE_LOSS = 1e-6  # of the null loss; the gradient of a closer fit may be rounding error

type State = Any  # an np.record of this dtype
_COUNTERS = [(name, np.int64) for name in ("size", "gram_size", "step_count")]
_VALUES = ["loss", "penalty", "error", "goal", "tightening", "wasted_flops"]
STATE_DTYPE = np.dtype((np.record, _COUNTERS + [(name, np.float64) for name in _VALUES]))


class SmoothPath(NamedTuple):
    """``loss(columns · w + offsets) + alpha · terms(w)``, with space for the solutions."""

    columns: UnitColumns
    loss: CompiledLoss
    offsets: np.ndarray  # (n_samples,)
    terms: Terms
    has_intercept: bool
    min_threshold: float  # of the terms, without the intercepts, as is the next
    min_ridge: float
    null_value: float
    alphas: np.ndarray
    coefs: np.ndarray  # (n_alphas, n_variables); the first row is the start
    statistics: np.ndarray


class Workspace(NamedTuple):
    """The arrays of `resume_path`."""

    variables: np.ndarray  # all the indices
    members: np.ndarray  # the working set, in the order of the Gram matrix
    is_member: np.ndarray
    correlations: np.ndarray  # current for the members; for the others, as of the last full pass
    past_correlations: np.ndarray  # (NODE_COUNT, n_variables), by alpha's index modulo NODE_COUNT
    scratch: np.ndarray  # (3, n_variables)
    gradient: np.ndarray  # (n_outputs, n_samples), as is the next
    predictor: np.ndarray
    curvature: np.ndarray  # at the current point
    gram_curvature: np.ndarray  # that of `system`
    rows: np.ndarray
    images: np.ndarray  # (BLOCK_SIZE, n_outputs, n_samples)
    system: GramSystem
    diagonal: np.ndarray  # of the loss's Hessian, before the ridge and the scaling
    gram_scales: np.ndarray  # which give the Gram matrix a unit diagonal
    scales: np.ndarray  # a member over its variable in the quadratic model
    terms: Terms  # the model's, without the ridge: in the Gram matrix, its factor outlasts alpha
    vectors: np.ndarray


@kernel
def resume_path(
    path: SmoothPath,
    work: Workspace,
    polish: ActiveSetPolish,
    state: State,
    progress: Progress,
    history: np.ndarray,
) -> bool:
    """Solve up to the first alpha that cannot be certified; return whether work remains."""
    columns, correlations = path.columns, work.correlations
    while progress.problem_index < len(path.alphas):
        if is_budget_spent(progress, history):
            return True
        index, members = progress.problem_index, work.members[: state.size]
        coef, alpha, row = path.coefs[index], path.alphas[index], path.statistics[index]
        vectors = work.vectors[: VECTOR_COUNT * state.size].reshape((VECTOR_COUNT, state.size))
        is_started, is_stale = progress.is_started, False
        is_extrapolated = index > 1 and state.step_count == 1
        if progress.is_running:
            quadratic = create_quadratic(
                work.system, work.terms, alpha, state.loss, np.sqrt(2 * state.loss), vectors
            )
            run_to_next_check(quadratic, polish, None, progress, history)
            if progress.is_running:
                continue

        # Step towards the model's solution, or evaluate the start of the path.
        if is_started or index == 0:
            length = _search_line(path, work, state, alpha, vectors, coef)
            row[OBJECTIVE] = objective = state.loss + alpha * state.penalty
            row[ITERATIONS], row[RHO] = progress.iteration, progress.rho
            if progress.history_length:  # the model's value is only an estimate
                history[progress.history_length - 1, 4] = objective
            if (
                not state.loss > _MIN_RELATIVE_LOSS * path.null_value
                or objective > 2 * path.null_value
            ):
                return False
            if (length == 0 and not is_extrapolated) or state.step_count > _MAX_STEPS:
                return False
            is_stale = length < 1 or not is_started
            correlate_variables(columns, members, work.gradient, correlations)
        if not is_started:
            state.tightening, state.goal, state.error = 0.5, 0.0, np.inf
        last_error = state.error
        state.error, scale = _measure_residual(path, work, state, alpha, coef)
        accuracy = progress.tol if index > 1 else min(progress.tol, POLISH_ACCURACY)
        resolution = state.tightening * accuracy * scale
        step_flops, hessian_flops = _estimate_flops(path, work, state)
        progress.flops += step_flops
        is_accurate = is_started and state.error <= resolution
        if is_started and not (is_accurate or is_extrapolated):
            rate = clip(state.error / last_error, _FRESH_RATE, 1.0)
            state.wasted_flops += step_flops * (1 - np.log(rate) / np.log(_FRESH_RATE))
            is_stale |= rate > _STALLED_RATE

        # Check all the columns, and either move to the next alpha or admit the violators.
        if is_accurate or state.error <= state.goal or not (index or is_started):
            row[GAP] = _correlate_and_certify(path, work, state, alpha, coef, is_accurate)
            progress.flops += 2.0 * (columns.dense.size + len(columns.data))
            count = _extend_working_set(path, work, state, alpha, coef, correlations, VIOLATION)
            if count == 0 and row[GAP] <= progress.tol * row[OBJECTIVE]:
                row[CONVERGED], progress.problem_index, progress.is_started = 1, index + 1, False
                progress.iteration = state.step_count = 0
                copy(correlations, work.past_correlations[index % NODE_COUNT])
                copy(coef, path.coefs[min(index + 1, len(path.alphas) - 1)])
                continue
            if is_accurate:  # the correlations are those of the balanced dual point
                correlate_variables(
                    columns, work.members[: state.size], work.gradient, correlations
                )
                state.tightening *= 1.0 if count else _TIGHTENING
            state.error = _measure_residual(path, work, state, alpha, coef)[0]
            state.goal = _LOOSE_REDUCTION * state.error * (20 * count > state.size)

        # Build the next model. The first of an alpha is expanded at an extrapolated point.
        origin, origin_correlations = coef, correlations
        if index > 0 and not is_started:
            origin, origin_correlations = work.scratch[1], work.scratch[2]
            if not _extrapolate(path, work, index, origin, origin_correlations):
                state.goal = _LOOSE_REDUCTION * state.error
            _extend_working_set(path, work, state, alpha, coef, origin_correlations, _ENTRY_SCORE)
        is_exhausted = progress.iteration >= progress.max_iter or state.size == len(work.members)
        if is_exhausted or state.tightening < _MIN_TIGHTENING:
            return False
        if is_stale or state.wasted_flops > hessian_flops:
            _discard_hessian(path, work, state, alpha, coef)
            progress.has_polish_factor = False
            progress.flops += hessian_flops
        if state.gram_size < state.size:
            _extend_hessian(path, work, state, alpha)
            progress.factored_rho = 0.0
        if not is_started:
            _rescale_hessian(path, work, state, alpha)
        min_scale, support_size = _build_model(
            path, work, state, alpha, coef, origin, origin_correlations
        )
        progress.resolution = min_scale * max(0.3 * resolution, _FORCING * state.error * is_started)
        start_working_set(progress, support_size > 0, np.float64(0))
        progress.is_started, state.step_count = True, state.step_count + 1
    return False


@inner_kernel
def _search_line(
    path: SmoothPath,
    work: Workspace,
    state: State,
    alpha: float,
    vectors: np.ndarray,
    coef: np.ndarray,
) -> float:
    """Move `coef` towards the solution in the model's `vectors` and evaluate; return the length."""
    members, predictor, length = work.members[: state.size], work.predictor, 1.0
    start, end, point = vectors[0], vectors[2], vectors[4]
    bound = (state.loss + alpha * state.penalty) * (1 + 1e-13)
    for i in range(state.size):
        start[i] = coef[members[i]] / work.scales[i]
    while True:
        combine(1 - length, start, length, end if length else start, point)
        ridge = 0.0
        for i in range(state.size):
            value = coef[members[i]] = work.scales[i] * point[i]
            ridge += path.terms.ridge[members[i]] * value * value / 2
        multiply_columns(path.columns, members if state.size else work.variables, coef, predictor)
        combine(1.0, predictor[0], 1.0, path.offsets, predictor[0])
        state.loss = path.loss.evaluate_loss(predictor, work.gradient, work.curvature)
        state.penalty = (
            ridge + compute_value(work.terms, point)
            if state.size
            else compute_value(path.terms, coef)
        )
        if length == 0 or state.loss + alpha * state.penalty <= bound:
            return length
        length = length / 2 if length > _MIN_STEP_LENGTH else 0.0


@inner_kernel
def _measure_residual(
    path: SmoothPath, work: Workspace, state: State, alpha: float, coef: np.ndarray
) -> tuple[float, float]:
    """Return the largest optimality residual of a member, and the size of their subgradient."""
    residual, error, squares = work.scratch[0], 0.0, 0.0
    compute_residual(path.terms, alpha, coef, work.correlations, residual)
    for i in range(state.size):
        j = work.members[i]
        error = error if abs(residual[j]) <= error else abs(residual[j])
        squares += (work.correlations[j] - residual[j]) * (work.correlations[j] - residual[j])
    return error, np.sqrt(squares / (state.size + 1e-9)) + 1e-4 * np.sqrt(
        state.loss / len(path.offsets)
    )


@inner_kernel
def _estimate_flops(path: SmoothPath, work: Workspace, state: State) -> tuple[float, float]:
    """Return the costs of a step and of a Hessian. A matrix product counts at a tenth."""
    size, length = float(state.size), work.gradient.size
    entry_count = size * len(path.offsets)
    if len(path.columns.indptr):
        entry_count = 3.0 * len(path.columns.data) * np.sqrt(size / len(work.variables))
    step_flops = 4 * entry_count + 100 * length + 4 * size * size + 2e4
    return step_flops, size * (0.4 * entry_count + 10 * length + size * size / 6 + 10 * size)


@inner_kernel
def _correlate_and_certify(
    path: SmoothPath, work: Workspace, state: State, alpha: float, coef: np.ndarray, is_due: bool
) -> float:
    """Update all the correlations. Return the duality gap if it `is_due`, or else infinity."""
    dual, correlations, fraction = work.predictor, work.correlations, 0.0
    flat = dual.reshape(-1)
    copy(work.gradient.reshape(-1), flat)
    if is_due and path.has_intercept:
        fraction = path.loss.balance_dual(dual)
    correlate_variables(path.columns, work.variables, dual, correlations)
    if not (is_due and fraction <= 1):
        return np.inf
    for output in range(len(dual)):
        correlations[(output + 1) * path.columns.width - 1] = 0.0
    residual, errors, scratch = work.scratch[0], work.scratch[1], work.scratch[2]
    compute_residual(path.terms, alpha, coef, correlations, residual)
    fill(0.0, errors)
    value, scale, linear, square = compute_term_gap(
        path.terms, alpha, coef, correlations, residual, errors, scratch
    )
    gap = (1 - scale * (1 - fraction)) * state.loss + value + scale * (linear + scale * square)
    # Add what the rounding of the correlations and of the predictor may hide.
    error = 2 * ROUNDING * np.sqrt(dot(flat, flat))
    by_scaling = 2 * (state.loss + value) * error / (alpha * path.min_threshold)
    by_ridge = len(coef) * error * error / (alpha * path.min_ridge)
    hidden = min(by_scaling, by_ridge) + error * np.sqrt(state.size * dot(coef, coef))
    return clip(gap, 0.0, np.inf) + hidden


@inner_kernel
def _extrapolate(
    path: SmoothPath, work: Workspace, index: int, coef: np.ndarray, correlations: np.ndarray
) -> bool:
    """Evaluate the polynomials in log alpha through the recent solutions; return if they apply."""
    alphas, first, magnitude = path.alphas, max(index - NODE_COUNT, 0), 0.0
    fill(0.0, coef)
    fill(0.0, correlations)
    for a in range(first, index):
        weight = 1.0
        for b in range(first, index):
            if a != b:
                weight *= np.log(alphas[index] / alphas[b]) / np.log(alphas[a] / alphas[b])
        combine(1.0, coef, weight, path.coefs[a], coef)
        combine(1.0, correlations, weight, work.past_correlations[a % NODE_COUNT], correlations)
        magnitude += abs(weight)
    if index > 1 and magnitude < 4 * 2**NODE_COUNT and 2 * alphas[index] > alphas[index - 1]:
        return True
    copy(path.coefs[index - 1], coef)  # the alphas are repeated, irregular or far apart
    copy(work.correlations, correlations)
    return False


@inner_kernel
def _extend_working_set(
    path: SmoothPath,
    work: Workspace,
    state: State,
    alpha: float,
    coef: np.ndarray,
    correlations: np.ndarray,
    min_score: float,
) -> int:
    """Add the best variables, unless none exceeds `min_score`; return how many do."""
    scores, count = work.scratch[0], 0
    support_size = compute_scores(path.terms, alpha, coef, correlations, scores)
    for output in range(len(work.gradient)):
        j = (output + 1) * path.columns.width - 1
        scores[j] = np.inf if path.terms.upper[j] == 0 else 0.0
    for i in range(state.size):
        scores[work.members[i]] = 0.0
    for j in range(len(scores)):
        count += scores[j] > min_score
    if count:
        limit, cutoff = max(support_size, _FIRST_SIZE), _ENTRY_SCORE
        if count > limit or min_score > 1:
            cutoff = find_cutoff(scores, limit)
        for j in range(len(scores)):
            if scores[j] >= cutoff and state.size < len(work.members):
                work.members[state.size], work.is_member[j] = j, True
                state.size += 1
    return count


@inner_kernel
def _discard_hessian(
    path: SmoothPath, work: Workspace, state: State, alpha: float, coef: np.ndarray
) -> None:
    """Take the current curvature, drop the members that are far from entry, and sort the rest."""
    scores = work.scratch[0]
    compute_scores(path.terms, alpha, coef, work.correlations, scores)
    copy(work.curvature.reshape(-1), work.gram_curvature.reshape(-1))
    state.size = state.gram_size = state.wasted_flops = 0
    for j in range(len(scores)):
        work.is_member[j] &= scores[j] >= _EXIT_SCORE or path.terms.upper[j] == 0
        work.is_member[j] |= j == 0  # the model must not be empty
        work.members[state.size] = j
        state.size += work.is_member[j]


@inner_kernel
def _extend_hessian(path: SmoothPath, work: Workspace, state: State, alpha: float) -> None:
    """Add the new members to the Gram matrix, at a unit diagonal."""
    columns, members, gram, scales = path.columns, work.members, work.system.gram, work.gram_scales
    for start in range(state.gram_size, state.size, BLOCK_SIZE):
        stop = min(start + BLOCK_SIZE, state.size)
        for a in range(start, stop):
            row, output = work.rows[0 if len(columns.indptr) else a], members[a] // columns.width
            load_column(columns, members[a] % columns.width, row)
            path.loss.multiply_curvature(work.gram_curvature, output, row, work.images[a - start])
        correlate_block(
            columns, members[:stop], work.rows, work.images[: stop - start], gram[start:]
        )
        for a in range(start, stop):
            work.diagonal[a] = gram[a, a]
            gram[a, a] += alpha * path.terms.ridge[members[a]]
            scale = scales[a] = work.scales[a] = 1 / np.sqrt(gram[a, a]) if gram[a, a] > 0 else 1.0
            for b in range(a + 1):
                gram[a, b] *= scale * scales[b]
        for b in range(stop):
            for a in range(max(start, b + 1), stop):
                gram[b, a] = gram[a, b]
    state.gram_size = state.size


@inner_kernel
def _rescale_hessian(path: SmoothPath, work: Workspace, state: State, alpha: float) -> None:
    """Move the model's diagonal to the current curvature, which leaves the Gram matrix valid."""
    old = new = 0.0
    for k in range(len(work.gradient)):
        for i in range(len(path.offsets)):
            old, new = old + work.gram_curvature[k, i], new + work.curvature[k, i]
    for i in range(state.size):
        if len(path.columns.indptr):
            old = sum_squares(path.columns, work.members[i], work.gram_curvature)
            new = sum_squares(path.columns, work.members[i], work.curvature)
        diagonal = work.diagonal[i] * new / old + alpha * path.terms.ridge[work.members[i]]
        work.scales[i] = 1 / np.sqrt(diagonal) if diagonal > 0 else work.gram_scales[i]


@inner_kernel
def _build_model(
    path: SmoothPath,
    work: Workspace,
    state: State,
    alpha: float,
    coef: np.ndarray,
    origin: np.ndarray,
    origin_correlations: np.ndarray,
) -> tuple[float, int]:
    """Set the vectors of a `Quadratic`; return the least scale and the penalised support's size."""
    vectors = work.vectors[: VECTOR_COUNT * state.size].reshape((VECTOR_COUNT, state.size))
    min_scale, support_size = np.inf, 0
    for i in range(state.size):
        j, scale = work.members[i], work.scales[i]
        vectors[0, i], vectors[2, i] = origin[j] / scale, coef[j] / scale
        vectors[1, i] = (origin_correlations[j] - alpha * path.terms.ridge[j] * origin[j]) * scale
        vectors[4, i] = (coef[j] - origin[j]) / scale
        work.terms.upper[i] = path.terms.upper[j] * scale
        work.terms.lower[i] = path.terms.lower[j] * scale
        min_scale = min(min_scale, scale)
        support_size += coef[j] != 0 and path.terms.upper[j] + path.terms.ridge[j] > 0
    work.system.multiply_hessian(vectors[4], vectors[3])
    combine(1.0, vectors[1], -1.0, vectors[3], vectors[3])
    return min_scale, support_size
