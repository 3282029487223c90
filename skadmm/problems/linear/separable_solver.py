"""The quadratic models of a problem whose terms are separable."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skadmm.functions.curvature import compute_curvature
from skadmm.functions.terms import compute_residual
from skadmm.linalg.systems.base import System, solve_by_conjugate_gradients
from skadmm.linalg.systems.choice import Form, FormChooser, prefers_root
from skadmm.linalg.systems.gram import wrap_gram
from skadmm.linalg.systems.iterative import IterativeSystem
from skadmm.linalg.systems.low_rank import WideSystem
from skadmm.problems.linear.direct import ANDERSON_MEMORY, ITERATIONS, RHO, Batch, BatchSolver
from skadmm.problems.linear.gap import Projection
from skadmm.problems.linear.hessian import Hessian, KnownGram
from skadmm.problems.linear.polish.newton import NewtonOperator, NewtonPolish
from skadmm.problems.linear.progress import (
    Progress,
    convert_to_object,
    create_progress,
    get_rho,
    run_resumable,
)
from skadmm.problems.linear.quadratic import VECTOR_COUNT, Quadratic, create_quadratic
from skadmm.problems.linear.separable import run_to_next_check, start_working_set
from skadmm.problems.linear.stacked import InverseSolver, LinearizedSolver
from skadmm.problems.linear.subproblem import Point
from skadmm.solver import Settings, Trace
from skadmm.solver.acceleration import Accelerator, create_accelerator

_WOODBURY_ITERATIONS = {True: 60, False: 120}  # before groups are polished, by `is_small`
_POLISH_RESIDUAL = 1e-8  # squared and relative; below it, a small polish is faster than ADMM


class Steps(NamedTuple):
    """The minimisers of a quadratic model, with a row for each alpha."""

    coefs: np.ndarray
    iteration_counts: list[int]
    rho: float
    is_solved: bool
    is_exact: bool = False  # whether a polish has solved it to rounding


class SeparableSolver:
    """Minimise the model on the cheapest linear system, and project dual points with it.

    Attributes
    ----------
    scales : ndarray
        The factors that turn coefficients into the variables of the system.
    multipliers : ndarray
        Those of the rows, of which there are none.
    """

    multipliers = np.empty(0)

    def __init__(self, chooser: FormChooser, known: KnownGram | None):
        self._chooser, self._known, self._rho = chooser, known, 0.0

    def set_hessian(self, hessian: Hessian, alphas: np.ndarray, is_loose: bool) -> None:
        """Choose a form for `hessian`, and make the pass over the columns that it needs."""
        subproblem, chooser, known = hessian.subproblem, self._chooser, self._known
        self._hessian, self._known, terms = hessian, None, subproblem.terms
        self.form = chooser.choose(
            subproblem.columns,
            hessian.size,
            subproblem.output_count,
            known_count=len(known.indices) if known else 0,
            alpha_count=len(alphas),
            is_loose=is_loose,
            is_coupled=not hessian.has_root,
            has_groups=terms.groups is not None,
            has_ridge=bool(terms.ridge.all()),
        )
        if self.form is Form.INVERSE:
            if prefers_root(subproblem.columns.shape[0], hessian.size):
                hessian.measure_columns()
            else:
                hessian.form_gram(known)
        elif self.form in (Form.DIRECT, Form.ITERATIVE_GRAM, Form.LINEARIZED_GRAM):
            correction_count = len(alphas) * (subproblem.loss.is_quadratic and not is_loose)
            may_approximate = chooser.prefers_float32(subproblem.columns, correction_count)
            hessian.form_gram(known, may_approximate=may_approximate)
        else:
            hessian.measure_columns(
                may_approximate=self.form is not Form.WOODBURY and chooser.allows_float32
            )
            # Woodbury's identity loses too many digits where the terms have no curvature.
            is_curved = terms.groups is not None or bool(terms.ridge.all())
            hessian.is_approximate |= (
                is_curved and self.form is Form.WOODBURY and chooser.allows_float32
            )
        if hessian.gram is not None:
            chooser.observe_gram(hessian.gram)
        self.shape = len(terms.upper), len(terms.upper)
        self.scales = (1 / hessian.factors).repeat(hessian.output_count)
        self._is_varying = (hessian.norms > 0).repeat(hessian.output_count)
        self._terms = terms.rescale(1 / self.scales)
        self._system: System | None = None
        self._batch_solver: BatchSolver | None = None
        if self.form.is_stacked:
            create = InverseSolver if self.form is Form.INVERSE else LinearizedSolver
            self._stacked_solver = create(hessian, self._terms)

    def compute_residual(self, point: Point, alpha: float) -> np.ndarray:
        """Return the optimality residual at `point`, in the scaled variables."""
        terms, residual = self._hessian.subproblem.terms, np.empty(len(point.coef))
        compute_residual(terms, alpha, point.coef, point.correlations * self._is_varying, residual)
        return residual / self.scales

    def solve(
        self,
        point: Point,
        alphas: np.ndarray,
        resolution: float,
        settings: Settings,
        trace: Trace | None,
        starts: np.ndarray | None = None,
    ) -> Steps:
        """Reduce the scaled residuals to `resolution`.

        The direct and the stacked forms take many alphas, and the latter their `starts`.
        """
        hessian, loss = self._hessian, point.expansion.value
        origin = point.coef * self.scales * self._is_varying
        correlations = point.correlations / self.scales * self._is_varying
        if self.form.is_stacked:
            starts = origin[None] if starts is None else starts * self.scales * self._is_varying
            coefs, counts, self._rho, is_solved = self._stacked_solver.solve(
                origin, correlations, starts, alphas, resolution, settings, trace
            )
            self._chooser.observe_stacked(self.form, hessian.size, max(counts), is_solved)
            return Steps(coefs / self.scales + 0.0, counts, self._rho, is_solved)
        settings = settings._replace(
            tol=0.0, rho=settings.rho if settings.adaptive_rho else self._rho or settings.rho
        )
        progress = create_progress(settings, 0.0, resolution)
        if self.form is Form.DIRECT:
            assert hessian.gram is not None
            coefs = origin[None].repeat(len(alphas), axis=0)
            model = origin, correlations[None], np.array([loss])
            batch = Batch(hessian.gram, True, *model, alphas, coefs, hessian.size)
            self._batch_solver = self._batch_solver or BatchSolver(batch, self._terms, settings)
            statistics = self._batch_solver.solve(batch, progress, trace)
            counts, self._rho = statistics[:, ITERATIONS].astype(int).tolist(), statistics[-1, RHO]
            return Steps(
                coefs / self.scales + 0.0, counts, self._rho, counts[-1] < settings.max_iter
            )

        size, system, progress = len(origin), self._get_system(), convert_to_object(progress)
        vectors = np.empty((VECTOR_COUNT, size))
        vectors[:4] = origin, correlations, origin, correlations
        quadratic = create_quadratic(
            system, self._terms, alphas[0], loss, np.sqrt(2 * loss), vectors
        )
        accelerator = create_accelerator(ANDERSON_MEMORY * settings.adaptive_rho, size)
        is_admm_faster = self.form is Form.WOODBURY and self._terms.groups is not None
        is_small = hessian.subproblem.columns.is_small
        residual = self.compute_residual(point, alphas[0])
        is_near = residual @ residual < _POLISH_RESIDUAL * correlations @ correlations
        is_admm_faster &= not (is_small and is_near)
        delay = _WOODBURY_ITERATIONS[is_small] * is_admm_faster
        polish = NewtonPolish(np.empty((3, size)), delay)
        entering_count = int(np.count_nonzero((origin == 0) & (np.abs(residual) > resolution)))
        support_size = int(np.count_nonzero(origin))
        is_warm = support_size > 0 and polish.is_promising(entering_count, support_size, 0)
        start_working_set(progress, is_warm, 0.0)
        if isinstance(system, IterativeSystem):
            system.product_count = 0
            if not settings.rho:
                progress.initial_rho = self._chooser.iterative_rho
        run_resumable(self._run_one_check, progress, trace, quadratic, polish, accelerator)
        if isinstance(system, IterativeSystem):
            self._chooser.observe_iterative(system.product_count)
        self._rho = progress.rho or self._rho or get_rho(progress)
        coefs = quadratic.coef[None] / self.scales + 0.0
        return Steps(coefs, [int(progress.iteration)], self._rho, progress.is_solved)

    def _run_one_check(
        self,
        quadratic: Quadratic,
        polish: NewtonPolish,
        accelerator: Accelerator,
        progress: Progress,
        history: np.ndarray,
    ) -> bool:
        run_to_next_check(quadratic, polish, accelerator, progress, history)
        count = getattr(quadratic.system, "product_count", 0)
        return progress.is_running and not self._chooser.is_over_budget(count)

    def _get_system(self) -> System:
        hessian = self._hessian
        if self._system is not None:
            return self._system
        if hessian.gram is not None and not self.form.is_iterative:
            self._system = wrap_gram(hessian.gram, hessian.output_count)
        elif not self.form.is_iterative:
            root = hessian.compute_root(np.float32 if hessian.is_approximate else np.float64)
            self._system = WideSystem(root, hessian.output_count)
        else:
            self._system = IterativeSystem(hessian.multiply, len(self.scales))
        return self._system

    def create_projections(self, point: Point, alpha: float, goal: float) -> Iterator[Projection]:
        """Yield a projection on the unpenalised variables, and then one on the whole support.

        There ``θ`` shares the correction with the terms, whose share costs at first order.
        """
        terms, coef = self._terms, point.coef * self.scales
        curvature, radial = np.empty((2, len(coef)))
        compute_curvature(terms, alpha, coef, curvature, radial)
        is_active, thresholds = np.isfinite(curvature) & self._is_varying, alpha * terms.thresholds
        weights = thresholds**2 * (goal / point.get_objective(alpha) ** 2) + alpha * terms.ridge
        subgradient = point.correlations / self.scales - self.compute_residual(point, alpha)
        is_unbounded = is_active & (weights == 0)
        if is_unbounded.any():
            yield self._create_projection(np.where(is_unbounded, 0.0, np.inf), subgradient)
        if (is_active != is_unbounded).any() and not self.form.is_iterative:
            yield self._create_projection(np.where(is_active, weights, np.inf), subgradient)

    def _create_projection(self, weights: np.ndarray, subgradient: np.ndarray) -> Projection:
        system = self._get_system()
        subgradient = subgradient.copy()
        is_finite = np.isfinite(weights)
        system.factor_system(weights)
        operator = NewtonOperator(system, None, weights, weights, weights)
        max_steps = 1 if self.form is Form.DIRECT else 200

        def project(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            step, direction, image = np.empty((3, len(weights)))
            residual = np.where(is_finite, correlations / self.scales - subgradient, 0.0)
            solve_by_conjugate_gradients(
                operator, residual, step, direction, image, 1e-5, max_steps
            )
            subgradient[is_finite] += weights[is_finite] * step[is_finite]
            return step / self.scales, self.multipliers

        return project
