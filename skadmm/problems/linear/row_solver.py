"""The quadratic models of a problem with general rows, or one that needs a QR factor."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from skadmm.functions.terms import Terms, compute_residual, concatenate_terms
from skadmm.linalg.csr import Csr, stack_csr
from skadmm.linalg.design.sparse import SparseColumns
from skadmm.linalg.rows import RowMatrix, snap_to_rows
from skadmm.linalg.systems.base import System
from skadmm.linalg.systems.choice import Form, can_afford_qr, choose_row_form
from skadmm.linalg.systems.dense import QRSystem, create_dense_system
from skadmm.linalg.systems.iterative import IterativeRowSystem, IterativeSampleSystem
from skadmm.linalg.systems.low_rank import LowRankSystem
from skadmm.problems.linear import row_quadratic as fields
from skadmm.problems.linear.gap import Projection
from skadmm.problems.linear.general import CONSTRAINT_RHO, FIRST_RHO, MAX_WEIGHTS, run_general
from skadmm.problems.linear.hessian import Hessian
from skadmm.problems.linear.polish.equations import create_candidate
from skadmm.problems.linear.progress import create_progress
from skadmm.problems.linear.regularizer import create_infeasibility_error
from skadmm.problems.linear.row_quadratic import RowQuadratic
from skadmm.problems.linear.row_scaling import PenaltyScales, SampleScales, compute_leverages
from skadmm.problems.linear.separable_solver import Steps
from skadmm.problems.linear.subproblem import Point, Subproblem
from skadmm.solver import Settings, Trace
from skadmm.solver.rho_rule import clip_rho
from skadmm.solver.vectors import ROUNDING

_MAX_QR_WEIGHTS = 1e16, 1e16
_MAX_ITERATIVE_WEIGHTS = 5.0, 5.0  # they set the condition number for conjugate gradients
_MAX_SCALE_RATIO = 1e6  # to a column's norm; a direction that no penalty bounds loses those digits
_MAX_ALPHA_RATIO = 10.0  # by which alpha may fall before the penalties' scales are renewed
_MAX_DISTANCE = 1e3
_WEIGHT_MEMORY = 0.6  # the power of its rho that a row retains for the next alpha


class RowSolver:
    """Minimise the model with all the terms as rows of one matrix: the separable ones come first.

    ADMM's state carries over from one Newton step or alpha to the next.

    Parameters
    ----------
    samples : SampleScales, optional
        If the last rows are samples of the loss.

    Attributes
    ----------
    scales : ndarray
        The factors that turn coefficients into the variables of the system.
    multipliers : ndarray
        Those of the subproblem's rows, at the last point returned.
    min_alpha : float
        Below it, `scales` no longer suit the penalties.
    """

    def __init__(self, subproblem: Subproblem, samples: SampleScales | None = None):
        self._subproblem, self._samples, self.form = subproblem, samples, Form.DIRECT
        size, rows = len(subproblem.terms.upper), subproblem.rows
        (self._penalized,) = (~subproblem.terms.unpenalized_mask).nonzero()
        count = len(self._penalized)
        identity = Csr.create_selection(self._penalized, size)
        terms = subproblem.terms if count == size else subproblem.terms.select(self._penalized)
        self._matrix = RowMatrix(identity, np.empty((0, size)))
        self._offsets = np.zeros(count)
        self._terms = terms
        if rows is not None:
            self._matrix = RowMatrix(stack_csr([identity, rows.matrix.sparse]), rows.matrix.dense)
            self._offsets = np.concatenate([self._offsets, rows.offsets])
            self._terms = concatenate_terms([terms, rows.terms])
        self._candidate = create_candidate(size, len(self._offsets))
        self.shape = len(self._offsets), size
        self.restart()
        self._penalty_count = self.shape[0] - (len(samples.row_scales) if samples else 0)
        arguments = self._matrix, self._terms, self._penalty_count, subproblem.reference_value
        self._penalty_scales = PenaltyScales.from_rows(*arguments)

    def restart(self) -> None:
        """Forget ADMM's state."""
        self._z: np.ndarray | None = None
        self._multipliers, self._weights = np.zeros((2, len(self._offsets)))
        self._final_multipliers, self._is_factored = self._multipliers, False
        self.multipliers = self._multipliers[len(self._penalized) :]
        self._alpha, self._iteration_count, self._rho, self._is_polished = np.nan, 0, 1.0, False

    def set_multipliers(self, multipliers: np.ndarray) -> None:
        """Start the last rows from `multipliers`."""
        self._multipliers[len(self._multipliers) - len(multipliers) :] = multipliers

    def set_hessian(self, hessian: Hessian, alphas: np.ndarray, is_loose: bool) -> None:
        """Choose a form for `hessian`, unless `form` is QR, and scale the problem to suit it."""
        self._hessian, matrix, count = hessian, self._matrix, hessian.output_count
        subproblem, samples = self._subproblem, self._samples
        columns = subproblem.columns
        if not samples and can_afford_qr(columns, *self.shape) and subproblem.shares_outliers:
            self.form = Form.QR
        if self.form is not Form.QR and not (samples and self.form is Form.ITERATIVE):
            sizes = self.shape[1], len(matrix.dense)
            is_coupled = not hessian.has_root or count > 1
            self.form = choose_row_form(columns, *sizes, is_coupled, samples is not None)
        if self.form is Form.DIRECT and not samples:
            hessian.form_gram()
        else:
            hessian.measure_columns()

        floors = self._scale_variables(alphas[-1])
        factors, first_sample = 1 / self.scales, self._penalty_count
        row_norms = np.sqrt(matrix.map_entries(np.square).multiply(factors * factors))
        leverages = row_norms = row_norms + (row_norms == 0)
        if self.form is Form.QR:
            root, rows = hessian.compute_triangular_root(), matrix.densify() * factors
            loss_root = rows[first_sample:] * samples.row_scales[:, None] if samples else root
            leverages = compute_leverages(rows, np.vstack([loss_root, np.diag(floors * factors)]))
        self._row_scales = 1 / (leverages + (leverages == 0))
        self._row_norms = row_norms * self._row_scales
        if samples:
            self._row_scales[first_sample:], self._row_norms[first_sample:] = samples.row_scales, 1
        self._rows = matrix.scale(self._row_scales, factors)
        self._unit_terms, self._is_factored = self._terms.rescale(1 / self._row_scales), False
        self._system = QRSystem(root, self._rows) if self.form is Form.QR else self._create_system()

    def _scale_variables(self, alpha: float) -> np.ndarray:
        """Set `scales` to the columns' norms, or the penalties' scales; return the latter."""
        hessian, count = self._hessian, self._hessian.output_count
        norms = self._samples.norms if self._samples else hessian.norms
        if not norms.all():  # a constant column takes a typical scale
            typical = np.exp(np.log(norms[norms > 0]).mean()) if norms.any() else 1.0
            norms = np.where(norms > 0, norms, typical)
        floors = self._penalty_scales.evaluate(alpha).reshape(-1, count).min(axis=1)
        floors = np.minimum(floors, np.minimum(_MAX_SCALE_RATIO * norms, norms.max()))
        self.min_alpha = 0.0
        if np.count_nonzero(floors > norms):
            hessian.raise_scales(floors)
            norms, self.min_alpha = np.maximum(norms, floors), alpha / _MAX_ALPHA_RATIO
        self.scales, self._is_varying = norms.repeat(count), (hessian.norms > 0).repeat(count)
        return floors.repeat(count)

    def _create_system(self) -> System:
        hessian, rows, columns = self._hessian, self._rows, self._subproblem.columns
        size = rows.sparse.width
        if self.form is Form.DIRECT:
            return create_dense_system(
                np.empty((0, size)) if hessian.gram is None else hessian.gram, rows
            )
        if self.form is Form.WOODBURY:
            dense_root = None if self._samples else np.ascontiguousarray(hessian.compute_root().T)
            return LowRankSystem(rows, dense_root=dense_root)
        if self.form is Form.SPARSE:
            assert isinstance(columns, SparseColumns)
            design = RowMatrix(stack_csr([columns.matrix]), np.empty((0, size)))
            design = design.scale(np.sqrt(hessian.expansion.hessian_diagonal), hessian.factors)
            means = hessian.offsets * hessian.factors if self._subproblem.has_intercept else None
            if (system := LowRankSystem(rows, design.sparse, means=means)).base.is_exact:
                return system
            self.form = Form.ITERATIVE
        if self._samples:
            return IterativeSampleSystem(rows)
        return IterativeRowSystem(hessian.multiply, rows)

    def compute_residual(self, point: Point, alpha: float) -> np.ndarray:
        """Return the residual of stationarity at `point`, in the scaled variables."""
        subproblem, residual = self._subproblem, np.empty(len(point.coef))
        correlations = point.correlations * self._is_varying
        if subproblem.rows is not None:
            correlations -= subproblem.rows.matrix.correlate(self.multipliers)
        coef = point.coef if point.penalty < np.inf else 0 * point.coef
        compute_residual(subproblem.terms, alpha, coef, correlations, residual)
        return residual / self.scales

    def solve(
        self,
        point: Point,
        alphas: np.ndarray,
        resolution: float,
        settings: Settings,
        trace: Trace | None,
    ) -> Steps:
        """Minimise the model for one alpha, exactly or to a relative error of ``settings.tol``."""
        problem = self._create_problem(point, float(alphas[0]), settings)
        by_row, size = problem.by_row, len(point.coef)
        loss = point.expansion.value
        if isinstance(self._system, QRSystem):
            self._system.target_norm = np.sqrt(2 * loss)
        progress = create_progress(settings, 0.0, 1e-30 * self._subproblem.reference_value)
        progress["is_polish_due"] = self._is_polished and settings.polish
        progress["rho"] = self._rho
        progress["first_iteration"], progress["origin_loss"] = self._iteration_count, loss
        candidate = self._candidate
        progress = run_general(problem, candidate, np.sqrt(2 * loss), progress, trace)

        self._z, self._weights = by_row[fields.Z] / self._row_scales, by_row[fields.WEIGHT]
        self._multipliers = by_row[fields.MULTIPLIER] * self._row_scales
        self._final_multipliers, self._is_factored = candidate.multiplier * self._row_scales, True
        self.multipliers = self._final_multipliers[len(self._penalized) :]
        self._iteration_count += (count := int(progress["iteration"]))
        self._rho, self._is_polished = progress["rho"], not candidate.state[:size].any()
        coef = point.coef + (problem.primal[fields.STEP] + candidate.state[:size]) / self.scales
        is_exact = settings.polish and self._is_polished and self.form is not Form.QR
        return Steps(
            self._snap_to_kinks(coef)[None], [count], self._rho, progress["is_solved"], is_exact
        )

    def _create_problem(self, point: Point, alpha: float, settings: Settings) -> RowQuadratic:
        terms, count = self._unit_terms.multiply(alpha), len(self._offsets)
        primal = np.zeros((fields.PRIMAL_COUNT, len(point.coef)))
        by_row = np.empty((fields.BY_ROW_COUNT, count))
        primal[fields.ORIGIN] = point.coef * self.scales
        primal[fields.CORRELATIONS] = point.correlations * self._is_varying / self.scales
        image, by_row[fields.NORM] = by_row[fields.IMAGE], self._row_norms
        image[:] = (self._matrix.multiply(point.coef) - self._offsets) * self._row_scales
        # A distant kink would swamp the others. Moving it closer makes it a trust region.
        reach = np.sqrt(self._subproblem.reference_value) + np.abs(primal[fields.ORIGIN]).max()
        self._is_distant = np.abs(image) > _MAX_DISTANCE * reach
        if np.count_nonzero(self._is_distant):
            self._is_distant &= np.where(image > 0, terms.upper, terms.lower) < np.inf
            self._is_distant &= (terms.ridge + terms.group_thresholds == 0) & (reach > 0)
            image[self._is_distant] = np.sign(image[self._is_distant]) * _MAX_DISTANCE * reach
        limits = _MAX_QR_WEIGHTS if self.form is Form.QR else MAX_WEIGHTS
        dense_count = len(self._matrix.dense)
        if isinstance(self._system, IterativeSampleSystem):
            limits = _MAX_ITERATIVE_WEIGHTS
        (
            by_row[fields.MAX_WEIGHT, : count - dense_count],
            by_row[fields.MAX_WEIGHT, count - dense_count :],
        ) = limits

        z, multiplier, weights = by_row[fields.Z], by_row[fields.MULTIPLIER], by_row[fields.WEIGHT]
        multiplier[:] = self._multipliers / self._row_scales
        if self._z is None:
            weights[:] = self._rho = clip_rho(settings.rho or FIRST_RHO)
            if not settings.rho:  # with a fixed rho, an inactive inequality must not stay stiff
                is_stiff = (np.maximum if settings.adaptive_rho else np.minimum)(
                    *terms[:2]
                ) == np.inf
                is_stiff[: count - dense_count] &= self._matrix.sparse.lengths > 1
                weights[is_stiff] = CONSTRAINT_RHO
            z[:] = np.where(np.where(image > 0, terms.upper, terms.lower) < np.inf, image, 0.0)
            compute_residual(terms, 1.0, z, multiplier, by_row[fields.SCRATCH])
            multiplier -= by_row[fields.SCRATCH]
        else:
            z[:] = np.where(self._is_distant, image, self._z * self._row_scales)
            weights[:] = self._weights
        if self._z is not None and alpha != self._alpha:
            multiplier *= alpha / self._alpha
            weights **= _WEIGHT_MEMORY if settings.adaptive_rho else 1
            self._iteration_count = 0
        self._alpha = alpha
        vectors = np.empty((8, count))
        groups = terms.groups and terms.groups._replace(metric=vectors[3])
        scaled_terms = Terms(vectors[0], vectors[1], vectors[2], groups)
        return RowQuadratic(
            self._system, self._rows, terms, scaled_terms, primal, by_row, *vectors[4:]
        )

    def _snap_to_kinks(self, coef: np.ndarray) -> np.ndarray:
        """Make the zeros, bounds and ties exact."""
        candidate, terms, size = self._candidate, self._subproblem.terms, len(coef)
        is_equation, sizes = candidate.is_equation > 0, np.abs(coef * self.scales)
        rounding = ROUNDING * max(sizes.max(), np.sqrt(self._subproblem.null_value) / 16)
        coef[sizes <= rounding] = 0
        # A row that other equations hold at its kink need not be one itself.
        is_equation |= np.abs(candidate.image) <= rounding * self._row_norms
        is_equation &= self._terms.upper + self._terms.lower + self._terms.group_thresholds > 0
        is_equation &= ~self._is_distant
        arguments = self.scales, np.arange(size), np.zeros((2, size)), coef
        snap_to_rows(self._matrix.sparse, self._offsets, is_equation, *arguments)
        coef[np.where(coef > 0, terms.upper, terms.lower) == np.inf] = 0
        return coef

    def create_projections(self, point: Point, alpha: float, goal: float) -> Iterator[Projection]:
        """Yield projections on the equations of the last polish.

        Large weights enforce ill-conditioned equations, but amplify rounding where ``H`` is flat.
        """

        def project(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            # With the rows in their own units, this has the rounding that the gap will have.
            force = self._matrix.correlate(multipliers)
            step = (correlations * self._is_varying - force) / self.scales
            self._system.precondition_system(step)
            multipliers[:] += weights * self._row_scales * self._rows.multiply(step)
            return step / self.scales, multipliers[len(self._penalized) :].copy()

        for factor in (1.0, 1e-5, 1e-10)[: 3 if self.form is Form.QR else 1]:
            multipliers, weights = self._final_multipliers.copy(), self._candidate.weights.copy()
            weights[self._candidate.is_equation > 0] *= factor
            if factor < 1 or not self._is_factored:
                self._system.factor_system(weights)
            self._is_factored = factor == 1
            yield project

    def check_feasibility(self) -> None:
        """Raise a ValueError if no point satisfies the constraints."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        terms, (short, dense) = self._terms, self._matrix
        lower = np.where(terms.lower == np.inf, self._offsets, -np.inf)
        upper = np.where(terms.upper == np.inf, self._offsets, np.inf)
        matrix = sparse.vstack([short.to_scipy(), sparse.csr_array(dense)], format="csr")
        rows = np.isfinite(lower) | np.isfinite(upper)
        constraint = LinearConstraint(matrix[rows], lower[rows], upper[rows])
        if milp(np.zeros(short.width), constraints=constraint, bounds=Bounds()).status == 2:
            raise create_infeasibility_error()
