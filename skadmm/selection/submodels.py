"""The submodel that a solution selects: its unpenalised refit, and its degrees of freedom."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from skadmm.linalg.csr import Csr
from skadmm.linalg.design import Design
from skadmm.losses.base import Expansion, PiecewiseLinearLoss
from skadmm.problems.linear.problem import Fits, LinearProblem
from skadmm.problems.linear.regularizer import Regularizer
from skadmm.solver import Settings

_ZERO_RTOL = 1e-6  # a row of D w is zero if its terms cancel to this fraction
_SEPARATED_LOSS = 1e-6  # a classifier's mean loss below this has no unique finite minimiser
_MIN_RESIDUAL_DOF = 3  # of a refit, as in glmnet


class ModelTerms(Regularizer):
    """The penalties and constraints of an estimator that has checked its data."""

    def __init__(self, estimator: Any):
        super().__init__(estimator.n_features_in_)
        estimator._add_terms(self)
        self.is_fitted = np.arange(self._count) != estimator._get_offset_index()
        self.penalty_matrix = self._stack(m.select_rows(v > 0) for m, v in self._penalty_rows)
        self.constraint_matrix = self._stack(matrix for matrix, *_ in self._constraints)
        self.constraint_limits = np.hstack([np.empty((2, 0)), *(c[1:] for c in self._constraints)])
        unbounded = np.repeat([[-np.inf], [np.inf]], self._count, axis=1)
        self.bounds = unbounded if self._bounds is None else self._bounds

    def _stack(self, matrices: Any) -> sparse.csr_array:
        empty = sparse.csr_array((0, self._count))
        return sparse.vstack([empty, *(matrix.to_scipy() for matrix in matrices)], "csr")

    def get_selection_units(self) -> sparse.csr_array:
        """Return the columns of each penalised group, then each other column with an L1 term."""
        is_single, blocks = self._l1 > 0, []
        outer_terms: list[Any] = [*self.sorted_norms, *self.concave_terms]
        for term in outer_terms:
            is_single[term.columns] = True
        is_single[self.penalty_matrix[np.diff(self.penalty_matrix.indptr) == 1].indices] = True
        for columns, sizes, weights, metric, _ in self._groups:
            members = Csr.from_lengths(metric, columns, sizes, self._count)
            blocks.append(members.select_rows((weights > 0) & (weights < np.inf)))
            is_single[blocks[-1].indices] = False
        blocks.append(Csr.create_selection(np.flatnonzero(is_single), self._count))
        units = self._stack(blocks).multiply(self.is_fitted & self.bounds.any(axis=0)).tocsr()
        return units[units.count_nonzero(axis=1) > 0]

    def compute_curvature(self, coefs: np.ndarray, output: int, support: np.ndarray) -> Any:
        """Return the penalties' Hessian in `support` of one of `coefs`; None if it is zero."""
        terms = [term for term in self._groups if not term.is_latent]
        if not (terms or self._ridge[support].any()):
            return None
        hessian, squares = np.diag(self._ridge[support]), (coefs**2).sum(axis=0)
        for columns, sizes, weights, metric, _ in terms:  # of v ‖w‖: v (I − w wᵀ / ‖w‖²) / ‖w‖
            members = Csr.from_lengths(metric**2, columns, sizes, self._count).to_scipy()
            norms = np.sqrt(members @ squares)
            members, weights, norms = members[norms > 0], weights[norms > 0], norms[norms > 0]
            members = members[:, support].toarray()
            directions = members * coefs[output, support] / norms[:, None]
            hessian += np.diag(weights / norms @ members)
            hessian -= directions.T * (weights / norms) @ directions
        return hessian


