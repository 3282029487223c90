"""The loss of all the sites' rows, and its duality gap. Each evaluation is a round."""

from collections.abc import Sequence
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from skadmm.functions.terms import Terms, compute_residual, compute_term_gap, compute_value
from skadmm.problems.consensus.scaling import Scaling
from skadmm.problems.consensus.site import Evaluation, Sites
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.solver.vectors import ROUNDING

_MAX_INTERCEPT_ROUNDS = 50


class Point(NamedTuple):
    """Variables and a dual point ``θ``, after a Newton step in the intercepts."""

    coef: np.ndarray
    intercepts: np.ndarray
    intercept_slopes: np.ndarray  # minus the derivative of the best intercepts in `coef`
    loss: float
    correlations: np.ndarray  # Bᵀθ
    loss_gap: float  # the loss's Fenchel-Young gap at θ; infinite if θ is infeasible
    predictor_rounding: float
    evaluation: Evaluation

    @property
    def correlation_rounding(self) -> float:
        """The error of each product of ``θ`` with a column of unit norm."""
        return ROUNDING / 4 * float(np.sqrt(self.evaluation.dual_mean_square))

    def compute_objective(self, terms: Terms) -> float:
        """Return the loss plus `terms`."""
        return self.loss + compute_value(terms, self.coef)

    def compute_residual(self, terms: Terms) -> np.ndarray:
        """Return the optimality residual, with zeros where it is only rounding."""
        compute_residual(terms, 1.0, self.coef, self.correlations, out := np.empty(len(self.coef)))
        return np.where(np.abs(out) > self.correlation_rounding, out, 0.0)

    def append_intercepts(self, coef: np.ndarray) -> np.ndarray:
        """Return `coef` with a linear prediction of its best intercepts."""
        return np.append(coef, self.intercepts - self.intercept_slopes @ (coef - self.coef))


