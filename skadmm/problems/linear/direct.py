"""The compiled entry point for separable terms: a batch of quadratics that share a Hessian.

Each problem starts on a few columns, whose Gram matrix grows as violators enter. A factor is then
only as large as the support needs, and on wide data so is the Gram matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, int64, kernel, uint64
from skadmm._jit.blas import NO_TRANSPOSE, TRANSPOSE, dgemm, dgemv
from skadmm.functions.terms import Groups, Terms
from skadmm.linalg.systems.gram import GramSystem, combine_rows, create_gram_system
from skadmm.problems.linear.polish.active_set import ActiveSetPolish
from skadmm.problems.linear.polish.newton import NewtonPolish
from skadmm.problems.linear.progress import (
    Progress,
    create_progress,
    get_rho,
    is_budget_spent,
    run_resumable,
)
from skadmm.problems.linear.quadratic import VECTOR_COUNT, create_quadratic
from skadmm.problems.linear.screening import (
    MIN_SUPPORT_FRACTION,
    VIOLATION,
    compute_scores,
    diversify_scores,
    find_cutoff,
)
from skadmm.problems.linear.separable import Polish, run_to_next_check, start_working_set
from skadmm.solver import Settings, Trace
from skadmm.solver.acceleration import Accelerator, create_accelerator
from skadmm.solver.vectors import clip, combine, copy, dot

ANDERSON_MEMORY = 10
#: The columns of the statistics of a problem. `ROUNDING` bounds the error of a correlation.
OBJECTIVE, GAP, ITERATIONS, RHO, ROUNDING = range(5)
CONVERGED = ROUNDING  # which a caller may put in its place

#: With several outputs and more variables than this, ADMM is faster than the Newton polish.
LARGE_SIZE = 1000

_LARGE_ITERATIONS = 60  # before such a problem is polished
_FIRST_SIZE = 16  # columns
_LARGEST_LAZY_GRAM = 600  # columns; a larger working set repays threads
_FACTOR_STATE = "column_count", "rho", "factored_rho", "has_polish_factor", "factored_alpha"
_ACTIVE_SET_POLISH = ActiveSetPolish()


class Batch(NamedTuple):
    """``losses_t − correlations_tᵀd + ½ dᵀ(H ⊗ I)d + alpha · terms(w)``, with ``d = w − origin``.

    Each target ``t`` is solved at all the `alphas` in turn. The diagonal of ``H`` is one or zero.
    """

    matrix: np.ndarray  # H or, unless `is_gram`, the columns F as rows, with H = F Fᵀ
    is_gram: bool
    origin: np.ndarray  # (n_columns · n_outputs,)
    correlations: np.ndarray  # (n_targets, n_columns · n_outputs)
    losses: np.ndarray  # (n_targets,)
    alphas: np.ndarray  # positive
    coefs: np.ndarray  # (n_targets · n_alphas, n_columns · n_outputs): the starts, then the results
    first_size: int = _FIRST_SIZE  # the least number of columns that may enter together


class _Workspace(NamedTuple):
    columns: np.ndarray  # uint64: the working set, in the order of the Gram matrix
    rows: np.ndarray  # those rows of F
    image: np.ndarray  # (n_samples · n_outputs,)
    full_vectors: np.ndarray  # correlations and scores of all the variables
    vectors: np.ndarray  # flat storage for the vectors of a `Quadratic`
    terms: Terms  # on the working set


class BatchSolver:
    """Solve batches that share a matrix and terms. Each continues from the last one's factor."""

    def __init__(self, batch: Batch, terms: Terms, settings: Settings, max_size: int = 2**62):
        (column_count, length), size = batch.matrix.shape, len(batch.origin)
        output_count, capacity, groups = size // column_count, column_count, terms.groups
        if batch.is_gram:
            length = 0
        else:
            # If a support of groups far exceeds the samples, Woodbury's identity is faster.
            limit = (2 if groups else 4) * length + 4 * _FIRST_SIZE
            capacity = min(capacity, limit, _LARGEST_LAZY_GRAM)
        capacity = min(capacity, max_size)
        width = capacity * output_count
        storage = np.empty((8, width))
        subset = groups and Groups(np.zeros(width + 1, uint64), storage[3], storage[4])
        workspace = _Workspace(
            np.empty(capacity, uint64),
            np.empty((capacity, length)),
            np.empty(length * output_count),
            np.empty((2, size)),
            np.empty(VECTOR_COUNT * width),
            Terms(storage[0], storage[1], storage[2], subset),
        )
        polish: Polish = _ACTIVE_SET_POLISH
        accelerator, is_large = None, output_count > 1 and width > LARGE_SIZE
        if groups or output_count > 1 or not settings.polish:
            polish = NewtonPolish(storage[5:], _LARGE_ITERATIONS * is_large, output_count == 1)
            accelerator = create_accelerator(ANDERSON_MEMORY * settings.adaptive_rho, width)
        system = create_gram_system(capacity, output_count)
        self._arguments = terms, system, workspace, polish, accelerator
        self._progress: Progress = None

    def solve(self, batch: Batch, progress: Progress, trace: Trace | None) -> np.ndarray:
        """Overwrite ``batch.coefs``, and return a row of statistics for each problem.

        If a working set would outgrow a lazy Gram matrix, the remaining gaps are infinite.
        """
        for name in () if self._progress is None else _FACTOR_STATE:
            progress[name] = self._progress[name]
        self._progress, statistics = progress, np.zeros((len(batch.coefs), 5))
        run_resumable(_resume_batch, progress, trace, batch, *self._arguments, statistics)
        return statistics