class Submodels:
    """The submodels of `estimator` on the sample that its last problem was built from."""

    def __init__(self, estimator: Any, X: Any, y: np.ndarray, sample_weight: np.ndarray | None):
        self._estimator, self._X, self.terms = estimator, X, ModelTerms(estimator)
        self._weights = estimator._compute_loss_weights(y, sample_weight)
        self._create_loss, targets, self.output_count = estimator._bind_loss(X, y, self._weights)
        self._design = Design(X, self._weights, bool(estimator.fit_intercept))
        #: The targets and the outputs of each problem.
        self.problems = [(targets, slice(None))]
        if self.output_count == 1:
            self.problems = [(row[None], slice(i, i + 1)) for i, row in enumerate(targets)]
        self.row_count = len(y) if self._weights is None else int(np.count_nonzero(self._weights))

    @cached_property
    def _scales(self) -> np.ndarray:
        """The factors from the coefficients to the arguments of the penalties."""
        is_standardized = self._estimator.standardize
        return self._design.deviations[0] if is_standardized else np.ones(self._X.shape[1])

    @cached_property
    def _losses(self) -> list[Any]:
        weights, has_intercept = self._design.weights, self._design.has_intercept
        return [self._create_loss(targets, weights, has_intercept) for targets, _ in self.problems]

    def _find_ties(self, coefs: np.ndarray) -> np.ndarray:
        """Return the mask of the rows of D at which ``D w`` is zero for all of `coefs`."""
        matrix, values = self.terms.penalty_matrix, (coefs * self._scales).T
        if not matrix.shape[0]:
            return np.empty(0, bool)
        sizes = abs(matrix) @ (np.abs(values) + _ZERO_RTOL * np.abs(values).max())
        return (np.abs(matrix @ values) <= _ZERO_RTOL * sizes).all(axis=1)

    def _compute_basis(self, support: np.ndarray, ties: np.ndarray, fixed: Any = None) -> Any:
        """Return the directions in `support` that keep `ties` and `fixed` at zero; None for all."""
        if not ties.any() and fixed is None:
            return None
        from scipy.sparse.csgraph import connected_components

        scales, rows = self._scales[support], self.terms.penalty_matrix[ties][:, support]
        # Differences merge columns into clusters. Only the other rows need an SVD.
        is_edge = (np.diff(rows.indptr) == 2) & (rows.sum(axis=1) == 0)
        _, labels = connected_components(rows[is_edge].T @ rows[is_edge], directed=False)
        basis = sparse.csr_array((1 / scales, (np.arange(len(support)), labels)))
        rows = rows[~is_edge].multiply(scales)
        rows = (rows if fixed is None else sparse.vstack([rows, fixed[:, support]])) @ basis
        rows = rows.tocsr()[rows.count_nonzero(axis=1) > 0].toarray()
        if not len(rows):
            return basis
        return basis @ linalg.null_space(rows / np.abs(rows).max(axis=1, keepdims=True), 1e-10)

    def refit_path(self, fits: Fits, settings: Settings) -> Fits:
        """Minimise the loss alone on the support and ties of each solution, under the constraints.

        The intercepts are NaN where no unique finite minimiser exists.
        """
        coefs, intercepts = fits.coefs.copy(), np.full(fits.intercepts.shape, np.nan)
        max_width = self.row_count - _MIN_RESIDUAL_DOF
        for targets, outputs in self.problems:
            last_key = refit = None
            for index, solution in enumerate(fits.coefs[:, outputs]):
                support = np.flatnonzero(solution.any(axis=0) & self.terms.is_fitted)
                ties = self._find_ties(solution)
                if (key := support.tobytes() + ties.tobytes()) != last_key:
                    start = solution if refit is None else coefs[index - 1, outputs]
                    refit = self.refit(targets, support, ties, start, settings, max_width)
                    last_key = key
                if not len(support):
                    intercepts[index, outputs] = fits.intercepts[index, outputs]
                elif refit is not None:
                    coefs[index, outputs][:, support] = refit.coefs[0]
                    intercepts[index, outputs] = refit.intercepts[0]
        return fits._replace(coefs=coefs, intercepts=intercepts)

    def refit(
        self,
        targets: Any,
        support: np.ndarray,
        ties: np.ndarray,
        start: Any,
        settings: Settings,
        max_width: float,
    ) -> Fits | None:
        """Return the unpenalised fit of one problem, with coefficients for `support` alone."""
        basis = self._compute_basis(support, ties) if len(support) else None
        width = len(support) if basis is None else basis.shape[1]
        if not 0 < width <= max_width:
            return None
        X, bounds = self._X[:, support], self.terms.bounds[:, support]
        regularizer = Regularizer(width)
        rows = [(self.terms.constraint_matrix, self.terms.constraint_limits)]
        rows = [(matrix[:, support], limits) for matrix, limits in rows if matrix.shape[0]]
        if basis is not None:
            X, start = X @ basis, None
            rows = [(m @ basis, limits) for m, limits in rows] + [(basis, bounds)]
        elif np.isfinite(bounds).any():
            regularizer.add_bounds(*bounds)
        for matrix, limits in rows:
            matrix = sparse.csr_array(matrix)
            if (kept := (matrix.count_nonzero(axis=1) > 0) & np.isfinite(limits).any(axis=0)).any():
                regularizer.add_constraints(Csr.from_scipy(matrix[kept]), *limits[:, kept])
        design = Design(X, self._weights, self._design.has_intercept)
        problem = LinearProblem(
            design, self._create_loss, targets, regularizer, False, self.output_count
        )
        fits = problem.solve(np.zeros(1), None if start is None else start[:, support], settings)
        is_separated = hasattr(self._estimator, "classes_") and fits.objectives < _SEPARATED_LOSS
        if is_separated or (settings.tol and not fits.converged):
            return None
        coefs = fits.coefs if basis is None else (basis @ fits.coefs[0].T).T[None].clip(*bounds)
        return fits._replace(coefs=coefs)

    def measure_path(self, fits: Fits, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean loss and the degrees of freedom, each by alpha and problem."""
        table = np.zeros((2, len(alphas), len(self.problems)))
        coefs = fits.coefs * self.terms.is_fitted
        used = np.flatnonzero(coefs.any(axis=(0, 1)))
        columns = self._X[:, used]
        for index, alpha in enumerate(alphas):
            predictors = coefs[index][:, used] @ columns.T + fits.intercepts[index, :, None]
            for problem, (_, outputs) in enumerate(self.problems):
                loss = self._losses[problem]
                expansion = loss.expand(predictors[outputs] - loss.offsets[:, None])
                solution = coefs[index, outputs]
                dof = sum(
                    self._compute_dof(solution, output, alpha, loss, expansion)
                    for output in range(len(solution))
                )
                if len(solution) > 1 and loss.is_shift_invariant and dof:  # one class is redundant
                    dof *= 1 - solution.all(axis=0).sum() / np.count_nonzero(solution)
                table[:, index, problem] = expansion.value, dof
        return table[0], table[1]

    def _compute_dof(
        self, coefs: np.ndarray, output: int, alpha: float, loss: Any, expansion: Expansion
    ) -> float:
        """Return ``tr((H + alpha P)⁻¹ H)`` over the free directions of one output.

        ``H`` and ``P`` are the Hessians of the loss and of the penalties.
        """
        coef, terms, fixed = coefs[output], self.terms, None
        if not len(support := np.flatnonzero(coef)):
            return 0.0
        if terms.constraint_matrix.shape[0] or np.isfinite(terms.bounds).any():
            matrix = sparse.vstack([terms.constraint_matrix, sparse.eye_array(len(coef))], "csr")
            distances = np.abs(np.c_[terms.constraint_limits, terms.bounds] - matrix @ coef)
            fixed = matrix[distances.min(axis=0) < _ZERO_RTOL * (abs(matrix) @ np.abs(coef))]
        basis = self._compute_basis(support, self._find_ties(coef[None]), fixed)
        dimension = len(support) if basis is None else basis.shape[1]
        tie_count = 0
        for norm in terms.sorted_norms:  # a cluster of equal magnitudes counts once
            magnitudes = np.sort(np.abs(coef * self._scales)[np.intersect1d(norm.columns, support)])
            tie_count += int((np.diff(magnitudes) <= _ZERO_RTOL * magnitudes[1:]).sum())
        curvature = terms.compute_curvature(coefs * self._scales, output, support)
        if curvature is None or tie_count or not dimension:
            return float(np.clip(dimension - tie_count, 0, self.row_count))
        if isinstance(loss, PiecewiseLinearLoss):  # H is infinite at a kink, and zero elsewhere
            distances = np.abs(expansion.predictor[0] - loss.targets)[loss.weights > 0]
            count = np.count_nonzero(distances <= _ZERO_RTOL * distances.mean())
            return float(np.clip(count - self._design.has_intercept, 0, dimension))
        weights = np.broadcast_to(expansion.hessian_diagonal, expansion.predictor.shape)[output]
        hessian, (sums,) = self._design.take(support).compute_gram(weights, weights[None])
        hessian = hessian - self._design.has_intercept * np.outer(sums, sums) / weights.sum()
        system = hessian + alpha * curvature * np.outer(*[self._scales[support]] * 2)
        if basis is not None:
            hessian, system = (basis.T @ matrix @ basis for matrix in (hessian, system))
        system[np.diag_indices(dimension)] *= 1 + 1e-12  # dependent columns then count once
        return float(np.trace(np.linalg.solve(system, hessian)))


def blend_fits(fits: Fits, refits: Fits, gamma: float) -> Fits:
    """Return ``gamma · fits + (1 − gamma) · refits``, with the status of `fits`."""
    if gamma == 1:
        return fits
    coefs, intercepts = (
        new + gamma * (old - new) for old, new in zip(fits[:2], refits[:2], strict=True)
    )
    return fits._replace(coefs=coefs, intercepts=intercepts)
