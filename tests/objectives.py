"""The objective of any linear model, read from its parameters, and CVXPY's optimum of it."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.optimize import LinearConstraint

from skadmm import ADMMLogisticRegression, ADMMMultiTaskLasso


def solve_cvxpy(objective, constraints=()):
    """Set the variables to a minimiser, at the tightest tolerance that the solver meets."""
    problem = cp.Problem(cp.Minimize(objective), constraints)
    for tol, step in (1e-12, 0.99), (1e-10, 0.8), (1e-8, 0.5):
        limits = {"tol_gap_abs": tol / 100, "tol_gap_rel": 10 * tol, "tol_feas": tol}
        with suppress(cp.SolverError):
            problem.solve(cp.CLARABEL, max_step_fraction=step, **limits)
            if problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
                return objective.value
    raise cp.SolverError("CVXPY found no solution.")


def convert_to_dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def _get_members(groups, width):
    """Return the columns of each group, given a block size, labels or lists."""
    if np.isscalar(groups):
        groups = np.arange(width) // groups
    if np.isscalar(groups[0]):
        return [np.flatnonzero(np.equal(groups, label)) for label in np.unique(groups)]
    return groups


def _compute_group_norms(w, members):
    """Return the norms of groups of columns as one expression, which compiles quickly."""
    padded = np.full((len(members), max(map(len, members))), w.shape[1])
    for row, group in zip(padded, members, strict=True):
        row[: len(group)] = group
    columns = cp.hstack([w, np.zeros((w.shape[0], 1))])[:, padded.ravel()]
    return cp.norm(cp.reshape(columns, (-1, len(members)), order="F"), axis=0)


def get_limits(estimator, width):
    """Return a matrix, and the limits on its product with the coefficients. Bounds come first."""
    params = estimator.get_params()
    lower, upper = params.get("bounds") or (0 if params.get("positive") else None, None)
    sides = -np.inf if lower is None else lower, np.inf if upper is None else upper
    others = params.get("constraints") or []
    parts = [
        LinearConstraint(np.eye(width), *sides),
        *(others if isinstance(others, list) else [others]),
    ]
    return [np.concatenate([getattr(part, name) for part in parts]) for name in ("A", "lb", "ub")]


class Objective:
    """A model's objective on some data. Class labels count from 0; groups go by index."""

    def __init__(self, estimator, X, y, sample_weight=None):
        self.params = params = estimator.get_params()
        self.X, self.is_classifier = (
            convert_to_dense(X),
            isinstance(estimator, ADMMLogisticRegression),
        )
        (n, p), self.has_kinked_loss = self.X.shape, "quantile" in params
        weights = np.ones(n) if sample_weight is None else np.asarray(sample_weight, float)
        if params.get("class_weight") == "balanced":
            weights = weights / np.bincount(y, weights)[y]
        self.row_weights = weights / weights.sum()
        if self.is_classifier:  # indicators, of the second class alone if there are two
            self.y = np.eye(np.max(y) + 1)[y][:, int(np.max(y) == 1) :]
        else:
            self.y = np.asarray(y, float).reshape(n, -1)

        means, deviations = self._compute_moments(self.X)
        self.means = means * params["fit_intercept"]
        self.scale = np.where(params["standardize"] & (deviations > 0), deviations, 1.0)
        groups = 1 if isinstance(estimator, ADMMMultiTaskLasso) else params.get("groups")
        self.members = None if groups is None else _get_members(groups, p)
        self.is_excluded = np.zeros(p, bool)
        self.factors = self._get_weights("penalty_weights", np.arange(p)[:, None])
        self.D, self.limits = self._build_penalty_matrix(p), get_limits(estimator, p)

    def _compute_moments(self, columns):
        first = columns[self.row_weights.argmax()]  # so that a constant is exactly its own mean
        means = first + self.row_weights @ (columns - first)
        return means, np.sqrt(self.row_weights @ (columns - means) ** 2)

    def _get_weights(self, name, members):
        """Return the finite weights of a parameter, and note the columns that it bans."""
        if (weights := self.params.get(name)) is None:
            return np.sqrt([len(group) for group in members])
        for weight, group in zip(weights, members, strict=True):
            self.is_excluded[group] |= np.isinf(weight)
        return np.nan_to_num(np.array(weights, float), posinf=0)

    def _build_penalty_matrix(self, p):
        """Return D for a penalty of the form ``‖Dw‖₁``."""
        params, identity = self.params, np.eye(p)
        if "edges" in params:
            edges, ratio = params["edges"], params["l1_ratio"]
            heads, tails = (np.arange(p - 1), np.arange(1, p)) if edges is None else edges.T
            return np.vstack([ratio * identity, (1 - ratio) * (identity[heads] - identity[tails])])
        return (
            None
            if params.get("penalty_matrix") is None
            else convert_to_dense(params["penalty_matrix"])
        )

    def _build_penalty(self, coef, factor=1.0):
        """Return `factor` times the penalty, and the constraints that define it.

        The factor goes inside the norms, so that the solver's auxiliary variables are well scaled.
        """
        w, ratio = cp.multiply(factor * self.scale[None], coef), self.params.get("l1_ratio")
        if self.D is not None:
            return cp.sum(cp.abs(w @ self.D.T)), []
        weighted, definition = cp.multiply(self.factors[None], w), []
        if self.members is None:
            ratio = 1.0 if ratio is None else ratio
            rest = cp.sum_squares(cp.multiply(np.sqrt(self.factors / factor)[None], w)) / 2
        else:
            ratio, parts, members = ratio or 0.0, weighted, self.members
            strengths = self._get_weights("group_weights", members)
            if self.params.get("overlap") == "latent" and self._is_free(w, strengths):
                strengths = 0 * strengths  # a solver's 1e-12 for this zero grows with alpha
            elif self.params.get("overlap") == "latent":
                columns = np.concatenate(members)
                parts = cp.Variable((1, len(columns)))
                definition = [parts @ np.eye(w.size)[columns] == w]
                members = np.split(np.arange(parts.size), np.cumsum([*map(len, members)])[:-1])
            rest = strengths @ _compute_group_norms(parts, members)
        terms = (ratio, cp.sum(cp.abs(weighted))), (1 - ratio, rest)
        return sum(share * term for share, term in terms if share), definition

    def _is_free(self, w, strengths):
        """Tell whether `w` is a constant that the groups of weight zero cover."""
        covered = {j for k in np.flatnonzero(strengths == 0) for j in self.members[k]}
        return w.is_constant() and covered.issuperset(np.flatnonzero(w.value))

    def _build_loss(self, scores, targets):
        if self.is_classifier and targets.shape[1] == 1:
            return cp.sum(self.row_weights @ cp.logistic(cp.multiply(1 - 2 * targets, scores)))
        if self.is_classifier:
            true_scores = cp.sum(cp.multiply(targets, scores), axis=1)
            return self.row_weights @ (cp.log_sum_exp(scores, axis=1) - true_scores)
        residuals = targets - scores
        if (quantile := self.params.get("quantile")) is not None:
            return cp.sum(self.row_weights @ (cp.abs(residuals) / 2 + (quantile - 0.5) * residuals))
        return cp.sum_squares(cp.multiply(np.sqrt(self.row_weights)[:, None], residuals)) / 2

    def assert_feasible(self, coef):
        """Require bounds and bans to hold exactly, and other constraints to rounding."""
        coef, (A, lower, upper) = np.atleast_2d(coef), self.limits
        slack = (1e-9 + 1e-13 * abs(coef) @ abs(A.T)) * (np.arange(len(A)) >= coef.shape[1])
        assert (coef @ A.T >= lower - slack).all()
        assert (coef @ A.T <= upper + slack).all()
        assert not coef[:, self.is_excluded].any()

    def __call__(self, coef, intercept):
        coef = np.atleast_2d(coef).astype(float)
        scores = self.X.astype(np.longdouble) @ coef.T + intercept
        if self.is_classifier and len(coef) > 1:  # a common shift would cancel in the loss
            scores -= scores.max(axis=1, keepdims=True)
        penalty, definition = self._build_penalty(cp.Constant(coef))
        if definition:  # the latent norm, which is a minimum itself
            free = np.zeros(coef.shape)  # these may dwarf the others, and spoil CVXPY's accuracy
            for k in np.flatnonzero(np.equal(self.params["group_weights"], 0)):
                free[:, self.members[k]] = coef[:, self.members[k]]
            size = abs((coef - free) * self.scale).max()
            value = size * solve_cvxpy(*self._build_penalty(cp.Constant((coef - free) / size)))
            value += self._build_penalty(cp.Constant(free))[0].value
        else:
            value = penalty.value
        return float(
            self._build_loss(cp.Constant(scores.astype(float)), self.y).value
            + self.params["alpha"] * value
        )

    def rounding(self, coef, intercept):
        """Return what an optimum can lose by being stored in its dtype, or by fitting perfectly."""
        errors = 4 * np.finfo(coef.dtype).eps * abs(np.atleast_2d(coef)).astype(float)
        offset = 4 * np.finfo(np.asarray(intercept).dtype).eps * abs(intercept)
        power = 1 if self.has_kinked_loss else 2
        loss = np.sum(self.row_weights @ (abs(self.X) @ errors.T + offset) ** power)
        kinks = 0 if self.D is None else np.sum(errors * self.scale @ abs(self.D.T))
        return loss + self.params["alpha"] * kinks + 1e-12 * self._get_target_units()[1] ** power

    def _get_target_units(self):
        """Return an origin and a unit for the scores."""
        if self.is_classifier:
            return 0.0, 1.0
        origin = self._compute_moments(self.y)[0] * self.params["fit_intercept"]
        return origin, np.sqrt(np.sum(self.row_weights @ (self.y - origin) ** 2)) or 1.0

    def optimum(self):
        """Return the objective at CVXPY's solution."""
        for value in self.iterate_upper_bounds(self.create_diagonal_bases()):
            return value
        pytest.skip("CVXPY found no feasible point.")

    def create_diagonal_bases(self):
        """Unit columns suit the loss, but can make the solver overlook a violated constraint."""
        norms = np.sqrt(self.row_weights @ (self.X - self.means) ** 2)
        return [np.diag(np.where(norms > 0, norms, 1) ** -power) for power in (1, 0.5, 0)]

    def create_whitening_basis(self):
        """Return the basis in which X, stacked on the penalty's scales, is orthonormal."""
        unit = 1 if self.has_kinked_loss else self._get_target_units()[1]
        rows = np.sqrt(self.row_weights)[:, None] * (self.X - self.means)
        penalty_rows = np.diag(self.params["alpha"] / unit * self.scale)
        factor = np.linalg.qr(np.vstack([rows, penalty_rows]), "r")
        return linalg.solve_triangular(factor, np.eye(len(factor)))

    def iterate_upper_bounds(self, bases):
        """Yield the objective at CVXPY's solution in each of `bases`, if that is feasible."""
        A, lower, upper = self.limits
        for basis in bases:
            with suppress(cp.SolverError):
                coef, intercept = self._solve(basis)
                violation = np.maximum(lower - coef @ A.T, coef @ A.T - upper).max()
                if violation <= 1e-11 * abs(coef).max() + 1e-12 * (basis.diagonal() == 1).all():
                    yield self(coef, intercept)

    def _solve(self, basis):
        """Return CVXPY's solution, found in the variables u of ``coef = basis @ u``."""
        (origin, unit), width = self._get_target_units(), len(basis)
        design = ((self.X.astype(np.longdouble) - self.means) @ basis).astype(float)
        u, offset = cp.Variable((self.y.shape[1], width)), cp.Variable((1, self.y.shape[1]))
        ones = np.full((len(design), 1), float(self.params["fit_intercept"]))
        loss = self._build_loss(design @ u.T + ones @ offset, (self.y - origin) / unit)

        factor = self.params["alpha"] / unit ** (1 if self.has_kinked_loss else 2)
        penalty, constraints = self._build_penalty(
            u @ sparse.csr_array(unit * basis.T), factor or 1.0
        )
        A, lower, upper = self.limits
        sizes = np.linalg.norm(A @ basis, axis=1)
        for sign, side in (-1, lower), (1, upper):
            if (rows := np.isfinite(side) & (sizes > 0)).any():
                gaps = (A @ basis)[rows] @ u.T - side[rows, None] / unit
                constraints.append(cp.multiply(sign / sizes[rows, None], gaps) <= 0)
        if len(excluded := basis[self.is_excluded]):
            constraints.append(excluded / abs(excluded).max(axis=1, keepdims=True) @ u.T == 0)
        solve_cvxpy(loss + (factor > 0) * penalty, constraints)

        coef = np.array([self._restore_feasibility(row, basis) for row in unit * u.value @ basis.T])
        shift = coef @ self.means.astype(np.longdouble)
        return coef, origin + unit * offset.value[0] * ones[0] - shift

    def _restore_feasibility(self, coef, basis):
        """Project `coef`, in the metric of `basis`, on the constraints that it violates."""
        (A, lower, upper), is_active = self.limits, False
        for _ in range(10):
            corrections = (A @ coef).clip(lower, upper) - A @ coef
            is_active |= corrections != 0
            rows = A[is_active] @ basis
            sizes = np.linalg.norm(rows, axis=1)
            step = np.linalg.lstsq(rows / sizes[:, None], corrections[is_active] / sizes)[0]
            coef = coef + basis @ step
        return coef.clip(lower[: len(coef)], upper[: len(coef)]) * ~self.is_excluded

    def assert_near(self, optimum, coef, intercept, gap=np.inf):
        """Require a solution to be within 1e-6 of `optimum`, and within its claimed `gap`."""
        self.assert_feasible(coef)
        value = self(coef, intercept)
        excess = value - optimum - self.rounding(coef, intercept)
        assert excess <= 1e-6 * value, f"the objective is {excess / value:.1e} too high"
        assert excess <= gap + 1e-8 * value, f"off by {excess / value:.1e}, not {gap / value:.1e}"