def solve_batch(
    batch: Batch,
    terms: Terms,
    settings: Settings,
    accuracy: float,
    trace: Trace | None,
    resolution: float = 0.0,
) -> np.ndarray:
    """Solve one `batch`, as `BatchSolver` does."""
    progress = create_progress(settings, accuracy, resolution)
    return BatchSolver(batch, terms, settings).solve(batch, progress, trace)


@kernel
def _resume_batch(
    batch: Batch,
    terms: Terms,
    system: GramSystem,
    workspace: _Workspace,
    polish: Polish,
    accelerator: Accelerator | None,
    statistics: np.ndarray,
    progress: Progress,
    history: np.ndarray,
) -> bool:
    columns, output_count = workspace.columns, system.output_count
    correlations, scores = workspace.full_vectors[0], workspace.full_vectors[1]
    while progress.problem_index < len(statistics):
        if is_budget_spent(progress, history):
            return True
        index = progress.problem_index
        target, alpha_index = index // len(batch.alphas), index % len(batch.alphas)
        coef, alpha, loss = batch.coefs[index], batch.alphas[alpha_index], batch.losses[target]
        size = progress.column_count * output_count
        vectors = workspace.vectors[: VECTOR_COUNT * size].reshape((VECTOR_COUNT, size))

        if progress.is_running:
            quadratic = create_quadratic(
                system, workspace.terms, alpha, progress.origin_loss, np.sqrt(2 * loss), vectors
            )
            run_to_next_check(quadratic, polish, accelerator, progress, history)
            if progress.is_running:
                continue
            for i in range(size):
                coef[_get_index(columns, output_count, i)] = quadratic.coef[i]
        if not progress.is_started:
            progress.iteration = 0
            if alpha_index > 0:
                copy(batch.coefs[index - 1], coef)
            elif index > 0:
                progress.column_count, progress.rho, progress.factored_rho = 0, 0.0, 0.0
                progress.has_polish_factor = False
        if progress.is_started or alpha_index == 0:
            combine(1.0, coef, -1.0, batch.origin, scores)
            _multiply_hessian(
                batch.matrix, batch.is_gram, output_count, scores, workspace.image, correlations
            )
            combine(1.0, batch.correlations[target], -1.0, correlations, correlations)
            decrease = dot(scores, batch.correlations[target]) + dot(scores, correlations)
            progress.origin_loss = loss - decrease / 2
            progress.flops += 2.0 * batch.matrix.shape[1] * len(scores)

        support_size = compute_scores(terms, alpha, coef, correlations, scores)
        worst, violator_count, entering_count = _find_violators(
            scores, columns, output_count, progress.column_count
        )
        is_finished = progress.is_solved and violator_count == 0
        if progress.is_started and (is_finished or progress.iteration >= progress.max_iter):
            # The dual objective is concave and non-negative at zero, so it scales with the point.
            gap = progress.objective - (progress.objective - progress.gap) / worst
            row = statistics[index]
            row[OBJECTIVE], row[GAP], row[ITERATIONS] = progress.objective, gap, progress.iteration
            row[RHO], row[ROUNDING] = get_rho(progress), progress.rounding
            progress.problem_index, progress.is_started = index + 1, False
            continue

        loose_accuracy = 0.0
        if violator_count:
            count = int(clip(support_size, batch.first_size * output_count, np.inf))
            if support_size < MIN_SUPPORT_FRACTION * progress.column_count * output_count:
                diversify_scores(scores, count)
            if not _extend_working_set(batch, system, workspace, progress, count):
                statistics[index, ITERATIONS] = progress.iteration
                for later in range(index, len(statistics)):
                    statistics[later, GAP] = np.inf
                break
            if accelerator is not None and 10 * entering_count > support_size:
                loose_accuracy = (
                    0.1 * clip(worst - 1, 0.0, 1.0) * (progress.column_count < len(batch.matrix))
                )
        size = progress.column_count * output_count
        vectors = workspace.vectors[: VECTOR_COUNT * size].reshape((VECTOR_COUNT, size))
        for i in range(size):
            j = _get_index(columns, output_count, i)
            vectors[0, i] = vectors[2, i] = coef[j]
            vectors[1, i] = vectors[3, i] = correlations[j]
            workspace.terms.upper[i], workspace.terms.lower[i] = terms.upper[j], terms.lower[j]
            workspace.terms.ridge[i] = terms.ridge[j]
        _gather_groups(terms.groups, columns, output_count, size, workspace.terms.groups)
        is_warm = support_size > 0 and polish.is_promising(entering_count, support_size, 0)
        start_working_set(progress, is_warm, loose_accuracy)
        progress.is_started = True
    return False


