"""The fast route of least squares with SLOPE, MCP or SCAD, on a working set's Gram matrix.

Its iterations are limited. The general solvers continue from wherever it stops.
"""

import numpy as np
from scipy.linalg import lapack

from skadmm.functions.terms import compute_entry_alphas, compute_residual, compute_value
from skadmm.linalg.design import Design
from skadmm.linalg.systems.gram import combine_rows, wrap_gram
from skadmm.losses.squared_error import SquaredError
from skadmm.problems.linear.direct import ANDERSON_MEMORY, ITERATIONS, RHO, Batch, solve_batch
from skadmm.problems.linear.least_squares import sweep_columns
from skadmm.problems.linear.screening import VIOLATION
from skadmm.problems.linear.sorted_admm import SortedQuadratic, run_sorted_admm, solve_on_clusters
from skadmm.problems.linear.structure import ConcaveTerm, Structure
from skadmm.problems.linear.working_set import Fit
from skadmm.solver import Settings, Trace
from skadmm.solver.acceleration import create_accelerator
from skadmm.solver.history import Residuals
from skadmm.solver.rho_rule import propose_rho

_FIRST_SIZE, _NARROW_SIZE, _MAX_SIZE = 128, 600, 3000  # columns in a working set
_MAX_WORKING_SETS, _MAX_STEPS = 20, 100  # for each alpha; for each working set
_INTERVAL, _MAX_ITERATIONS = 10, 1000  # between checks; for each alpha
_LOOSE_TOL = 1e-2  # of the gap, while the working set may still change
_POLISHED_TOL = 1e-11  # a larger gap may leave a cluster split
_STEP_LENGTHS = np.array([1, 0, 0.1, 0.3, 3, 10, 30])[:, None]


def has_gram_route(loss: object, structure: Structure) -> bool:
    """Tell whether `structure` is one concave term with separable ones, or SLOPE alone."""
    terms, norms = structure.terms, structure.sorted_norms
    if type(loss) is not SquaredError or structure.rows or terms.groups:
        return False
    if norms and not (terms.unpenalized_mask.all() and len(norms[0].columns) == len(terms.upper)):
        return False
    return len(norms + structure.concave_terms) == 1 and structure.columns is None


