"""Proximal Newton steps on a `Subproblem`, until its certificate holds.

For least squares the model is exact, so one step suffices and any more are iterative refinement.
A solver that stops making progress is replaced by a more accurate one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skadmm.linalg.systems.choice import Form, FormChooser, can_afford_qr
from skadmm.losses.base import Expansion
from skadmm.problems.linear.gap import Certificate, DualPoint, compute_gap, project_and_certify
from skadmm.problems.linear.hessian import Hessian, create_hessian
from skadmm.problems.linear.line_search import search_line
from skadmm.problems.linear.row_solver import RowSolver
from skadmm.problems.linear.separable_solver import SeparableSolver
from skadmm.problems.linear.subproblem import Point, Solution, Subproblem
from skadmm.solver import Settings, Trace
from skadmm.solver.vectors import ROUNDING

#: The optimality residual that a polish reaches, relative to the subgradient.
POLISH_ACCURACY = 1e-9
_FORCING, _FLOAT32_FORCING = 0.02, 1e-4  # the reduction of the residual in an inexact step
_TIGHTENING = 0.03  # of the model's tolerance, when meeting it did not close the gap
_LOOSE_TOL = 1e-4  # of overlapping groups, while their working set is still changing
_SHORT_STEP = 0.2
_STALE_RATE = 0.1  # a Hessian is kept while each step reduces the residual by this much
_CHEAP_HESSIAN_TIME = 1e5  # nanoseconds
_FIRST_ITERATION_LIMIT = 250  # of one model; it doubles whenever it is reached
# A fit that needs more iterations, or more steps for its `is_quadratic`, is ill-conditioned.
_SLOW_ITERATION_COUNT, _SLOW_STEP_COUNTS = 700, {True: 6, False: 30}
_MAX_STALLS, _MAX_STEPS = 4, 300
_MAX_RATIO_TO_BEST = 10.0  # in objective and size, up to which a point gives a lower bound


@dataclass(slots=True)
class _Search:
    """The state of the steps for one alpha."""

    alpha: float
    settings: Settings
    point: Point
    best: Point
    iteration_count: int = 0
    rho: float = 0.0
    step_count: int = 0
    error: float = np.inf  # the largest scaled residual at `point`
    scale: float = 0.0  # the size of the subgradient there
    last_error: float = np.inf
    best_error: float = np.inf
    lower_bound: float = 0.0
    dual_point: DualPoint | None = None  # which proves `lower_bound`
    bound_objective: float = 0.0  # at the point that gave it
    tightening: float = 1.0
    iteration_limit: int = _FIRST_ITERATION_LIMIT
    is_solved: bool = True  # whether the last model was
    is_exact: bool = False  # whether it was the problem itself, and polished
    is_stalled: bool = False
    stall_count: int = 0

    @property
    def objective(self) -> float:
        return self.best.get_objective(self.alpha)

    @property
    def gap(self) -> float:
        return max(self.objective - self.lower_bound, 0.0)

    @property
    def remaining_count(self) -> int:
        return self.settings.max_iter - self.iteration_count


class ProximalNewton:
    """Minimise a `subproblem` at a sequence of alphas.

    Attributes
    ----------
    hessian : Hessian
        The last one used.
    recent_solutions : list of (float, ndarray)
        The last few alphas with their variables.
    """

    def __init__(
        self,
        subproblem: Subproblem,
        solver: SeparableSolver | RowSolver,
        chooser: FormChooser,
        trace: Trace | None,
    ):
        self._subproblem, self._solver, self._chooser = subproblem, solver, chooser
        self._trace, self._is_quadratic, self._damping = trace, subproblem.loss.is_quadratic, 0.0
        self.recent_solutions: list[tuple[float, np.ndarray]] = []

    @property
    def scales(self) -> np.ndarray:
        """The norm of each variable's column."""
        return self._solver.scales

    def solve(
        self, point: Point, alphas: np.ndarray, settings: Settings, reduction: float = 0.0
    ) -> list[Solution]:
        """Start from `point`. With a `reduction`, stop once the residual has fallen by that."""
        solver, solutions = self._solver, []
        if not hasattr(self, "hessian"):
            self._update_hessian(point.expansion, alphas, reduction > 0)
        takes_batch = isinstance(solver, SeparableSolver) and self._is_quadratic
        if len(alphas) == 1 or not (
            takes_batch and (solver.form is Form.DIRECT or solver.form.is_stacked)
        ):
            for alpha in alphas.tolist():
                point = self._extrapolate(point, alpha)
                solutions.append(self._minimize(_Search(alpha, settings, point, point), reduction))
                point = self._record_solution(alpha, solutions[-1])
            return solutions

        assert isinstance(solver, SeparableSolver)
        self._measure_error(last := _Search(alphas[-1], settings, point, point))
        limited = settings._replace(max_iter=min(settings.max_iter, _FIRST_ITERATION_LIMIT))
        resolution, starts = 0.1 * self._get_resolution(last), None
        if solver.form.is_stacked:
            resolution, starts = (
                (5 if solver.form is Form.INVERSE else 2) * resolution,
                self._extrapolate_linearly(point, alphas),
            )
        steps = solver.solve(point, alphas, resolution, limited, self._trace, starts)
        points = self._subproblem.take_full_steps(point.expansion, steps.coefs)
        for alpha, end, count in zip(alphas, points, steps.iteration_counts, strict=True):
            search = _Search(alpha, settings, end, end, count, steps.rho, 1)
            solutions.append(self._minimize(search, 0.0))
            self._record_solution(alpha, solutions[-1])
        return solutions

    def _record_solution(self, alpha: float, solution: Solution) -> Point:
        """Add a converged `solution` to `recent_solutions`, and return its point."""
        if solution.is_converged:
            earlier = [pair for pair in self.recent_solutions if pair[0] > alpha]
            self.recent_solutions = [*earlier[-2:], (alpha, solution.point.coef)]
        return solution.point

    def _extrapolate_linearly(self, point: Point, alphas: np.ndarray) -> np.ndarray:
        """Return the line through the last two solutions, at each of `alphas`."""
        recent = [pair for pair in self.recent_solutions if pair[0] > alphas[0]]
        if len(recent) < 2:
            return point.coef[None].repeat(len(alphas), axis=0)
        (first_alpha, first), (last_alpha, last) = recent[-2:]
        lengths = (last_alpha - alphas[:, None]) / (first_alpha - last_alpha)
        starts = last + lengths * (last - first)
        terms = self._subproblem.terms
        return starts * ((starts * last > 0) | (terms.upper + terms.lower == 0))  # stop at kinks

    def _extrapolate(self, point: Point, alpha: float) -> Point:
        """Return the polynomial in log alpha through the recent solutions, if it beats `point`."""
        subproblem, recent = self._subproblem, self.recent_solutions
        nodes = [math.log(past / alpha) for past, _ in recent]
        if len(nodes) < 2 or nodes[-1] <= 0 or subproblem.rows:
            return point
        weights = [math.prod(b / (b - a) for b in nodes if b != a) for a in nodes]
        coef = np.dot(weights, [past for _, past in recent])
        coef *= coef * recent[-1][1] > 0
        (predictor,), (intercepts,) = subproblem.follow_steps(point.expansion, coef[None])
        start = subproblem.create_point(coef, intercepts, subproblem.loss.expand(predictor))
        return start if start.get_objective(alpha) < point.get_objective(alpha) else point

    def _minimize(self, search: _Search, reduction: float) -> Solution:
        self._measure_error(search)
        search.best_error, goal, is_final = search.error, reduction * search.error, True
        while search.step_count < _MAX_STEPS:
            if search.step_count or search.remaining_count <= 0:
                is_accurate = search.error <= self._get_resolution(search)
                is_done = is_accurate or search.remaining_count <= 0
                if reduction and not is_done and (search.error <= goal or search.is_stalled):
                    is_final = False
                    break
                is_due = (
                    is_done or search.is_stalled or not search.is_solved or self._is_slow(search)
                )
                if (is_due or self._subproblem.rows) and self._check_convergence(
                    search, is_accurate, is_due
                ):
                    break
            self._take_step(search, goal)
        point = search.best if is_final else search.point
        # The next working set takes its gradient from this dual, so it must belong to `point`.
        certified = search.dual_point if is_final else None
        dual, _, multipliers = certified or (point.dual, None, self._solver.multipliers)
        statistics = self._is_converged(search), is_final, search.iteration_count, search.rho
        return Solution(point, search.objective, search.gap, *statistics, dual, multipliers)

    def _check_convergence(self, search: _Search, is_accurate: bool, may_project: bool) -> bool:
        """Raise the lower bound; return whether to stop. If progress has ended, change method."""
        settings, previous_gap = search.settings, search.gap
        may_project |= self._is_quadratic
        if self._solver.form.is_iterative and search.remaining_count > 0:
            may_project &= search.is_solved  # a projection would cost more than the next step
        gap, dual_point = self._certify(search, may_project)
        value = search.point.get_objective(search.alpha)
        bound = value * (1 - ROUNDING / 8) - gap
        # At a divergent point, the rounding of the gap can exceed the whole optimal objective.
        is_near = value <= _MAX_RATIO_TO_BEST * search.objective
        if is_near and search.point is not search.best:
            size, best_size = np.abs([search.point.coef, search.best.coef]) @ self.scales
            is_near = size <= _MAX_RATIO_TO_BEST * (
                best_size + np.sqrt(self._subproblem.null_value)
            )
        if bound > search.lower_bound and is_near:
            search.lower_bound, search.dual_point, search.bound_objective = bound, dual_point, value
        # Along a flat, unpenalised direction, a small residual does not imply a small error.
        subproblem, is_inexact = self._subproblem, search.gap > 1e-11 * search.objective
        is_flat = is_inexact and subproblem.has_free_variables and not subproblem.rows
        is_flat &= (
            self._is_quadratic and self._solver.form is Form.DIRECT and not search.stall_count
        )
        is_polished = search.is_exact or ((is_accurate or search.is_stalled) and not is_flat)
        is_polished |= not (settings.polish and search.is_solved)
        # Where a loss vanishes only at infinity, more steps would just enlarge the coefficients.
        is_polished |= not self._is_quadratic and value <= subproblem.compute_floor(search.point)
        is_enough = is_polished and search.iteration_count >= settings.min_iter
        if (is_enough and self._is_converged(search)) or search.remaining_count <= 0:
            return True

        if is_accurate or (search.is_solved and search.is_stalled):
            search.tightening *= _TIGHTENING
        search.is_stalled &= not (search.gap < 0.9 * previous_gap or settings.min_iter)
        search.stall_count = search.stall_count + 1 if search.is_stalled else 0
        if (
            (search.is_stalled or self._is_slow(search))
            and not settings.min_iter
            and self._escalate_form()
        ):
            self._update_hessian(search.point.expansion, search.alpha)
            self._measure_error(search)
            search.stall_count, search.best_error = 0, np.inf
        return search.stall_count >= _MAX_STALLS and settings.adaptive_rho and search.gap < np.inf

    def _is_slow(self, search: _Search) -> bool:
        is_adaptive = search.settings.adaptive_rho
        if is_adaptive and not search.is_solved:
            return search.iteration_count >= _SLOW_ITERATION_COUNT
        is_long = is_adaptive and search.iteration_count >= 2 * _SLOW_ITERATION_COUNT
        has_many_steps = search.step_count % _SLOW_STEP_COUNTS[self._is_quadratic] == 0
        return has_many_steps or (is_long and self._subproblem.rows is not None)

    def _take_step(self, search: _Search, goal: float) -> None:
        """Minimise the model until its residual is at most about `goal`, and search the line."""
        subproblem, settings, alpha = self._subproblem, search.settings, search.alpha
        if self._needs_new_hessian(search):
            self._update_hessian(search.point.expansion, alpha, goal > 0)
            self._measure_error(search)
        forcing = _FORCING * min(1, 10 * (search.error / (search.scale or 1.0)) ** 0.5)
        if self._is_quadratic:
            forcing = _FLOAT32_FORCING * self.hessian.is_approximate
        resolution = max(0.3 * self._get_resolution(search), forcing * search.error, goal / 2)
        options = settings._replace(
            tol=0.1 * search.tightening * settings.tol,
            max_iter=min(search.iteration_limit, search.remaining_count),
        )
        if goal and subproblem.rows and subproblem.rows.terms.groups:  # these converge slowly
            options = options._replace(tol=max(options.tol, _LOOSE_TOL), polish=False)
        steps = self._solver.solve(
            search.point, np.array([alpha]), resolution, options, self._trace
        )
        (count,), search.rho, search.is_solved = steps[1:4]
        search.iteration_count += count
        search.iteration_limit *= 1 if count < search.iteration_limit else 2
        search.step_count += 1

        search.point, length = search_line(subproblem, alpha, search.point, steps.coefs[0])
        if not self._is_quadratic and self._adapt_damping(search, length):
            self._update_hessian(search.point.expansion, alpha)
        search.last_error = search.error
        self._measure_error(search)
        search.is_exact = steps.is_exact and self._is_quadratic
        value, objective = search.point.get_objective(alpha), search.objective
        min_decrease = max(1e-3 * settings.tol * subproblem.loss.curved_fraction, 1e-15)
        has_descended = value < objective * (1 - min_decrease)
        search.is_stalled = not (has_descended or search.error < 0.7 * search.best_error)
        search.best_error = min(search.best_error, search.error)
        if value <= objective * (1 + 1e-13):
            search.best = search.point
            if search.bound_objective > _MAX_RATIO_TO_BEST * value:  # its rounding now matters
                search.lower_bound, search.dual_point = 0.0, None
        if self._trace:  # the model's value is only an estimate
            self._trace.amend_last_check(value, None)
        if isinstance(self._solver, RowSolver):
            if search.best.penalty == np.inf and search.step_count in (1, 4):
                self._solver.check_feasibility()
            if not search.error <= 1e9 * np.sqrt(search.objective + subproblem.null_value):
                search.point = search.best  # the iteration has diverged
                self._solver.restart()

    def _needs_new_hessian(self, search: _Search) -> bool:
        hessian, solver = self.hessian, self._solver
        if solver.form.is_stacked and solver.form in self._chooser.excluded_forms:
            return True
        if isinstance(solver, RowSolver) and search.alpha < solver.min_alpha:
            return True
        is_iterative = isinstance(solver, SeparableSolver) and solver.form.is_iterative
        if is_iterative and not search.is_solved:
            return True  # the chooser has learnt that iteration is slow
        if self._is_quadratic or hessian.expansion is search.point.expansion:
            return False
        is_cheap = hessian.gram is None or self._subproblem.columns.gram_time < _CHEAP_HESSIAN_TIME
        is_cheap &= len(self.recent_solutions) < 2 or not search.step_count
        return is_cheap or search.error > _STALE_RATE * search.last_error

    def _update_hessian(
        self, expansion: Expansion, alphas: np.ndarray | float, is_loose: bool = False
    ) -> None:
        self.hessian: Hessian = create_hessian(self._subproblem, expansion, self._damping)
        self._solver.set_hessian(
            self.hessian, np.atleast_1d(alphas), is_loose or not self._is_quadratic
        )

    def _measure_error(self, search: _Search) -> None:
        point, solver = search.point, self._solver
        residual = solver.compute_residual(point, search.alpha)
        subgradient = point.correlations / solver.scales - residual
        search.error = float(np.abs(residual).max())
        search.scale = float(subgradient @ subgradient / len(residual)) ** 0.5
        search.scale += 1e-4 * abs(point.expansion.value) ** 0.5

    def _get_resolution(self, search: _Search) -> float:
        """Return the residual to aim at. With a factor, the last digits cost little."""
        tol, is_cheap = search.settings.tol, self._subproblem.columns.gram_time < 1e6
        is_exact = not self.hessian.is_approximate or self._subproblem.columns.product_time < 1e5
        is_exact &= self._solver.form in (Form.DIRECT, Form.QR)
        is_factored = self._solver.form in (Form.WOODBURY, Form.INVERSE)
        is_exact |= is_factored and self._subproblem.columns.is_small
        is_cheap &= len(self.recent_solutions) < 2  # on a path, that would be one step in two
        if search.settings.polish and is_exact and (is_cheap or self._is_quadratic):
            tol = min(tol, POLISH_ACCURACY)
        return search.tightening * tol * search.scale

    def _adapt_damping(self, search: _Search, length: float) -> bool:
        """Bound the next step if the last was far too long; return whether the bound changed."""
        point, is_too_flat = search.point, not search.is_solved and self._solver.form is Form.QR
        unit = point.expansion.value / self._subproblem.loss.predictor_unit**2
        previous = self._damping
        if (length < _SHORT_STEP or is_too_flat) and point.penalty < np.inf:
            # Damping enters the scales, and through them the gap's allowance for rounding.
            self._damping = min(max(10 * self._damping, 1e-4 * unit), 1e4 * unit)
        else:
            self._damping *= 0.03 if self._damping > 1e-9 * unit else 0.0
        return self._damping != previous

    def _is_converged(self, search: _Search) -> bool:
        gap, goal = search.gap, search.settings.tol * search.objective
        return gap < np.inf and (gap <= goal or gap <= self._subproblem.compute_floor(search.best))

    def _certify(self, search: _Search, may_project: bool) -> Certificate:
        """Return the gap at the current point, with no more work than its tolerance requires."""
        goal, results = search.settings.tol * search.point.get_objective(search.alpha), []
        goal = max(goal, self._subproblem.compute_floor(search.point))
        for result in self._generate_certificates(search.point, search.alpha, goal):
            results.append(result)
            if result.gap <= goal or not (may_project and 0 < goal < np.inf):
                break
        return min(results, key=lambda result: result.gap)

    def _generate_certificates(
        self, point: Point, alpha: float, goal: float
    ) -> Iterator[Certificate]:
        """Yield certificates, from the cheapest to the most elaborate."""
        subproblem, solver, loss = self._subproblem, self._solver, self._subproblem.loss

        def project(start: Point) -> Iterator[Certificate]:
            for step in solver.create_projections(start, alpha, goal):
                yield from project_and_certify(self.hessian, self.scales, alpha, start, step, goal)

        candidate = DualPoint(point.dual, point.correlations, solver.multipliers)
        if not subproblem.has_free_variables:
            yield compute_gap(subproblem, alpha, point, candidate, None)
        yield compute_gap(subproblem, alpha, point, candidate, solver.scales)
        yield from project(point)

        # Unpenalised columns may send some samples to infinity. Their duals must then be zero.
        predictor = loss.saturate(point.expansion.predictor, goal / 30)
        if predictor is not None and subproblem.has_free_variables:
            limit = subproblem.create_point(point.coef, point.intercepts, loss.expand(predictor))
            self._update_hessian(limit.expansion, alpha)
            yield from project(limit._replace(expansion=point.expansion))
            self._update_hessian(point.expansion, alpha)

    def _escalate_form(self) -> bool:
        """Switch to the next more accurate form of the Hessian; return False if there is none."""
        chooser, solver, subproblem = self._chooser, self._solver, self._subproblem
        is_separable = isinstance(solver, SeparableSolver)
        if self.hessian.is_approximate:
            chooser.allows_float32 = False
        elif is_separable and solver.form not in (Form.DIRECT, *chooser.excluded_forms):
            chooser.exclude(solver.form)
        elif solver.form is not Form.QR and can_afford_qr(subproblem.columns, *solver.shape):
            self._solver = RowSolver(subproblem) if is_separable else solver
            self._solver.form = Form.QR
        else:
            return False
        return True