@inner_kernel
def _get_index(columns: np.ndarray, output_count: int, index: int) -> int:
    """Return the index among all the variables of variable `index` of the working set."""
    if output_count == 1:
        return int64(columns[index])
    return int64(columns[index // output_count]) * output_count + index % output_count


@inner_kernel
def _multiply_hessian(
    matrix: np.ndarray,
    is_gram: bool,
    output_count: int,
    vector: np.ndarray,
    image: np.ndarray,
    out: np.ndarray,
) -> None:
    (count, length), width = matrix.shape, output_count
    combine_rows(matrix, width, vector, out if is_gram else image)
    if not is_gram and width == 1:
        dgemv(TRANSPOSE, length, count, 1.0, matrix, length, image, 1, 0.0, out, 1)
    elif not is_gram:
        dgemm(
            NO_TRANSPOSE, NO_TRANSPOSE, width, count, length, 1.0, image, width, matrix, length,
            0.0, out, width,
        )  # fmt: skip


@inner_kernel
def _find_violators(
    scores: np.ndarray, columns: np.ndarray, output_count: int, column_count: int
) -> tuple[float, int, int]:
    """Negate the working set's scores. Of the others, return the worst and two violator counts.

    The second omits those of infinite score.
    """
    for i in range(column_count * output_count):
        scores[_get_index(columns, output_count, i)] *= -1
    worst, count, finite_count = 1.0, 0, 0
    for j in range(len(scores)):
        worst = scores[j] if scores[j] > worst else worst
        count += scores[j] > VIOLATION
        finite_count += (scores[j] > VIOLATION) & (scores[j] < np.inf)
    return worst if count else 1.0, count, finite_count


@inner_kernel
def _extend_working_set(
    batch: Batch, system: GramSystem, workspace: _Workspace, progress: Progress, count: int
) -> bool:
    """Add about `count` variables with their Gram entries; return False if they do not fit."""
    matrix, gram, output_count = batch.matrix, system.gram, system.output_count
    columns, rows, scores = workspace.columns, workspace.rows, workspace.full_vectors[1]
    first = progress.column_count
    cutoff = find_cutoff(scores, count)
    is_full = first + count // output_count > len(columns) and len(columns) < len(matrix)
    if is_full or first * output_count > 3 * count:
        first, progress.has_polish_factor = 0, False  # most are idle: keep only those near entry
        for j in range(len(scores)):
            scores[j] = np.inf if scores[j] < -0.95 else scores[j]
    size = first
    for column in range(len(matrix)):
        if scores[column * output_count] >= cutoff:
            if size == len(columns):
                return False
            columns[size] = column
            size += 1

    length = rows.shape[1]
    for i in range(first, size):
        source = matrix[columns[i]]
        copy(source, rows[i])
        for j in range(size if batch.is_gram else 0):
            gram[i, j] = source[columns[j]]
    if not batch.is_gram:
        dgemm(
            TRANSPOSE, NO_TRANSPOSE, size, size - first, length, 1.0, rows, length, rows[first],
            length, 0.0, gram[first], gram.shape[1],
        )  # fmt: skip
    for i in range(first):
        for j in range(first, size):
            gram[i, j] = gram[j, i]
    progress.column_count, progress.factored_rho = size, 0.0
    progress.flops += 0.2 * size * (size - first) * (length + 10)
    return True


@inner_kernel
def _gather_groups(
    groups: Groups | None, columns: np.ndarray, output_count: int, size: int, out: Any
) -> None:
    """Set `out` to the groups of the working set, whose members are consecutive there too."""
    if groups is None:
        return
    group = start = 0
    while start < size:
        first = _get_index(columns, output_count, start)
        low, high = 0, len(groups.weights)
        while high - low > 1:  # a binary search for the group that begins at `first`
            middle = (low + high) // 2
            low, high = (middle, high) if groups.offsets[middle] <= first else (low, middle)
        length = int64(groups.offsets[low + 1]) - first
        for j in range(length):
            out.metric[start + j] = groups.metric[first + j]
        out.weights[group] = groups.weights[low]
        group, start = group + 1, start + length
        out.offsets[group] = start
