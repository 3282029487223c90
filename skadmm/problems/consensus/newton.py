"""Proximal Newton steps on a model of the pooled loss, at one round for each step."""

from collections import deque
from typing import NamedTuple

import numpy as np

from skadmm.functions.terms import Terms
from skadmm.problems.consensus.models import GramModel, Model, RootModel, SecantModel
from skadmm.problems.consensus.pooled import Point, PooledLoss
from skadmm.problems.linear.proximal_newton import POLISH_ACCURACY
from skadmm.solver import Settings, Trace

_MAX_BACKTRACKS, _MAX_DOUBLINGS, _MAX_PROJECTIONS = 20, 10, 50
_WINDOW = 4  # a step must improve on the worst of this many objectives
_FIRST_RADIUS, _MIN_RADIUS = 100.0, 1.0  # of a classifier's step
_FORCING = 1e-3  # the reduction of the residual in an inexact model
_MIN_DECREASE = 1e-4  # of the objective, relative, that counts as progress
_ITERATION_LIMIT = 300  # of one model


class Solution(NamedTuple):
    """A point with its duality gap."""

    point: Point
    objective: float
    gap: float
    is_converged: bool


class NewtonSolver:
    """Minimise ``loss + terms``.

    `best` is the last converged point, or else that of least objective.
    """

    def __init__(self, loss: PooledLoss, terms: Terms, tol: float, share_gram: bool):
        self._loss, self._terms, self._tol = loss, terms, tol
        self.model: Model = GramModel(loss) if share_gram else SecantModel()
        self.best: Solution | None = None
        self._objectives: deque[float] = deque(maxlen=_WINDOW)
        self._radius, self._projected_error = _FIRST_RADIUS * loss.scaling.loss.unit, np.inf
        self._stall_count = 0  # of steps without progress

    def evaluate(self, coef: np.ndarray, neighbor: Point | None = None) -> Point:
        """Evaluate at `coef`, and update the model."""
        point = self._loss.evaluate(coef, neighbor, self.model.needs_hessian)
        self.model.observe_point(point)
        return point

    def certify(self, point: Point, is_stalled: bool = False) -> Solution:
        """Compute the gap at `point`, with more rounds if only rounding seems to keep it large."""
        loss, terms, objective = self._loss, self._terms, point.compute_objective(self._terms)
        gap, max_gap = loss.compute_gap(point, terms), loss.compute_max_gap(point, terms, self._tol)
        allowance = 16 * point.predictor_rounding + 1e4 * point.correlation_rounding
        error = np.abs(point.compute_residual(terms)).max()
        is_due = gap > max_gap and error < self._projected_error / 2
        if is_due and (is_stalled or loss.compute_gap(point, terms, allowance) <= max_gap):
            gap = min(gap, self._project_dual(point, allowance, max_gap))
            self._projected_error = error
        solution, best = Solution(point, objective, gap, gap <= max_gap), self.best
        is_lower = not best or objective < best.objective - best.is_converged * best.gap
        if is_lower or solution.is_converged:
            self.best = solution
        return solution

    def _project_dual(self, point: Point, allowance: float, max_gap: float) -> float:
        """Take Newton steps in the dual point alone, and return the least gap."""
        terms, residual = self._terms, point.compute_residual(self._terms)
        steps: list[np.ndarray] = []
        # Only correlations that must be more accurate than `allowance` need a correction.
        mask = self._tol * terms.thresholds + np.sqrt(max_gap * terms.ridge) < 10 * allowance
        mask &= (point.coef != 0) | (residual != 0) | terms.unpenalized_mask
        gap, dual, errors = np.inf, point, [np.abs(residual[mask]).max(initial=0)]
        window = 8 if isinstance(self.model, SecantModel) else 1
        while gap > max_gap and errors[-1] > 0 and len(steps) < _MAX_PROJECTIONS:
            steps.append(np.zeros(len(mask)))
            steps[-1][mask] = self.model.solve_system(mask, residual[mask])
            last, dual = dual, self._loss.project_dual(point, steps)
            if isinstance(self.model, SecantModel):
                self.model.secants.add_pair(steps[-1], last.correlations - dual.correlations)
            gap = min(gap, self._loss.compute_gap(dual, terms))
            residual = dual.compute_residual(terms)
            errors.append(np.abs(residual[mask]).max())
            is_stalled = len(errors) > window and min(errors[-window:]) > min(errors[:-window]) / 2
            if is_stalled or not dual.loss_gap <= max_gap:
                break
        return gap

    def solve(self, point: Point, settings: Settings, trace: Trace) -> Solution:
        """Step from `point` until the gap meets ``settings.tol``, or progress or iterations end."""
        loss, terms = self._loss, self._terms
        last_iteration = trace.iteration_count + settings.max_iter
        if point.compute_objective(terms) > loss.null_value * (1 + 1e-12):
            # Far from the optimum the log loss has no curvature, and a secant model is wrong.
            if isinstance(self.model, SecantModel):
                self.model = SecantModel()
            point = self.evaluate(0 * point.coef)
        last_objective = last_error = np.inf  # at the last step that made progress
        while True:  # each pass takes an iteration, makes progress, or counts as a stall
            model, remaining = self.model, last_iteration - trace.iteration_count
            limit = min(remaining, max(_ITERATION_LIMIT, trace.iteration_count * model.is_exact))
            min_iter = min(limit, 5 + trace.iteration_count // 4) * (settings.tol == 0)
            options = settings._replace(max_iter=limit, min_iter=min_iter)
            forcing = _FORCING
            if model.is_exact:
                forcing = min(settings.tol, POLISH_ACCURACY) * (1e-4 if settings.polish else 1)
            coef = model.minimize(point, terms, forcing, options, trace)
            is_interrupted = last_iteration - trace.iteration_count <= remaining - limit
            mask = (coef != 0) & ~terms.unpenalized_mask
            if isinstance(model, SecantModel) and np.array_equal(coef, point.coef) and mask.any():
                # The model's solver ignores residuals near the rounding of large coefficients.
                coef[mask] += model.solve_system(mask, point.compute_residual(terms)[mask])
                self._projected_error, self._stall_count = np.inf, self._stall_count + 10
            point = self._search_line(point, coef)

            objective = point.compute_objective(terms)
            error = np.abs(point.compute_residual(terms)).max()
            self._stall_count += 1
            if objective < last_objective * (1 - _MIN_DECREASE) or error < last_error / 2:
                last_objective, last_error = min(objective, last_objective), min(error, last_error)
                self._stall_count = 0
            stall = self._stall_count / model.max_stall_count
            solution = self.certify(point, stall >= 0.5 or isinstance(model, RootModel))
            trace.amend_last_check(objective, solution.gap)
            is_accurate = solution.gap <= loss.compute_max_gap(point, terms, settings.tol)
            is_finished = solution.is_converged and (is_accurate or stall >= 0.2)
            is_projected = self._projected_error < np.inf
            needs_qr = (is_interrupted and settings.polish) or stall or is_projected
            if trace.iteration_count >= last_iteration or (settings.tol and is_finished):
                break
            if needs_qr and settings.tol and isinstance(model, GramModel) and model.is_exact:
                self.model = RootModel(loss, point)
                self._projected_error = last_error = np.inf
            elif stall >= 1 and settings.tol:
                break
        assert self.best is not None
        return self.best

    def _search_line(self, start: Point, coef: np.ndarray) -> Point:
        """Backtrack from `coef` towards `start`, and adapt a classifier's damping."""
        terms, is_shortened = self._terms, False
        if np.array_equal(coef, start.coef) and not len(start.intercepts):
            self._stall_count += _MAX_BACKTRACKS
            return start
        self._objectives.append(start.compute_objective(terms))
        rounding = 100 * start.predictor_rounding * np.sqrt(start.loss)
        max_objective = max(self._objectives) * (1 + 1e-14) + rounding
        for _ in range(1 if self.model.is_exact else _MAX_BACKTRACKS):
            point = self.evaluate(coef, start)
            if point.compute_objective(terms) <= max_objective:
                break
            coef, is_shortened = start.coef + 0.3 * (coef - start.coef), True
        else:
            self.model.observe_point(start)
            self._stall_count += _MAX_BACKTRACKS
            return start
        if self._loss.scaling.is_quadratic:
            return point
        if point.loss < min(0.05, start.loss) and terms.unpenalized_mask.all():
            point = self._double_scores(point)
        # The log loss is nearly flat in some regions. This damping keeps the next step within the
        # radius, and it vanishes at the optimum.
        length = float(np.linalg.norm(point.coef - start.coef))
        self._radius = max(2 * length, _MIN_RADIUS) if is_shortened else min(2 * self._radius, 1e30)
        self.model.damping = float(np.linalg.norm(point.compute_residual(terms))) / self._radius
        return point

    def _double_scores(self, point: Point) -> Point:
        """Double the scores while the loss decreases, as it always does on separated classes."""
        for _ in range(_MAX_DOUBLINGS):
            doubled = point._replace(coef=2 * point.coef, intercepts=2 * point.intercepts)
            trial = self._loss.evaluate(doubled.coef, doubled, self.model.needs_hessian)
            if not trial.loss < point.loss:
                break
            self.model.observe_point(point := trial)
            if point.loss <= self._loss.compute_max_gap(point, self._terms, 0.0):
                break
        return point
