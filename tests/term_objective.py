"""The objective of `ADMMRegressor` or `ADMMClassifier`, read from the parameters of its terms.

Columns go by index, weights are arrays, and `bounds` is a pair.
"""

import cvxpy as cp
import numpy as np
from objectives import Objective, convert_to_dense, get_limits, solve_cvxpy
from scipy import stats
from scipy.optimize import LinearConstraint
from scipy.special import xlogy
from sklearn.base import is_classifier

import skadmm
from skadmm.constraints import MonotoneConstraint, SumConstraint
from skadmm.penalties import (
    FusedPenalty,
    GeneralizedPenalty,
    GroupPenalty,
    L1Penalty,
    L2Penalty,
    MCPPenalty,
    SCADPenalty,
    SlopePenalty,
)


def _convert_to_list(value):
    return (
        list(value.values())
        if isinstance(value, dict)
        else value
        if isinstance(value, list)
        else [value]
    )


def _select_rows(term, width):
    """Return the matrix that selects the columns of `term` from the coefficients."""
    return np.eye(width)[slice(None) if term.columns is None else list(term.columns)]


def _convert_constraint(constraint, width):
    if isinstance(constraint, MonotoneConstraint):
        differences = np.diff(_select_rows(constraint, width), axis=0)
        return LinearConstraint(differences if constraint.increasing else -differences, lb=0)
    if isinstance(constraint, SumConstraint):
        lower = -np.inf if constraint.lower is None else constraint.lower
        upper = np.inf if constraint.upper is None else constraint.upper
        return LinearConstraint(_select_rows(constraint, width).sum(axis=0), lower, upper)
    return constraint


def _get_members(term, width):
    """Return the columns of each group, given a block size, labels or lists."""
    columns = _select_rows(term, width).argmax(axis=1)
    labels = np.arange(len(columns)) // term.groups if np.isscalar(term.groups) else term.groups
    if not np.isscalar(labels[0]):
        return [list(group) for group in labels]
    return [columns[np.equal(labels, label)] for label in np.unique(labels)]


class TermObjective(Objective):
    """Takes the loss from the preset that has it, and the rest from the terms."""

    def __init__(self, estimator, X, y, sample_weight=None):
        if is_classifier(estimator):
            preset = skadmm.ADMMLogisticRegression(class_weight=estimator.class_weight)
        elif estimator.loss == "quantile":
            preset = skadmm.ADMMQuantileRegressor(quantile=estimator.quantile)
        else:
            preset = skadmm.ADMMLasso()
        shared = "alpha", "fit_intercept", "standardize"
        preset.set_params(**{name: getattr(estimator, name) for name in shared})
        super().__init__(preset, X, y, sample_weight)

        width = self.X.shape[1]
        constraints = _convert_to_list(estimator.constraints or [])
        constraints = [_convert_constraint(item, width) for item in constraints]
        constrained = skadmm.ADMMConstrainedLasso(bounds=estimator.bounds, constraints=constraints)
        self.limits = get_limits(constrained, width)
        self.rows, self.ridge, self.group_terms = np.zeros((1, width)), np.zeros(width), []
        for term in _convert_to_list(estimator.penalty):
            self._add_term(term, _select_rows(term, width))

    def _add_term(self, term, selector):
        if isinstance(term, GroupPenalty):
            members = _get_members(term, selector.shape[1])
            weights = np.sqrt([*map(len, members)]) if term.weights is None else term.weights
            self.group_terms.append((members, term.strength * np.array(weights), term.overlap))
            return
        if isinstance(term, GeneralizedPenalty):
            rows = convert_to_dense(term.matrix) @ selector
        elif isinstance(term, FusedPenalty):
            rows = np.diff(selector, axis=0)
            if term.edges is not None:
                rows = np.diff(np.eye(selector.shape[1])[np.array(term.edges)], axis=1)[:, 0]
            rows = rows if term.weights is None else np.array(term.weights)[:, None] * rows
        else:
            weights = np.ones(len(selector)) if term.weights is None else np.array(term.weights)
            self.is_excluded |= np.isinf(weights) @ selector > 0
            weights = np.nan_to_num(weights, posinf=0)
            ratio = {L1Penalty: 1, L2Penalty: 0}.get(type(term), vars(term).get("l1_ratio"))
            self.ridge += term.strength * (1 - ratio) * weights @ selector
            rows = ratio * weights[:, None] * selector
        self.rows = np.vstack([self.rows, term.strength * rows[rows.any(axis=1)]])

    def _build_penalty(self, coef, factor=1.0):
        w, definition = cp.multiply(factor * self.scale[None], coef), []
        total = cp.sum(cp.abs(w @ self.rows.T))
        if self.ridge.any():
            total += cp.sum_squares(cp.multiply(np.sqrt(self.ridge / factor)[None], w)) / 2
        for members, weights, overlap in self.group_terms:
            if overlap != "latent":
                total += weights @ cp.hstack([cp.norm(w[:, group], "fro") for group in members])
            elif w.is_constant():
                size = abs(w.value).max() or 1.0
                total += size * solve_cvxpy(*_define_latent_norm(w.value / size, members, weights))
            else:
                norm, definition = _define_latent_norm(w, members, weights)
                total += norm
        return total, definition

    def rounding(self, coef, intercept):
        errors = 4 * np.finfo(coef.dtype).eps * abs(np.atleast_2d(coef)) * self.scale
        kinks = self.params["alpha"] * np.sum(errors @ abs(self.rows.T))
        return super().rounding(coef, intercept) + kinks


