"""Quadratic models of the pooled loss, which the coordinator minimises without a round."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from skadmm.functions.terms import Terms
from skadmm.linalg.cholesky import Cholesky
from skadmm.linalg.conjugate_gradient import Operator, solve_by_cg
from skadmm.linalg.design import Design
from skadmm.linalg.secant import Secants
from skadmm.linalg.systems.iterative import IterativeSystem
from skadmm.losses.squared_error import SquaredError
from skadmm.problems.consensus.pooled import Point, PooledLoss
from skadmm.problems.linear import direct
from skadmm.problems.linear.polish.newton import NewtonPolish
from skadmm.problems.linear.progress import create_progress, run_resumable
from skadmm.problems.linear.quadratic import VECTOR_COUNT, create_quadratic
from skadmm.problems.linear.screening import compute_scores, find_cutoff
from skadmm.problems.linear.separable import run_to_next_check, start_working_set
from skadmm.problems.linear.structure import Structure
from skadmm.problems.linear.working_set import WorkingSetSolver
from skadmm.solver import Settings, Trace
from skadmm.solver.acceleration import create_accelerator
from skadmm.solver.vectors import ROUNDING

_RIDGE = 1e-13  # relative to the Hessian's diagonal
_MIN_ENTRY_COUNT, _MAX_MATRIX_SIZE = 100, 800  # variables
_MIN_STEP_TO_ROUNDING = 1e4  # a shorter step does not measure the curvature


class Model(ABC):
    """A Hessian. `damping` is added to its diagonal, and `rho` is that of the last minimisation."""

    damping = rho = 0.0
    needs_hessian = is_exact = False
    max_stall_count = 5  # steps without progress that end a fit

    def observe_point(self, point: Point) -> None:  # noqa: B027
        """Update the Hessian from an evaluation."""

    @abstractmethod
    def restrict_hessian(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray | Operator]:
        """Return scales, and the Hessian in ``scales ∘ w[mask]``, whose diagonal is one."""

    def select_variables(self, point: Point, terms: Terms) -> np.ndarray:
        """Return the mask of the variables that the next step may change."""
        return np.ones(len(point.coef), bool)

    def solve_system(self, mask: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        """Apply the inverse of the Hessian of the variables in `mask`."""
        scales, hessian = self.restrict_hessian(mask)
        if isinstance(hessian, np.ndarray):
            return Cholesky(hessian, _RIDGE).solve(rhs / scales) / scales
        tolerance = 1e-6 * float(np.linalg.norm(rhs / scales))
        return solve_by_cg(hessian, rhs / scales, tolerance, 500)[0] / scales

    def minimize(
        self, point: Point, terms: Terms, forcing: float, settings: Settings, trace: Trace
    ) -> np.ndarray:
        """Return variables at which the model's residual is `forcing` times that at `point`."""
        mask, coef = self.select_variables(point, terms), point.coef.copy()
        scales, hessian = self.restrict_hessian(mask)
        residual, correlations = point.compute_residual(terms), point.correlations
        resolution = forcing * np.abs(residual[mask] / scales).max()
        # Where there is no curvature, a step would amplify the rounding of the gradient.
        correlations = np.where(np.abs(correlations) > point.correlation_rounding, correlations, 0)
        terms = terms.select(np.flatnonzero(mask)).rescale(1 / scales)
        origin, correlations = coef[mask] * scales, correlations[mask] / scales
        # The solver infers its rounding from this loss, and a classifier's residuals are smaller.
        loss = point.loss if self.is_exact else min(point.loss, point.evaluation.dual_mean_square)
        settings = settings._replace(tol=0.0, rho=self.rho or settings.rho)
        if isinstance(hessian, np.ndarray):
            arrays = correlations[None], np.array([loss]), np.ones(1), origin[None].copy()
            batch = direct.Batch(hessian, True, origin, *arrays)
            statistics = direct.solve_batch(batch, terms, settings, 0.0, trace, resolution)
            solution, self.rho = batch.coefs[0], statistics[0, direct.RHO]
        else:
            size, progress = len(origin), create_progress(settings, 0.0, resolution)
            system, vectors = IterativeSystem(hessian, size), np.empty((VECTOR_COUNT, size))
            vectors[:4] = origin, correlations, origin, correlations
            quadratic = create_quadratic(system, terms, 1.0, loss, np.sqrt(2 * loss), vectors)
            polish = NewtonPolish(np.empty((3, size)))
            accelerator = create_accelerator(direct.ANDERSON_MEMORY, size)
            start_working_set(progress, False, 0.0)
            run_resumable(_run_one_check, progress, trace, quadratic, polish, accelerator)
            solution, self.rho = quadratic.coef, progress.rho
        coef[mask] = np.where(solution == origin, coef[mask], solution / scales + 0.0)
        return coef


