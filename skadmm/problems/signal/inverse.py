"""The duality gap of problems whose ``K`` is singular or ill conditioned.

The dual is to maximise ``−loss*(q)`` subject to ``Kᵀq + Dᵀp = 0``, and ``‖p‖₂ ≤ weight`` at
every pixel. A pair that satisfies the equation can be scaled to satisfy the bound too, but
then the pixel of largest ``‖p‖₂`` determines the gap, which overstates the error a hundredfold.
ADMM iterations on a copy of the state, with geometrically decreasing rho, remove such outliers.
This dual refinement runs only when the complementarity error is already within the tolerance.
"""

from abc import abstractmethod

import numpy as np

from skadmm.functions.pixel_norm import PixelNorm
from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.image import GapEstimate, ImageProblem
from skadmm.solver import CheckResult, Iterate, Settings, Trace, run_admm

_RHO_PER_WEIGHT = 20.0
_STAGE_RHO_FACTORS = np.geomspace(1e-1, 1e-6, 10)  # rho in each refinement stage, over the current
_MIN_STAGE_ITERATIONS = 2
_STAGE_ITERATION_DIVISOR = 30  # one iteration per stage for this many of the main run


class InverseProblem(ImageProblem):
    """An image problem that is certified by refining its dual point."""

    def __init__(self, loss: DataTerm, norm: PixelNorm, state_shape: tuple[int, ...]):
        super().__init__(loss, norm, state_shape)
        self._initial_rho = _RHO_PER_WEIGHT * norm.weight
        self._best_bound = 0.0
        self._next_refinement = 0.0

    @abstractmethod
    def _compute_initial_state(self) -> np.ndarray:
        """Return the split variable of an initial estimate of the image."""

    @abstractmethod
    def _compute_terms(self, iterate: Iterate) -> tuple[float, float, float | None]:
        """Return the objective, the complementarity error, and a factor on rho or None."""

    @abstractmethod
    def _compute_lower_bound(self, iterate: Iterate) -> float:
        """Return the dual objective at a feasible point near the iterate's multipliers."""

    def initialize_state(self) -> tuple[np.ndarray, float]:
        return self._compute_initial_state(), self._initial_rho

    def estimate_gap(self, iterate: Iterate, tol: float) -> GapEstimate:
        objective, error, rho_factor = self._compute_terms(iterate)
        is_complementary = error <= 0.6 * tol * objective < np.inf
        is_due = is_complementary and iterate.iteration >= self._next_refinement
        if iterate.is_last or is_due:
            self._best_bound = max(self._best_bound, self._refine_lower_bound(iterate))
            # The gap falls roughly as the square of the iteration count.
            gap_ratio = max(objective - self._best_bound, 0) / (tol * objective or 1)
            self._next_refinement = iterate.iteration * np.clip(np.sqrt(gap_ratio), 1.2, 1.7)
        return GapEstimate(objective, objective - self._best_bound, rho_factor)

    def run_iterations(self, state: np.ndarray, rho: float, count: int) -> Iterate:
        """Make `count` iterations from `state`, in place, with no convergence check."""
        settings = Settings(max_iter=count, min_interval=count, max_interval=count)
        updates, result = (self.update_x, self.update_z), CheckResult(np.nan, True)
        return run_admm(*updates, state, rho, lambda _: result, settings, Trace())

    def _refine_lower_bound(self, iterate: Iterate) -> float:
        count = max(_MIN_STAGE_ITERATIONS, iterate.iteration // _STAGE_ITERATION_DIVISOR)
        stage, state = iterate, iterate.scratch
        for rho in (iterate.rho * _STAGE_RHO_FACTORS).tolist():
            np.subtract(stage.state, stage.b, out=state)
            state *= stage.rho / rho
            state += stage.b
            del stage  # frees its arrays
            stage = self.run_iterations(state, rho, count)
        stage = stage._replace(scratch=state)  # frees the loop's buffer
        bound = self._compute_lower_bound(stage)
        self.update_z(iterate.state, iterate.rho)  # restores iterate.b
        return bound

    def _compute_scaled_bound(self, q: np.ndarray, p: np.ndarray, support: float = 0.0) -> float:
        """Return the dual objective for ``Kᵀq + Dᵀp = 0``, scaled into the dual's domain."""
        gauge = self.norm.compute_max_norm(p) / self.norm.weight
        gauge = max(gauge, self.loss.compute_dual_gauge(q), 1.0)
        slope = q / -gauge
        residual = self.loss.compute_minimizer(slope)
        return self.loss.compute_lagrangian(slope, residual) + support / gauge