class LossObjective(TermObjective):
    """Adds the Huber, Tweedie and hinge losses, and an offset. It fits a single output."""

    def __init__(self, estimator, X, y, sample_weight=None, offset=0.0):
        self.loss, self.offset = estimator.loss, np.reshape(offset, (-1, 1))
        self.delta = getattr(estimator, "delta", None)
        powers = {"poisson": 1, "gamma": 2, "tweedie": getattr(estimator, "power", None)}
        self.power = powers.get(self.loss)
        super().__init__(estimator, X, y, sample_weight)
        self.has_kinked_loss |= self.loss == "hinge"

    def _get_target_units(self):
        return 0.0, 1.0

    def _compute_losses(self, scores):
        y, power = self.y, self.power
        if self.loss == "huber":
            return cp.huber(y - scores, self.delta) / 2
        if power is None:
            deficits = cp.pos(1 - cp.multiply(2 * y - 1, scores))
            return deficits if self.loss == "hinge" else cp.square(deficits)
        if power == 1:
            return cp.exp(scores) - cp.multiply(y, scores) + xlogy(y, y) - y
        if power == 2:
            return scores - np.log(y) + cp.exp(np.log(y) - scores) - 1
        a, b = 2 - power, 1 - power
        scores_of_positive = cp.multiply(y > 0, scores)  # avoids 0 · inf where y = 0
        return (
            cp.exp(a * scores) / a
            - cp.multiply(y, cp.exp(b * scores_of_positive)) / b
            + y**a / (a * b)
        )

    def _build_loss(self, scores, targets):
        if self.loss in ("squared_error", "quantile", "log_loss"):
            return super()._build_loss(scores + self.offset, targets)
        rows = np.flatnonzero(self.row_weights)  # the others may overflow
        return cp.sum(self.row_weights[rows] @ self._compute_losses(scores + self.offset)[rows])


def compute_derivatives(term, magnitudes, alpha):
    level = alpha * term.strength
    if isinstance(term, MCPPenalty):
        return np.maximum(level - magnitudes / term.gamma, 0)
    return np.clip((term.gamma * level - magnitudes) / (term.gamma - 1), 0, level)


def get_slope_weights(term, count):
    default = stats.norm.isf(np.arange(1, count + 1) * term.fdr / 2 / count)
    return term.strength * (default if term.weights is None else np.array(term.weights))


