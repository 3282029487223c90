"""The choice of alpha for completion and factorisation, by the error on held-out entries.

Both searches start at the smallest alpha that gives a zero matrix, and halve it with warm starts.
"""

import numpy as np
from scipy import sparse

from skadmm.linalg.observed import select_entries
from skadmm.problems.matrix.alternating import (
    ProgressCallback,
    get_subproblem_settings,
    minimize_alternating,
)
from skadmm.problems.matrix.completion import Completion
from skadmm.problems.matrix.factorization import (
    Factorization,
    FactorModel,
    predict_pairs,
    reset_vanished_components,
    split_side,
)
from skadmm.solver import Settings, Trace

MAX_ALPHA_COUNT = 18  # the last alpha is about 1e-5 of the first
_TOL, _MAX_ITER = 1e-2, 200
_SWEEP_TOL, _ROW_TOL = 5e-3, 1e-3  # of the decrease in one sweep, and of the gap of each row
_MIN_IMPROVEMENT = 0.005  # relative, in the held-out error, for a smaller alpha to be preferred
_MAX_RANK_INCREASE = 5  # without such an improvement
_MAX_ERROR_RATIO = 1.02  # to the best held-out error
_FOLD_COUNT, _MIN_HELD_OUT_COUNT = 10, 500
_MAX_FACTORIZATION_FOLDS = 3


def choose_completion_alpha(
    X: np.ndarray, settings: Settings, progress: ProgressCallback
) -> tuple[float, np.ndarray]:
    """Return the best alpha for X, whose missing entries are NaN, and an estimate of Z."""
    folds = _draw_folds(np.flatnonzero(~np.isnan(X)))
    problems = [Completion(_mask_entries(X, fold)) for fold in folds]
    solutions = [problem.initialize_solution() for problem in problems]
    alpha = max(solution.dual_norm for solution in solutions) or 1.0
    settings = settings._replace(tol=_TOL, max_iter=_MAX_ITER)

    best_error, best_alpha, best_svd = np.inf, alpha, problems[0].get_svd(solutions[0])
    for _ in range(MAX_ALPHA_COUNT):
        error = 0.0
        for i, (problem, fold) in enumerate(zip(problems, folds, strict=True)):
            solutions[i] = problem.solve(alpha, solutions[i], settings, Trace())
            residual = problem.get_svd(solutions[i]).to_dense().take(fold) - X.take(fold)
            error += residual @ residual
        svd = problems[0].get_svd(solutions[0])
        if error < (1 - _MIN_IMPROVEMENT) * best_error:
            best_error, best_alpha, best_svd = error, alpha, svd
        elif len(svd.values) >= min(len(best_svd.values) + _MAX_RANK_INCREASE, *X.shape):
            break
        alpha /= 2
        progress(1)
    return best_alpha, best_svd.to_dense()


def choose_factorization_alpha(
    model: FactorModel,
    observed: sparse.csr_array,
    n_components: int,
    settings: Settings,
    rng: np.random.RandomState,
    progress: ProgressCallback,
) -> tuple[float, np.ndarray]:
    """Return the best alpha for `model`, whose own is ignored, and initial items for it."""
    folds = _draw_folds(np.arange(observed.nnz))[:_MAX_FACTORIZATION_FOLDS]
    settings = settings._replace(tol=_SWEEP_TOL, max_iter=_MAX_ITER)
    subproblem_settings = get_subproblem_settings(settings)._replace(tol=_ROW_TOL)
    problems, held_out = [], []
    for fold in folds:
        is_held_out = np.bincount(fold, minlength=observed.nnz) > 0
        training = select_entries(observed, ~is_held_out)
        problems.append(Factorization(model, training, subproblem_settings))
        held_out.append(select_entries(observed, is_held_out).tocoo())
    starts = [problem.initialize_items(n_components, rng) for problem in problems]
    initial_items, max_alphas = zip(*starts, strict=True)
    items = list(initial_items)

    alphas = max(max_alphas) / 2.0 ** np.arange(MAX_ALPHA_COUNT)
    errors, best_index, best_items = np.zeros(len(alphas)), 0, items[0]
    max_ratio = _MAX_ERROR_RATIO
    for index, alpha in enumerate(alphas):
        for i, (problem, entries) in enumerate(zip(problems, held_out, strict=True)):
            problem.model = model._replace(alpha=alpha)
            start = reset_vanished_components(items[i], initial_items[i])
            if index == 0:  # all the factors vanish, so fit the biases with a single zero factor
                start = start[:, -2:] * [0, 1]
            sweep = minimize_alternating(problem.run_sweep, (None, start), settings, window=1).sweep
            items[i] = np.pad(sweep.second, ((0, 0), (n_components + 1 - start.shape[1], 0)))
            sides = *split_side(sweep.first), *split_side(sweep.second)
            predictions = predict_pairs(model.mean, *sides, *entries.coords)
            errors[index] += np.sum((predictions - entries.data) ** 2)
        progress(1)
        if index == 0 or errors[index] < (1 - _MIN_IMPROVEMENT) * errors[best_index]:
            best_index, best_items = index, items[0]
            if index:  # past a minimum, an increase need only exceed the sampling error
                max_ratio = min(_MAX_ERROR_RATIO, 1 + sum(map(len, folds)) ** -0.5)
        elif errors[index] >= max_ratio * errors[best_index] or index > best_index + 2:
            break
    offset = 0.0
    if 0 < best_index < index:  # minimise the parabola through three errors, in log2(alpha)
        before, best, after = errors[best_index - 1 : best_index + 2]
        offset = (before - after) / (2 * max(before + after - 2 * best, abs(before - after)))
    start = reset_vanished_components(best_items, initial_items[0])
    return float(alphas[best_index] / 2**offset), start


def _draw_folds(indices: np.ndarray) -> list[np.ndarray]:
    """Return disjoint random tenths of `indices`: the fewest that hold _MIN_HELD_OUT_COUNT."""
    indices = np.random.default_rng(0).permutation(indices)
    count = min(-(-_MIN_HELD_OUT_COUNT * _FOLD_COUNT // len(indices)), _FOLD_COUNT, len(indices))
    return [indices[i::_FOLD_COUNT] for i in range(count)]


def _mask_entries(X: np.ndarray, flat_indices: np.ndarray) -> np.ndarray:
    X = X.copy()
    X.put(flat_indices, np.nan)
    return X
