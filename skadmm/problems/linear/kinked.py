"""The strategy for a piecewise linear loss: its samples become rows of ``D``.

Only the samples near their kink are rows of their own. Those far above it are summed into one row,
and so are those far below (Portnoy and Koenker, 1997). By convexity that can only lower the
optimum, so the reduced problem's dual bound holds for the whole one.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skadmm.functions.terms import Terms, compute_value, concatenate_terms
from skadmm.linalg.csr import Csr, stack_csr
from skadmm.linalg.design.dense import DenseColumns
from skadmm.linalg.design.sparse import SparseColumns
from skadmm.linalg.memory import require_working_memory
from skadmm.linalg.rows import RowMatrix
from skadmm.linalg.systems.choice import Form, FormChooser, can_afford_qr
from skadmm.losses.base import Expansion, PiecewiseLinearLoss, SmoothLoss
from skadmm.losses.squared_error import SquaredError
from skadmm.problems.linear.outliers import compute_sample_factors
from skadmm.problems.linear.proximal_newton import ProximalNewton
from skadmm.problems.linear.row_scaling import SampleScales
from skadmm.problems.linear.row_solver import RowSolver
from skadmm.problems.linear.structure import Rows
from skadmm.problems.linear.subproblem import Point, Solution, Subproblem
from skadmm.solver import Settings, Trace
from skadmm.solver.vectors import ROUNDING

_DENSE_ENOUGH = 0.2  # the fraction of stored entries beyond which dense rows are faster
_MAX_FACTOR_WIDTH = 1500  # of sparse columns with a ridge
_BAND = 3.0  # standard errors of the pilot fit, within which samples are kept
_SHRINKAGE = 8  # of the kept samples, once a solve has located the kink more precisely
_COARSE_TOL = 0.05  # of such a solve, relative to the statistical error of its samples
_MIN_REDUCTION = 1.7  # of the row count, for a working set of rows to pay
_ROW_TIME, _SOLVE_TIME = 250, 3e5  # nanoseconds of one run, for each row and in the interpreter
_LOOSE_TOL, _PILOT_ITERATIONS = 1e-3, 200
_MIN_SPREAD = 0.1  # of the targets' spread: a model that interpolates has no typical residual
_ZERO_LOSS: SmoothLoss = SquaredError(np.zeros((1, 1)), np.ones(1), False)


class KinkedSolver:
    """Minimise a `subproblem` whose loss is piecewise linear, with the intercept as a variable.

    Attributes
    ----------
    scales : ndarray
        The norm of each column.
    """

    def __init__(self, subproblem: Subproblem[PiecewiseLinearLoss], trace: Trace | None):
        self._subproblem, self._loss, self._trace = subproblem, subproblem.loss, trace
        columns, extra = subproblem.columns, int(subproblem.has_intercept)
        height, width = columns.shape
        rank = width if isinstance(columns, SparseColumns) else min(width, 5 * height)
        is_sparse = isinstance(columns, SparseColumns) and columns.density < _DENSE_ENOUGH
        self._is_iterative = is_sparse and width > _MAX_FACTOR_WIDTH
        self._is_iterative &= bool(subproblem.terms.ridge.all())  # it bounds the condition number
        if not self._is_iterative:
            require_working_memory(
                3 * width * rank, f"A working set of {width:,} columns", "Raise alpha"
            )
        means, squares = columns.compute_moments(weights := self._loss.weights)
        self._sample_factors = compute_sample_factors(columns, norms := np.sqrt(squares))
        if self._sample_factors is not None:  # centre and scale by the inliers
            weights = weights * self._sample_factors**2
            means, squares = columns.compute_moments(weights / weights.sum())
        self._samples: Any
        has_weight = self._loss.weights[:, None] > 0  # other rows would still enter the x-step
        if isinstance(columns, SparseColumns) and is_sparse:
            matrix = columns.matrix.to_scipy()
            matrix = matrix if has_weight.all() else matrix.multiply(has_weight)
            parts = matrix, sparse.csr_array(np.ones((height, extra)))
            self._samples, means = sparse.hstack(parts, format="csr"), np.zeros(width)
        else:
            self._samples, means = np.ones((height, width + extra)), means * extra
            for part, chunk in columns.iterate_chunks():
                np.subtract(chunk, means, out=self._samples[part, :width])
            self._samples[~has_weight[:, 0]] = 0
        self.scales = np.sqrt(np.maximum(squares - means**2, 1e-14 * squares))
        self._norms, self._origin = np.append(self.scales, np.ones(extra)), columns.origin + means
        self.scales = self.scales if self._sample_factors is None else norms
        self._terms = concatenate_terms([subproblem.terms, Terms(*np.zeros((3, extra)))])
        empty = RowMatrix(Csr.create_selection(np.arange(0), width), np.empty((0, width)))
        rows = subproblem.rows or Rows(empty, np.zeros(0), Terms(*np.zeros((3, 0))))
        self._rows = rows._replace(matrix=rows.matrix.widen(extra))

    def solve(
        self, point: Point, alphas: np.ndarray, settings: Settings, reduction: float = 0.0
    ) -> list[Solution]:
        """Start from `point`. With a `reduction`, solve only loosely."""
        if not np.isfinite(self.scales).all():
            raise OverflowError
        solutions = []
        for alpha in alphas.tolist():
            solution = self._minimize(point, alpha, settings, reduction > 0)
            solutions.append(solution._replace(is_final=not reduction))
            point = solution.point
        return solutions

    def _minimize(self, point: Point, alpha: float, settings: Settings, is_loose: bool) -> Solution:
        """Solve on the samples near their kink, until none of the others has crossed it."""
        samples, targets, (height, size) = self._samples, self._loss.targets, self._samples.shape
        variables = np.append(point.coef, point.intercepts + self._origin @ point.coef)[:size]
        z, dual, count = samples @ variables - targets, point.dual[0], 0
        distances, row_time = np.zeros(height), _ROW_TIME + size * (4 + size / 45)
        # A pilot fit on this many samples misplaces the kink by about as many.
        kept_count = min(int((_BAND * height) ** (2 / 3) * size ** (1 / 3)), height - 1)
        is_reduced = (height - _MIN_REDUCTION * kept_count) * row_time > _SOLVE_TIME
        can_stage = settings.max_iter > 5 * _PILOT_ITERATIONS
        if is_reduced and can_stage:
            if not point.coef.any():
                pilot = np.linspace(0, height - 1, kept_count).astype(int)
                options = settings._replace(max_iter=_PILOT_ITERATIONS)
                solution, _ = self._solve_reduced(
                    variables, dual, z, pilot, alpha, options, _LOOSE_TOL, True
                )
                variables, count = solution.point.coef, solution.iteration_count
                z = samples @ variables - targets
            distances = np.abs(z) / self._leverages
        is_near, may_shrink = distances <= np.partition(distances, kept_count)[kept_count], True
        while True:
            options = settings._replace(max_iter=max(settings.max_iter - count, 1))
            (kept,) = is_near.nonzero()
            # Many samples only serve to locate the kink again, for a few to finish.
            is_coarse = may_shrink and len(kept) * row_time > 3 * _SOLVE_TIME
            is_coarse &= len(kept) > 2 * _SHRINKAGE * size and not is_loose and can_stage
            loose_tol = _COARSE_TOL * size / len(kept) if is_coarse else _LOOSE_TOL * is_loose
            solution, dual = self._solve_reduced(
                variables, dual, z, kept, alpha, options, loose_tol
            )
            count += solution.iteration_count
            new_z = samples @ solution.point.coef - targets
            crossed_count = np.count_nonzero(has_crossed := ~is_near & (new_z * z < 0))
            if not (crossed_count or is_coarse) or count >= settings.max_iter:
                solution = solution._replace(iteration_count=count)
                return self._extend_solution(solution, new_z, dual[None], alpha, settings.tol)
            if 10 * crossed_count > len(kept):
                kept_count = min(2 * kept_count, height - 1)
            else:
                variables, z = solution.point.coef, new_z
                distances = np.abs(z) / self._leverages
                if may_shrink:  # a few samples move the solution little; once, so that it ends
                    kept_count = min(
                        len(kept) // _SHRINKAGE + 4 * (crossed_count + size), len(kept) - 1
                    )
                    is_near, may_shrink = has_crossed, False
                is_near |= has_crossed
            is_near |= distances <= np.partition(distances, kept_count)[kept_count]

    @cached_property
    def _leverages(self) -> np.ndarray:
        """The change in each sample's predictor that a typical error in the variables causes."""
        return np.sqrt(self._samples**2 @ (1 / (self._norms**2 + (self._norms == 0))) + 1e-300)

    def _extend_solution(
        self, reduced: Solution, z: np.ndarray, dual: np.ndarray, alpha: float, tol: float
    ) -> Solution:
        """Evaluate the reduced problem's solution on all the samples."""
        subproblem, loss, variables = self._subproblem, self._loss, reduced.point.coef
        coef, intercepts = variables[: len(self.scales)], np.zeros(1)
        if subproblem.has_intercept:
            z += (shift := loss.find_intercept(-z))
            intercepts += variables[-1] + shift - self._origin @ coef
        value, (image, penalty) = compute_value(loss.terms, z), subproblem.evaluate_terms(coef)
        objective, null_value = value + alpha * penalty, subproblem.null_value
        gap = max(objective - reduced.objective + reduced.gap, 0.0)
        gap = gap if reduced.gap < np.inf else objective
        floor = min(
            4 * ROUNDING * (null_value + self._norms @ np.abs(variables)), 1e-12 * null_value
        )
        if objective <= floor < np.inf and not penalty:  # zero proves it for every column
            gap, dual = objective, 0 * dual
        expansion = Expansion((z + loss.targets)[None], value, dual, loss.weights)
        correlations = subproblem.correlate(dual)[0]
        return reduced._replace(
            point=Point(coef, intercepts, expansion, dual, correlations, image, penalty),
            objective=objective,
            gap=gap,
            is_converged=objective < np.inf and gap <= max(tol * objective, floor),
            dual=dual,
            multipliers=reduced.multipliers[: len(image)],
        )

    def _solve_reduced(
        self,
        variables: np.ndarray,
        dual: np.ndarray,
        z: np.ndarray,
        kept: np.ndarray,
        alpha: float,
        settings: Settings,
        loose_tol: float,
        is_pilot: bool = False,
    ) -> tuple[Solution, np.ndarray]:
        """Solve with the samples `kept`; return the solution and the dual point of all samples."""
        loss, (height, size), general = self._loss, self._samples.shape, self._rows
        factor = 1 / (loss.weights[kept].sum() or 1.0) if is_pilot else 1.0
        terms = [general.terms.multiply(alpha), loss.terms.select(kept).multiply(factor)]
        multipliers, sums = -factor * dual[kept], np.zeros((0, height))
        if len(kept) < height and not is_pilot:
            sums, summed_terms = _sum_far_samples(loss.terms, z, kept)
            multipliers = np.append(multipliers, [summed_terms.upper[0], -summed_terms.lower[1]])
            terms.append(summed_terms)
        samples = self._samples if len(kept) == height else self._samples[kept]
        matrix = _append_rows(general.matrix, samples, sums @ self._samples)
        offsets = np.concatenate([general.offsets, loss.targets[kept], sums @ loss.targets])
        rows = Rows(matrix, offsets, concatenate_terms(terms))

        # In these scales, a rho of one is that of least squares weighted by a typical residual.
        spread = max(_compute_spread(z[kept]), _MIN_SPREAD * _compute_spread(loss.targets)) or 1.0
        weights = factor * loss.weights[kept]
        weights = np.append(
            np.maximum(weights, 1e-6 * weights.mean()), [weights.mean()] * len(sums)
        )
        if self._sample_factors is not None:  # a row that is k times as long has 1/k of the rho
            weights[: len(kept)] *= self._sample_factors[kept]
        columns = DenseColumns(np.zeros((1, size)), np.arange(size), None)
        subproblem = Subproblem(
            columns, _ZERO_LOSS, False, self._terms.multiply(alpha), rows, spread
        )
        scales = SampleScales(self._norms / np.sqrt(spread), np.sqrt(weights / spread))
        solver = RowSolver(subproblem, scales)
        if self._sample_factors is not None and can_afford_qr(columns, *solver.shape):
            solver.form = Form.QR  # a Cholesky factor limits rho too much for a row of outliers
        if self._is_iterative:  # a polish would take more products than ADMM takes to finish
            solver.form, settings = Form.ITERATIVE, settings._replace(polish=False)
        solver.set_multipliers(multipliers)
        start = subproblem.create_point(variables, np.zeros(1), _ZERO_LOSS.expand(np.zeros((1, 1))))
        newton = ProximalNewton(subproblem, solver, FormChooser(False), self._trace)
        if loose_tol:  # any reduction of the residual will do, so there is one step
            settings = settings._replace(tol=max(settings.tol, loose_tol), polish=False)
        (solution,) = newton.solve(start, np.ones(1), settings, 1e100 * bool(loose_tol))
        multipliers = solution.multipliers[len(general.offsets) :]
        dual = -(multipliers[len(kept) :] @ sums)
        dual[kept] = -multipliers[: len(kept)]
        return solution, dual


