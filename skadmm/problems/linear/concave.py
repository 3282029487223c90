"""MCP and SCAD, by local linear approximation (Zou and Li, 2008).

The tangent of a concave function of ``|w|`` lies above it, so a step solves a model with a weighted
L1 penalty, and never raises the objective. A point that its own tangent reproduces is stationary.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skadmm.problems.linear.alpha_max import compute_dual_norm
from skadmm.problems.linear.gram_start import GramStart
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.linear.structure import Structure
from skadmm.problems.linear.working_set import Fit
from skadmm.solver import Settings

_PATH_RATIO, _MAX_PATH_LENGTH = 4.0, 5  # of the alphas that lead to a requested one
_PATH_ITERATIONS = 500  # for each of those, whose solution is only a start
_MEMORY = 8  # steps that Anderson acceleration mixes
_MAX_STEPS = 1000


class ConcaveSolver:
    """A `WorkingSetSolver` for a structure with `concave_terms`, given those for convex ones."""

    def __init__(
        self,
        create_solver: Callable[[Structure, Settings], Any],
        structure: Structure,
        settings: Settings,
        output_count: int,
        gram_start: GramStart | None,
    ):
        self._gram_start = gram_start
        self._create_solver, self._structure, self._settings = create_solver, structure, settings
        self._output_count, self._variables = output_count, np.zeros(len(structure.terms.upper))
        self._alpha = 0.0  # that of `_variables`

    def start_from(self, variables: np.ndarray, alpha: float) -> None:
        """Start from `variables` or, if they are zero, from the largest alpha."""
        self._variables, self._alpha = variables.copy(), alpha
        if not variables.any():
            lasso = self._structure.replace_by_l1(self._output_count)
            if self._gram_start:
                correlations = self._gram_start.compute_correlations(self._variables)
            else:
                correlations = self._create_solver(lasso, self._settings).correlations
            self._alpha = compute_dual_norm(lasso.terms, correlations)

    def solve(
        self, alphas: np.ndarray, counts: np.ndarray, uses_budget: bool = False
    ) -> Iterator[Fit]:
        """Yield the fit at each of `alphas`, on which `counts` iterations have been spent."""
        for alpha, count in zip(alphas.tolist(), counts.tolist(), strict=True):
            path = create_short_path(self._alpha, alpha)
            if self._gram_start:
                fit = self._gram_start.solve_concave(self._variables, [*path, alpha], count)
                self._variables, count, path = fit.variables, fit.iteration_count, []
            for intermediate in path:
                structure = self._linearize(self._variables, intermediate)[0]
                fit = self._solve_convex(structure, intermediate, count, count + _PATH_ITERATIONS)
                self._variables, count = fit.variables, fit.iteration_count
            self._alpha = alpha
            yield fit if self._gram_start and fit.is_converged else self._minimize(alpha, count)

    def _solve_convex(self, structure: Structure, alpha: float, count: int, limit: int) -> Fit:
        tol, limit = max(self._settings.tol / 2, MIN_TOL), min(limit, self._settings.max_iter)
        settings = self._settings._replace(tol=tol, max_iter=limit)
        solver = self._create_solver(structure, settings)
        solver.start_from(self._variables, alpha)
        return next(solver.solve(np.array([alpha]), np.array([count])))

    def _linearize(
        self, variables: np.ndarray, alpha: float
    ) -> tuple[Structure, np.ndarray, float, np.ndarray]:
        """Return the tangent structure, its slopes, and the value and magnitudes at `variables`."""
        structure, value = self._structure, 0.0
        unbounded = structure._replace(bounds=None)
        magnitudes = np.abs(
            unbounded.merge_variables(variables[None, None], self._output_count)[0][0]
        )
        slopes = np.zeros(magnitudes.shape)
        for term in structure.concave_terms:
            values, derivatives = term.evaluate(magnitudes[:, term.columns], alpha)
            slopes[:, term.columns] += derivatives
            value += values.sum()
        return structure.add_slopes(slopes)._replace(concave_terms=()), slopes, value, magnitudes

    def _minimize(self, alpha: float, count: int) -> Fit:
        settings, point, best = self._settings, self._variables, None
        accuracy = min(settings.tol, 1e-9) if settings.polish else np.inf
        history: list[tuple[np.ndarray, np.ndarray]] = []
        for _ in range(_MAX_STEPS):
            structure, slopes, value, magnitudes = self._linearize(point, alpha)
            fit = self._solve_convex(structure, alpha, count, settings.max_iter)
            _, new_slopes, new_value, new_magnitudes = self._linearize(fit.variables, alpha)
            count = fit.iteration_count
            objective = fit.objective + new_value - alpha * np.vdot(slopes, new_magnitudes)
            if best and len(history) > 1 and not objective <= best.objective * (1 + 1e-14):
                point, history = best.variables, []  # reject the extrapolation
                continue

            excess = value + alpha * np.vdot(slopes, new_magnitudes - magnitudes) - new_value
            is_tangent = excess <= max(1e-3 * settings.tol, 1e-14) * objective
            is_exact = np.abs(new_slopes - slopes).max() <= accuracy * new_slopes.max()
            is_stalled = best and len(history) < 2 and not objective < best.objective
            best = fit._replace(
                objective=objective,
                gap=fit.gap + max(excess, 0.0),
                is_converged=fit.is_converged and excess <= settings.tol / 2 * objective,
            )
            self._variables = fit.variables
            if (is_tangent and is_exact) or is_stalled or count >= settings.max_iter:
                break
            history = [*history[-_MEMORY:], (fit.variables, fit.variables - point)]
            images, steps = map(np.array, zip(*history, strict=True))
            mixture = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1])[0]
            point = images[-1] - mixture @ np.diff(images, axis=0)
        assert best is not None
        return best._replace(iteration_count=count)


def create_short_path(start: float, end: float) -> list[float]:
    """Return the descending alphas to visit between `start` and `end`."""
    count = int(
        np.clip(np.ceil(np.log(max(start / end, 1)) / np.log(_PATH_RATIO)), 1, _MAX_PATH_LENGTH)
    )
    return [end * (start / end) ** (index / count) for index in range(count - 1, 0, -1)]