class GramStart:
    """Minimise a `structure` that `has_gram_route`, from one alpha to the next."""

    def __init__(
        self,
        design: Design,
        loss: SquaredError,
        structure: Structure,
        settings: Settings,
        trace: Trace | None,
    ):
        self._design, self._loss, self._structure = design, loss, structure
        self._settings, self._trace, self._rho = settings, trace, settings.rho or 0.3
        term = (structure.sorted_norms or structure.concave_terms)[0]
        self._scales, self._members = np.zeros(design.shape[1]), np.arange(0)
        self._scales[term.columns] = term.scales
        self._coef = np.full(design.shape[1], np.nan)

    def _move_to(self, coef: np.ndarray) -> None:
        """Evaluate the loss, the intercept and all the correlations from the data."""
        if np.array_equal(coef, self._coef):
            return
        design, loss, (support,) = self._design, self._loss, coef.nonzero()
        predictor, self._intercepts = np.zeros_like(loss.targets), loss.offsets
        if len(support):
            columns = design.take(support)
            predictor = columns.multiply(coef[None, support])
            shift = loss.estimate_intercepts(predictor) * design.has_intercept
            predictor += shift
            self._intercepts = loss.offsets + shift - columns.origin @ coef[support]
        _, self._value, dual, *_ = loss.expand(predictor)
        self._coef, self._correlations = coef, design.correlate(dual)[0]
        if len(support):  # shifted columns are more accurate
            self._correlations[support] = columns.correlate(dual)[0]

    def _select_columns(self, scores: np.ndarray, min_size: int = _FIRST_SIZE) -> bool:
        """Take the support and the highest `scores`; return False if they are too many."""
        size = max(min_size, int(1.7 * np.count_nonzero(self._coef)))
        members, scores = np.arange(len(scores)), np.where(self._coef, np.inf, scores)
        if 2 * size < len(scores):
            members = np.sort(np.argpartition(-scores, size)[:size])
        if len(members) > _MAX_SIZE:
            return False
        if not np.array_equal(members, self._members):
            self._members = members
            gram, _, targets, (_, norms) = sweep_columns(self._design, self._loss.targets, members)
            self._design.check_finite(norms)
            self._moments = gram, targets, norms
        return True

    def solve_sorted(self, coef: np.ndarray, alpha: float, count: int) -> Fit:
        """Minimise with SLOPE from `coef`, and compute the gap from the data."""
        settings, scales, is_complete = self._settings, self._scales, False
        weights = alpha * self._structure.sorted_norms[0].weights
        limit = min(settings.max_iter, count + _MAX_ITERATIONS)
        self._move_to(coef)
        for _ in range(_MAX_WORKING_SETS):
            if not (is_complete or self._select_columns(np.abs(self._correlations) / scales)):
                break
            members, coef = self._members, np.zeros(len(scales))
            is_final = is_complete or len(members) == len(scales)
            coef[members], count = self._iterate_sorted(weights, is_final, count, limit)
            self._move_to(coef)
            duals = self._correlations / scales
            inside = _compute_dual_norm(weights, duals[members])
            is_complete = _compute_dual_norm(weights, duals) <= VIOLATION * max(inside, 1)
            if (is_final and is_complete) or count >= limit:
                break
        point = self._coef * scales, self._correlations / scales, self._value
        objective, gap = _compute_sorted_gap(weights, *point)
        is_converged = gap <= self._get_sorted_tol() * objective
        statistics = objective, gap, count, self._rho, is_converged
        return Fit(self._coef, self._intercepts, *statistics, np.empty(0))

    def _get_sorted_tol(self) -> float:
        return min(self._settings.tol, _POLISHED_TOL if self._settings.polish else np.inf)

    def _iterate_sorted(
        self, weights: np.ndarray, is_final: bool, count: int, limit: int
    ) -> tuple[np.ndarray, int]:
        """Return the working set's coefficients, and an iteration count of at most `limit`."""
        settings, members, (gram, targets, norms) = self._settings, self._members, self._moments
        # The prox needs one scale for all the variables, so only the mean diagonal can be one.
        factors, size, rho = norms[:-1] / self._scales[members], len(members), self._rho
        unit = np.sqrt(np.mean(factors**2)) or 1.0
        factors = factors / unit
        scales = self._scales[members] * unit
        weights = weights[:size] / unit
        gram, targets = gram * factors * factors[:, None], targets[0] * factors
        coef = self._coef[members] * scales
        state = coef + self._correlations[members] / scales / rho
        problem = SortedQuadratic(
            wrap_gram(gram, 1), np.argsort(-np.abs(state)), np.empty(size + 1, np.intp),
            np.empty(size), targets, weights, state, *np.empty((3, size)),
        )  # fmt: skip

        def measure(coef: np.ndarray) -> tuple[float, float]:
            correlations = targets - gram @ coef
            value = (norms[-1] ** 2 - coef @ (targets + correlations)) / 2
            return _compute_sorted_gap(weights, coef, correlations, value)

        tol, factored_rho = self._get_sorted_tol() / 2 if is_final else _LOOSE_TOL, 0.0
        while count < limit:
            if rho != factored_rho:
                problem.system.factor_system(np.full(size, factored_rho := rho))
                accelerator = create_accelerator(ANDERSON_MEMORY * settings.adaptive_rho, size)
            step = min(_INTERVAL, limit - count)
            residuals = run_sorted_admm(problem, accelerator, rho, settings.relaxation, step)
            count, (objective, gap) = count + step, measure(coef := problem.b)
            if self._trace:
                self._trace.iteration_count += step
                self._trace.record_check(Residuals(*residuals), rho, objective, gap)
            if settings.polish and is_final and gap < 0.1 * _LOOSE_TOL * objective:
                polished = solve_on_clusters(problem, gram)
                if (polished_gap := measure(polished)[1]) < gap:
                    coef, gap = polished, polished_gap
            if gap <= tol * objective:
                break
            if settings.adaptive_rho:
                self._rho = rho = propose_rho(rho, residuals, count, settings.relaxation)
                state += (factored_rho / rho - 1) * (state - problem.b)
        return coef / scales + 0.0, count

    def compute_correlations(self, coef: np.ndarray) -> np.ndarray:
        """Return the negative gradient of the loss at `coef`."""
        self._move_to(coef)
        return self._correlations

    def solve_concave(self, coef: np.ndarray, alphas: list[float], count: int) -> Fit:
        """Make one step at each of `alphas`, and at the last approach a stationary point."""
        terms, scores = self._structure.replace_by_l1(1).terms, np.empty(len(coef))
        is_narrow = len(coef) <= min(self._design.shape[0], _NARROW_SIZE)
        for attempt, alpha in enumerate([*alphas[:-1], *[alphas[-1]] * _MAX_WORKING_SETS]):
            is_violated = np.zeros(len(coef), bool)
            if len(self._members) < len(coef):
                compute_entry_alphas(terms, self.compute_correlations(coef), scores)
                is_violated = (scores > VIOLATION * alpha) | (coef != 0)
                is_violated[self._members] = False
            if is_violated.any() or not len(self._members):
                if not self._select_columns(scores, len(coef) if is_narrow else _FIRST_SIZE):
                    return Fit(coef, coef[:0], np.inf, np.inf, count, 0.0, False, coef[:0])
            elif attempt >= len(alphas):
                break
            start, coef = coef[self._members], np.zeros(len(coef))
            step_count = 1 if attempt < len(alphas) - 1 else _MAX_STEPS
            coef[self._members], count = self._iterate_concave(start, alpha, step_count, count)
        return self._certify_concave(coef, alpha, count)

    def _certify_concave(self, coef: np.ndarray, alpha: float, count: int) -> Fit:
        """Accept `coef` if it minimises its tangent model to rounding, on independent columns.

        The gap is then the Newton decrement on the support.
        """
        terms, members, (gram, _, norms) = self._structure.terms, self._members, self._moments
        term = self._structure.concave_terms[0]._replace(scales=self._scales)
        (values, slopes), residual = term.evaluate(np.abs(coef), alpha), np.empty(len(coef))
        tangent = self._structure.add_slopes(slopes[None]).terms
        compute_residual(tangent, alpha, coef, self.compute_correlations(coef), residual)
        objective, gap = self._value + values.sum() + alpha * compute_value(terms, coef), 0.0
        if len(support := coef[members].nonzero()[0]):
            side = (residual[members] / norms[:-1])[support]
            factor, step, is_singular = lapack.dposv(gram[support][:, support], side)
            gap = np.inf if is_singular or factor.diagonal().min() < 1e-3 else side @ step / 2
        is_converged = gap <= 1e-20 * objective and not residual[coef == 0].any()
        statistics = objective, gap, count, self._rho, is_converged
        return Fit(coef, self._intercepts, *statistics, np.empty(0))

    def _iterate_concave(
        self, coef: np.ndarray, alpha: float, step_count: int, count: int
    ) -> tuple[np.ndarray, int]:
        """Alternate weighted lassos with Newton steps on the support."""
        settings, members, (gram, targets, norms) = self._settings, self._members, self._moments
        factors, coef = 1 / (norms[:-1] + (norms[:-1] == 0)), coef * norms[:-1]
        term = self._structure.concave_terms[0]._replace(scales=self._scales[members] * factors)
        terms = self._structure.terms.select(members).rescale(factors)
        losses, residual = norms[-1:] ** 2 / 2, np.empty(len(coef))
        batch = Batch(gram, True, 0 * coef, targets, losses, np.array([alpha]), coef[None])
        resolution = (1e-12 if settings.polish else settings.tol / 100) * norms[-1]
        is_lasso_due = True
        for step in range(step_count):
            slopes = term.evaluate(np.abs(coef), alpha)[1]
            tangent = terms._replace(upper=terms.upper + slopes, lower=terms.lower + slopes)
            combine_rows(gram, 1, coef, residual)
            compute_residual(tangent, alpha, coef, targets[0] - residual, residual)
            is_violated, remaining = np.abs(residual) > resolution, settings.max_iter - count
            if remaining <= 0 or ((step or count) and not is_violated.any()):
                break
            support = coef.nonzero()[0]
            if is_lasso_due or not settings.polish or is_violated[coef == 0].any():
                options = settings._replace(tol=0.0, max_iter=min(remaining, _MAX_ITERATIONS))
                (row,) = solve_batch(batch, tangent, options, 0.0, self._trace, resolution / 2)
                count, self._rho = count + int(row[ITERATIONS]), row[RHO]
                is_lasso_due = False
                if not settings.polish or step_count == 1 or not len(support := coef.nonzero()[0]):
                    continue
                combine_rows(gram, 1, coef, residual)
                compute_residual(tangent, alpha, coef, targets[0] - residual, residual)
            matrix = gram[support][:, support] + np.diag(alpha * terms.ridge[support])
            on_support = term._replace(scales=term.scales[support])
            # This excludes the concave term, whose slopes the Newton step evaluates itself.
            correlations = residual[support] + alpha * slopes[support] * np.sign(coef[support])
            moved = _take_newton_step(on_support, alpha, matrix, correlations, coef[support])
            is_lasso_due, coef[support] = np.array_equal(moved, coef[support]), moved
        return coef * factors + 0.0, count


