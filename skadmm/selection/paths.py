"""What the selection methods share: paths with a size limit, parallel tasks and the final fit."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from joblib.parallel import ThreadingBackend, effective_n_jobs, get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from skadmm.estimators.base import LIBRARY_DIRECTORIES, warn_unconverged
from skadmm.estimators.linear import LinearModel
from skadmm.estimators.path_segments import concatenate_fits, iterate_path, slice_fits
from skadmm.problems.linear.problem import Fits
from skadmm.solver import Settings

_MIN_THREADED_SIZE = 2**20  # below this many values in a task, the GIL serialises the tasks


def require_linear_model(owner: Any) -> None:
    """Raise a TypeError unless ``owner.estimator`` is a linear model of this package."""
    if not isinstance(owner.estimator, LinearModel):
        raise TypeError(
            f"estimator must be a linear model of skadmm; got {owner.estimator!r}. "
            f"Put {type(owner).__name__} inside a Pipeline, or use GridSearchCV around one."
        )


def count_nonzero_columns(estimator: Any, fits: Fits) -> np.ndarray:
    """Return the number of columns in each solution, without the offset."""
    return fits.coefs.any(axis=1).sum(axis=1) - (estimator.offset_column is not None)


def solve_path_while(
    problem: Any, alphas: np.ndarray, settings: Settings, is_allowed: Callable[[Fits], np.ndarray]
) -> Fits:
    """Return the part of the path that precedes the first solution that is not allowed."""
    segments = []
    for fits in iterate_path(problem, alphas, settings):
        if not (mask := is_allowed(fits)).all():
            segments.append(slice_fits(fits, slice(mask.argmin())))
            break
        segments.append(fits)
    return concatenate_fits(segments)


def run_tasks(
    tasks: Sequence[partial], n_jobs: int | None, size: int, is_streamed: Any
) -> Iterable:
    """Return the results of `tasks`, each of which works on about `size` values."""
    backend = get_active_backend(prefer="threads")[0]
    if isinstance(backend, ThreadingBackend) and (
        size < _MIN_THREADED_SIZE or effective_n_jobs(n_jobs) == 1
    ):
        return (task() for task in tasks)
    return_as = "generator" if is_streamed and backend.supports_return_generator else "list"
    parallel = Parallel(n_jobs, prefer="threads", return_as=return_as)
    return parallel(delayed(task.func)(*task.args) for task in tasks)


def reuse_solution(solve: Callable[..., Fits], solution: Fits | None) -> Callable[..., Fits]:
    """Return `solve`, changed to record its history but return `solution`, if there is one.

    Where the optimum is not unique, another solve could have another support.
    """

    def solve_from_solution(alphas: np.ndarray, _: Any, *arguments: Any) -> Fits:
        assert solution is not None
        fits = solve(alphas, solution.coefs[0], *arguments)
        return solution._replace(n_iters=solution.n_iters + fits.n_iters)

    return solve if solution is None else solve_from_solution


def compress_path(grid: np.ndarray, fits: Fits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the alphas, the columns that are ever non-zero, and their coefficients, for plots."""
    columns = np.flatnonzero(fits.coefs.any(axis=(0, 1)))
    return grid[: len(fits.coefs)], columns, fits.coefs[..., columns]


def warn_if_smallest(grid: np.ndarray, index: int) -> None:
    """Warn if the chosen ``grid[index]`` is the last alpha."""
    if 0 < index == len(grid) - 1 and grid[index] > 0:
        warnings.warn(
            f"The best alpha, {grid[index]:.3g}, is the smallest on the grid, so a smaller one "
            "may be better still. Lower eps, or pass smaller alphas.",
            skip_file_prefixes=LIBRARY_DIRECTORIES,
        )


def get_status(fits: Fits) -> np.ndarray:
    """Return what `warn_if_any_unconverged` needs, with a column for each solution."""
    return np.reshape([fits.converged, fits.gaps, fits.objectives, fits.n_iters], (4, -1))


def warn_if_any_unconverged(owner: Any, statuses: list[np.ndarray], settings: Settings) -> None:
    """Emit one ConvergenceWarning for all the `statuses`, if any solution did not converge."""
    converged, gaps, objectives, counts = np.hstack(statuses)
    warn_unconverged(
        type(owner).__name__, converged > 0, gaps, objectives, settings, n_iters=counts
    )