def _compute_spread(values: np.ndarray) -> float:
    """Return the median magnitude of the non-zeros in a sample of `values`."""
    magnitudes = np.sort(np.abs(values[:: 1 + len(values) // 500]))
    first = int(np.searchsorted(magnitudes, 0, side="right"))
    return float(magnitudes[min((first + len(magnitudes)) // 2, len(magnitudes) - 1)])


def _sum_far_samples(terms: Terms, z: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, Terms]:
    """Return weights that average the other samples on each side of the kink, and two terms."""
    sums = np.array([terms.upper * (z > 0), terms.lower * (z < 0)])
    sums[:, kept] = 0
    above, below = totals = sums.sum(axis=1)
    sums /= totals[:, None] + 1e-300
    # The slope on its other side is the largest that keeps all its samples' multipliers feasible.
    lower, upper = (
        np.min(slopes[row > 0] / row[row > 0], initial=1.0)
        for slopes, row in zip((terms.lower, terms.upper), sums, strict=True)
    )
    return sums, Terms(np.array([above, upper]), np.array([lower, below]), np.zeros(2))


def _append_rows(matrix: RowMatrix, samples: Any, sums: np.ndarray) -> RowMatrix:
    if not sparse.issparse(samples):
        dense = (
            np.vstack([matrix.dense, samples, sums]) if len(matrix.dense) + len(sums) else samples
        )
        return RowMatrix(matrix.sparse, dense)
    parts = (Csr.from_scipy(sparse.csr_array(part)) for part in (matrix.dense, samples, sums))
    return RowMatrix(stack_csr([matrix.sparse, *parts]), matrix.dense[:0])