class TangentObjective(LossObjective):
    """Adds SLOPE, and the tangents of MCP and SCAD at `coef`, which is optimal if stationary."""

    def __init__(self, model, X, y, sample_weight, coef):
        self.coef, self.sorted_norms, self.slopes = np.atleast_2d(coef), [], 0.0
        super().__init__(model, X, y, sample_weight)

    def _add_term(self, term, selector):
        alpha = self.params["alpha"]
        if isinstance(term, SlopePenalty):
            self.sorted_norms.append((selector, get_slope_weights(term, len(selector))))
        elif isinstance(term, (MCPPenalty, SCADPenalty)):
            derivatives = compute_derivatives(term, abs(self.coef * self.scale), alpha)
            self.slopes = self.slopes + derivatives * selector.sum(axis=0) / alpha
        else:
            super()._add_term(term, selector)

    def _build_penalty(self, coef, factor=1.0):
        total, definition = super()._build_penalty(coef, factor)
        magnitudes = cp.abs(cp.multiply(factor * self.scale[None], coef))
        if np.any(self.slopes):
            total += cp.sum(cp.multiply(self.slopes, magnitudes))
        for selector, weights in self.sorted_norms:
            total += sum(cp.dotsort(selector @ row, weights) for row in magnitudes)
        return total, definition


def iterate_risk_sets(y, weights, ties):
    """Yield the weight of each event's term, and the factors on exp(η) in its risk set."""
    events, times = (y[:, 0] > 0) & (weights > 0), y[:, 1]
    for time in np.unique(times[events]):
        is_tied = events & (times == time)
        for fraction in np.arange(is_tied.sum()) / is_tied.sum() * (ties == "efron"):
            yield weights[is_tied].mean(), weights * ((times >= time) - fraction * is_tied)


class CoxObjective(TangentObjective):
    """Minus the log partial likelihood, less its infimum over all predictors."""

    def __init__(self, model, X, y, sample_weight, coef):
        shared = "alpha", "penalty", "bounds", "constraints", "standardize"
        regressor = skadmm.ADMMRegressor(**{name: getattr(model, name) for name in shared})
        super().__init__(regressor, X, y[:, 0], sample_weight, coef)
        risk_sets = iterate_risk_sets(y, self.row_weights, model.ties)
        self.event_weights, self.risk_factors = map(np.array, zip(*risk_sets, strict=True))
        is_event = (y[:, 0] > 0) & (self.row_weights > 0)
        is_tied = is_event & (y[:, 1] == np.sort(y[is_event, 1])[:, None])
        self.risk_factors /= (self.risk_factors * is_tied).sum(axis=1, keepdims=True)

    def __call__(self, coef, intercept):
        return super().__call__(coef, -coef @ self.means)

    def _build_loss(self, scores, targets):
        # Each risk set is padded with copies of its last row, which share that row's factor.
        is_at_risk = self.risk_factors > 0
        indices = np.arange(len(targets)) * is_at_risk
        indices = np.where(is_at_risk, indices, indices.max(axis=1, keepdims=True))
        copy_counts = (indices[:, :, None] == indices[:, None]).sum(axis=2)
        logs = np.log(np.take_along_axis(self.risk_factors, indices, 1) / copy_counts)
        padded = cp.reshape(scores[indices.ravel(), 0], indices.shape, order="C")
        event_scores = (self.row_weights * targets[:, 0]) @ scores[:, 0]
        return self.event_weights @ cp.log_sum_exp(padded + logs, axis=1) - event_scores


def _define_latent_norm(w, members, weights):
    """Return the sum of the norms of one vector for each group, and that they add up to `w`."""
    columns = np.concatenate(members)
    covered, parts = np.unique(columns), cp.Variable((w.shape[0], len(columns)))
    bounds = np.cumsum([0, *map(len, members)])
    norms = [cp.norm(parts[:, bounds[i] : bounds[i + 1]], "fro") for i in range(len(members))]
    return weights @ cp.hstack(norms), [parts @ (columns[:, None] == covered) == w[:, covered]]
