"""A loss with its terms, restricted to a working set, and its evaluation from the data."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from skadmm.functions.terms import Terms, compute_value
from skadmm.linalg.design import Columns
from skadmm.losses.base import Expansion, Loss, SmoothLoss
from skadmm.problems.linear.outliers import compute_sample_factors
from skadmm.problems.linear.structure import Rows
from skadmm.solver.vectors import ROUNDING

_FEASIBILITY = 1e-10  # the violation allowed to a constraint, both absolute and relative


class Point(NamedTuple):
    """Coefficients with everything that is computed from the data there."""

    coef: np.ndarray  # the variables of the working set
    intercepts: np.ndarray  # (n_outputs,), without the loss's offsets
    expansion: Expansion
    dual: np.ndarray  # the negative gradient in the predictor, once the intercepts are optimal
    correlations: np.ndarray  # of `dual` with the column of each variable
    image: np.ndarray  # the argument of the rows' terms
    penalty: float  # at alpha = 1; infinite if a constraint is violated

    def get_objective(self, alpha: float) -> float:
        """Return the loss plus `alpha` times the penalty."""
        return self.expansion.value + alpha * self.penalty


class Solution(NamedTuple):
    """The best point found for one alpha."""

    point: Point
    objective: float
    gap: float
    is_converged: bool
    is_final: bool  # false if the solver stopped early, as it was asked to
    iteration_count: int
    rho: float
    dual: np.ndarray  # that of the certificate if there is one, as are the rows' multipliers
    multipliers: np.ndarray


class Subproblem[LossType: Loss = SmoothLoss]:
    """``loss(Bw + b) + alpha · (terms(w) + rows(w))``, for some columns ``B`` of the design.

    Parameters
    ----------
    positions : ndarray, optional
        Those of the variables among the outputs of all the `columns`, unless they are all of them.
    null_value : float
        The loss with no coefficients.
    """

    def __init__(
        self,
        columns: Columns,
        loss: LossType,
        has_intercept: bool,
        terms: Terms,
        rows: Rows | None,
        null_value: float,
        positions: np.ndarray | None = None,
    ):
        self.columns, self.loss, self.has_intercept = columns, loss, has_intercept
        self.terms, self.rows, self.positions = terms, rows, positions
        self.null_value, self.output_count = null_value, len(loss.offsets)

    @cached_property
    def norms(self) -> np.ndarray:
        """The weighted norm of each variable's column, which scales its products' rounding."""
        norms = np.sqrt(self.columns.compute_moments(self.loss.weights)[1])
        return self.gather(norms[None].repeat(self.output_count, axis=0))[0]

    @cached_property
    def shares_outliers(self) -> bool:
        """Whether rows of outliers make several columns nearly parallel."""
        norms = self.scatter(self.norms[None]).max(axis=0)
        return compute_sample_factors(self.columns, norms) is not None

    @cached_property
    def row_magnitudes(self) -> Rows:
        """`rows`, with the absolute values of the entries and offsets."""
        assert self.rows is not None
        matrix, offsets, terms = self.rows
        return Rows(matrix.map_entries(np.abs), np.abs(offsets), terms)

    @cached_property
    def thresholds(self) -> np.ndarray:
        """`Terms.thresholds`."""
        return self.terms.thresholds

    @cached_property
    def has_free_variables(self) -> bool:
        """Whether some variable has a direction that the separable terms do not penalise."""
        return not (self.thresholds + self.terms.ridge).all()

    @cached_property
    def reference_value(self) -> float:
        """`null_value`, plus the size of the predictor that the constraints force."""
        if self.rows is None or not (is_violated := self.rows.violated_mask).any():
            return self.null_value
        matrix, offsets, _ = self.rows
        squares = matrix.map_entries(np.square).multiply(1 / (self.norms**2 + 1e-300))
        return self.null_value + np.max(offsets**2 / squares, where=is_violated, initial=0.0)

    def compute_floor(self, point: Point) -> float:
        """Return the gap that suffices if `point` is a nearly perfect fit; otherwise zero."""
        # A squared predictor is in the units of the loss only for least squares.
        reference = self.reference_value if self.loss.is_quadratic else self.null_value
        if point.expansion.value > 1e-6 * reference:
            return 0.0
        floor = self.loss.compute_floor(reference, self.norms @ np.abs(point.coef))
        # If the residuals are rounding error, so is the dual point.
        return max(floor, ROUNDING * reference * (point.expansion.value <= floor))

    def scatter(self, coefs: np.ndarray) -> np.ndarray:
        """Turn rows of variables into rows of coefficients of the columns, output by output."""
        count, width = self.output_count, self.columns.shape[1]
        if count == 1:
            return coefs
        if self.positions is not None:
            variables, coefs = coefs, np.zeros((len(coefs), width * count))
            coefs[:, self.positions] = variables
        return coefs.reshape(-1, width, count).transpose(0, 2, 1).reshape(-1, width)

    def gather(self, products: np.ndarray) -> np.ndarray:
        """The transpose of `scatter`."""
        count, width = self.output_count, self.columns.shape[1]
        if count == 1:
            return products
        products = products.reshape(-1, count, width).transpose(0, 2, 1).reshape(-1, width * count)
        return np.ascontiguousarray(
            products if self.positions is None else products[:, self.positions]
        )

    def predict(self, coefs: np.ndarray) -> np.ndarray:
        """Return ``Bw`` for each row of `coefs`, with shape (n_rows, n_outputs, n_samples)."""
        return self.columns.multiply(self.scatter(coefs)).reshape(len(coefs), self.output_count, -1)

    def correlate(self, duals: np.ndarray) -> np.ndarray:
        """The transpose of `predict`."""
        return self.gather(self.columns.correlate(duals.reshape(-1, duals.shape[-1])))

    def evaluate_terms(self, coef: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the argument of the rows' terms, and the penalty at ``alpha = 1``.

        No float64 vector makes a general row exactly zero, so its rounding error counts as zero.
        """
        penalty = compute_value(self.terms, coef)
        if self.rows is None:
            return coef[:0], penalty
        matrix, offsets, terms = self.rows
        image = matrix.multiply(coef) - offsets
        sizes = self.row_magnitudes.matrix.multiply(np.abs(coef)) + self.row_magnitudes.offsets
        errors = ROUNDING * sizes
        is_violated = np.where(image > 0, terms.upper, terms.lower) == np.inf
        if np.count_nonzero(is_violated & (np.abs(image) > errors)):
            # The solver rounds all the variables at one level, once their columns are scaled.
            level = np.abs(coef * self.norms).max() / (self.norms + 1e-300)
            reach = np.minimum(self.row_magnitudes.matrix.multiply(level), sizes.max())
            errors += is_violated * (ROUNDING * reach + _FEASIBILITY * np.minimum(sizes, 1))
        image[np.abs(image) <= errors] = 0
        return image, penalty + compute_value(terms, image)

    def project_dual(self, expansion: Expansion) -> np.ndarray:
        """Return the negative gradient after a Newton step in the intercepts: its sums are zero."""
        gradient = expansion.negative_gradient
        if not self.has_intercept:
            return gradient
        return gradient - expansion.multiply_hessian(expansion.solve_intercepts(gradient))

    def create_point(self, coef: np.ndarray, intercepts: np.ndarray, expansion: Expansion) -> Point:
        """Complete a point whose loss is known."""
        dual = self.project_dual(expansion)
        correlations = self.correlate(dual)[0]
        return Point(coef, intercepts, expansion, dual, correlations, *self.evaluate_terms(coef))

    def follow_steps(self, start: Expansion, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictors and intercepts at `coefs`, by the quadratic model at `start`."""
        predictors, intercepts = self.predict(coefs), np.zeros((len(coefs), self.output_count))
        if self.has_intercept:
            for predictor, intercept in zip(predictors, intercepts, strict=True):
                change = start.multiply_hessian(predictor - start.predictor)
                shift = start.solve_intercepts(start.negative_gradient - change)
                predictor += shift
                intercept += shift[:, 0]
            intercepts -= (self.scatter(coefs) @ self.columns.origin).reshape(intercepts.shape)
        return predictors, intercepts

    def take_full_steps(self, start: Expansion, coefs: np.ndarray) -> list[Point]:
        """Evaluate at each row of `coefs`, with two passes over the columns for all of them."""
        predictors, intercepts = self.follow_steps(start, coefs)
        expansions = list(map(self.loss.expand, predictors))
        duals = np.array(list(map(self.project_dual, expansions)))
        fields = zip(coefs, intercepts, expansions, duals, self.correlate(duals), strict=True)
        return [Point(*field, *self.evaluate_terms(field[0])) for field in fields]