class GramModel(Model):
    """The sum of the sites' Hessians. Least squares needs it only once."""

    needs_hessian = True

    def __init__(self, loss: PooledLoss):
        self._scaling, self.is_exact = loss.scaling, loss.scaling.is_quadratic
        if loss.scaling.loss.name == "huber":  # its overestimated curvature converges linearly
            self.max_stall_count = SecantModel.max_stall_count

    def observe_point(self, point: Point) -> None:
        hessian, size = point.evaluation.hessian, len(point.coef)
        if self.needs_hessian and self.is_exact:
            self._gram = np.kron(hessian, np.eye(self._scaling.output_count))
            self.needs_hessian = False
        elif self.needs_hessian:  # eliminating the intercepts may leave only rounding
            self._gram = hessian[:size, :size] - hessian[:size, size:] @ point.intercept_slopes
            self._gram.flat[:: size + 1] += ROUNDING * hessian.diagonal()[:size]

    def restrict_hessian(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _normalize_diagonal(self._gram[np.ix_(mask, mask)], self.damping)


class RootModel(Model):
    """Least squares from a pooled QR factor, which does not square the condition number."""

    is_exact = True

    def __init__(self, loss: PooledLoss, point: Point):
        count, factors = loss.scaling.output_count, loss.run_request("compute_r_factor", point.coef)
        factor = np.asarray(np.linalg.qr(np.vstack(factors), mode="r"))
        self._root = np.kron(factor[:, :-count], np.eye(count))
        self._targets = self._root @ point.coef + factor[:, -count:].ravel()

    def restrict_hessian(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _normalize_diagonal(self._root[:, mask].T @ self._root[:, mask], 0.0)

    def solve_system(self, mask: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        inverse = np.linalg.pinv(self._root[:, mask], 1e-14)
        return inverse @ (rhs @ inverse)

    def minimize(
        self, point: Point, terms: Terms, forcing: float, settings: Settings, trace: Trace
    ) -> np.ndarray:
        factor = np.sqrt(len(self._root))
        design = Design(factor * self._root, None, False)
        loss = SquaredError(factor * self._targets[None], design.weights, False)
        solver = WorkingSetSolver(design, loss, Structure(terms), settings, trace)
        solver.start_from(point.coef, 1.0)
        fit = next(solver.solve(np.ones(1)))
        self.rho = fit.rho
        return fit.variables


class SecantModel(Model):
    """A Hessian from the gradients seen so far, so that the sites send only vectors."""

    max_stall_count = 100

    def __init__(self) -> None:
        self.secants, self._curvatures = Secants(), np.ones(1)
        self._last: Point | None = None

    def observe_point(self, point: Point) -> None:
        last, self._curvatures = self._last, point.evaluation.curvatures
        if point.loss_gap == np.inf:
            return
        if last is not None:
            step = point.coef - last.coef
            if not np.abs(step).max() > _MIN_STEP_TO_ROUNDING * point.predictor_rounding:
                return
            self.secants.add_pair(step, last.correlations - point.correlations)
        self._last = point

    def select_variables(self, point: Point, terms: Terms) -> np.ndarray:
        scores = np.empty(len(point.coef))
        support_size = compute_scores(terms, 1.0, point.coef, point.correlations, scores)
        scores[terms.unpenalized_mask] = np.inf
        if len(scores) <= _MIN_ENTRY_COUNT:
            return np.ones(len(scores), bool)
        return scores >= min(find_cutoff(scores, max(support_size, _MIN_ENTRY_COUNT)), scores.max())

    def restrict_hessian(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray | Operator]:
        scales = np.resize(np.sqrt(self._curvatures), len(mask))
        shift, factor, gains = self.secants.estimate_hessian(mask, scales)
        shift += self.damping / self._curvatures.mean()
        if factor.shape[1] <= _MAX_MATRIX_SIZE:
            norms, matrix = _normalize_diagonal(factor.T * gains @ factor, shift)
            return scales[mask] * norms, matrix
        norms = np.sqrt(np.maximum(shift + gains @ factor**2, _RIDGE * shift))
        factor, diagonal = factor / norms, shift / norms**2
        return scales[mask] * norms, lambda v: diagonal * v + (factor @ v * gains) @ factor


def _normalize_diagonal(matrix: np.ndarray, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """Add `shift` to the diagonal, scale that to one in place, and return the scales too."""
    matrix.flat[:: len(matrix) + 1] += shift
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
    matrix /= np.outer(scales, scales)
    return scales, matrix


def _run_one_check(*arguments: Any) -> bool:
    run_to_next_check(*arguments)
    return arguments[-2].is_running