def _take_newton_step(
    term: ConcaveTerm, alpha: float, hessian: np.ndarray, correlations: np.ndarray, coef: np.ndarray
) -> np.ndarray:
    """Decrease a quadratic plus `term`, keeping the signs of `coef`.

    Where the sum is not convex, the step is that of the tangent model, and may be extended.
    """
    slopes = term.evaluate(np.abs(coef), alpha)[1]
    is_curved = (slopes > 0) & (slopes < term.scales * term.strength)
    curvature = np.diag(is_curved * term.scales**2 / (term.gamma - term.knot))
    side = correlations - alpha * slopes * np.sign(coef)
    for matrix in hessian - curvature, hessian:
        _, direction, is_indefinite = lapack.dposv(matrix, side)
        if not is_indefinite:
            break
    trials = coef + _STEP_LENGTHS * direction
    trials *= trials * coef > 0
    steps = trials - coef
    values = np.vecdot(steps, steps @ hessian / 2 - correlations)
    return trials[np.argmin(values + term.evaluate(np.abs(trials), alpha)[0].sum(axis=1))]


def _compute_dual_norm(weights: np.ndarray, duals: np.ndarray) -> float:
    return (np.sort(np.abs(duals))[::-1].cumsum() / weights[: len(duals)].cumsum()).max()


def _compute_sorted_gap(
    weights: np.ndarray, coef: np.ndarray, correlations: np.ndarray, loss: float
) -> tuple[float, float]:
    """Return the objective, and its gap at the largest feasible multiple of the residuals."""
    scale = 1 / max(_compute_dual_norm(weights, correlations), 1)
    penalty = np.sort(np.abs(coef))[::-1] @ weights
    return loss + penalty, max((1 - scale) ** 2 * loss + penalty - scale * correlations @ coef, 0)