class PooledLoss:
    """The sum of the sites' losses, for one problem.

    Minimising the intercepts out would take several rounds at every point. They are
    predicted instead, and the response is corrected by one Newton step, which the gap includes.
    """

    def __init__(self, sites: Sites, scaling: Scaling, target: int):
        self._sites, self.scaling, self.target = sites, scaling, target
        self.null_value = float(scaling.null_values[target])
        #: The factor from each variable to its coefficient of X.
        self.factors = scaling.factors[scaling.columns].repeat(scaling.output_count)

    def run_request(self, method: str, coef: np.ndarray, *arguments: object) -> list:
        """Call the same method on every site."""
        request = methodcaller(method, coef, self.target, *arguments)
        return self._sites.run_round([request] * len(self._sites))

    def evaluate(self, coef: np.ndarray, neighbor: Point | None, hessian: bool) -> Point:
        """Evaluate at `coef`, with intercepts that are predicted from `neighbor`."""
        for _ in range(_MAX_INTERCEPT_ROUNDS):
            full = np.append(coef, self.scaling.null_intercepts[self.target])
            full = neighbor.append_intercepts(coef) if neighbor else full
            neighbor = self.create_point(full, self.run_request("evaluate_loss", full, hessian))
            shift = np.abs(neighbor.intercepts - full[len(coef) :]).max(initial=0)
            if not shift > self.scaling.loss.max_linear_shift:
                break
        assert neighbor is not None
        return neighbor

    def project_dual(self, point: Point, steps: Sequence[np.ndarray]) -> Point:
        """Return `point` with ``θ`` moved along `steps`, which may be below its rounding."""
        full = point.append_intercepts(point.coef)
        steps = [np.append(step, -point.intercept_slopes @ step) for step in steps]
        return self.create_point(full, self.run_request("evaluate_loss", full, False, steps))

    def create_point(self, full: np.ndarray, responses: Sequence[Evaluation]) -> Point:
        """Pool the `responses` at the variables and intercepts `full`."""
        evaluation, size = Evaluation.pool(responses), self.scaling.variable_count
        loss, correlations, loss_gap = evaluation.loss, evaluation.correlations[:size], 0.0
        intercepts, slopes = full[size:], np.empty((0, size))
        if len(intercepts):
            rows, totals = evaluation.hessian[-len(intercepts) :], evaluation.correlations[size:]
            rounding = ROUNDING * np.sqrt(evaluation.dual_mean_square)
            totals = np.where(np.abs(totals) > rounding / 4, totals, 0.0)
            # The scaling keeps a separated class, whose curvature is tiny, from being truncated.
            scales = np.sqrt(rows[:, size:].diagonal())[:, None]
            system, sides = rows[:, size:] / scales / scales.T, np.c_[rows[:, :size], totals]
            if len(system) > 1:  # a common shift has no effect, so regularise the largest pivot
                system[scales.argmax(), scales.argmax()] = 2
            solution = np.linalg.lstsq(system, sides / scales, rcond=1e-14)[0] / scales
            slopes, shift = solution[:, :-1], solution[:, -1]
            distance, decrement = np.abs(shift).max(), max(shift @ totals, 0.0)
            # `excess` covers the rows whose curvature the loss overestimates.
            excess = min(distance * loss, np.sqrt(decrement * evaluation.shrinkage_cost))
            loss_gap = decrement + 1e-3 * excess
            if distance > self.scaling.loss.max_linear_shift:  # keep to where the model is valid
                ratio = 2 * distance / self.scaling.loss.unit
                shift, loss_gap = shift * np.log1p(ratio) / ratio, np.inf
            else:
                loss = max(loss - decrement / 2, 0.0)
            if np.abs(totals - rows[:, size:] @ shift).max() > 4 * rounding:
                loss_gap = np.inf
            intercepts, correlations = intercepts + shift, correlations - shift @ rows[:, :size]
        fit_size = np.abs(full).sum() + np.sqrt(2 * self.null_value)
        rounding = ROUNDING / 16 * fit_size * np.sqrt(evaluation.curvatures.max())
        loss_gap = (np.sqrt(loss_gap) + np.sqrt(evaluation.projection_cost) + rounding) ** 2
        return Point(
            full[:size], intercepts, slopes, loss, correlations, loss_gap, rounding, evaluation
        )

    def compute_gap(self, point: Point, terms: Terms, allowance: float = 0.0) -> float:
        """Return the gap at the best feasible multiple of ``θ``.

        Where a penalty bounds a correlation, its rounding counts against the gap. Elsewhere only
        zero is feasible, and the rounding counts as zero. With an `allowance`, by which every
        correlation may be wrong, the result is only an estimate.
        """
        coef, dual, rounding = point.coef, point.correlations, point.correlation_rounding
        slopes = np.where(np.signbit(dual), terms.lower, terms.upper) + terms.group_thresholds
        # A penalty below the rounding is ignored, unless only a huge column makes it that small.
        is_bounded = slopes > 1e4 * rounding * np.minimum(1e6 * self.factors, 1)
        errors = np.where(is_bounded | (terms.ridge > 0), 0.0, 4 * rounding) + allowance
        margins = rounding * (errors == 0)
        dual, (residual, scratch) = dual + np.copysign(margins, dual), np.empty((2, len(coef)))
        compute_residual(terms, 1.0, coef, dual, residual)
        value, scale, linear, square = compute_term_gap(
            terms, 1.0, coef, dual, residual, errors, scratch
        )
        gap = value + scale * (linear + 2 * margins @ np.abs(coef) + scale * square)
        root = (1 - scale) * np.sqrt(point.evaluation.shrinkage_cost) + np.sqrt(point.loss_gap)
        is_projected = point.evaluation.projection_cost and not self.scaling.is_quadratic
        if is_projected or self.scaling.loss.name == "huber":  # its gap is linear in 1 − scale
            root = np.inf
        gap += min(root**2, (1 - scale) * point.evaluation.loss + point.loss_gap)  # by convexity
        return max(gap, 0.0) if gap < point.loss + value else point.loss + value

    def compute_max_gap(self, point: Point, terms: Terms, tol: float) -> float:
        """Return the gap that meets `tol`, or below which the fit is perfect."""
        floor = MIN_TOL * self.null_value
        if self.scaling.is_quadratic:
            floor = np.clip((16 * point.predictor_rounding) ** 2, 1e-9 * floor, floor)
        objective = point.compute_objective(terms)
        return objective if objective <= floor else max(tol, MIN_TOL) * objective


def measure_null_models(sites: Sites, scaling: Scaling) -> None:
    """Fit the intercepts alone, and store them in `scaling` with their loss and curvature."""
    points = [
        PooledLoss(sites, scaling, target).evaluate(np.zeros(scaling.variable_count), None, False)
        for target in range(scaling.loss.problem_count)
    ]
    scaling.null_intercepts = np.array([point.intercepts for point in points])
    scaling.null_values = np.array([point.loss for point in points])
    scaling.curvature = float(np.mean([point.evaluation.curvatures for point in points]))
